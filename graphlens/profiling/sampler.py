"""Times the calls that a program makes of its traced functions, and profiles a few of each."""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from graphlens.analysis.run_times import Part
from graphlens.errors import optional
from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.instrument.replay.uncompiled import asks_for_xla
from graphlens.ir.graph_entry import GraphEntry
from graphlens.ir.probe import Timing
from graphlens.profiling import attribution, counting, events
from graphlens.profiling.pipelines import Pipeline, Pipelines, Reading
from graphlens.profiling.replacements import Replacement, replacements
from graphlens.resolve import resolving
from graphlens.tf_internal import calls
from graphlens.tf_internal import graph_building as private

# Counting from 1. The first warm call is left alone, to have a time without the profiler.
_SAMPLED_CALLS = (2, 4, 8)
_MAX_SAMPLED_FUNCTIONS = 50
_SAMPLED = "For one call: the mean of those that were sampled during the run."


@dataclass(eq=False)
class SampledFunction:
    """Holds the times of one traced function. A cold call also optimises or compiles it."""

    name: str
    is_compiled: bool
    # A compiled function starts cold for each new set of shapes.
    shapes: set[Hashable] = field(default_factory=set)
    cold: list[float] = field(default_factory=list)
    sampled: list[float] = field(default_factory=list)
    warm_calls: int = 0
    warm_seconds: float = 0.0
    kernels: collections.Counter[events.Kernel] = field(default_factory=collections.Counter)
    entry: GraphEntry | None = None
    replacements: Sequence[Replacement] = ()
    # What it reads inside its graph.
    pipeline: Pipeline | None = None

    def add(self, phase: str, seconds: float) -> None:
        """Count one call."""
        if phase == "warm":
            self.warm_calls += 1
            self.warm_seconds += seconds
        else:
            (self.cold if phase == "cold" else self.sampled).append(seconds)

    @property
    def calls(self) -> int:
        """Return how often it was called."""
        return self.warm_calls + len(self.cold) + len(self.sampled)

    @functools.cached_property
    def timing(self) -> Timing | None:
        """Return its ops' times in the sampled calls. Ask when the run is over."""
        if not (self.entry and self.sampled):
            return None
        program, samples = self.entry.graph.program(), len(self.sampled)
        ops, work = attribution.live_ops(program), counting.stored_work(program)
        timing = attribution.timing(
            ops, work, self.kernels, samples, self.warm_mean or 0.0, self.replacements
        )
        # An input pipeline runs its own ops at the same time, and they are not this graph's.
        return timing._replace(unplaced_seconds=0.0, notes=[_SAMPLED, *timing.notes])

    @functools.cached_property
    def reads(self) -> set[str]:
        """Return the paths of its ops that wait for a dataset. Ask when the run is over."""
        ops = attribution.live_ops(self.entry.graph.program()) if self.entry else ()
        return {each.path for each in ops if "GetNext" in each.node.type}

    @functools.cached_property
    def waiting_share(self) -> float:
        """Return the part of a warm call in which it waits for input. Ask when the run is over."""
        if self.pipeline and self.pipeline.looked_at:
            return self.pipeline.waiting_share
        waits = sum(self.timing.by_op[path].seconds for path in self.reads) if self.timing else 0
        return waits and min(waits * len(self.sampled) / sum(self.sampled), 1.0)

    @property
    def warm_mean(self) -> float | None:
        """Return the time of a warm call, if there was one."""
        return self.warm_seconds / self.warm_calls if self.warm_calls else None

    def extra_seconds(self, durations: Sequence[float]) -> float:
        """Return how much longer these calls took than warm calls would have."""
        warm_mean = self.warm_mean
        return 0.0 if warm_mean is None else sum(max(each - warm_mean, 0) for each in durations)


class Call(NamedTuple):
    """Says that a thread is in a call of a graph."""

    function: SampledFunction
    phase: Literal["cold", "sampled", "warm"]

    @property
    def shares(self) -> dict[Part, float]:
        """Return how the time of such calls is divided."""
        function = self.function
        durations = {"cold": function.cold, "sampled": function.sampled}.get(self.phase)
        extra = function.extra_seconds(durations) / sum(durations) if durations else 0.0
        waiting = (1 - extra) * function.waiting_share
        cause: Part = "compiling" if self.phase == "cold" else "graphlens"
        return {cause: extra, "waiting": waiting, "graphs": 1 - extra - waiting}


