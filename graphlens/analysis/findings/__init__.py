"""Looks through a recording for problems. Each module here writes one kind of finding."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from graphlens.analysis.findings import failures, loop_state, retracing, stale, unrolled
from graphlens.analysis.sites import Finding, Site
from graphlens.analysis.stored import StoredGraph
from graphlens.errors import optional

RETRACING_FROM = 5


class Evidence(NamedTuple):
    # Each site with the most avoidable traces that it had in one run.
    sites: list[tuple[Site, int]]
    # Each function object that traced at several sites, with its avoidable traces at each.
    shared: dict[int, list[tuple[Site, int]]]
    baked: list[tuple[Site, stale.BakedValues]]
    graphs: dict[str, StoredGraph]


def collect(evidence: Evidence) -> list[Finding]:
    """By their sites' cost. A problem that nested traces show twice counts once."""
    found: dict[tuple[object, ...], Finding] = {}
    for check in _checks(evidence):
        with optional("One check for findings"):
            for finding in check():
                about = {"retracing": finding.fix, "stale_value": finding.message}
                found.setdefault((finding.kind, finding._source, about.get(finding.kind)), finding)
    cost = {site._key: site.seconds for site, _ in evidence.sites}
    return sorted(found.values(), key=lambda each: -cost[each._site] if each._site else 0)


def _checks(evidence: Evidence) -> Iterator[Callable[[], Iterable[Finding]]]:
    graphs = evidence.graphs
    own = [(site, worst) for site, worst in evidence.sites if not site._is_helper]
    flagged = {site._key for site, worst in own if worst >= RETRACING_FROM}
    for site, _ in own:
        if site._key in flagged:
            yield partial(retracing.at_site, site, [each for each, _ in own], graphs)
        yield partial(failures.at_site, site)
        yield partial(loop_state.from_failures, site)
        # A site's graphs are alike, and reading one is slow, so its first and last stand for all.
        kept = [trace for trace in site.history if trace._graph_key in graphs]
        for trace in kept[-1:] + kept[:-1][:1]:
            graph = graphs[trace._graph_key or ""]
            yield partial(unrolled.in_graph, site, trace, graph)
            yield partial(loop_state.in_graph, site, trace, graph)
    for function, counts in evidence.shared.items():
        sites = [site for site, _ in counts]
        is_covered = any(site._key in flagged or site._is_helper for site in sites)
        if sum(count for _, count in counts) >= RETRACING_FROM and not is_covered:
            yield partial(retracing.over_sites, function, sites, graphs)
    yield partial(stale.check, [each for each in evidence.baked if not each[0]._is_helper])
