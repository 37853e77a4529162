"""Times warm calls of one function, on copies of its variables."""

from __future__ import annotations

import collections
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphlens.errors import InputError
from graphlens.program import families
from graphlens.program.model_file import Subject
from graphlens.program.probe import Timing
from graphlens.program.walk import Visit, visits
from graphlens.tf.profiling import counting, events, placing
from graphlens.tf.replay import addresses
from graphlens.tf.replay.addresses import Address
from graphlens.tf.replay.copying import Replay, copy_of_main
from graphlens.tf.replay.example import Example, example_of, interruptibly
from graphlens.tf.replay.original import Library
from graphlens.tf.replay.watching import COMPILING, advancing_note
from graphlens.tf.subjects import tracing
from graphlens.tf_private import copies as private

# A quick function is called more often, as far as these allow.
_SECONDS_TIMED = 0.3
_MOST_TIMED = 50
_MOST_PROFILED = 10
# The profiler needs about 3 kB for each run of an op. A loop repeats its ops within one call.
_OP_RUNS_PROFILED = 5_000

_COMPILED = (
    "XLA runs this as one block (jit_compile). The total is the compiled call's; the split "
    "between ops comes from an uncompiled run."
)


def is_traced(candidate: Any) -> bool:
    return tracing.is_concrete(candidate)


def measure(subject: Subject, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Timing:
    __tracebackhide__ = True
    library = Library(subject, "profiled")
    return timing_of(library, example_of(subject, args, kwargs))


def timing_of(library: Library, example: Example, is_over: Callable[[], bool] = bool) -> Timing:
    __tracebackhide__ = True
    if not tf.executing_eagerly():
        raise InputError("A graph cannot be profiled while a function is traced. Call it eagerly.")
    kernels: collections.Counter[events.Kernel] = collections.Counter()
    live = [visit for visit in visits(library.program) if not visit.is_dead]
    inputs, shares_state = example.on_copies()
    entry, notes = private.entry_of(library.concrete), []
    durations = interruptibly(lambda call: _durations(lambda: call(entry, inputs)), is_over)
    seconds = statistics.median(durations)
    if uncompiled := _uncompiled(library, live, inputs):
        entry, notes = uncompiled, [_COMPILED]
        durations = interruptibly(lambda call: _durations(lambda: call(entry, inputs)), is_over)
    work = counting.counted_work(library, live, example, is_over)
    op_runs = 1 + sum(each.runs or 0 for each in work.values())
    count = min(len(durations), _MOST_PROFILED, max(_OP_RUNS_PROFILED // op_runs, 1))
    with events.profiling(kernels):
        interruptibly(lambda call: [bool(call(entry, inputs)) for _ in range(count)], is_over)
    advancing = [visit.node.type for visit in live if visit.node.type in families.ADVANCING]
    notes += map(advancing_note, advancing[:shares_state])
    return placing.timing(live, work, kernels, count, seconds)._replace(notes=tuple(notes))


def is_compiled(visit: Visit) -> bool:
    return any(visit.node.attribute(name) is True for name in COMPILING)


def _durations(call: Callable[[], object]) -> list[float]:
    """The first call optimises or compiles the graph, and does not count."""
    call()
    durations: list[float] = []
    while len(durations) < _MOST_TIMED and sum(durations) < _SECONDS_TIMED:
        started = time.perf_counter()
        call()
        durations.append(time.perf_counter() - started)
    return durations


def _uncompiled(library: Library, live: Sequence[Visit], inputs: Sequence[tf.Tensor]) -> Any:
    """None if no part of the function is compiled."""
    attributes = library.main.attributes
    compiled = [visit for visit in live if is_compiled(visit)]
    if not compiled and not any(attributes[name].b for name in COMPILING if name in attributes):
        return None
    bodies = [(*addresses.address_of(v), body.role) for v in compiled for body in v.node.bodies]
    return copy_of_main(_Uncompiled(library, addresses.around(bodies)), inputs, {})


class _Uncompiled(Replay):
    has_gradients = False

    def adjust(self, attributes: Any, address: Address) -> None:
        for name in COMPILING:
            attributes.pop(name, None)
