"""Sets all the hooks but the one that hears a trace. One that cannot be set costs only its own."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from graphlens.capture import active_traces, user_lines
from graphlens.errors import optional
from graphlens.graphdef.attributes import tensor_type
from graphlens.recording.events import (
    creations,
    forward_op,
    gradient_breaks,
    unsupported_ops,
)
from graphlens.recording.events.calls import Active, CallHooks
from graphlens.tf_internal import hooks
from graphlens.tf_internal.graphs import serialized_node
from graphlens.traces.events import Event, Fallback, LargeConstant

_SMALLEST_NOTED_CONSTANT = 100_000
# Most ops are of these types, and they come with another whose frames tell as much.
_PLUMBING = frozenset(("Const", "ReadVariableOp", "Identity", "Placeholder", "NoOp"))
_MOST_EVENTS = 500


def start(active: Active) -> hooks.Undo:
    calls = CallHooks(active, lambda: active_traces.thread.is_ours)

    def note_converter_error(error: Exception) -> None:
        with optional("What the converter refused"):
            calls.note("convert", list(dict.fromkeys(unsupported_ops.by_the_converter(error))))

    wanted: dict[str, Callable[[], hooks.Undo]] = {
        "What a trace's code does": lambda: hooks.on_new_op(_note_op),
        "The count of runs and compiles": lambda: hooks.wrap_calls(calls.counting),
        "The check of datasets": lambda: hooks.on_iterator(calls.note_iterator),
        "The check of a dataset's elements": lambda: hooks.wrap_elements(calls.counting_elements),
        "The check of gradients": lambda: hooks.on_gradient(_note_switch, _note_gradient),
        "The check of vectorized_map": lambda: hooks.on_fallback(_note_fallback),
        "The check of conversions": lambda: hooks.on_converter_error(note_converter_error),
        "The lines that make functions": lambda: hooks.on_new_function(creations.note),
        "The lines that make layers": lambda: hooks.on_new_layer(user_lines.note_layer),
        "The lines of ops between layers": lambda: hooks.hear_operations(user_lines.note_layer),
    }
    undos = []
    for what, hook in wanted.items():
        with optional(what):
            undos.append(hook())
    return hooks.together(*undos)


def _during_a_trace(what: str, find: Callable[[], Iterable[Event]]) -> None:
    running = active_traces.innermost()
    if running and not active_traces.thread.is_ours and len(running.events) < _MOST_EVENTS:
        with optional(what):
            running.events += find()


def _note_op(op: tf.Operation) -> None:
    running = active_traces.innermost()
    if running is None:
        return
    try:
        # The two frames inside that one are ours.
        running.spares.keep(op, sys._getframe(2))  # noqa: SLF001
        if active_traces.thread.is_ours:
            return
        kind = op.type
        if kind not in _PLUMBING:
            running.frames.note(running.spares.moved_frames(), op.graph)
        elif kind == "Const" and (size := len(serialized_node(op))) >= _SMALLEST_NOTED_CONSTANT:
            held = tensor_type(op.outputs[0].dtype, op.outputs[0].shape)
            _during_a_trace(
                "A constant", lambda: [LargeConstant(size, held, op.name, user_lines.line_of(op))]
            )
    except Exception:
        # Entering `optional` for each op would cost as much as the work.
        with optional("What a trace's code does"):
            raise


def _note_switch(tape: Any) -> None:
    if active_traces.everywhere and not tf.executing_eagerly():
        with optional("The check of gradients"):
            gradient_breaks.note_switch(tape)


def _note_gradient(*given: Any) -> None:
    if active_traces.everywhere:
        _during_a_trace(
            "The check of gradients", lambda: gradient_breaks.find_gradient_breaks(*given)
        )


def _note_fallback(op: tf.Operation, reason: str) -> None:
    def fallback() -> list[Fallback]:
        name, line = forward_op.name_and_line(op)
        return [Fallback(op.type, name, reason, line)]

    _during_a_trace("The check of vectorized_map", fallback)
