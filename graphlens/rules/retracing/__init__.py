"""Reports `retracing`: one function that is traced again and again."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from graphlens.autofix.context import refused
from graphlens.formatting import counted, duration, named
from graphlens.ir.graph_entry import StoredGraph
from graphlens.location import Source
from graphlens.rules.retracing import (
    libraries,
    new_functions,
    objects,
    python_values,
    shapes,
    structures,
)
from graphlens.rules.retracing.plan import FixPlan, RecordedCall
from graphlens.rules.rule import Findings, Rule, RuleContext
from graphlens.traces.events import SideEffect
from graphlens.traces.records import (
    RETRACING_FROM,
    UNAVOIDABLE,
    FindingRecord,
    Fix,
    SiteRecord,
    summed,
)

_MOST_REASONS = 3
_MOST_PATHS = 8
# A flag, or two precisions on purpose, are left alone while something else is to blame.
_FEW = 2
_STEPS = {
    "object": objects.advise,
    "structure": structures.advise,
    "dtype": structures.advise_on_dtype,
    "python_value": python_values.advise,
}
_SEVERAL_FUNCTIONS = (
    "This line calls several functions, and each needs its own first trace. To need fewer, make "
    "one tf.function that takes what differs between them as tensors."
)


class Retracing(Rule):
    """Reports a function that was traced five times or more."""

    kind = "retracing"
    title = "Retracing"
    order = 10
    patch_goal = "fewer_traces"

    valid = (
        """
        double = tf.function(lambda x: 2 * x)
        for number in range(6):
            double(tf.constant(number))
        """,
    )
    invalid = (
        """
        double = tf.function(lambda x: 2 * x)
        for number in range(6):
            double(number)  # finding
        """,
    )

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        """Report a call site that reaches the limit by itself."""
        is_flagged = site.worst_run >= RETRACING_FROM
        return at_site(site, context.sites, context.graphs) if is_flagged else ()

    def check_recording(self, context: RuleContext) -> Findings:
        """Report a function that reaches the limit only over several call sites."""
        for function, counts in context.shared.items():
            sites = [site for site, _ in counts]
            is_covered = any(e.worst_run >= RETRACING_FROM or e.where.is_helper for e in sites)
            if sum(count for _, count in counts) >= RETRACING_FROM and not is_covered:
                yield from over_sites(function, sites, context.graphs)

    def identity(self, finding: FindingRecord) -> Hashable:
        """Return the fix, because one line can retrace several functions for different causes."""
        return tuple(finding.fix)


def at_site(
    site: SiteRecord, everywhere: Sequence[SiteRecord], graphs: Mapping[str, StoredGraph]
) -> list[FindingRecord]:
    """Return the finding for one call site with too many traces."""
    opening = f"{site.through} traced `{site.where.function}`" if site.through else ""
    message = (
        f"{opening or f'`{site.where.function}` was traced'} {counted(site.traces, 'time')} here, "
        f"which took {duration(site.seconds)}.{_reasons([site])}"
    )
    functions = {trace.function_id for trace in site.history}
    calls = [
        RecordedCall(other.where.source, trace, trace.arguments, other.where.key == site.where.key)
        for other in everywhere
        for trace in other.history
        if trace.function_id in functions
    ]
    fix, related = _fix(site.where.function, calls, len(site.history) == site.traces, graphs)
    root = site.history[-1].ran.root
    finding = Retracing.finding(
        site.where.source, site, message, fix, [*related, root and root.source]
    )
    return [replace(finding, restates_site=True)]


def over_sites(
    function_id: int, sites: Sequence[SiteRecord], graphs: Mapping[str, StoredGraph]
) -> list[FindingRecord]:
    """Return the finding for one function whose traces are spread over several call sites."""
    calls = [
        RecordedCall(site.where.source, trace, trace.arguments, True)
        for site in sites
        for trace in site.history
        if trace.function_id == function_id
    ]
    if not calls:
        return []
    last, places = sites[-1], [site.where.source for site in sites]
    message = (
        f"`{last.where.function}` was traced {counted(len(calls), 'time')} from {len(sites)} "
        f"lines ({named(map(str, places))}), which took "
        f"{duration(sum(each.trace.seconds for each in calls))}.{_reasons(sites)}"
    )
    is_complete = all(len(site.history) == site.traces for site in sites)
    fix, related = _fix(last.where.function, calls, is_complete, graphs)
    return [Retracing.finding(last.where.source, last, message, fix, places + related)]


def _reasons(sites: Sequence[SiteRecord]) -> str:
    reasons = summed(
        reason
        for site in sites
        for reason in site.reasons
        if reason.cause != "first" and reason.cause not in UNAVOIDABLE
    )
    return "".join(f" {reason.traces} x {reason}." for reason in reasons[:_MOST_REASONS])


def _fix(
    name: str, calls: Sequence[RecordedCall], is_complete: bool, graphs: Mapping[str, StoredGraph]
) -> tuple[Fix, list[Source]]:
    """Return the fix, and the other lines that it names."""
    own = [each for each in calls if each.is_own]
    if all(each.trace.cause in UNAVOIDABLE for each in own):
        return Fix([_SEVERAL_FUNCTIONS]), []
    plan = FixPlan(name, calls, graphs)
    return _planned(plan, own, is_complete), plan.related


def _planned(plan: FixPlan, own: Sequence[RecordedCall], is_complete: bool) -> Fix:
    is_new_function = any(each.trace.cause == "new_function" for each in own)
    if is_new_function:
        new_functions.advise(plan)
    if is_new_function and libraries.creations(plan):
        return Fix(plan.advice)
    if plan.last.origin not in ("function", "method") or (
        is_new_function and not plan.last.ran.root
    ):
        shapes.advise_on_a_library(plan)
    elif is_new_function or len({each.trace.function_id for each in own}) == 1:
        _advise_on_arguments(plan)
    if not plan.advice:
        return Fix([_SEVERAL_FUNCTIONS])
    if any(
        each.trace.failure and each.trace.failure.error_type == "RecursionError" for each in own
    ):
        return Fix(plan.advice)
    effects = (each for call in own for each in call.trace.events if isinstance(each, SideEffect))
    if effect := next(effects, None):
        plan.step(
            f"First move `{effect.text}` at {effect.source} into the graph or out of the "
            "function: each trace runs it anew, and one trace would run it only once."
        )
    patch = plan.patch()
    needed = plan.needed + len(own) - len(plan.own)
    if patch and plan.needed >= RETRACING_FROM:
        reason = f"These calls would still need {plan.needed} traces."
        return Fix([*plan.advice[:-1], refused(plan.advice[-1], reason)])
    is_decided = is_complete and needed < len(own) and not any(e.trace.failure for e in own)
    return Fix(plan.advice, patch, (len(own), needed) if patch and is_decided else None)


def _advise_on_arguments(plan: FixPlan) -> None:
    python_values.replace_records(plan)
    minor = []
    for cause, advise in _STEPS.items():
        for path in plan.paths(cause)[:_MOST_PATHS]:
            forms = {each.tensor.dtype if each.tensor else each for each in plan.seen(path)}
            if len(forms) <= _FEW and not (
                cause == "python_value" and python_values.is_only_data(plan, path)
            ):
                minor.append((advise, path))
            elif path in plan.paths(cause):
                advise(plan, path)
    shapes.advise(plan)
    for advise, path in (
        minor[:_MOST_PATHS] if not plan.advice or plan.needed >= RETRACING_FROM else ()
    ):
        advise(plan, path)
