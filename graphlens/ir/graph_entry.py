"""A graph that is kept now and read when someone looks at it."""

from __future__ import annotations

import contextlib
import gc
import itertools
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from graphlens.ir.model import Program

_T = TypeVar("_T")
_MANY_OBJECTS = 20_000
_keys = itertools.count(1)


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """A large graph is millions of objects and no garbage. Collecting took a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
                # Makes them old at once. Otherwise each younger generation would search them all.
                gc.freeze()
                gc.unfreeze()
            gc.enable()


class StoredGraph:
    def __init__(
        self, read: Callable[[], Program], size: int | None, key: str = "", snapshot: object = None
    ) -> None:
        # TensorFlow's own form of the graph, from which it can be run again.
        self.snapshot = snapshot
        self.key = key or f"g{next(_keys)}"
        # The number of ops, or None where only reading it, or tracing the user's code, tells.
        self.size = size
        self._content: Callable[[], Program] | Program = read
        self._lock = threading.Lock()
        self._derived: dict[Hashable, Any] = {}

    def program(self) -> Program:
        with self._lock:
            if not isinstance(self._content, Program):
                with gc_paused():
                    self._content = self._content()
                self.size = sum(len(function.nodes) for function in self._content.functions)
            return self._content

    def derived(self, work: Callable[..., _T], *args: Hashable) -> _T:
        """`work(self, *args)`, done once and kept for as long as this graph is."""
        if (work, args) not in self._derived:
            with gc_paused():
                self._derived[work, args] = work(self, *args)
        found: _T = self._derived[work, args]
        return found


class GraphEntry(NamedTuple):
    """A graph that an explorer lets the user choose."""

    name: str
    signature: str
    graph: StoredGraph
    note: str = ""
    # Stands for a function that has a signature but no trace yet.
    is_on_request: bool = False
    # The heading that it is listed under.
    group: str = ""


class RuntimeHandle(NamedTuple):
    """What it takes to run a graph. A concrete function holds its variables only weakly."""

    concrete: Any
    variables: tuple[Any, ...]
    # Of a Keras forward pass: the arguments, such as `training`, that it was traced with but does
    # not take, and the ids of the variables that were not to be trained.
    options: Mapping[str, Any] = MappingProxyType({})
    frozen: frozenset[int] = frozenset()
    # Where `concrete` is a loop form: the trace with cuDNN ops, which is the one that really runs.
    with_cudnn: Any = None
    # Whether Keras's `predict` compiles this forward pass with XLA.
    is_compiled_by_keras: bool = False
