"""Counts each run of a graph, and the XLA compiles that it causes."""

from __future__ import annotations

import contextlib
import itertools
import re
import time
import traceback
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from graphlens.capture.registry import function_registry
from graphlens.errors import optional
from graphlens.recording import call_sites
from graphlens.recording.events.xla_dumps import CompiledModule, dumps
from graphlens.recording.store import TraceStore
from graphlens.rules.registry import all_rules
from graphlens.source.literals import shown_name
from graphlens.source.user_code import is_keras
from graphlens.tf_internal.calls import keras_run
from graphlens.tf_internal.functions import is_compiled_whole, runs_compiled
from graphlens.tf_internal.hooks import Hook, drop_own_frame
from graphlens.traces.events import Compile
from graphlens.traces.usage import Usage

# No compile is quicker, so a quicker call need not look for one.
_QUICKEST_COMPILE = 0.002
_MOST_CONSTANT_ELEMENTS = 16
_run_numbers = itertools.count(1)

# A function's usage, whether XLA compiles any of it, and a weak reference that reports its end.
_Watched = tuple[Usage | None, bool, object]
Active = Callable[[], Sequence[TraceStore]]


class CallHooks:
    """Holds the listeners for calls of graphs and for dataset iterators."""

    def __init__(self, active: Active, is_ours: Callable[[], bool]) -> None:
        self._active, self._is_ours = active, is_ours
        self._watched: dict[int, _Watched] = {}
        self._called: weakref.WeakSet[Any] = weakref.WeakSet()
        self._by_iterator: weakref.WeakKeyDictionary[Any, list[Usage]] = weakref.WeakKeyDictionary()
        self._keras_runs: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def counting(self, hook: Hook) -> Callable[..., Any]:
        """Return the wrapper for each call of a graph. To be fast, it mostly calls no helper."""
        watched = self._watched

        def count_and_call(concrete: Any, tensor_inputs: Any, captured_inputs: Any) -> Any:
            __tracebackhide__ = True
            if not hook.is_on:
                return hook.inner(concrete, tensor_inputs, captured_inputs)
            usage, is_compiled, _ = watched.get(id(concrete)) or self._watch(concrete)
            if usage is not None:
                usage.runs += 1
                if usage.runs >= usage.next_check:
                    self._check_values(usage)
            try:
                if is_compiled:
                    return self._call_compiled(hook.inner, concrete, tensor_inputs, captured_inputs)
                return hook.inner(concrete, tensor_inputs, captured_inputs)
            except BaseException as error:
                drop_own_frame(error)
                raise

        return count_and_call

    def _call_compiled(self, call: Any, concrete: Any, inputs: Any, captured: Any) -> Any:
        __tracebackhide__ = True
        flags = None if dumps.are_on else self._ask_for_dumps(concrete)
        failure = None
        dumps.calls, started = dumps.calls + 1, time.perf_counter()
        try:
            return call(concrete, inputs, captured)
        except BaseException as error:
            failure = error
            drop_own_frame(error)
            raise
        finally:
            seconds = time.perf_counter() - started
            if flags or failure or (seconds > _QUICKEST_COMPILE and dumps.are_on):
                self._after_compiled(concrete, inputs, seconds, flags, failure)
            dumps.calls -= 1
            # The error's traceback leads back to this frame.
            failure = None

    def _watch(self, concrete: Any) -> _Watched:
        key, watched = id(concrete), self._watched
        entry: _Watched = (None, False, None)
        with optional("The count of a function's runs"):
            # The entry must go before another object can have this id.
            reference = weakref.ref(concrete, lambda _: watched.pop(key, None))
            entry = watched[key] = (
                function_registry.usage(concrete.graph),
                runs_compiled(concrete),
                reference,
            )
        return entry

    def _check_values(self, usage: Usage) -> None:
        with optional("The check for stale values"):
            if usage.check():
                for store in self._active():
                    store.tell_listeners()

    def _ask_for_dumps(self, concrete: Any) -> contextlib.ExitStack | None:
        """Ask for dumps in a function's first call. XLA reads its flags at its first compile."""
        if not tf.executing_eagerly() or concrete in self._called:
            return None
        self._called.add(concrete)
        flags = contextlib.ExitStack()
        with optional("The count of XLA's compiles"):
            flags.enter_context(dumps.asked_for())
        return flags

    def _after_compiled(
        self,
        concrete: Any,
        inputs: Sequence[Any],
        seconds: float,
        flags: contextlib.ExitStack | None,
        error: BaseException | None,
    ) -> None:
        with optional("The count of XLA's compiles"), flags or contextlib.nullcontext():
            if not tf.executing_eagerly():
                return
            modules = dumps.take(time.time() - seconds)
            run = self._keras_run() if modules else None
            events: list[Hashable] = [
                _compile(concrete, inputs, seconds / len(modules), each)._replace(
                    function=function, keras_run=run
                )
                for each, function in zip(modules, _functions(concrete, modules), strict=True)
            ]
            if isinstance(error, tf.errors.OpError):
                key = function_registry.store_trace(concrete.graph).key
                for rule in all_rules():
                    events += rule.collect_from_xla_error(error.message, key)
            self.note(concrete.graph.name, events if dumps.are_on or error else [None])

    def _keras_run(self) -> int | None:
        """Return a number for the running `fit`, `evaluate` or `predict`, after its first batch."""
        frames = (f for f, _ in traceback.walk_stack(None) if is_keras(f.f_code.co_filename))
        run, batch = next(filter(None, map(keras_run, frames)), (None, 0))
        return self._keras_runs.setdefault(run, next(_run_numbers)) if batch else None

    def note_iterator(self, iterator: Any, graphs: list[Any]) -> None:
        """Remember the functions of a new iterator's dataset, and count one run of each."""
        usages = [usage for graph in graphs if (usage := function_registry.usage(graph))]
        if usages:
            self._by_iterator[iterator] = usages
        self._run_all(usages)

    def _run_all(self, usages: Sequence[Usage]) -> None:
        for usage in usages:
            usage.runs += 1
            if usage.runs >= usage.next_check:
                self._check_values(usage)

    def note_element(self, iterator: Any) -> None:
        """Count one run of each function in the iterator's dataset."""
        self._run_all(self._by_iterator.get(iterator, ()))

    def note(self, name: str, events: Sequence[Hashable]) -> None:
        """Add events to each active recording, at the user's current line."""
        if events and not self._is_ours():
            site = call_sites.of_a_call(name)
            for store, event in ((j, each) for j in self._active() for each in events):
                store.add_event(site, event)


