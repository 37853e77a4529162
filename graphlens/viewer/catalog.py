"""Lists what an explorer can show: graphs, comparisons, and call sites with their traces."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from typing import Any

from graphlens.analysis.run_times import RunTimes
from graphlens.compare.comparison import compare
from graphlens.ir.graph_entry import GraphEntry, StoredGraph
from graphlens.ir.model import Program
from graphlens.ir.model_file import ModelFile, ResolvedGraph
from graphlens.recording.store import TraceStore
from graphlens.rules.non_finite import BadStep
from graphlens.rules.registry import is_about_time, worst_first
from graphlens.source import cells
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord
from graphlens.viewer import catalog_schema, metrics, run_profile
from graphlens.viewer.finding_cards import card_of, compiles_in_words

_BEFORE_COMPARISONS = 12
_COMPARISONS_AHEAD = 8
_RECORDING_IS_OFF = (
    "Traces are not being counted. Run %load_ext graphlens, or use graphlens.watch(), "
    "then call your function."
)
_NO_TRACES = (
    "No traces yet. Calling a tf.function, or a model's fit, evaluate or predict, makes one, "
    "and it will appear here. Calling a Keras model directly traces nothing."
)


class Catalog:
    """Holds one explorer's graphs, call sites and findings, and updates them on request."""

    def __init__(
        self,
        first: GraphEntry | None,
        others: Callable[[], list[GraphEntry]],
        recording: Callable[[], TraceStore | None],
        file: ModelFile | None = None,
        function_id: int | None = None,
    ) -> None:
        """List `first` and `others`. The call sites of `function_id` come first."""
        self._function_id = function_id
        self.file = file
        self._first = first
        self._others = others
        self._find_recording = recording
        self.recording = recording()
        self.entries: list[GraphEntry] = []
        # A graph that was opened stays, even after the recording has dropped it.
        self._opened: dict[str, StoredGraph] = {}
        self._comparisons: dict[str, StoredGraph] = {}
        self._findings: list[FindingRecord] = []
        # Each recorded graph's title and trace, as they were when it was last listed.
        self._traces: dict[str, tuple[str, TraceRecord]] = {}
        self._lock = threading.Lock()
        self.refresh()

    @classmethod
    def of(cls, resolved: ResolvedGraph, recording: Callable[[], TraceStore | None]) -> Catalog:
        """Return the catalog of a model, function or file.

        A file's contents replace the call sites, which have nothing to do with that file.
        """
        store = (lambda: None) if resolved.file else recording
        return cls(resolved.entry, lambda: list(resolved.entries), store, resolved.file)

    def refresh(self) -> None:
        """Look again for traces and findings. This is slower than reading the counts."""
        self.recording = self.recording or self._find_recording()
        found = self.recording.findings if self.recording else []
        self._findings = worst_first(found)
        self._traces = {k: v for k, v in self._traces.items() if k in self._opened} | {
            trace.graph_key: (
                f"{_title(site, trace)}  trace {trace.number} of {site.traces}",
                trace,
            )
            for site in self.sites
            for trace in site.history
        }
        others = self._others()
        listed = {entry.graph.key for entry in others}
        # The model may be deleted or rebuilt. Entries that were listed before stay listed.
        earlier = self.entries or ([self._first] if self._first else [])
        entries = [entry for entry in earlier if entry.graph.key not in listed] + others
        traced = {entry.name for entry in entries if not entry.is_on_request}
        self.entries = [
            each for each in entries if not (each.is_on_request and each.name in traced)
        ]

    @property
    def sites(self) -> list[SiteRecord]:
        """Return the call sites: first those that traced the shown object, then by severity."""
        own = {entry.graph.key for entry in self.entries}
        sites = self.recording.sites if self.recording else []
        worst = {each.site: rank for rank, each in reversed(list(enumerate(self._findings)))}
        # A rerun cell's old graph may still be called, with values that have gone stale.
        missing = worst.keys() - {None, *(site.where.key for site in sites)}
        retired = self.recording.retired if self.recording and missing else ()
        sites += {each.where.key: each for each in retired if each.where.key in missing}.values()

        def order(site: SiteRecord) -> tuple[bool, int]:
            is_own = any(
                t.graph_key in own or t.function_id == self._function_id for t in site.history
            )
            return not is_own, worst.get(site.where.key, len(self._findings))

        return sorted(sites, key=order)

    def title_of(self, key: str) -> str:
        """Return the heading of a recorded graph or of a comparison."""
        return self._traces[key][0] if key in self._traces else "Two traces compared"

    def is_outdated(self, key: str) -> bool:
        """True if the graph is from a failure that is fixed, or from a cell that ran again."""
        if key not in self._traces or any(entry.graph.key == key for entry in self.entries):
            return False
        if any(each.graph_key == key for site in self.sites for each in site.history):
            return False
        trace = self._traces[key][1]
        return bool(trace.failure) or (trace.run is not None and not cells.is_current(trace.run))

    def release_model(self) -> None:
        """Drop the references to the user's model. Graphs that were already copied stay."""
        self._others = list
        self.entries = [each for each in self.entries if not each.is_on_request]

    @property
    def message(self) -> str:
        """Return why there are no call sites, or why they are incomplete."""
        if self.recording is None:
            return _RECORDING_IS_OFF
        return self.recording.fault or ("" if self.sites else _NO_TRACES)

    @property
    def caught(self) -> BadStep | None:
        """Return the step at which the NaN guard stopped, unless a model was given to show."""
        every = self.recording.caught if self.recording and self._first is None else ()
        return next((each for each in every if each.entry), None)

    @property
    def is_of_a_recording(self) -> bool:
        """True if a recording was given to show, and not a model."""
        return self.recording is not None and self._first is None and self._function_id is None

    @property
    def run(self) -> RunTimes | None:
        """Return where the time went, if a profiled recording was given to show."""
        return self.recording.times if self.recording and self.is_of_a_recording else None

    def start(self) -> dict[str, Any]:
        """Return the key of the graph to open first, the path of the op to select, and the view."""
        first = self.first()
        key = first.graph.key if first else ""
        marked = (each.op[1] for each in self._findings if each.op and each.op[0] == key)
        shown = {"key": key, "path": self.caught.path if self.caught else next(marked, "")}
        return metrics.sampled(shown, self.run.graphs, bool(self.caught)) if self.run else shown

    def first(self) -> GraphEntry | None:
        """Return the graph to open first.

        If no model was given, it is a step that made a NaN, or else the latest trace of the first
        call site.
        """
        if self.caught:
            return self.caught.entry
        if self._first is None:
            graphs = self.graphs()
            sites = sorted(self.sites, key=lambda site: site.where.is_helper)
            traces = [(s, t) for s in sites for t in reversed(s.history)]
            marked = next((each.op[0] for each in self._findings[:1] if each.op), None)
            for entry, _ in self.run.graphs if self.run else ():
                if marked in (None, entry.graph.key):
                    return entry
            # The graph that has the op of the worst finding.
            for site, trace in sorted(traces, key=lambda each: each[1].graph_key != marked):
                if trace.graph_key in graphs:
                    note = f"trace {trace.number} of {site.traces}"
                    return GraphEntry(
                        site.where.function, trace.view.signature, graphs[trace.graph_key], note
                    )
        return self._first

    def graphs(self) -> dict[str, StoredGraph]:
        """Return every graph that can be opened, by key, without the comparisons."""
        recorded = self.recording.graphs() if self.recording else {}
        for entry, _ in (
            self.recording.times.graphs if self.recording and self.recording.times else ()
        ):
            recorded.setdefault(entry.graph.key, entry.graph)
        if self.caught and self.caught.entry:
            recorded[self.caught.entry.graph.key] = self.caught.entry.graph
        with self._lock:
            return (
                {entry.graph.key: entry.graph for entry in self.entries} | recorded | self._opened
            )

    def comparisons(self) -> dict[str, StoredGraph]:
        """Return a comparison of each trace with the nearest earlier one, by key.

        A call site's first and last traces come first.
        """
        graphs, ranked = self.graphs(), []
        traces = {trace.graph_key: (site, trace) for site in self.sites for trace in site.history}
        for site, trace in traces.values():
            if key := _comparison_key(trace, graphs):
                before, after = graphs[trace.nearest_key], graphs[trace.graph_key]
                titles = [
                    _title(*traces[each.key]) if each.key in traces else "an earlier trace"
                    for each in (before, after)
                ]
                graph = self._comparisons.get(key) or _comparison(key, before, after, titles)
                ranked.append((min(trace.number, site.traces - trace.number), key, graph))
        self._comparisons = {
            key: graph for _, key, graph in sorted(ranked, key=lambda each: each[0])
        }
        return self._comparisons

    def open(self, key: str) -> StoredGraph | None:
        """Return the graph or comparison with this key, and keep it from being dropped."""
        graph = self.graphs().get(key) or self.comparisons().get(key)
        if graph:
            with self._lock:
                self._opened[key] = graph
        return graph

    def by_priority(self) -> list[StoredGraph]:
        """Return the graphs in the order in which a user is likely to ask for them."""
        graphs, first = self.graphs(), self.first()
        own = self.entries if self.file else self.entries[::-1]
        ranked = [(-2.0, first.graph.key)] if first else []
        ranked += [(rank / 2, entry.graph.key) for rank, entry in enumerate(own)]
        for site in self.sites:
            last = len(site.history) - 1
            for position, trace in enumerate(site.history):
                from_an_end = min(position, last - position)
                ranked.append((from_an_end + 10 * site.where.is_helper, trace.graph_key))
        keys = dict.fromkeys(key for _, key in sorted(ranked) if key in graphs)
        likely = [graphs[key] for key in keys]
        comparisons = list(self.comparisons().values())[:_COMPARISONS_AHEAD]
        return [*likely[:_BEFORE_COMPARISONS], *comparisons, *likely[_BEFORE_COMPARISONS:]]

    def describe(self) -> catalog_schema.CatalogPayload:
        """Return the catalog as the page gets it."""
        graphs, first = self.graphs(), self.first()
        slow = [each for each in self._findings if is_about_time(each)]
        return {
            "first": _graph_row(first) if first else None,
            "entries": [_graph_row(entry) for entry in self.entries],
            "sites": [_site_row(site, graphs, self._findings) for site in self.sites],
            "findings": [card_of(each, graphs) for each in self._findings if each.site is None],
            "message": self.message,
            "metrics": metrics.describe(),
            "run": run_profile.describe(self.run, slow, graphs) if self.run else None,
            "untimed": run_profile.NOT_MEASURED if self.is_of_a_recording and not self.run else "",
            "file": _file_contents(self.file) if self.file else None,
        }


