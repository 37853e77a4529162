"""Hears each run of a graph, and the compiles that it sets off."""

from __future__ import annotations

import contextlib
import time
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from graphlens.errors import explained, optional, warn
from graphlens.recording import Journal
from graphlens.tf.capture.ledger import ledger
from graphlens.tf.recorder import call_sites
from graphlens.tf.recorder.events import refusals
from graphlens.tf.recorder.events.xla_dumps import Shapes, dumps
from graphlens.tf_private.functions import is_compiled_whole
from graphlens.traces.events import Compile, Refusal
from graphlens.traces.usage import Usage

# No compile is quicker, so a quicker call need not look for one.
_QUICKEST_COMPILE = 0.002
_MOST_CONSTANT_ELEMENTS = 16

Active = Callable[[], Sequence[Journal]]


class Calls:
    def __init__(self, active: Active, is_ours: Callable[[], bool]) -> None:
        self._active, self._is_ours = active, is_ours
        self._by_iterator: weakref.WeakKeyDictionary[Any, list[Usage]] = weakref.WeakKeyDictionary()

    def counting(self, call: Any) -> Callable[..., Any]:
        def count_and_call(concrete: Any, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            is_compiled = False
            try:
                usage, is_compiled = ledger.running(concrete)
                if usage and usage.run():
                    self._tell()
            except RecursionError:
                pass
            except Exception as fault:
                warn(f"A run was not counted ({explained(fault)}).")
            try:
                if not (is_compiled and tf.executing_eagerly()):
                    return call(concrete, *args, **kwargs)
                with _Compiling(self, concrete, args[0] if args else ()):
                    return call(concrete, *args, **kwargs)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        return count_and_call

    def note_iterator(self, iterator: Any, graphs: list[Any]) -> None:
        usages = [usage for graph in graphs if (usage := ledger.usage(graph))]
        if usages:
            self._by_iterator[iterator] = usages
        if any([usage.run() for usage in usages]):  # noqa: C419  (each must run)
            self._tell()

    def counting_elements(self, take: Any) -> Callable[..., Any]:
        def count_and_take(iterator: Any) -> Any:
            __tracebackhide__ = True
            for usage in self._by_iterator.get(iterator, ()):
                with optional("The check of a dataset's functions"):
                    if usage.run():
                        self._tell()
            try:
                return take(iterator)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        return count_and_take

    def note(self, name: str, events: Sequence[Compile | Refusal | None]) -> None:
        if events and not self._is_ours():
            site = call_sites.of_a_call(name)
            for journal, event in ((j, each) for j in self._active() for each in events):
                journal.add_event(site, event)

    def _tell(self) -> None:
        for journal in self._active():
            journal.tell_listeners()


class _Compiling:
    """Around one call that XLA may compile for. A class, as that is quicker than a generator."""

    __slots__ = ("_calls", "_concrete", "_flags", "_inputs", "_started")

    def __init__(self, calls: Calls, concrete: Any, inputs: Sequence[Any]) -> None:
        self._calls, self._concrete, self._inputs = calls, concrete, inputs
        self._flags: contextlib.ExitStack | None = None

    def __enter__(self) -> None:
        # If XLA has not read its flags yet, nothing has been compiled, so this is a first call.
        if not dumps.are_on and ledger.is_first_call(self._concrete):
            self._flags = contextlib.ExitStack()
            with optional("The count of XLA's compiles"):
                self._flags.enter_context(dumps.asked_for())
        dumps.calls += 1
        self._started = time.time()

    def __exit__(self, _kind: Any, error: BaseException | None, _traceback: Any) -> None:
        seconds = time.time() - self._started
        if self._flags or error or (dumps.are_on and seconds > _QUICKEST_COMPILE):
            with optional("The count of XLA's compiles"), self._flags or contextlib.nullcontext():
                self._calls.note(self._concrete.graph.name, self._events(seconds, error))
        dumps.calls -= 1

    def _events(
        self, seconds: float, error: BaseException | None
    ) -> list[Compile | Refusal | None]:
        modules = dumps.take(self._started)
        found: list[Compile | Refusal | None] = [
            self._compile(seconds / len(modules), each) for each in modules
        ]
        if isinstance(error, tf.errors.OpError):
            found += refusals.by_xla(error, ledger.store_trace(self._concrete.graph).key)
        return found if dumps.are_on or error else [None]

    def _compile(self, seconds: float, module: Shapes) -> Compile:
        graph = self._concrete.graph
        named = [
            (p.op.name, e)
            for p, e in zip(graph.inputs, self._inputs, strict=False)
            if isinstance(e, tf.Tensor)
        ]
        plain = [
            (name, each) for name, each in named if each.dtype not in (tf.resource, tf.variant)
        ]
        shapes = [(name, tuple(each.shape)) for name, each in plain]
        is_direct = is_compiled_whole(self._concrete)
        inner = (
            []
            if is_direct and plain
            else [(f"input {n + 1}", each) for n, each in enumerate(module)]
        )
        values = [
            (name, zlib.crc32(each.numpy().tobytes()))
            for name, each in plain
            if not each.dtype.is_floating
            and each.dtype != tf.string
            and each.shape.num_elements() <= _MOST_CONSTANT_ELEMENTS
        ]
        return Compile(
            seconds, (*shapes, *inner), tuple(values), call_sites.is_keras_step(graph.name)
        )
