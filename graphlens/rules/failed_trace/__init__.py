"""Explains errors that were raised while tracing: the line, the meaning and the fix."""

from __future__ import annotations

import re
from collections.abc import Iterable

from graphlens.ir.partial_graph import STOP_NODE_NAME
from graphlens.location import Source
from graphlens.rules.batch_sized_variable import oversized_state
from graphlens.rules.failed_trace import (
    late_variables,
    loop_variables,
    python_on_tensors,
    saved_models,
    unknown_sizes,
)
from graphlens.rules.failed_trace.diagnosis import Diagnosis, FailureContext
from graphlens.rules.no_gradient.event import GradientBreak
from graphlens.rules.rule import FAILURE, Findings, Rule, RuleContext
from graphlens.traces.records import Fix, SiteRecord

_MOST_DIFFERENCES = 3
_MOST_LINES = 20
_UNKNOWN = (
    "This is not one of graph mode's usual errors. To stop on it with real values in a "
    "debugger, run once after `tf.config.run_functions_eagerly(True)`."
)
# Each returns None for an error that it does not know. The first diagnosis is used.
_DIAGNOSERS = (
    late_variables.diagnose,
    saved_models.diagnose,
    loop_variables.leak,
    loop_variables.changing_shape,
    loop_variables.changing_dtype,
    loop_variables.missing_value,
    loop_variables.mismatched_branches,
    python_on_tensors.changed_argument,
    unknown_sizes.none_size,
    unknown_sizes.lost_shape,
    python_on_tensors.recursion,
    python_on_tensors.lost_instance,
    python_on_tensors.unpacking,
    python_on_tensors.control_flow,
    python_on_tensors.python_index,
    python_on_tensors.library,
)


class FailedTrace(Rule):
    """Reports an error that was raised while tracing, with what it means and how to fix it."""

    kind = "failed_trace"
    title = "Failed trace"
    severity = FAILURE
    order = 80
    patch_goal = "call_runs"

    valid = (
        """
        @tf.function
        def total(x):
            return tf.reduce_sum(x)

        total(tf.ones(2))
        """,
    )
    invalid = (
        """
        @tf.function
        def total(x):
            return x.numpy().sum()  # finding

        total(tf.ones(2))
        """,
    )

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        """Report the first failure at each line."""
        return _findings(site, context)


def _lines_without_gradients(sites: Iterable[SiteRecord]) -> set[Source | None]:
    """Return where traces with a broken gradient raised. Their outer traces raise there too."""
    traces = (trace for site in sites for trace in site.history)
    return {e.failure.source for e in traces if e.failure and e.events_of(GradientBreak)}


def _findings(site: SiteRecord, context: RuleContext) -> Findings:
    graphs = context.graphs
    seen: set[Source | None] = set()
    for trace in site.history:
        failure = trace.failure
        if not failure or failure.source in seen or failure.error_type == "KeyboardInterrupt":
            continue
        if len(seen) == _MOST_LINES:
            return
        seen.add(failure.source)
        lacks_gradients = "No gradients provided" in failure.message
        if lacks_gradients and failure.source in _lines_without_gradients(context.sites):
            continue  # `no_gradient` reports the cause.
        # Code from `exec` has no line to show.
        lines = (each for each in (failure.source, *failure.callers) if each and each.text)
        case = FailureContext(site, trace, failure, next(lines, site.where.source), graphs)
        diagnosis = _diagnose(case)
        differed = "; ".join(map(str, trace.differences[:_MOST_DIFFERENCES]))
        parts = [
            f"Tracing `{site.through or site.where.function}`, called at {site.where.source}, "
            f"raised at `{case.source.text.partition('  #')[0]}`.",
            diagnosis.meaning,
            differed and f"Unlike the last good trace, {differed}.",
            # The rest lists the op's attributes and inputs by their internal names.
            _briefly(str(failure).partition(" for '{{node ")[0], bool(diagnosis.meaning)),
        ]
        message = " ".join(filter(None, parts))
        op = (trace.graph_key, STOP_NODE_NAME) if trace.graph_key in graphs else None
        yield FailedTrace.finding(case.source, site, message, diagnosis.fix, diagnosis.related, op)


def _briefly(error: str, is_explained: bool) -> str:
    """Shorten an explained error to its first sentence. The rest is general advice."""
    error = re.sub(r"Exception encountered when calling \S+ ", "", error)
    return error.partition(". ")[0].removesuffix(".") + "." if is_explained else error


def _diagnose(case: FailureContext) -> Diagnosis:
    if known := next(filter(None, (each(case) for each in _DIAGNOSERS)), None):
        return known
    if oversized_state(case.trace):
        return Diagnosis(
            "", Fix(["Carry the state as a loop variable, as the finding beside this says."])
        )
    return Diagnosis("", Fix([_UNKNOWN]))
