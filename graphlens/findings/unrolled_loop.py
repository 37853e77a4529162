"""`unrolled_loop`: a Python loop that left a copy of its step in the graph for each step."""

from __future__ import annotations

from collections.abc import Iterator

from graphlens.program.model import LEAST_UNROLLED_REPEATS
from graphlens.program.offers import StoredGraph
from graphlens.source.loops import as_graph_loop
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord, finding_at
from graphlens.wording import code, duration


def in_graph(site: SiteRecord, trace: TraceRecord, graph: StoredGraph) -> Iterator[FindingRecord]:
    if (graph.size or 0) < LEAST_UNROLLED_REPEATS:
        return
    functions = graph.program().functions
    total = sum(len(function.nodes) for function in functions)
    for loop in (each for function in functions for each in function.unrolled):
        if loop.repeats < LEAST_UNROLLED_REPEATS:
            continue
        message = (
            f"This Python loop ran while `{site.where.function}` was traced, and left "
            f"{loop.repeats:,} copies of its step in the graph: {loop.ops:,} of its {total:,} "
            f"ops, and about {duration(trace.seconds * loop.ops / total)} of tracing."
        )
        rewritten = as_graph_loop(loop.source, loop.dtype)
        fix = (
            "Loop over tf.range, which builds the step once. What the loop carries must be a "
            "tensor that is set before it, and keep its shape"
        )
        if rewritten:
            fix += ". In place of the loop:" + code(rewritten)
        else:
            fix += (
                ". Index a tensor in place of a Python list, and collect results in a TensorArray:"
                + code(
                    f"results = tf.TensorArray(tf.{loop.dtype}, size={loop.repeats})",
                    f"for step in tf.range({loop.repeats}):",
                    "    results = results.write(step, ...)",
                    "results = results.stack()",
                )
            )
        yield finding_at("unrolled_loop", loop.source, site, message, fix, loop.repeats)
