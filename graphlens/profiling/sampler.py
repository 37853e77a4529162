"""Times the calls that a program makes of its traced functions, and profiles a few of each."""

from __future__ import annotations

import collections
import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from graphlens.analysis.run_times import FunctionTimes, RunTimes
from graphlens.errors import optional
from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.instrument.replay.uncompiled import asks_for_xla
from graphlens.ir.graph_entry import GraphEntry
from graphlens.profiling import attribution, counting, events
from graphlens.profiling.replacements import Replacement, replacements
from graphlens.resolve import resolving
from graphlens.tf_internal import calls
from graphlens.tf_internal import graph_building as private

# Counting from 1. The first warm call is left alone, to have a time without the profiler.
_SAMPLED_CALLS = (2, 4, 8)
_MAX_SAMPLED_FUNCTIONS = 50


@dataclass(slots=True)
class _SampledFunction:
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

    @property
    def warm_mean(self) -> float | None:
        return self.warm_seconds / self.warm_calls if self.warm_calls else None

    def extra_seconds(self, durations: Sequence[float]) -> float:
        """Return how much longer these calls took than warm calls would have."""
        warm_mean = self.warm_mean
        return 0.0 if warm_mean is None else sum(max(each - warm_mean, 0) for each in durations)


class _SamplerThreadState(threading.local):
    is_in_call = False


class Sampler:
    """Times a program's traced functions, and its waits for input."""

    def __init__(self, importing: float, doing: dict[int, Hashable]) -> None:
        self._doing = doing
        self._importing = importing
        self._known: MutableMapping[Any, _SampledFunction] = weakref.WeakKeyDictionary()
        self._functions: list[_SampledFunction] = []
        self._sampled_functions = 0
        self._waiting = self._sampling = 0.0
        self._thread = _SamplerThreadState()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Hook calls of traced functions, and reads of iterators, during the block."""
        with calls.intercepting(self._call), calls.around_dataset_reads(self._next_batch):
            yield

    def times(self, seconds: float) -> RunTimes:
        """Return how a run of this many seconds was spent."""
        functions = self._functions
        return RunTimes(
            seconds,
            self._importing,
            compiling=sum(each.extra_seconds(each.cold) for each in functions),
            waiting=self._waiting,
            sampling=self._sampling + sum(each.extra_seconds(each.sampled) for each in functions),
            functions=sorted(map(_times, functions), key=lambda each: -each.seconds),
        )

    def _next_batch(self, method: Callable[..., Any], *args: Any) -> Any:
        __tracebackhide__ = True
        if self._thread.is_in_call or not tf.executing_eagerly():
            return method(*args)
        started = time.perf_counter()
        self._doing[threading.get_ident()] = "waiting"
        try:
            return method(*args)
        finally:
            self._doing.pop(threading.get_ident(), None)
            self._waiting += time.perf_counter() - started

    def _call(
        self, concrete: Any, arguments: Sequence[Any], _: Sequence[Any], plain: Callable[[], Any]
    ) -> Any:
        __tracebackhide__ = True
        if self._thread.is_in_call:
            return plain()
        function = self._function(concrete)
        shapes = function.is_compiled and tuple(tuple(each.shape) for each in arguments)
        is_cold = shapes not in function.shapes
        function.shapes.add(shapes)
        number = function.warm_calls + len(function.sampled) + 1
        # What eager code has left for the device is not this function's work.
        events.wait_for_devices()
        entered, spent = time.perf_counter(), 0.0
        profiler = contextlib.ExitStack()
        is_sampled = not is_cold and number in _SAMPLED_CALLS and self._begin(concrete, profiler)
        self._thread.is_in_call, started = True, time.perf_counter()
        try:
            result = plain()
            events.wait_for_devices()
            return result
        finally:
            self._thread.is_in_call, spent = False, time.perf_counter() - started
            if is_sampled:
                function.sampled.append(spent)
                with optional("A sample of a call"):
                    profiler.close()
                self._sampling += time.perf_counter() - entered - spent
            elif is_cold:
                function.cold.append(spent)
            else:
                function.warm_calls += 1
                function.warm_seconds += spent

    def _function(self, concrete: Any) -> _SampledFunction:
        if concrete not in self._known:
            attributes = private.entry_attributes(private.entry_of(concrete))
            is_compiled = asks_for_xla(attributes)
            self._known[concrete] = _SampledFunction(str(concrete.graph.name), is_compiled)
            self._functions.append(self._known[concrete])
        return self._known[concrete]

    def _begin(self, concrete: Any, profiler: contextlib.ExitStack) -> bool:
        """Start the profiler for one call, and return True if it started.

        A compiled function is not profiled, because it is a single event. Nor is any while the
        user's own profiler is running.
        """
        function = self._known[concrete]
        is_full = function.entry is None and self._sampled_functions >= _MAX_SAMPLED_FUNCTIONS
        if function.is_compiled or is_full:
            return False
        with optional("A sample of a call"), contextlib.suppress(events.ProfilerBusy):
            if function.entry is None:
                self._sampled_functions += 1
                resolved = resolving.resolve(concrete, (), {})
                function.entry = resolved.entry
                library = SourceLibrary(resolved, "profiled")
                function.replacements = replacements(
                    library, attribution.live_ops(resolved.program)
                )
            profiler.enter_context(events.profiling(function.kernels))
            return True
        return False


def _times(function: _SampledFunction) -> FunctionTimes:
    others = [*function.cold, *function.sampled]
    seconds = function.warm_seconds + sum(others) - function.extra_seconds(others)
    times = FunctionTimes(function.name, function.warm_calls + len(others), seconds)
    if function.entry and function.sampled:
        program = function.entry.graph.program()
        work, samples = counting.stored_work(program), len(function.sampled)
        timing = attribution.timing(
            attribution.live_ops(program),
            work,
            function.kernels,
            samples,
            function.warm_mean or 0.0,
            function.replacements,
        )
        return times._replace(entry=function.entry, timing=timing)
    return times._replace(is_compiled=function.is_compiled)
