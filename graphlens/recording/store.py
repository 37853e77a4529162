"""Traces, counted by call site."""

from __future__ import annotations

import collections
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphlens.analysis.run_times import RunTimes
from graphlens.ir.graph_entry import StoredGraph
from graphlens.rules.non_finite import BadStep
from graphlens.rules.registry import cacheable_findings, collect
from graphlens.rules.rule import RuleContext
from graphlens.source import cells
from graphlens.traces.cell_sites import sites_of_cell
from graphlens.traces.public import Finding, Site
from graphlens.traces.records import CallSite, FindingRecord, SiteRecord, TraceRecord
from graphlens.traces.report import Report, current_task, write_report
from graphlens.traces.reruns import CellRun, Sites
from graphlens.traces.site_stats import CallSiteStats

MOST_GRAPHS = 500
MOST_OPS = 200_000


class TraceStore:
    """All that is known of the traces that were made while it was on."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        # In a notebook these have only what was traced since the latest cell began.
        self._tallies: dict[CallSite, CallSiteStats] = {}
        self._cell: CellRun | None = None
        # Oldest first. A site's first graph outlasts its repeats.
        self._first_graphs: dict[str, tuple[StoredGraph, int]] = {}
        self._later_graphs: dict[str, tuple[StoredGraph, int]] = {}
        self._ops = 0
        self._traces = 0
        # What was last found, and from what. The next trace drops it.
        self._found: tuple[RuleContext, list[FindingRecord]] | None = None
        self._listeners: weakref.WeakKeyDictionary[Any, Callable[[Any], None]]
        self._listeners = weakref.WeakKeyDictionary()
        # Why traces are not being counted, if they are not.
        self.fault = ""
        self._started = time.perf_counter()
        # How long it ran, once it has ended.
        self.seconds: float | None = None
        # Whether the program is over, so that none of its functions will be called again.
        self.has_ended = False
        # Whether `run_functions_eagerly` kept a function from being traced.
        self.ran_eagerly = False
        # The first bad step of each model, where NaNs are caught.
        self.caught: list[BadStep] = []
        # Where the run's time went, if it was profiled.
        self.times: RunTimes | None = None

    @property
    def sites(self) -> list[SiteRecord]:
        """The one that cost most time first."""
        with self._lock:
            sites = [tally.record() for tally in self.tallies().current.values()]
        return sorted(sites, key=lambda site: -site.seconds)

    def tallies(self) -> Sites:
        with self._lock:
            return self._cell.sites(self._tallies) if self._cell else Sites(self._tallies)

    @property
    def findings(self) -> list[FindingRecord]:
        with self._lock:
            found, traces = self._found, self._traces
            if found and _counts(found[0].sites) != _counts(self.sites):
                found = None  # A cell can replace a site without a trace.
            evidence = found[0] if found else self._evidence()
        if found is None:
            # Reading graphs is slow, and must not hold up a trace on another thread.
            found = evidence, cacheable_findings(evidence)
            with self._lock:
                if traces == self._traces:
                    self._found = found
        caught = [_placed(each, found[0].sites) for each in self.caught]
        return caught + collect(*found, self.has_ended)

    def note_times(self, times: RunTimes) -> None:
        self.times = times

    def catch(self, caught: BadStep) -> None:
        self.caught.append(caught)
        self.tell_listeners()

    def report(self) -> Report:
        return Report(self.sites, self.findings, self.seconds, current_task())

    def _evidence(self) -> RuleContext:
        with self._lock:
            current, retired = self.tallies()
            sites = {key: tally.record() for key, tally in current.items()}
            by_function: dict[int, list[tuple[SiteRecord, int]]] = collections.defaultdict(list)
            for key, tally in current.items():
                for function, count in tally.functions.items():
                    by_function[function] += [(sites[key], count)] if count else []
            return RuleContext(
                sites=list(sites.values()),
                shared={function: at for function, at in by_function.items() if len(at) > 1},
                graphs=self.graphs(),
                retired=[tally.record() for tally in retired],
            )

    def end(self) -> None:
        self.seconds = time.perf_counter() - self._started

    @property
    def retired(self) -> list[SiteRecord]:
        """The sites of a notebook that were fixed or replaced."""
        with self._lock:
            return [tally.record() for tally in self.tallies().retired]

    def begin_cell(self, number: int | None, earlier: int | None) -> None:
        """Note that a cell starts. `earlier` is the count of its last run, if it has had one."""
        with self._lock:
            current, retired = self.tallies()
            self._cell, self._tallies = CellRun(Sites(dict(current), retired), number, earlier), {}

    def end_cell(self, has_failed: bool) -> None:
        with self._lock:
            if self._cell:
                self._cell.has_ended, self._cell.has_failed = True, has_failed
                self.begin_cell(self._cell.number, None)

    def add(self, site: CallSite, trace: TraceRecord, graph: StoredGraph | None) -> None:
        with self._lock:
            self._traces += 1
            self._found = None
            added = self._tally(site).add(trace)
            if graph:
                self._keep(graph, is_first=added.number == 1)
        self.tell_listeners()

    def add_event(self, site: CallSite, event: Hashable) -> None:
        """None stands for compiles that cannot be counted."""
        with self._lock:
            self._traces, self._found = self._traces + 1, None
            self._tally(site).add_event(event, cells.running())
        self.tell_listeners()

    def _tally(self, site: CallSite) -> CallSiteStats:
        return self._tallies.get(site) or self._tallies.setdefault(site, CallSiteStats(site))

    def tell_listeners(self) -> None:
        with self._lock:
            listeners = list(self._listeners.items()) if self._listeners else []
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

    def graphs(self) -> dict[str, StoredGraph]:
        with self._lock:
            kept = self._first_graphs | self._later_graphs
        return {key: graph for key, (graph, _) in kept.items()}

    def listen(self, listener: Any, notify: Callable[[Any], None]) -> None:
        """Calls `notify(listener)` after each trace, for as long as the listener lives."""
        with self._lock:
            self._listeners[listener] = notify


def _counts(sites: Iterable[SiteRecord]) -> set[tuple[CallSite, int, int | None]]:
    return {(site.where, site.traces, site.compiles) for site in sites}


def _placed(caught: BadStep, sites: Iterable[SiteRecord]) -> FindingRecord:
    key = caught.offer.graph.key if caught.offer else None
    own = (site for site in sites if any(each.graph_key == key for each in site.history))
    return replace(caught.finding, site=next((each.where.key for each in own), None))


class CellTraceStore(TraceStore):
    """The part of a notebook's recording that concerns one cell.

    That is what the cell traced, and what its functions have done since. It counts nothing itself,
    so all explorers agree.
    """

    def __init__(self, whole: TraceStore, number: int | None) -> None:
        super().__init__()
        self._whole, self._number, self._lock = whole, number, whole._lock  # noqa: SLF001
        # The values that the cell assigned to variables, by id.
        self.assigned: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        whole.listen(self, CellTraceStore._follow)

    def _follow(self) -> None:
        self.fault = self._whole.fault
        self.tell_listeners()

    def add(self, site: CallSite, trace: TraceRecord, graph: StoredGraph | None) -> None:
        """Do nothing: the whole recording takes each trace."""

    def add_event(self, site: CallSite, event: Hashable) -> None:
        """Do nothing: the whole recording takes each event."""

    def graphs(self) -> dict[str, StoredGraph]:
        current, retired = self.tallies()
        own = {trace.graph_key for each in (*current.values(), *retired) for trace in each.history}
        return {key: graph for key, graph in self._whole.graphs().items() if key in own}

    def tallies(self) -> Sites:
        with self._lock:
            return sites_of_cell(self._whole.tallies(), self._number, self.assigned)

    @property
    def findings(self) -> list[FindingRecord]:
        sites = self.sites
        keys = {site.where.key for site in (*sites, *self.retired) if not site.note}
        found = [each for each in self._whole.findings if each.site in keys]
        if replaced := {site.where.key for site in sites if site.note}:
            found += (each for each in super().findings if each.site in replaced)
        caught = [_placed(each, sites) for each in self.caught]
        return caught + [each for each in found if each not in caught]


class SavedTraceStore(TraceStore):
    """A recording that was read from reports. It has counts and findings, and no graphs."""

    def __init__(self, stored: Report) -> None:
        super().__init__()
        self._stored = stored
        self.seconds = stored.seconds

    @property
    def sites(self) -> list[SiteRecord]:
        return list(self._stored.sites)

    @property
    def findings(self) -> list[FindingRecord]:
        return list(self._stored.findings)

    def report(self) -> Report:
        return self._stored


class Recording:
    """What was traced while `graphlens.watch()` or the notebook extension was on."""

    def __init__(self, store: TraceStore | None = None) -> None:
        self._store = store or TraceStore()

    @property
    def sites(self) -> list[Site]:
        """Each call site so far, the one that cost most time first."""
        return [site.view for site in self._store.sites]

    @property
    def findings(self) -> list[Finding]:
        """What is wrong, each with a fix. Stale values are checked now, against their variables."""
        return [finding.view for finding in self._store.findings]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes a JSON report. `{task}` in the name becomes this worker's, from `TF_CONFIG`."""
        return write_report(self._store.report(), path)

    def __repr__(self) -> str:
        sites = self._store.sites
        return f"<Recording: {sum(site.traces for site in sites)} traces at {len(sites)} sites>"


def store_of(recording: Recording) -> TraceStore:
    return recording._store  # noqa: SLF001
