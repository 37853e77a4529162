"""Looks through a recording for problems. Each module here writes one kind of finding."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from graphlens.errors import optional
from graphlens.findings import (
    batch_sized_variable,
    failed_trace,
    retracing,
    stale_value,
    unrolled_loop,
)
from graphlens.program.offers import StoredGraph
from graphlens.traces.records import Finding, Site

RETRACING_FROM = 5


class Evidence(NamedTuple):
    # Each site with the most avoidable traces that it had in one run.
    sites: list[tuple[Site, int]]
    # Each function object that traced at several sites, with its avoidable traces at each.
    shared: dict[int, list[tuple[Site, int]]]
    baked: list[tuple[Site, stale_value.BakedValues]]
    graphs: dict[str, StoredGraph]


def lasting(evidence: Evidence) -> list[Finding]:
    """The findings that only another trace can change."""
    return _run(_checks(evidence))


def collect(evidence: Evidence, known: list[Finding]) -> list[Finding]:
    """The lasting findings that are `known` and the values now stale, by their sites' cost."""
    baked = [each for each in evidence.baked if not each[0]._is_helper]
    found = known + _run([partial(stale_value.check, baked)])
    cost = {site._key: site.seconds for site, _ in evidence.sites} if found else {}
    return sorted(found, key=lambda each: -cost[each._site] if each._site else 0)


def _run(checks: Iterable[Callable[[], Iterable[Finding]]]) -> list[Finding]:
    """A problem that nested traces show twice counts once."""
    found: dict[tuple[object, ...], Finding] = {}
    for check in checks:
        with optional("One check for findings"):
            for finding in check():
                about = {"retracing": finding.fix, "stale_value": finding.message}
                found.setdefault((finding.kind, finding._source, about.get(finding.kind)), finding)
    return list(found.values())


def _checks(evidence: Evidence) -> Iterator[Callable[[], Iterable[Finding]]]:
    graphs = evidence.graphs
    own = [(site, worst) for site, worst in evidence.sites if not site._is_helper]
    flagged = {site._key for site, worst in own if worst >= RETRACING_FROM}
    everywhere = [site for site, _ in own]
    for site in everywhere:
        if site._key in flagged:
            yield partial(retracing.at_site, site, everywhere, graphs)
        # What explains a failure comes before the failure.
        yield partial(batch_sized_variable.from_failures, site)
        yield partial(failed_trace.at_site, site)
        # A site's graphs are alike, and reading one is slow, so its first and last stand for all.
        kept = [trace for trace in site.history if trace._graph_key in graphs]
        for trace in kept[-1:] + kept[:-1][:1]:
            graph = graphs[trace._graph_key or ""]
            yield partial(unrolled_loop.in_graph, site, trace, graph)
            yield partial(batch_sized_variable.in_graph, site, trace, graph)
    for function, counts in evidence.shared.items():
        sites = [site for site, _ in counts]
        is_covered = any(site._key in flagged or site._is_helper for site in sites)
        if sum(count for _, count in counts) >= RETRACING_FROM and not is_covered:
            yield partial(retracing.over_sites, function, sites, graphs)
