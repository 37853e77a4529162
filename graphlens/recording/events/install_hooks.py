"""Installs every hook except the trace hook. If one cannot be installed, the others still work."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial

import tensorflow as tf

from graphlens.capture import active_traces, user_lines
from graphlens.errors import optional
from graphlens.recording.events import creations, training
from graphlens.recording.events.calls import Active, CallHooks
from graphlens.recording.execution import keras_settings
from graphlens.rules.registry import all_rules
from graphlens.rules.rule import Rule
from graphlens.source import locating
from graphlens.tf_internal import hooks

# Most ops are of these types. Each comes with another op that has the same frames.
_PLUMBING = frozenset(("Const", "ReadVariableOp", "Identity", "Placeholder", "NoOp"))


def start(active: Active) -> hooks.Undo:
    """Install the recorder's hooks and those of the rules. Return a function that removes them."""
    calls = CallHooks(active, lambda: active_traces.thread.is_ours)
    wanted: dict[str, Callable[[], hooks.Undo | None]] = {
        "What a trace's code does": lambda: hooks.on_new_op(_op_listener()),
        "The lines of converted code": lambda: hooks.on_conversion(locating.note_moved_lines),
        "The count of runs and compiles": lambda: hooks.wrap_calls(calls.counting),
        "The check of datasets": lambda: hooks.on_iterator(calls.note_iterator),
        "The check of a dataset's elements": lambda: hooks.on_element(calls.note_element),
        "The lines that make functions": lambda: hooks.on_new_function(creations.note),
        "The checks of a training step": training.install,
    }
    for rule in all_rules():
        what = f"The check for {rule.kind}"
        wanted[what] = partial(rule.install_hooks, active_traces.EventCollector(what, calls.note))
    return _install(wanted)


def start_keras() -> hooks.Undo:
    """Hook the versions of Keras that are imported. Return a function that removes the hooks."""
    wanted: dict[str, Callable[[], hooks.Undo | None]] = {
        "The check of Keras's settings": keras_settings.install,
        "The lines that make layers": lambda: hooks.on_new_layer(user_lines.note_layer),
        "The lines of ops between layers": lambda: hooks.on_symbolic_call(user_lines.note_layer),
    }
    return _install(wanted)


def _install(wanted: dict[str, Callable[[], hooks.Undo | None]]) -> hooks.Undo:
    undos = []
    for what, install in wanted.items():
        with optional(what):
            undos.append(install())
    return hooks.together(*filter(None, undos))


def _op_listener() -> Callable[[tf.Operation, tf.Graph], None]:
    rules_by_type: dict[str, list[Rule]] = {}
    for rule in all_rules():
        for op_type in rule.op_types:
            rules_by_type.setdefault(op_type, []).append(rule)

    thread = active_traces.thread

    def on_op(op: tf.Operation, graph: tf.Graph) -> None:
        running = thread.running or active_traces.innermost()
        if running is None:
            return
        try:
            # The two innermost frames are graphlens's own.
            running.spares.keep(op, graph, sys._getframe(2))  # noqa: SLF001
            if thread.is_ours:
                return
            op_type = op.type
            if op_type not in _PLUMBING:
                running.frames.note(running.spares.moved_frames(), graph)
            for rule in rules_by_type.get(op_type, ()):
                if running.takes_events:
                    running.events += rule.collect_from_op(op)
        except Exception:
            # Entering `optional` for each op would cost as much as the work.
            with optional("What a trace's code does"):
                raise

    return on_op
