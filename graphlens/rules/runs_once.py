"""Finds Python code that was meant for every call, but ran only while tracing."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Sequence

from graphlens.autofix import random_calls, variables
from graphlens.autofix.context import FixContext
from graphlens.ir.graph_entry import StoredGraph
from graphlens.rules.line_ops import op_of
from graphlens.rules.rule import WRONG_RESULT, Findings, Rule, RuleContext
from graphlens.source.parsed_module import every
from graphlens.source.patch import NoPatch
from graphlens.traces.events import SideEffect
from graphlens.traces.records import FindingRecord, Fix, SiteRecord, TraceRecord

_WORDS = {
    "draw": (
        "`{}` ran only while {} was traced, so each {} gets the same numbers.",
        "Use tf.random or keras.random, whose ops give new numbers each time the graph runs.",
    ),
    "clock": (
        "`{}` was read only while {} was traced, so each {} gets the same time.",
        "Use tf.timestamp, or read the clock around the call.",
    ),
    "next": (
        "`next({})` ran only while {} was traced, so each {} gets the same item.",
        "Call next before the call and pass the item in, or use the iterator of a tf.data.Dataset.",
    ),
    "counter": (
        "`{}` changed only while {} was traced, and not at each {}.",
        "Keep it in a tf.Variable and change it with assign, which the graph does at each run.",
    ),
    "append": (
        "`{}` was added to only while {} was traced, and not at each {}.",
        "Return the value, and append it outside the function. A tensor that is kept from a trace "
        "has no value.",
    ),
}


class RunsOnce(Rule):
    """Reports a random call, a clock, a counter or another side effect in traced code."""

    kind = "runs_once"
    title = "Ran only while tracing"
    severity = WRONG_RESULT + 1
    order = 95

    valid = (
        """
        @tf.function
        def jitter(x):
            return x + tf.random.normal([])

        jitter(tf.ones(2))
        jitter(tf.ones(2))
        """,
    )
    invalid = (
        """
        @tf.function
        def jitter(x):
            return x + np.random.normal()  # finding

        jitter(tf.ones(2))
        jitter(tf.ones(2))
        """,
    )

    def check_live_state(self, context: RuleContext) -> Findings:
        """Report each line with a side effect, once its graph has run without it."""
        seen = set()
        traces = [(site, trace) for site in context.sites for trace in site.history]
        for site, trace in traces:
            for effect in trace.events_of(SideEffect):
                if effect.source not in seen and _is_missed(site, trace, effect):
                    seen.add(effect.source)
                    others = [each for _, each in traces if each is not trace]
                    ctx = FixContext([*others, trace], context.graphs)
                    yield _finding(site, trace, effect, ctx, context.graphs.get(trace.graph_key))


def _is_missed(site: SiteRecord, trace: TraceRecord, effect: SideEffect) -> bool:
    """True if the graph has run more often than its Python code, or is meant to."""
    if trace.failure:
        return False
    if trace.usage.runs > 1 or (trace.usage.runs and effect.is_in_a_loop):
        return True
    is_never_called = (
        not any(each.usage.runs for each in site.history) and trace is site.history[-1]
    )
    return trace.origin == "dataset" or (
        is_never_called and effect.kind in ("draw", "clock", "next")
    )


def _finding(
    site: SiteRecord,
    trace: TraceRecord,
    effect: SideEffect,
    ctx: FixContext,
    graph: StoredGraph | None,
) -> FindingRecord:
    what, advice = _WORDS[effect.kind]
    unit = {"dataset": "element", "keras": "batch"}.get(
        trace.origin, "step" if effect.is_in_a_loop else "call"
    )
    root = trace.ran.root
    name = (
        f"`{root.name}`"
        if root
        else f"the step of {site.through}"
        if site.through
        else f"`{site.where.function}`"
    )
    message = what.format(effect.text, name, unit)
    lines = [effect.source]
    if effect.kind == "counter":
        # The op that holds the frozen value is often on another line.
        with contextlib.suppress(NoPatch):
            uses = variables.find_uses(ctx.project, effect.source, effect.text, effect.detail)
            lines += (code.place(node) for code, node in uses.reads)
    fix, op = _fix(ctx, effect, advice), op_of(graph, *lines)
    return RunsOnce.finding(effect.source, site, message, fix, [site.where.source], op)


def _fix(ctx: FixContext, effect: SideEffect, advice: str) -> Fix:
    def count() -> None:
        places = variables.find_uses(ctx.project, effect.source, effect.text, effect.detail)
        variables.keep_in_a_variable(ctx, places, effect.dtype)

    if effect.kind == "counter" and effect.dtype:
        why = f"`{effect.text}` will change at each call, where it changed once."
        return ctx.fix(advice, count, why, is_safe=False)
    if effect.kind != "draw":
        return Fix([advice])
    # One patch for all the function's random calls, or one pasted cell would undo another.
    # If one of them has no patch, the others still get theirs.
    events = ctx.traces[-1].events_of(SideEffect)
    others = [each for each in events if each.kind == "draw" and each != effect]
    together = [each for each in others if _random_calls(ctx, [each], advice).patch]
    fix = _random_calls(ctx, [effect, *together], advice)
    return fix if fix.patch else _random_calls(ctx, [effect], advice)


def _random_calls(base: FixContext, effects: Sequence[SideEffect], advice: str) -> Fix:
    ctx = base.another()

    def write() -> None:
        calls = [
            (code, call, each.detail)
            for each in sorted(effects, key=lambda each: (each.source.line, each.text))
            for code in [ctx.project.code(each.source)]
            for call in every(code.statement_at(each.source.line), ast.Call)
            if call.lineno == each.source.line and ast.unparse(call.func) == each.text
        ]
        random_calls.rewrite_as_tf_random(ctx, calls)

    why = "Each call will get new random numbers, where all got the same."
    return ctx.fix(advice, write, why, is_safe=False)
