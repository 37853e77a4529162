"""Discovers the rules in this package, and runs their checks on a recording."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial

from graphlens import rules
from graphlens.analysis.run_times import RunTimes
from graphlens.errors import optional
from graphlens.rules.rule import FAILURE, SLOW, Findings, Rule, RuleContext, last_and_first
from graphlens.source.caching import source_frozen
from graphlens.traces.records import FindingRecord

_Check = tuple[Rule, Callable[[], Findings]]


@functools.cache
def all_rules() -> list[Rule]:
    """Return one instance of each rule, by `order`. The first call takes 0.1 s to import them."""
    found: list[Rule] = []
    for _, name, _ in pkgutil.iter_modules(rules.__path__, f"{rules.__name__}."):
        with optional(f"The rule in {name}"):
            members = vars(importlib.import_module(name)).values()
            classes = (e for e in members if isinstance(e, type) and e.__module__ == name)
            found += (each() for each in classes if Rule in each.__mro__[1:])
    return sorted(found, key=lambda rule: rule.order)


def title_of(kind: str) -> str:
    """Return the heading for a kind. A report from a later release may have unknown kinds."""
    return next((rule.title for rule in all_rules() if rule.kind == kind), kind)


def worst_first(findings: Iterable[FindingRecord]) -> list[FindingRecord]:
    """Return the findings sorted by the severity of their rules."""
    return sorted(findings, key=_severity, reverse=True)


def is_about_time(finding: FindingRecord) -> bool:
    """True if the finding says why something is slow, and not why it fails or is wrong."""
    return _severity(finding) < FAILURE


def _severity(finding: FindingRecord) -> int:
    return next((rule.severity for rule in all_rules() if rule.kind == finding.kind), SLOW)


def cacheable_findings(context: RuleContext) -> list[FindingRecord]:
    """Return the findings that only another trace can change."""
    return _run(_cacheable_checks(_without_helpers(context)))


def profile_findings(times: RunTimes, context: RuleContext) -> list[FindingRecord]:
    """Return the findings of a profiled run."""
    context = _without_helpers(context)
    return _run((rule, partial(rule.check_profile, times, context)) for rule in all_rules())


def collect(
    context: RuleContext, cached: list[FindingRecord], has_ended: bool, seconds: float | None
) -> list[FindingRecord]:
    """Return the cached findings and the live ones, those of the slowest site first."""
    context = _without_helpers(context)._replace(has_ended=has_ended, seconds=seconds)
    found = cached + _run((rule, partial(rule.check_live_state, context)) for rule in all_rules())
    cost = {site.where.key: site.seconds for site in context.sites} if found else {}
    return sorted(found, key=lambda each: -cost.get(each.site, 0) if each.site else 0)


def _without_helpers(context: RuleContext) -> RuleContext:
    return context._replace(
        sites=[site for site in context.sites if not site.where.is_helper],
        helpers=[site for site in context.sites if site.where.is_helper],
        retired=[site for site in context.retired if not site.where.is_helper],
    )


def _cacheable_checks(context: RuleContext) -> Iterator[_Check]:
    graphs = context.graphs
    for site in context.sites:
        yield from ((rule, partial(rule.check_site, site, context)) for rule in all_rules())
        kept = [trace for trace in site.history if trace.graph_key in graphs and not trace.failure]
        for trace in last_and_first(kept):
            for rule in all_rules():
                yield rule, partial(rule.check_graph, site, trace, graphs[trace.graph_key])
    yield from ((rule, partial(rule.check_recording, context)) for rule in all_rules())


@source_frozen()
def _run(checks: Iterable[_Check]) -> list[FindingRecord]:
    """Run the checks. A problem that nested traces show twice counts once."""
    found: dict[Hashable, FindingRecord] = {}
    for rule, check in checks:
        with optional(f"The check for {rule.kind}"):
            for finding in check():
                found.setdefault((finding.kind, finding.source, rule.identity(finding)), finding)
    return list(found.values())
