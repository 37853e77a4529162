"""Keeps a graph in TensorFlow's form, and converts it only when it is first needed."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from graphlens.gc_pause import gc_paused
from graphlens.ir.model import Program

_T = TypeVar("_T")
_keys = itertools.count(1)


class StoredGraph:
    """Converts a graph to a `Program` on first use, and caches what is computed from it."""

    def __init__(
        self, read: Callable[[], Program], size: int | None, key: str = "", snapshot: object = None
    ) -> None:
        # TensorFlow's own form of the graph, from which it can be run again.
        self.snapshot = snapshot
        self.key = key or f"g{next(_keys)}"
        # The number of ops. None if that is unknown until the graph is converted or traced.
        self.size = size
        self._content: Callable[[], Program] | Program = read
        self._lock = threading.Lock()
        self._derived: dict[Hashable, Any] = {}

    def program(self) -> Program:
        """Return the graph as a `Program`. The first call converts it."""
        with self._lock:
            if not isinstance(self._content, Program):
                with gc_paused():
                    self._content = self._content()
                self.size = sum(len(function.nodes) for function in self._content.functions)
            return self._content

    def derived(self, work: Callable[..., _T], *args: Hashable) -> _T:
        """Return `work(self, *args)`, computed once and cached on this graph."""
        if (work, args) not in self._derived:
            with gc_paused():
                self._derived[work, args] = work(self, *args)
        found: _T = self._derived[work, args]
        return found


class GraphEntry(NamedTuple):
    """Describes one graph in the list that an explorer lets the user choose from."""

    name: str
    signature: str
    graph: StoredGraph
    note: str = ""
    # True if the graph is traced only when the user chooses it.
    is_on_request: bool = False
    # The heading that it is listed under.
    group: str = ""


class RuntimeHandle(NamedTuple):
    """Holds the objects that are needed to run a graph.

    It keeps the variables alive, because a concrete function has only weak references to them.
    """

    concrete: Any
    variables: tuple[Any, ...]
    # For a Keras forward pass: the Python arguments that it was traced with, such as `training`,
    # and the ids of its non-trainable variables.
    options: Mapping[str, Any] = MappingProxyType({})
    frozen: frozenset[int] = frozenset()
    # If `concrete` has loops in place of cuDNN ops: the trace with cuDNN ops, which really runs.
    with_cudnn: Any = None
    # Whether Keras's `predict` compiles this forward pass with XLA.
    is_compiled_by_keras: bool = False
    # The Python function that was traced, if it is known.
    python: Any = None
