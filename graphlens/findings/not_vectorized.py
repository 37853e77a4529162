"""`not_vectorized`: `vectorized_map` or a Jacobian runs an op in a While."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from graphlens.findings import ops
from graphlens.program.offers import StoredGraph
from graphlens.traces.events import Fallback
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord, finding_at


def in_trace(
    site: SiteRecord, trace: TraceRecord, graphs: Mapping[str, StoredGraph]
) -> Iterator[FindingRecord]:
    for each in (each for each in trace.events if isinstance(each, Fallback)):
        layer, made = ops.in_layer(each.op_name, graphs.get(trace.graph_key))
        # A library's own use of it is not the user's to mend.
        if not (each.source or made or site.through.endswith(("jacobian", "vectorized_map"))):
            continue
        is_for_an_input = "loop invariant" in each.reason or "unstacked" in each.reason
        why = (
            "one of its inputs differs between the items, and it can take only one"
            if is_for_an_input
            else "TensorFlow has no batched form of it"
        )
        message = (
            f"The op {each.op_type}{layer} is not vectorized, because {why}. It runs in a While, "
            "once for each item, as under tf.map_fn."
        )
        advice = (
            "Write this step with ops that broadcast, such as arithmetic and reductions, or "
            "apply it to the whole batch outside the map."
        )
        if is_for_an_input:
            advice += " Or give all items the same value for that input."
        yield finding_at(
            "not_vectorized",
            each.source or made or site.where.source,
            site,
            message,
            advice,
            [made, site.where.source],
        )
