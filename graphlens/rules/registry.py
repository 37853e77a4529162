"""Looks through a recording for each kind of finding."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from graphlens.errors import optional
from graphlens.ir.graph_entry import StoredGraph
from graphlens.rules import (
    batch_sized_variable,
    failed_trace,
    large_constant,
    no_gradient,
    not_vectorized,
    recompiling,
    retracing,
    runs_once,
    stale_value,
    unrolled_loop,
    unsupported_op,
)
from graphlens.traces.records import RETRACING_FROM, FindingRecord, SiteRecord


class RuleContext(NamedTuple):
    sites: list[SiteRecord]
    # Each function object that traced at several sites, with its avoidable traces at each.
    shared: dict[int, list[tuple[SiteRecord, int]]]
    graphs: dict[str, StoredGraph]
    # Those of cells that have run again. Their graphs may still be in use.
    retired: list[SiteRecord]


def cacheable_findings(evidence: RuleContext) -> list[FindingRecord]:
    """The findings that only another trace can change."""
    return _run(_checks(evidence))


def collect(
    evidence: RuleContext, known: list[FindingRecord], has_ended: bool
) -> list[FindingRecord]:
    """The `known` lasting findings and those that each run can change, by their sites' cost."""
    own, retired = (
        [s for s in e if not s.where.is_helper] for e in (evidence.sites, evidence.retired)
    )
    found = known + _run(
        [
            partial(stale_value.check, own, retired, evidence.graphs, has_ended),
            partial(runs_once.check, own, evidence.graphs),
        ]
    )
    cost = {site.where.key: site.seconds for site in own} if found else {}
    return sorted(found, key=lambda each: -cost.get(each.site, 0) if each.site else 0)


def _run(checks: Iterable[Callable[[], Iterable[FindingRecord]]]) -> list[FindingRecord]:
    """A problem that nested traces show twice counts once."""
    found: dict[tuple[object, ...], FindingRecord] = {}
    for check in checks:
        with optional("One check for findings"):
            for finding in check():
                about = {"retracing": tuple(finding.fix), "stale_value": finding.message}
                found.setdefault((finding.kind, finding.source, about.get(finding.kind)), finding)
    return list(found.values())


def _checks(evidence: RuleContext) -> Iterator[Callable[[], Iterable[FindingRecord]]]:
    graphs = evidence.graphs
    everywhere = [site for site in evidence.sites if not site.where.is_helper]
    flagged = {site.where.key for site in everywhere if site.worst_run >= RETRACING_FROM}
    without_gradients = failed_trace.lines_without_gradients(everywhere)
    for site in everywhere:
        if site.where.key in flagged:
            yield partial(retracing.at_site, site, everywhere, graphs)
        # What explains a failure comes before the failure.
        yield partial(batch_sized_variable.from_failures, site)
        eventful = [trace for trace in site.history if trace.events]
        for trace in eventful[-1:] + eventful[:-1][:1]:
            yield partial(no_gradient.in_trace, site, trace, graphs)
            yield partial(not_vectorized.in_trace, site, trace, graphs)
        yield partial(large_constant.at_site, site, graphs)
        yield partial(recompiling.at_site, site)
        yield partial(unsupported_op.at_site, site, graphs)
        yield partial(failed_trace.at_site, site, graphs, without_gradients)
        # A site's graphs are alike, and reading one is slow, so its first and last stand for all.
        kept = [trace for trace in site.history if trace.graph_key in graphs and not trace.failure]
        for trace in kept[-1:] + kept[:-1][:1]:
            graph = graphs[trace.graph_key]
            yield partial(unrolled_loop.in_graph, site, trace, graph)
            yield partial(batch_sized_variable.in_graph, site, trace, graph)
    for function, counts in evidence.shared.items():
        sites = [site for site, _ in counts]
        is_covered = any(site.where.key in flagged or site.where.is_helper for site in sites)
        if sum(count for _, count in counts) >= RETRACING_FROM and not is_covered:
            yield partial(retracing.over_sites, function, sites, graphs)
