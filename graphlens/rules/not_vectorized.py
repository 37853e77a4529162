"""`not_vectorized`: `vectorized_map` or a Jacobian runs an op in a While."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from graphlens.ir.graph_entry import StoredGraph
from graphlens.rules import ops
from graphlens.traces.events import Fallback
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord, finding_at


def in_trace(
    site: SiteRecord, trace: TraceRecord, graphs: Mapping[str, StoredGraph]
) -> Iterator[FindingRecord]:
    for each in (each for each in trace.events if isinstance(each, Fallback)):
        # For a gradient op, the name and the line are those of its forward op.
        is_named = each.source is None and "/" in each.op_name
        searched = ops.own_and_latest(graphs, trace.graph_key) if is_named else []
        found = ops.locate(searched, each.op_name)
        layer = found.layer[0] if found else ""
        line = each.source or (found.line if found and layer else None)
        # A library's own use of it is not the user's to mend.
        if not (line or site.through.endswith(("jacobian", "vectorized_map"))):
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
            line or site.where.source,
            site,
            message,
            advice,
            [site.where.source],
        )
