"""What an explorer has to offer: its subject's graphs, and the call sites with their traces."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from graphlens.analysis.recording import Recording, Site
from graphlens.analysis.stored import Offer, StoredGraph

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
    ) -> None:
        self._first = first
        self._others = others
        self._find_recording = recording
        self.recording = recording()
        self.offers: list[Offer] = []
        # A graph that was opened stays, even after the recording has dropped it.
        self._opened: dict[str, StoredGraph] = {}
        self._lock = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Looks at the subject again, for traces that it has gained."""
        self.recording = self.recording or self._find_recording()
        others = self._others()
        listed = {offer.graph.key for offer in others}
        # The subject may be gone, or rebuilt; what was on offer stays so.
        earlier = self.offers or ([self._first] if self._first else [])
        offers = [offer for offer in earlier if offer.graph.key not in listed] + others
        traced = {offer.name for offer in offers if not offer.is_on_request}
        self.offers = [each for each in offers if not (each.is_on_request and each.name in traced)]

    @property
    def sites(self) -> list[Site]:
        return self.recording.sites if self.recording else []

    @property
    def message(self) -> str:
        """Why there are no call sites, or why they are incomplete."""
        if self.recording is None:
            return _RECORDING_IS_OFF
        return self.recording._fault or ("" if self.recording._tallies else _NO_TRACES)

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

    def open(self, key: str) -> StoredGraph | None:
        graph = self.graphs().get(key)
        if graph:
            with self._lock:
                self._opened[key] = graph
        return graph

    def by_priority(self) -> list[StoredGraph]:
        """The graphs in the order that a user is likely to ask for them."""
        graphs, first = self.graphs(), self.first()
        ranked = [(-2.0, first.graph.key)] if first else []
        ranked += [(rank / 2, offer.graph.key) for rank, offer in enumerate(reversed(self.offers))]
        for site in self.sites:
            last = len(site.history) - 1
            for position, trace in enumerate(site.history):
                from_an_end = min(position, last - position)
                ranked.append((from_an_end + 10 * site._is_helper, trace._graph_key or ""))
        keys = dict.fromkeys(key for _, key in sorted(ranked) if key in graphs)
        return [graphs[key] for key in keys]

    def describe(self) -> dict[str, Any]:
        graphs, first = self.graphs(), self.first()
        return {
            "first": _offer(first) if first else None,
            "offers": [_offer(offer) for offer in self.offers],
            "sites": [_site(site, graphs) for site in self.sites],
            "message": self.message,
        }


def _offer(offer: Offer) -> dict[str, Any]:
    return {
        "key": offer.graph.key,
        "name": offer.name,
        "signature": offer.signature,
        "note": offer.note,
    }


def _site(site: Site, graphs: dict[str, StoredGraph]) -> dict[str, Any]:
    return {
        "function": site.function,
        "place": site._place,
        "text": site.text,
        "traces": site.traces,
        "failed": site.failed,
        "seconds": round(site.seconds, 4),
        "helper": site._is_helper,
        "history": [
            {
                "number": trace.number,
                "signature": trace.signature,
                "seconds": round(trace.seconds, 4),
                "error": trace.error,
                "key": trace._graph_key if trace._graph_key in graphs else None,
            }
            for trace in site.history
        ],
    }