def _graph_row(entry: GraphEntry) -> catalog_schema.GraphRow:
    return {
        "key": entry.graph.key,
        "name": entry.name,
        "signature": entry.signature,
        "note": entry.note,
        "group": entry.group,
    }


def _file_contents(file: ModelFile) -> catalog_schema.FileContents:
    return {"name": file.name, "description": file.description, "listings": file.listings}


def _comparison_key(trace: TraceRecord, graphs: dict[str, StoredGraph]) -> str | None:
    has_both = trace.nearest_key in graphs and trace.graph_key in graphs
    return f"{trace.nearest_key}-{trace.graph_key}" if has_both else None


def _title(site: SiteRecord, trace: TraceRecord) -> str:
    return f"{site.where.function}{trace.view.signature}"


def _comparison(
    key: str, before: StoredGraph, after: StoredGraph, titles: list[str]
) -> StoredGraph:
    def read() -> Program:
        return compare(before.program(), after.program()).program(*titles)

    return StoredGraph(read, (before.size or 0) + (after.size or 0), key)


def _site_row(
    site: SiteRecord, graphs: dict[str, StoredGraph], findings: list[FindingRecord]
) -> catalog_schema.SiteRow:
    return {
        "function": site.where.function,
        "through": site.through,
        "place": str(site.where.source),
        "text": site.where.source.text,
        "traces": site.traces,
        "earlier": site.earlier,
        "note": site.note,
        "failed": site.failed,
        "seconds": round(site.seconds, 4),
        "compiles": compiles_in_words(site),
        "helper": site.where.is_helper,
        "workers": dict(site.workers),
        "reasons": [(r.traces, str(r)) for r in site.reasons if r.cause != "first"],
        "findings": [card_of(each, graphs) for each in findings if each.site == site.where.key],
        "history": [
            {
                "number": trace.number,
                "signature": trace.signature,
                "seconds": round(trace.seconds, 4),
                "cause": trace.cause,
                "differences": trace.differences,
                "error": trace.error,
                "comparison": _comparison_key(live, graphs) if live else None,
                "key": live.graph_key if live and live.graph_key in graphs else None,
            }
            for trace, live in itertools.zip_longest(site.view.history, site.history)
        ],
    }
