"""A graph that is kept now and read when someone looks at it."""

from __future__ import annotations

import contextlib
import gc
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from graphlens.program.model import Program

_keys = itertools.count(1)


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """A large graph is millions of objects and no garbage. Collecting took a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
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

    def program(self) -> Program:
        with self._lock:
            if not isinstance(self._content, Program):
                with without_collection():
                    self._content = self._content()
                self.size = sum(len(function.nodes) for function in self._content.functions)
            return self._content


class Offer(NamedTuple):
    """A graph that an explorer lets the user choose."""

    name: str
    signature: str
    graph: StoredGraph
    note: str = ""
    # Stands for a function that has a signature but no trace yet.
    is_on_request: bool = False
    # The heading that it is listed under.
    group: str = ""