class Sampler:
    """Times a program's traced functions, and its waits for input."""

    def __init__(self, doing: dict[int, Hashable]) -> None:
        """`doing` gets a `Call`, or the `Pipeline` that is waited for, by the thread's id."""
        self._doing = doing
        self._known: MutableMapping[Any, SampledFunction] = weakref.WeakKeyDictionary()
        self._sampled_functions = 0
        self.functions: list[SampledFunction] = []
        self.pipelines = Pipelines()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Hook calls of traced functions, and reads of iterators, during the block."""
        with (
            calls.intercepting(self._call),
            calls.around_dataset_reads(self._next_batch),
            self.pipelines.installed(),
        ):
            yield

    def _next_batch(self, method: Callable[..., Any], iterator: Any) -> Any:
        __tracebackhide__ = True
        thread = threading.get_ident()
        if thread in self._doing or not tf.executing_eagerly():
            return method(iterator)
        reading = self.pipelines.reading(iterator)
        profiler = self.pipelines.sample_of_a_read(reading) if reading else None
        self._doing[thread] = reading.pipeline if reading else "waiting"
        started, cpu = time.perf_counter(), time.process_time()
        try:
            return method(iterator)
        finally:
            self._doing[thread] = "graphlens"
            try:
                if reading:
                    self.pipelines.add(reading, started, cpu, None)
                self._end(profiler)
            finally:
                del self._doing[thread]

    def _call(
        self,
        concrete: Any,
        arguments: Sequence[Any],
        captures: Sequence[Any],
        plain: Callable[[], Any],
    ) -> Any:
        __tracebackhide__ = True
        thread = threading.get_ident()
        if thread in self._doing:
            return plain()
        function = self._known.get(concrete) or self._function(concrete)
        shapes = function.is_compiled and tuple(tuple(each.shape) for each in arguments)
        is_cold = shapes not in function.shapes
        function.shapes.add(shapes)
        number = function.warm_calls + len(function.sampled) + 1
        reading = self.pipelines.read_by((*arguments, *captures))
        # What eager code has left for the device is not this function's work.
        events.wait_for_devices()
        self._doing[thread] = "graphlens"
        try:
            is_due = not is_cold and number in _SAMPLED_CALLS
            profiler = self._begin(concrete, reading) if is_due else None
            call = Call(function, "cold" if is_cold else "sampled" if profiler else "warm")
            self._doing[thread] = call
            started, cpu = time.perf_counter(), time.process_time() if reading else 0.0
            try:
                result = plain()
                events.wait_for_devices()
                return result
            finally:
                function.add(call.phase, time.perf_counter() - started)
                self._doing[thread] = "graphlens"
                if reading:
                    function.pipeline = reading.pipeline
                    self.pipelines.add(reading, started, cpu, call.phase == "warm")
                self._end(profiler)
                if is_cold:
                    self.pipelines.unusual_until = time.perf_counter()
        finally:
            del self._doing[thread]

    def _function(self, concrete: Any) -> SampledFunction:
        entry = private.entry_of(concrete)
        function = SampledFunction(
            str(concrete.graph.name), asks_for_xla(private.entry_attributes(entry))
        )
        self._known[concrete] = function
        self.functions.append(function)
        return function

    def _end(self, profiler: contextlib.ExitStack | None) -> None:
        if profiler:
            with optional("A sample of a call"):
                profiler.close()
            self.pipelines.unusual_until = time.perf_counter()

    def _begin(self, concrete: Any, reading: Reading | None) -> contextlib.ExitStack | None:
        """Start the profiler for one call, and return what ends it.

        A compiled function is not profiled, because it is a single event. Nor is any while the
        user's own profiler is running.
        """
        function = self._known[concrete]
        if function.entry is None and self._sampled_functions >= _MAX_SAMPLED_FUNCTIONS:
            return None
        with optional("A sample of a call"), contextlib.suppress(events.ProfilerBusy):
            if function.entry is None:
                self._sampled_functions += 1
                resolved = resolving.resolve(concrete, (), {})
                function.entry = resolved.entry
                library = SourceLibrary(resolved, "profiled")
                function.replacements = replacements(
                    library, attribution.live_ops(resolved.program)
                )
            if not function.is_compiled:

                def on_space(space: Any) -> None:
                    if reading:
                        self.pipelines.add_sample(reading, space, function.sampled[-1])

                profiler = contextlib.ExitStack()
                profiler.enter_context(events.profiling(function.kernels, on_space))
                return profiler
        return None
