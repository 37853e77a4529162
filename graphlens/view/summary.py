"""A recording as text: each call site with its causes, findings and fixes."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from graphlens.findings import retracing
from graphlens.recording import Journal
from graphlens.traces.records import FindingRecord, SiteRecord
from graphlens.wording import counted, duration

_MOST_QUIET_SITES = 20
_WIDTH = 100


def summary(recording: Journal) -> str:
    sites, findings = recording.sites, recording.findings
    own = [site for site in sites if not site.where.is_helper]
    with_findings = {finding.site for finding in findings}
    left_out = [s.where.key for s in own if s.where.key not in with_findings][_MOST_QUIET_SITES:]
    lines: list[str] = []
    for site in (site for site in own if site.where.key not in left_out):
        lines += _site(site, [f for f in findings if f.site == site.where.key], recording.seconds)
    keys = {site.where.key for site in own}
    lines += (
        line for finding in findings if finding.site not in keys for line in _finding(finding)
    )
    if left_out:
        lines.append(f"… and {counted(len(left_out), 'more site')}")
    if helpers := sum(site.traces for site in sites if site.where.is_helper):
        lines.append(f"Keras's and TensorFlow's own helpers: {counted(helpers, 'trace')}")
    return "\n".join(lines)


def headline(recording: Journal) -> str:
    sites = [site for site in recording.sites if not site.where.is_helper]
    traces = counted(sum(site.traces for site in sites), "trace")
    findings = counted(len(recording.findings), "finding")
    return f"graphlens: {traces} at {counted(len(sites), 'call site')}, {findings}"


def over_budget(recording: Journal, most: int) -> str:
    """Each site that traced more than `most` times, with its cause and fix; "" if none did."""
    if recording.fault:
        return recording.fault
    lines: list[str] = []
    sites = recording.sites
    for site in (site for site in sites if site.avoidable > most):
        lines.append(
            f"`{site.where.function}` at {site.where.source} made "
            f"{counted(site.avoidable, 'trace')}, and the budget is {most}."
        )
        lines += list(_site(site, retracing.at_site(site, sites, recording.graphs()), None))[1:]
    return "\n".join(lines)


def _site(site: SiteRecord, findings: Sequence[FindingRecord], run: float | None) -> Iterator[str]:
    name = f"{site.through} ({site.where.function})" if site.through else site.where.function
    failed = f", {site.failed} failed" if site.failed else ""
    share = f", {site.seconds / run:.0%} of the run" if run else ""
    count = counted(site.traces, "trace") + failed
    yield f"{name}   {site.where.source}   {count}   {duration(site.seconds)}{share}"
    if site.where.source.text:
        yield f"  | {site.where.source.text}"
    if site.workers:
        yield "  " + ", ".join(f"{task}: {count}" for task, count in sorted(site.workers.items()))
    for reason in site.reasons:
        if reason.cause != "first":
            yield from _wrapped(f"  {reason.traces} x  ", str(reason))
    for finding in findings:
        yield from _finding(finding, is_under_site=True)


def _finding(finding: FindingRecord, is_under_site: bool = False) -> Iterator[str]:
    if not (is_under_site and finding.restates_site):
        yield f"  {finding.kind} at {finding.source}"
        yield from _wrapped(" " * 9, finding.message)
    for number, paragraph in enumerate(finding.fix):
        lead, text = " " * 9 if number else "  Fix:   ", str(paragraph)
        yield from (
            [textwrap.indent(text, lead)] if paragraph.kind == "code" else _wrapped(lead, text)
        )


def _wrapped(lead: str, text: str) -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
