"""Stores a recording's traces and counts them by call site."""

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
from graphlens.progress import progress
from graphlens.rules.non_finite import BadStep
from graphlens.rules.registry import cacheable_findings, collect, profile_findings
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
    """Holds all that is known about the traces that were made while it was recording."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        # In a notebook these have only what was traced since the latest cell began.
        self._stats: dict[CallSite, CallSiteStats] = {}
        self._cell: CellRun | None = None
        # Oldest first. A site's first graph is kept longer than its later ones.
        self._first_graphs: dict[str, tuple[StoredGraph, int]] = {}
        self._later_graphs: dict[str, tuple[StoredGraph, int]] = {}
        self._ops = 0
        self._traces = 0
        # The cached findings and their context. The next trace clears them.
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
        self._slow: list[FindingRecord] = []

    @property
    def sites(self) -> list[SiteRecord]:
        """Return the call sites, the one that cost most time first."""
        with self._lock:
            sites = [stats.record() for stats in self.all_stats().current.values()]
        return sorted(sites, key=lambda site: -site.seconds)

    def all_stats(self) -> Sites:
        """Return the counts of the current call sites, and of those that a cell replaced."""
        with self._lock:
            return self._cell.sites(self._stats) if self._cell else Sites(self._stats)

    @property
    def findings(self) -> list[FindingRecord]:
        """Return the findings. Those that depend only on the traces are cached."""
        return self.findings_for(self.times)

    def findings_for(self, times: RunTimes | None) -> list[FindingRecord]:
        """Return the findings, with the figures of the profile that is shown beside them."""
        with self._lock:
            found, traces = self._found, self._traces
            if found and _counts(found[0].sites) != _counts(self.sites):
                found = None  # A cell can replace a site without a trace.
            context = found[0] if found else self._rule_context()
        if found is None:
            # Reading graphs is slow, and must not hold up a trace on another thread.
            found = context, cacheable_findings(context)
            with self._lock:
                if traces == self._traces:
                    self._found = found
        caught = [_placed(each, found[0].sites) for each in self.caught]
        context = found[0]._replace(times=times)
        return caught + self._slow + collect(context, found[1], self.has_ended, self.seconds)

    def note_times(self, times: RunTimes) -> None:
        """Keep the profile of the run, and its findings."""
        self.times, self._slow = times, profile_findings(times, self._rule_context())
        self.tell_listeners()

    def catch(self, caught: BadStep) -> None:
        """Keep a training step that gave a NaN or an Inf."""
        self.caught.append(caught)
        self.tell_listeners()

    def report(self) -> Report:
        """Return what a report file holds."""
        return Report(self.sites, self.findings, self.seconds, current_task(), times=self.times)

    def _rule_context(self) -> RuleContext:
        with self._lock:
            current, retired = self.all_stats()
            sites = {key: stats.record() for key, stats in current.items()}
            by_function: dict[int, list[tuple[SiteRecord, int]]] = collections.defaultdict(list)
            for key, stats in current.items():
                for function, count in stats.functions.items():
                    by_function[function] += [(sites[key], count)] if count else []
            return RuleContext(
                sites=list(sites.values()),
                shared={function: at for function, at in by_function.items() if len(at) > 1},
                graphs=self.graphs(),
                retired=[stats.record() for stats in retired],
            )

    def end(self) -> None:
        """Note how long the recording ran."""
        self.seconds = time.perf_counter() - self._started

    @property
    def retired(self) -> list[SiteRecord]:
        """Return the sites of a notebook that were fixed or replaced."""
        with self._lock:
            return [stats.record() for stats in self.all_stats().retired]

    def begin_cell(self, number: int | None, earlier: int | None) -> None:
        """Note that a cell starts. `earlier` is the count of its last run, if it has had one."""
        with self._lock:
            current, retired = self.all_stats()
            self._cell, self._stats = CellRun(Sites(dict(current), retired), number, earlier), {}

    def end_cell(self, has_failed: bool) -> None:
        """Note that the running cell has ended, and decide which earlier sites remain."""
        with self._lock:
            if self._cell:
                self._cell.has_ended, self._cell.has_failed = True, has_failed
                self.begin_cell(self._cell.number, None)

    def add(self, site: CallSite, trace: TraceRecord, graph: StoredGraph | None) -> None:
        """Count one trace at a call site, and keep its graph."""
        with self._lock:
            self._traces += 1
            self._found = None
            added = self._stats_at(site).add(trace)
            if graph:
                self._keep(graph, is_first=added.number == 1)
        self.tell_listeners()

    def add_event(self, site: CallSite, event: Hashable) -> None:
        """Count an event from outside a trace. None stands for compiles that cannot be counted."""
        with self._lock:
            self._traces, self._found = self._traces + 1, None
            self._stats_at(site).add_event(event, cells.running())
        self.tell_listeners()

    def _stats_at(self, site: CallSite) -> CallSiteStats:
        return self._stats.get(site) or self._stats.setdefault(site, CallSiteStats(site))

    def tell_listeners(self) -> None:
        """Tell each listener that the recording has changed."""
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
        """Return the graphs that are still kept, by key."""
        with self._lock:
            kept = self._first_graphs | self._later_graphs
        return {key: graph for key, (graph, _) in kept.items()}

    def listen(self, listener: Any, notify: Callable[[Any], None]) -> None:
        """Call `notify(listener)` after each change, for as long as the listener lives."""
        with self._lock:
            self._listeners[listener] = notify


def _counts(sites: Iterable[SiteRecord]) -> set[tuple[CallSite, int, int | None]]:
    return {(site.where, site.traces, site.compiles) for site in sites}


def _placed(caught: BadStep, sites: Iterable[SiteRecord]) -> FindingRecord:
    key = caught.entry.graph.key if caught.entry else None
    own = (site for site in sites if any(each.graph_key == key for each in site.history))
    return replace(caught.finding, site=next((each.where.key for each in own), None))


class CellTraceStore(TraceStore):
    """Shows the part of a notebook's recording that concerns one cell.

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
        """Return the graphs of this cell's sites, by key."""
        current, retired = self.all_stats()
        own = {trace.graph_key for each in (*current.values(), *retired) for trace in each.history}
        return {key: graph for key, graph in self._whole.graphs().items() if key in own}

    def all_stats(self) -> Sites:
        """Return the counts of this cell's sites."""
        with self._lock:
            return sites_of_cell(self._whole.all_stats(), self._number, self.assigned)

    @property
    def findings(self) -> list[FindingRecord]:
        """Return the findings at this cell's sites, also at those that are out of date."""
        sites = self.sites
        keys = {site.where.key for site in (*sites, *self.retired) if not site.note}
        found = [each for each in self._whole.findings_for(self.times) if each.site in keys]
        if replaced := {site.where.key for site in sites if site.note}:
            found += (each for each in super().findings if each.site in replaced)
        caught = [_placed(each, sites) for each in self.caught]
        return caught + self._slow + [each for each in found if each not in caught]


