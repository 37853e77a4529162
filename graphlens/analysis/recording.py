"""Traces, counted by call site."""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from graphlens.analysis.stored import StoredGraph
from graphlens.model import Source

# Counts are always exact. A site keeps the details of this many first and as many latest traces.
KEPT_AT_EACH_END = 250
MOST_GRAPHS = 500
MOST_OPS = 200_000


class CallSite(NamedTuple):
    function: str
    source: Source
    # Traced by Keras or TensorFlow for its own purposes.
    is_helper: bool = False


@dataclass(frozen=True, slots=True)
class Trace:
    """One run of a function's Python to build a graph. `seconds` leaves out nested traces."""

    signature: str
    seconds: float
    error: str | None = None
    number: int = 0
    _graph_key: str | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Site:
    """One function, traced from one line of the user's code."""

    function: str
    file: str
    line: int
    cell: int | None
    text: str
    traces: int
    failed: int
    seconds: float
    history: tuple[Trace, ...] = field(repr=False)
    _is_helper: bool = field(repr=False)

    @property
    def _place(self) -> str:
        return str(Source(self.file, self.line, self.text, self.cell))


class _Tally:
    def __init__(self) -> None:
        self.traces = 0
        self.failed = 0
        self.seconds = 0.0
        self.first: list[Trace] = []
        self.latest: collections.deque[Trace] = collections.deque(maxlen=KEPT_AT_EACH_END)

    def add(self, trace: Trace, graph_key: str | None) -> None:
        self.traces += 1
        self.failed += trace.error is not None
        self.seconds += trace.seconds
        kept = self.first if len(self.first) < KEPT_AT_EACH_END else self.latest
        kept.append(replace(trace, number=self.traces, _graph_key=graph_key))


class Recording:
    """What was traced while `graphlens.watch()` or the notebook extension was on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tallies: dict[CallSite, _Tally] = {}
        # Oldest first. A site's first graph outlasts its repeats.
        self._first_graphs: dict[str, tuple[StoredGraph, int]] = {}
        self._later_graphs: dict[str, tuple[StoredGraph, int]] = {}
        self._ops = 0
        self._listeners: weakref.WeakKeyDictionary[Any, Callable[[Any], None]]
        self._listeners = weakref.WeakKeyDictionary()
        self._fault = ""

    @property
    def sites(self) -> list[Site]:
        """Each call site so far, the one that cost most time first."""
        with self._lock:
            sites = [
                Site(
                    function=site.function,
                    file=site.source.file,
                    line=site.source.line,
                    cell=site.source.cell,
                    text=site.source.text,
                    traces=tally.traces,
                    failed=tally.failed,
                    seconds=tally.seconds,
                    history=(*tally.first, *tally.latest),
                    _is_helper=site.is_helper,
                )
                for site, tally in self._tallies.items()
            ]
        return sorted(sites, key=lambda site: -site.seconds)

    def __repr__(self) -> str:
        sites = self.sites
        return f"<Recording: {sum(site.traces for site in sites)} traces at {len(sites)} sites>"

    def _add(self, site: CallSite, trace: Trace, graph: StoredGraph | None) -> None:
        with self._lock:
            tally = self._tallies.setdefault(site, _Tally())
            tally.add(trace, graph.key if graph else None)
            if graph:
                self._keep(graph, is_first=tally.traces == 1)
            listeners = list(self._listeners.items())
        for listener, notify in listeners:
            notify(listener)

    def _keep(self, graph: StoredGraph, is_first: bool) -> None:
        size = graph.size or 0
        while (kept := self._later_graphs or self._first_graphs) and (
            len(self._first_graphs) + len(self._later_graphs) >= MOST_GRAPHS
            or self._ops + size > MOST_OPS
        ):
            self._ops -= kept.pop(next(iter(kept)))[1]
        (self._first_graphs if is_first else self._later_graphs)[graph.key] = graph, size
        self._ops += size

    def _graphs(self) -> dict[str, StoredGraph]:
        with self._lock:
            kept = self._first_graphs | self._later_graphs
        return {key: graph for key, (graph, _) in kept.items()}

    def _listen(self, listener: Any, notify: Callable[[Any], None]) -> None:
        """Calls `notify(listener)` after each trace, for as long as the listener lives."""
        with self._lock:
            self._listeners[listener] = notify
