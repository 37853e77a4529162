"""Writes a recording as text: the findings, worst first, and then the other call sites."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphlens.formatting import counted, duration, named
from graphlens.recording.store import TraceStore
from graphlens.rules.registry import worst_first
from graphlens.traces.records import UNAVOIDABLE, FindingRecord, SiteRecord
from graphlens.viewer.finding_cards import card_of, compiles_in_words

_MOST_LISTED_SITES = 20
_MOST_FOLDED_SITES = 4
_WIDTH = 100
_INDENT = " " * 9
_RAN_EAGERLY = (
    "Traces could not be counted, because tf.config.run_functions_eagerly(True) was on while a "
    "tf.function was called. Turn it off where a budget is checked."
)


def summary(recording: TraceStore, folds: bool = False) -> str:
    """Return the text for a recording. With `folds`, the sites without a finding share a line."""
    sites, findings = recording.sites, worst_first(recording.findings)
    by_key = {site.where.key: site for site in (*recording.retired, *sites)}
    helpers = [site for site in sites if site.where.is_helper]
    lines: list[str] = []
    for key in dict.fromkeys(each.site for each in findings):
        own = [each for each in findings if each.site == key]
        if key in by_key:
            site, unit = by_key[key], ""
            if not (site.traces or site.compiles):
                # A line that calls Keras in a loop traces only helpers.
                here = [each for each in helpers if each.where.source == site.where.source]
                helpers = [each for each in helpers if each.where.source != site.where.source]
                traces, seconds = sum(e.traces for e in here), sum(e.seconds for e in here)
                site, unit = replace(site, traces=traces, seconds=seconds), " of Keras's helpers"
            lines += _site(site, own, recording.seconds, unit * bool(site.traces))
        else:
            lines += (line for each in own for line in _finding(replace(each, site=None)))
        lines.append("")
    flagged = {each.site for each in findings}
    others = [s for s in sites if not s.where.is_helper and s.where.key not in flagged]
    listed = [] if folds else others[:_MOST_LISTED_SITES]
    lines += (line for site in listed for line in _site(site, [], recording.seconds))
    if rest := others[len(listed) :]:
        seconds = sum(site.seconds for site in rest)
        names = named(
            (f"{_name(s)} at {s.where.source} ({_count(s)}{_compiles(s)})" for s in rest),
            _MOST_FOLDED_SITES,
        )
        lines.append(
            f"{counted(len(rest), 'call site')} with no retracing, "
            f"{_time(seconds, recording.seconds)}: {names}"
        )
    if traces := sum(site.traces for site in helpers):
        lines.append(f"Keras's and TensorFlow's own helpers: {counted(traces, 'trace')}")
    return "\n".join(lines).rstrip()


def headline(recording: TraceStore) -> str:
    """Return one line with the numbers of traces, call sites and findings."""
    sites = [site for site in recording.sites if not site.where.is_helper]
    traces = counted(sum(site.traces for site in sites), "trace")
    findings = counted(len(recording.findings), "finding")
    return f"graphlens: {traces} at {counted(len(sites), 'call site')}, {findings}"


def over_budget(recording: TraceStore, most: int) -> str:
    """Describe each site with more than `most` traces, with its fix. Return "" for none."""
    from graphlens.rules import retracing

    if recording.fault or recording.ran_eagerly:
        return recording.fault or _RAN_EAGERLY
    lines: list[str] = []
    sites = recording.sites
    for site in (site for site in sites if site.avoidable > most):
        lines.append(
            f"`{site.where.function}` at {site.where.source} made "
            f"{counted(site.avoidable, 'trace')}, and the budget is {most}."
        )
        # Show only the traces that the budget counts, so that the numbers agree.
        reasons = [each for each in site.reasons if each.cause not in UNAVOIDABLE]
        shown = replace(site, traces=site.avoidable, reasons=reasons)
        findings = [
            replace(each, fix=[one for one in each.fix if one.kind != "forecast"])
            for each in retracing.at_site(site, sites, recording.graphs())
        ]
        lines += list(_site(shown, findings, None))[1:]
    return "\n".join(lines)


def _name(site: SiteRecord) -> str:
    return f"{site.through} ({site.where.function})" if site.through else site.where.function


def _count(site: SiteRecord) -> str:
    earlier = "" if site.earlier in (None, site.traces) else f"{site.earlier} -> "
    failed = f", {site.failed} failed" if site.failed else ""
    return f"{earlier}{counted(site.traces, 'trace')}{failed}"


def _compiles(site: SiteRecord) -> str:
    return (
        f", {counted(site.compiles, 'compile')}"
        if site.compiles
        else ", compiles not counted" * bool(compiles_in_words(site))
    )


def _time(seconds: float, run: float | None) -> str:
    return duration(seconds) + (f", {seconds / run:.0%} of the run" if run else "")


def _site(
    site: SiteRecord, findings: Sequence[FindingRecord], run: float | None, unit: str = ""
) -> Iterator[str]:
    yield f"{_name(site)}   {site.where.source}   {_count(site)}{unit}   {_time(site.seconds, run)}"
    if site.where.source.text:
        yield f"  | {site.where.source.text}"
    yield from wrapped("  ", site.note)
    yield from wrapped("  ", compiles_in_words(site))
    if site.workers:
        yield "  " + ", ".join(f"{task}: {count}" for task, count in sorted(site.workers.items()))
    for reason in site.reasons:
        if reason.cause != "first":
            yield from wrapped(f"  {reason.traces} x  ", str(reason))
    for finding in findings:
        yield from _finding(finding)


def _finding(finding: FindingRecord) -> Iterator[str]:
    card = card_of(finding)
    yield f"  {finding.heading}"
    yield from wrapped(_INDENT, card["message"])
    yield from (f"  See:   {place}  | {text}" for place, text in card["related"])
    for number, paragraph in enumerate(card["fix"]):
        lead, text = _INDENT if number else "  Fix:   ", str(paragraph)
        yield from (
            [textwrap.indent(text, lead)] if paragraph.kind == "code" else wrapped(lead, text)
        )
    for change in card["changes"]:
        yield f"{_INDENT}{change['name']}:"
        yield from (f"{_INDENT}{mark} {text}".rstrip() for mark, text in change["lines"])


def wrapped(lead: str, text: str) -> list[str]:
    """Wrap the text. The first line starts with `lead`, and the others are indented to match."""
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
