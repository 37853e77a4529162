"""`retracing`: one function, traced again and again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from graphlens.findings.fixes.retraces import fix_for
from graphlens.program.offers import StoredGraph
from graphlens.traces.records import UNAVOIDABLE, Finding, Site, Trace, finding_at, summed
from graphlens.wording import counted, duration, named

_MOST_REASONS = 3


def at_site(
    site: Site, everywhere: Sequence[Site], graphs: Mapping[str, StoredGraph]
) -> list[Finding]:
    subject = f"{site.through} traced `{site.function}`" if site.through else ""
    message = (
        f"{subject or f'`{site.function}` was traced'} {counted(site.traces, 'time')} here, "
        f"which took {duration(site.seconds)}.{_reasons([site])}"
    )
    is_complete = len(site.history) == site.traces
    functions = {trace._facts.function_id for trace in site.history if trace._facts}
    elsewhere = [
        trace._facts.arguments
        for other in everywhere
        for trace in (other.history if other._key != site._key else ())
        if trace._facts and trace._facts.function_id in functions and not trace.error
    ]
    fix = fix_for(site.function, site.history, elsewhere, is_complete, graphs)
    return [replace(finding_at("retracing", site._source, site, message, fix), _restates_site=True)]


def over_sites(
    function_id: int, sites: Sequence[Site], graphs: Mapping[str, StoredGraph]
) -> list[Finding]:
    traces: list[Trace] = [
        trace
        for site in sites
        for trace in site.history
        if trace._facts and trace._facts.function_id == function_id
    ]
    if not traces:
        return []
    last = sites[-1]
    message = (
        f"`{last.function}` was traced {counted(len(traces), 'time')} from {len(sites)} lines "
        f"({named(str(site._source) for site in sites)}), which took "
        f"{duration(sum(trace.seconds for trace in traces))}.{_reasons(sites)}"
    )
    is_complete = all(len(site.history) == site.traces for site in sites)
    fix = fix_for(last.function, traces, [], is_complete, graphs)
    return [finding_at("retracing", last._source, last, message, fix)]


def _reasons(sites: Sequence[Site]) -> str:
    reasons = summed(
        reason
        for site in sites
        for reason in site._reasons
        if reason.cause != "first" and reason.cause not in UNAVOIDABLE
    )
    return "".join(f" {reason.traces} x {reason}." for reason in reasons[:_MOST_REASONS])
