"""`retracing`: one function, traced again and again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from graphlens.findings.fixes.retraces import fix_for
from graphlens.program.offers import StoredGraph
from graphlens.traces.records import (
    UNAVOIDABLE,
    FindingRecord,
    SiteRecord,
    TraceRecord,
    finding_at,
    summed,
)
from graphlens.wording import counted, duration, named

_MOST_REASONS = 3


def at_site(
    site: SiteRecord, everywhere: Sequence[SiteRecord], graphs: Mapping[str, StoredGraph]
) -> list[FindingRecord]:
    subject = f"{site.through} traced `{site.where.function}`" if site.through else ""
    message = (
        f"{subject or f'`{site.where.function}` was traced'} {counted(site.traces, 'time')} here, "
        f"which took {duration(site.seconds)}.{_reasons([site])}"
    )
    is_complete = len(site.history) == site.traces
    functions = {trace.function_id for trace in site.history}
    elsewhere = [
        trace.arguments
        for other in everywhere
        for trace in (other.history if other.where.key != site.where.key else ())
        if trace.function_id in functions and not trace.failure
    ]
    fix = fix_for(site.where.function, site.history, elsewhere, is_complete, graphs)
    return [
        replace(finding_at("retracing", site.where.source, site, message, fix), restates_site=True)
    ]


def over_sites(
    function_id: int, sites: Sequence[SiteRecord], graphs: Mapping[str, StoredGraph]
) -> list[FindingRecord]:
    traces: list[TraceRecord] = [
        trace for site in sites for trace in site.history if trace.function_id == function_id
    ]
    if not traces:
        return []
    last = sites[-1]
    message = (
        f"`{last.where.function}` was traced {counted(len(traces), 'time')} from {len(sites)} "
        f"lines ({named(str(site.where.source) for site in sites)}), which took "
        f"{duration(sum(trace.seconds for trace in traces))}.{_reasons(sites)}"
    )
    is_complete = all(len(site.history) == site.traces for site in sites)
    fix = fix_for(last.where.function, traces, [], is_complete, graphs)
    return [finding_at("retracing", last.where.source, last, message, fix)]


def _reasons(sites: Sequence[SiteRecord]) -> str:
    reasons = summed(
        reason
        for site in sites
        for reason in site.reasons
        if reason.cause != "first" and reason.cause not in UNAVOIDABLE
    )
    return "".join(f" {reason.traces} x {reason}." for reason in reasons[:_MOST_REASONS])
