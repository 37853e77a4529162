"""Times warm calls of one function, and leaves the user's state as it was."""

from __future__ import annotations

import collections
import contextlib
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf

from graphlens.errors import InputError
from graphlens.instrument.replay import addresses, bodies, effects
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.copying import Copy, copy_of_main
from graphlens.instrument.replay.example import ExampleInputs, example_of, run_interruptibly
from graphlens.instrument.replay.source_graph import SourceLibrary, SourceOp
from graphlens.instrument.replay.uncompiled import COMPILING, asks_for_xla
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.probe import Timing
from graphlens.ir.walk import OpInstance
from graphlens.profiling import attribution, counting, events
from graphlens.profiling.replacements import replacements
from graphlens.recording.events.xla_dumps import dumps
from graphlens.recording.recorder import recorder
from graphlens.resolve import resolving
from graphlens.tf_internal import graph_building as private
from graphlens.tf_internal.calls import independent_copy

# A quick function is called more often, as far as these allow.
_SECONDS_TIMED = 0.3
_MAX_TIMED = 50
_MAX_PROFILED = 10
# The profiler needs about 3 kB for each run of an op. A loop repeats its ops within one call.
_OP_RUNS_PROFILED = 5_000

_COMPILED = (
    "XLA runs this as one block (jit_compile). The total is the compiled call's; the split "
    "between ops comes from an uncompiled run."
)
_COMPILED_BY_KERAS = f"This is the model as predict runs it. {_COMPILED}"
_LEFT_OUT = "Ops that only write outside the graph, such as its {}, were left out and take no time."
_MUST_COMPILE = {"_XlaMustCompile": tf.compat.v1.AttrValue(b=True)}


def measure(resolved: ResolvedGraph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Timing:
    """Time the graph on the user's arguments."""
    __tracebackhide__ = True
    library = SourceLibrary(resolved, "profiled")
    return timing_of(library, example_of(resolved, args, kwargs))


def timing_of(
    library: SourceLibrary, example: ExampleInputs, is_over: Callable[[], bool] = bool
) -> Timing:
    """Time warm calls without the profiler, then profile a few to give each op its share."""
    __tracebackhide__ = True
    if not tf.executing_eagerly():
        raise InputError("A graph cannot be profiled while a function is traced. Call it eagerly.")
    live = attribution.live_ops(library.program)
    real, inputs = _real_graph(library, example)
    writes = effects.effects_of(real)
    notes = [_LEFT_OUT.format(writes.skippable[0].node.type)] if writes.skippable else []

    def timed(entry: Any) -> list[float]:
        return run_interruptibly(lambda call: _durations(lambda: call(entry, inputs)), is_over)

    kernels: collections.Counter[events.Kernel] = collections.Counter()
    with effects.state_restored(real.program, writes, inputs), _keeping_compiles_countable():
        if writes.skippable:
            entry = copy_of_main(_KeepSwappableCalls(real), inputs, real.main.attributes)
        else:
            entry = independent_copy(private.entry_of(real.concrete), {})
        durations = whole = timed(entry)
        if uncompiled := _uncompiled(real, inputs):
            entry, durations = uncompiled, timed(uncompiled)
            notes.append(_COMPILED)
        elif library.runtime.is_compiled_by_keras:
            # If XLA refuses the model, `predict` fails too, and only the plain graph can run.
            with contextlib.suppress(tf.errors.OpError):
                whole = timed(independent_copy(entry, _MUST_COMPILE))
                notes.append(_COMPILED_BY_KERAS)
        work = counting.counted_work(library, live, example, is_over)
        op_runs = 1 + sum(each.runs or 0 for each in work.values())
        count = min(len(durations), _MAX_PROFILED, max(_OP_RUNS_PROFILED // op_runs, 1))
        with events.profiling(kernels):
            run_interruptibly(
                lambda call: [bool(call(entry, inputs)) for _ in range(count)], is_over
            )
    seconds = statistics.median(whole)
    timing = attribution.timing(live, work, kernels, count, seconds, replacements(library, live))
    return timing._replace(notes=(*notes, *timing.notes))


def _real_graph(
    library: SourceLibrary, example: ExampleInputs
) -> tuple[SourceLibrary, list[tf.Tensor]]:
    """Return the graph that really runs (with cuDNN, not its loop form), and copied inputs."""
    if (concrete := library.runtime.with_cudnn) is not None:
        arguments = example.inputs[: len(example.inputs) - len(library.concrete.captured_inputs)]
        example = example._replace(inputs=[*arguments, *concrete.captured_inputs])
        library = SourceLibrary(resolving.resolve(concrete, (), {}), "profiled")
    return library, example.on_copies()


def _keeping_compiles_countable() -> AbstractContextManager[None]:
    """Let a recording count XLA's compiles. XLA reads its flags at its first, which may be ours."""
    return dumps.asked_for() if recorder.active else contextlib.nullcontext()


def _is_compiled(instance: OpInstance) -> bool:
    """True if XLA compiles this op or its bodies."""
    return any(instance.node.attribute(name) is True for name in COMPILING)


def _durations(call: Callable[[], object]) -> list[float]:
    """Time several calls. The first one optimises or compiles the graph, and is left out."""
    durations: list[float] = []
    while len(durations) <= _MAX_TIMED and sum(durations[1:]) < _SECONDS_TIMED:
        started = time.perf_counter()
        call()
        events.wait_for_devices()
        durations.append(time.perf_counter() - started)
    return durations[1:]


def _uncompiled(library: SourceLibrary, inputs: Sequence[tf.Tensor]) -> Any:
    """Return a copy of the function without XLA, or None if no part of it is compiled."""
    attributes = library.main.attributes
    compiled = [
        instance for instance in attribution.live_ops(library.program) if _is_compiled(instance)
    ]
    if not compiled and not asks_for_xla(attributes):
        return None
    inside = [(*addresses.address_of(v), body.role) for v in compiled for body in v.node.bodies]
    return copy_of_main(_WithoutXla(library, addresses.enclosing_bodies(inside)), inputs, {})


class _KeepSwappableCalls(effects.Isolated):
    """Calls the original of each function that TensorFlow may swap for another, such as cuDNN's.

    The swap pairs a function with its gradient by name, so it would miss copies of them.
    """

    has_gradients = False

    def make(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        node = old.node
        if (
            bodies.kind_of(node) == "call"
            and (*copy.address, node.name, "body") not in self.entered
        ):
            entry = self.library.entry(node.attr["f"].func.name)
            if "api_implements" in entry.cached_definition.attr:
                private.add_entry(entry)
                op = private.make_op(node, inputs, copy.controls_of(old), old.stack)
                copy.ops[node.name] = [op]
                return list(op.outputs)
        return super().make(copy, old, inputs)


class _WithoutXla(_KeepSwappableCalls):
    def adjust_attributes(self, attributes: Any, address: Address) -> None:
        for name in COMPILING:
            attributes.pop(name, None)
