"""Finds Python loops that left a copy of their body in the graph for each step."""

from __future__ import annotations

import ast
import contextlib
import functools
from dataclasses import replace

from graphlens.autofix import graph_loops
from graphlens.autofix.context import FixContext
from graphlens.formatting import duration
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.model import LEAST_UNROLLED_REPEATS
from graphlens.location import Source
from graphlens.rules.rule import Findings, Rule
from graphlens.source import user_code
from graphlens.source.patch import NoPatch
from graphlens.traces.records import Fix, SiteRecord, TraceRecord

_ADVICE = (
    "Loop over tf.range, which builds the step once. What the loop carries must be a tensor that "
    "is set before it and keeps its shape, and results are collected in a TensorArray."
)
_WHY = "The graph's loop runs the same steps in the same order."
_IN_A_LAYER = (
    "Leave out the recurrent layer's unroll=True, and it builds its step once, in a While."
)


class UnrolledLoop(Rule):
    """Reports a Python loop that tracing unrolled into 20 copies or more."""

    kind = "unrolled_loop"
    title = "Unrolled loop"
    order = 15

    valid = (
        """
        @tf.function
        def run(x):
            for _ in tf.range(30):
                x = tf.tanh(2 * x)
            return x

        run(tf.ones(2))
        """,
    )
    invalid = (
        """
        @tf.function
        def run(x):
            for _ in range(30):  # finding
                x = tf.tanh(2 * x)
            return x

        run(tf.ones(2))
        """,
    )

    def check_graph(self, site: SiteRecord, trace: TraceRecord, graph: StoredGraph) -> Findings:
        """Report each unrolled loop, with its share of the ops and of the tracing time."""
        if (graph.size or 0) < LEAST_UNROLLED_REPEATS:
            return
        functions = graph.program().functions
        total = sum(len(function.nodes) for function in functions)
        for function, loop in ((f, each) for f in functions for each in f.unrolled):
            if loop.repeats < LEAST_UNROLLED_REPEATS:
                continue
            ctx, is_users = (
                FixContext([trace], {trace.graph_key: graph}),
                user_code.is_users(loop.source.file),
            )
            which = "This Python loop" if is_users else "The loop of a layer with unroll=True"
            message = (
                f"{which} ran while `{site.where.function}` was traced, and left "
                f"{loop.repeats:,} copies of its step in the graph: {loop.ops:,} of its {total:,} "
                f"ops, and about {duration(trace.seconds * loop.ops / total)} of tracing."
            )
            if is_users:
                source = loop.source
                fix = ctx.fix(
                    _ADVICE,
                    functools.partial(graph_loops.rewrite_as_graph_loop, ctx, loop, function),
                    _WHY,
                )
            else:
                source, fix = _in_a_layer(ctx, site)
            yield replace(
                self.finding(source, site, message, fix, [site.where.source]),
                repeats=loop.repeats,
            )


def _in_a_layer(ctx: FixContext, site: SiteRecord) -> tuple[Source, Fix]:
    """Find `unroll=True` in the source, since a built-in layer's ops have no user's line."""
    with contextlib.suppress(NoPatch):
        here = ctx.project.code(site.where.source)
        documents = {
            *ctx.project.module(here, "unroll"),
            *(e.code for e in ctx.functions.values()),
        }
        found = [
            (code, each)
            for code in documents
            for each in code.all(ast.keyword)
            if each.arg == "unroll" and ast.unparse(each.value) == "True"
        ]
        if len(found) == 1:
            code, option = found[0]
            return code.place(option), ctx.fix(
                _IN_A_LAYER, lambda: ctx.draft.replace(code, option.value, "False"), _WHY
            )
    return site.where.source, Fix([_IN_A_LAYER])