class SavedTraceStore(TraceStore):
    """Holds a recording that was read from reports. It has counts and findings, and no graphs."""

    def __init__(self, stored: Report) -> None:
        super().__init__()
        self._stored = stored
        self.seconds, self.times = stored.seconds, stored.times

    @property
    def sites(self) -> list[SiteRecord]:
        """Return the report's call sites."""
        return list(self._stored.sites)

    @property
    def findings(self) -> list[FindingRecord]:
        """Return the report's findings."""
        return list(self._stored.findings)

    def report(self) -> Report:
        """Return the report as it was read."""
        return self._stored


class Recording:
    """Holds what was traced while `graphlens.watch()` or the notebook extension was on."""

    def __init__(self, store: TraceStore | None = None) -> None:
        self._store = store or TraceStore()

    @property
    def sites(self) -> list[Site]:
        """Return each call site so far, the one that cost most time first."""
        return [site.view for site in self._store.sites]

    @property
    def findings(self) -> list[Finding]:
        """Return the problems found, each with a fix. Stale values are checked again now."""
        with progress("working out the findings"):
            return [finding.view for finding in self._store.findings]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a JSON report. `{task}` in the name becomes this worker's, from `TF_CONFIG`."""
        with progress("writing the report"):
            return write_report(self._store.report(), path)

    def __repr__(self) -> str:
        sites = self._store.sites
        return f"<Recording: {sum(site.traces for site in sites)} traces at {len(sites)} sites>"


def store_of(recording: Recording) -> TraceStore:
    """Return the store behind a public `Recording`."""
    return recording._store  # noqa: SLF001
