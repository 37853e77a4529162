"""`failed_trace`: the line that raised, what the error means, and its cure."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.partial_graph import STOP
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
from graphlens.traces.events import GradientBreak
from graphlens.traces.records import FindingRecord, Fix, SiteRecord, finding_at

_MOST_DIFFERENCES = 3
_MOST_LINES = 20
_UNKNOWN = (
    "This error is not one of graph mode's known ones. To stop on it with real values in a "
    "debugger, run once after `tf.config.run_functions_eagerly(True)`."
)
# Each gives None for an error that is not its own. The first that knows it has the word.
_CURES = (
    late_variables.diagnose,
    saved_models.diagnose,
    loop_variables.leak,
    loop_variables.changing_shape,
    loop_variables.changing_dtype,
    loop_variables.missing_value,
    loop_variables.unlike_branches,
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


def lines_without_gradients(sites: Iterable[SiteRecord]) -> set[Source | None]:
    """Where a trace raised that had a cut gradient. The traces around it raise there as well."""
    return {
        trace.failure.source
        for site in sites
        for trace in site.history
        if trace.failure and any(isinstance(each, GradientBreak) for each in trace.events)
    }


def at_site(
    site: SiteRecord, graphs: Mapping[str, StoredGraph], without_gradients: set[Source | None]
) -> Iterator[FindingRecord]:
    # The first failure at each line; later ones repeat it.
    seen: set[Source | None] = set()
    for trace in site.history:
        failure = trace.failure
        if not failure or failure.source in seen or failure.error_type == "KeyboardInterrupt":
            continue
        if len(seen) == _MOST_LINES:
            return
        seen.add(failure.source)
        if "No gradients provided" in failure.message and failure.source in without_gradients:
            continue  # `no_gradient` says it better.
        # Code from `exec` has no line to show.
        lines = (each for each in (failure.source, *failure.callers) if each and each.text)
        case = FailureContext(site, trace, failure, next(lines, site.where.source), graphs)
        cure = _cure(case)
        differed = "; ".join(map(str, trace.differences[:_MOST_DIFFERENCES]))
        parts = [
            f"Tracing `{site.through or site.where.function}`, called at {site.where.source}, "
            f"raised at `{case.source.text.partition('  #')[0]}`.",
            cure.meaning,
            differed and f"Unlike the last good trace, {differed}.",
            # The rest spells out the op's attributes and inputs by their internal names.
            _briefly(str(failure).partition(" for '{{node ")[0], bool(cure.meaning)),
        ]
        message = " ".join(filter(None, parts))
        finding = finding_at("failed_trace", case.source, site, message, cure.fix, cure.related)
        yield replace(finding, op=(trace.graph_key, STOP) if trace.graph_key in graphs else None)


def _briefly(error: str, is_explained: bool) -> str:
    """What follows an error's first sentence is TensorFlow's general advice."""
    error = re.sub(r"Exception encountered when calling \S+ ", "", error)
    return error.partition(". ")[0].removesuffix(".") + "." if is_explained else error


def _cure(case: FailureContext) -> Diagnosis:
    if known := next(filter(None, (each(case) for each in _CURES)), None):
        return known
    if oversized_state(case.trace):
        return Diagnosis(
            "", Fix(["Carry the state as a loop variable, as the finding beside this says."])
        )
    return Diagnosis("", Fix([_UNKNOWN]))
