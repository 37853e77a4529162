"""Traces, counted by call site."""

from __future__ import annotations

import collections
import os
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphlens.findings.non_finite import Caught
from graphlens.measures.times import RunTimes
from graphlens.program.offers import StoredGraph
from graphlens.source import cells
from graphlens.traces.events import Compile, Refusal
from graphlens.traces.records import CallSite, FindingRecord, SiteRecord, TraceRecord
from graphlens.traces.report import Report, current_task, write_report
from graphlens.traces.reruns import Reruns
from graphlens.traces.tally import Tally, is_retrace
from graphlens.traces.views import Finding, Site

if TYPE_CHECKING:
    from graphlens.findings.collecting import Evidence

MOST_GRAPHS = 500
MOST_OPS = 200_000

_MOST_FUNCTIONS = 1_000


class Journal:
    """All that is known of the traces that were made while it was on."""

    def __init__(self, earlier: Journal | None = None) -> None:
        """`earlier` knows what a cell traced when it last ran."""
        self._lock = threading.RLock()
        self._tallies: dict[CallSite, Tally] = {}
        # The function objects that traced last, each with its avoidable traces at each site.
        self._functions: dict[int, collections.Counter[CallSite]] = {}
        self.reruns: Reruns = Reruns(earlier.reruns if earlier else None)
        # Oldest first. A site's first graph outlasts its repeats.
        self._first_graphs: dict[str, tuple[StoredGraph, int]] = {}
        self._later_graphs: dict[str, tuple[StoredGraph, int]] = {}
        self._ops = 0
        self._traces = 0
        # What was last found, and from what. The next trace drops it.
        self._found: tuple[Evidence, list[FindingRecord]] | None = None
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
        self.caught: list[Caught] = []
        # Where the run's time went, if it was profiled.
        self.times: RunTimes | None = None
        # Ended recordings that still take the later traces of their own functions.
        self.followers: weakref.WeakSet[Journal] = weakref.WeakSet()

    @property
    def sites(self) -> list[SiteRecord]:
        """The one that cost most time first."""
        with self._lock:
            sites = [tally.site() for tally in self._tallies.values()]
        return sorted(sites, key=lambda site: -site.seconds)

    @property
    def findings(self) -> list[FindingRecord]:
        # Opening a file needs none of this, and it takes 0.1 s to import.
        from graphlens.findings.collecting import collect, lasting

        with self._lock:
            found, traces = self._found, self._traces
            evidence = found[0] if found else self._evidence()
        if found is None:
            # Reading graphs is slow, and must not hold up a trace on another thread.
            found = evidence, lasting(evidence)
            with self._lock:
                if traces == self._traces:
                    self._found = found
        return [self._placed(each, found[0]) for each in self.caught] + collect(
            *found, self.has_ended
        )

    def _placed(self, caught: Caught, evidence: Evidence) -> FindingRecord:
        key = caught.offer.graph.key if caught.offer else None
        sites = (s for s in evidence.sites if any(each.graph_key == key for each in s.history))
        return replace(caught.finding, site=next((each.where.key for each in sites), None))

    def note_times(self, times: RunTimes) -> None:
        self.times = times

    def catch(self, caught: Caught) -> None:
        self.caught.append(caught)
        self.tell_listeners()

    def report(self) -> Report:
        return Report(self.sites, self.findings, self.seconds, current_task())

    def _evidence(self) -> Evidence:
        from graphlens.findings.collecting import Evidence

        with self._lock:
            sites = {key: tally.site() for key, tally in self._tallies.items()}
            return Evidence(
                sites=list(sites.values()),
                shared={
                    function: [(sites[key], count) for key, count in counts.items() if key in sites]
                    for function, counts in self._functions.items()
                    if len(counts) > 1
                },
                graphs=self.graphs(),
                retired=self.retired,
            )

    def end(self) -> None:
        self.seconds = time.perf_counter() - self._started

    @property
    def retired(self) -> list[SiteRecord]:
        with self._lock:
            return [tally.site() for tally in self.reruns.retired.values()]

    def begin_rerun(self, cell: int) -> None:
        """The cell that last ran with this count runs again, so its sites give way."""
        with self._lock:
            self.reruns.retire(self._tallies, cell)
            self._traces, self._found = self._traces + 1, None

    def end_unchanged_rerun(self) -> None:
        """If the same code traced nothing this time, what it traced before is still in use."""
        with self._lock:
            self.reruns.restore(self._tallies)
            self._traces, self._found = self._traces + 1, None

    def add(self, site: CallSite, trace: TraceRecord, graph: StoredGraph | None) -> None:
        with self._lock:
            self._traces += 1
            self._found = None
            added = self._tally(site).add(trace)
            if graph:
                self._keep(graph, is_first=added.number == 1)
            if (trace.cause == "first" and not trace.failure) or is_retrace(trace):
                counts = self._functions.pop(trace.function_id, None) or collections.Counter()
                counts[site] += 1
                self._functions[trace.function_id] = counts
            if len(self._functions) > _MOST_FUNCTIONS:
                del self._functions[next(iter(self._functions))]
        for follower in list(self.followers) if self.followers else ():
            if follower.knows(trace.function_id):
                follower.add(site, trace, graph)
        self.tell_listeners()

    def add_event(self, site: CallSite, event: Compile | Refusal | None) -> None:
        """None stands for compiles that cannot be counted."""
        with self._lock:
            self._traces, self._found = self._traces + 1, None
            self._tally(site).add_event(event, cells.running())
        self.tell_listeners()

    def _tally(self, site: CallSite) -> Tally:
        if site not in self._tallies:
            self._tallies[site] = Tally(site, self.reruns.replaced_by(site))
        return self._tallies[site]

    def knows(self, function_id: int) -> bool:
        return function_id in self._functions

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


class SavedJournal(Journal):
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

    def __init__(self, journal: Journal | None = None) -> None:
        self._journal = journal or Journal()

    @property
    def sites(self) -> list[Site]:
        """Each call site so far, the one that cost most time first."""
        return [site.view for site in self._journal.sites]

    @property
    def findings(self) -> list[Finding]:
        """What is wrong, each with a fix. Stale values are checked now, against their variables."""
        return [finding.view for finding in self._journal.findings]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes a JSON report. `{task}` in the name becomes this worker's, from `TF_CONFIG`."""
        return write_report(self._journal.report(), path)

    def __repr__(self) -> str:
        sites = self._journal.sites
        return f"<Recording: {sum(site.traces for site in sites)} traces at {len(sites)} sites>"


def journal_of(recording: Recording) -> Journal:
    return recording._journal  # noqa: SLF001