def _functions(concrete: Any, modules: Sequence[CompiledModule]) -> Iterator[Hashable]:
    """Yield a key for each module's function. One call can compile many that it holds."""
    outer = function_registry.function_id(concrete.graph) or concrete.name
    traces: dict[str, dict[str, int]] = {}
    for module in modules:
        # The outer function's next trace gives new numbers to those inside it, in the same order.
        name = re.sub(r"_\d+__.*", "", module.name)
        same_name = traces.setdefault(name, {})
        yield outer, name, same_name.setdefault(module.name, len(same_name))


def _compile(
    concrete: Any, inputs: Sequence[Any], seconds: float, module: CompiledModule
) -> Compile:
    graph = concrete.graph
    is_keras_step = call_sites.is_keras_step(graph.name)
    named = [
        (p.op.name if is_keras_step else shown_name(p.op.name), e)
        for p, e in zip(graph.inputs, inputs, strict=False)
        if isinstance(e, tf.Tensor)
    ]
    plain = [(name, each) for name, each in named if each.dtype not in (tf.resource, tf.variant)]
    shapes = [(name, tuple(each.shape)) for name, each in plain]
    is_direct = is_compiled_whole(concrete)
    inner = (
        []
        if is_direct and plain
        else [(f"input {n + 1}", each) for n, each in enumerate(module.input_shapes)]
    )
    values = [
        (name, zlib.crc32(each.numpy().tobytes()))
        for name, each in plain
        if not each.dtype.is_floating
        and each.dtype != tf.string
        and each.shape.num_elements() <= _MOST_CONSTANT_ELEMENTS
    ]
    return Compile(seconds, (*shapes, *inner), tuple(values), is_keras_step)
