"""What an explorer has to offer: its subject's graphs, and the call sites with their traces."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from graphlens.compare.comparison import compare
from graphlens.program.graph import Graph
from graphlens.program.model import Program
from graphlens.program.model_file import ModelFile
from graphlens.program.offers import Offer, StoredGraph
from graphlens.recording import Recording
from graphlens.traces.records import Finding, Site, Trace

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
    def __init__(
        self,
        first: Offer | None,
        others: Callable[[], list[Offer]],
        recording: Callable[[], Recording | None],
        file: ModelFile | None = None,
    ) -> None:
        self.file = file
        self._first = first
        self._others = others
        self._find_recording = recording
        self.recording = recording()
        self.offers: list[Offer] = []
        # A graph that was opened stays, even after the recording has dropped it.
        self._opened: dict[str, StoredGraph] = {}
        self._comparisons: dict[str, StoredGraph] = {}
        self._findings: list[Finding] = []
        self._lock = threading.Lock()
        self.refresh()

    @classmethod
    def of_graph(cls, graph: Graph, recording: Callable[[], Recording | None]) -> Catalog:
        """A file's contents take the place of the call sites, which have nothing to do with it."""
        if graph._file is None:
            return cls(graph._offer, list, recording)
        file, offers = graph._file
        return cls(graph._offer, lambda: list(offers), lambda: None, file)

    def refresh(self) -> None:
        """Looks again for the subject's traces and for findings. Slower than counting."""
        self.recording = self.recording or self._find_recording()
        self._findings = self.recording.findings if self.recording else []
        others = self._others()
        listed = {offer.graph.key for offer in others}
        # The subject may be gone, or rebuilt; what was on offer stays so.
        earlier = self.offers or ([self._first] if self._first else [])
        offers = [offer for offer in earlier if offer.graph.key not in listed] + others
        traced = {offer.name for offer in offers if not offer.is_on_request}
        self.offers = [each for each in offers if not (each.is_on_request and each.name in traced)]

    @property
    def sites(self) -> list[Site]:
        """Those that traced the object in view come first."""
        own = {offer.graph.key for offer in self.offers}
        sites = self.recording.sites if self.recording else []
        return sorted(sites, key=lambda site: own.isdisjoint(t._graph_key for t in site.history))

    @property
    def message(self) -> str:
        """Why there are no call sites, or why they are incomplete."""
        if self.recording is None:
            return _RECORDING_IS_OFF
        return self.recording._fault or ("" if self.sites else _NO_TRACES)

    def first(self) -> Offer | None:
        """With no subject: the latest trace at the site that cost most."""
        if self._first is None:
            graphs = self.graphs()
            sites = sorted(self.sites, key=lambda site: site._is_helper)
            for site, trace in ((s, t) for s in sites for t in reversed(s.history)):
                if trace._graph_key in graphs:
                    note = f"trace {trace.number} of {site.traces}"
                    return Offer(site.function, trace.signature, graphs[trace._graph_key], note)
        return self._first

    def graphs(self) -> dict[str, StoredGraph]:
        recorded = self.recording._graphs() if self.recording else {}
        with self._lock:
            return {offer.graph.key: offer.graph for offer in self.offers} | recorded | self._opened

    def comparisons(self) -> dict[str, StoredGraph]:
        """Each trace against the nearest earlier one; those at the ends of a site come first."""
        graphs, ranked = self.graphs(), []
        traces = {trace._graph_key: (site, trace) for site in self.sites for trace in site.history}
        for site, trace in traces.values():
            if key := _comparison_key(trace, graphs):
                before, after = graphs[trace._nearest_key or ""], graphs[trace._graph_key or ""]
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
        graph = self.graphs().get(key) or self.comparisons().get(key)
        if graph:
            with self._lock:
                self._opened[key] = graph
        return graph

    def by_priority(self) -> list[StoredGraph]:
        """The graphs in the order that a user is likely to ask for them."""
        graphs, first = self.graphs(), self.first()
        offered = self.offers if self.file else self.offers[::-1]
        ranked = [(-2.0, first.graph.key)] if first else []
        ranked += [(rank / 2, offer.graph.key) for rank, offer in enumerate(offered)]
        for site in self.sites:
            last = len(site.history) - 1
            for position, trace in enumerate(site.history):
                from_an_end = min(position, last - position)
                ranked.append((from_an_end + 10 * site._is_helper, trace._graph_key or ""))
        keys = dict.fromkeys(key for _, key in sorted(ranked) if key in graphs)
        likely = [graphs[key] for key in keys]
        comparisons = list(self.comparisons().values())[:_COMPARISONS_AHEAD]
        return [*likely[:_BEFORE_COMPARISONS], *comparisons, *likely[_BEFORE_COMPARISONS:]]

    def describe(self) -> dict[str, Any]:
        graphs, first = self.graphs(), self.first()
        return {
            "first": _offer(first) if first else None,
            "offers": [_offer(offer) for offer in self.offers],
            "sites": [_site(site, graphs, self._findings) for site in self.sites],
            "message": self.message,
            "file": self.file and _file(self.file),
        }


def _offer(offer: Offer) -> dict[str, Any]:
    return {
        "key": offer.graph.key,
        "name": offer.name,
        "signature": offer.signature,
        "note": offer.note,
        "group": offer.group,
    }


def _file(file: ModelFile) -> dict[str, Any]:
    return {"name": file.name, "description": file.description, "listings": file.listings}


def _comparison_key(trace: Trace, graphs: dict[str, StoredGraph]) -> str | None:
    has_both = trace._nearest_key in graphs and trace._graph_key in graphs
    return f"{trace._nearest_key}-{trace._graph_key}" if has_both else None


def _title(site: Site, trace: Trace) -> str:
    return f"{site.function}{trace.signature}"


def _comparison(
    key: str, before: StoredGraph, after: StoredGraph, titles: list[str]
) -> StoredGraph:
    def read() -> Program:
        return compare(before.program(), after.program()).program(*titles)

    return StoredGraph(read, (before.size or 0) + (after.size or 0), key)


def _site(site: Site, graphs: dict[str, StoredGraph], findings: list[Finding]) -> dict[str, Any]:
    return {
        "function": site.function,
        "through": site.through,
        "place": str(site._source),
        "text": site.text,
        "traces": site.traces,
        "failed": site.failed,
        "seconds": round(site.seconds, 4),
        "helper": site._is_helper,
        "workers": dict(site.workers),
        "reasons": [[r.traces, str(r)] for r in site._reasons if r.cause != "first"],
        "findings": [
            {
                "kind": f.kind,
                "place": str(f._source),
                "message": "" if f._restates_site else f.message,
                "fix": f.fix,
            }
            for f in findings
            if f._site == site._key
        ],
        "history": [
            {
                "number": trace.number,
                "signature": trace.signature,
                "seconds": round(trace.seconds, 4),
                "cause": trace.cause,
                "differences": trace.differences,
                "error": trace.error,
                "comparison": _comparison_key(trace, graphs),
                "key": trace._graph_key if trace._graph_key in graphs else None,
            }
            for trace in site.history
        ],
    }
