"""Finds weights that get no gradient, because their path to the loss is broken."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from graphlens.autofix.context import FixContext
from graphlens.autofix.edits import operand
from graphlens.formatting import named
from graphlens.ir.graph_entry import StoredGraph
from graphlens.location import Source
from graphlens.rules import ops
from graphlens.rules.no_gradient.event import GradientBreak
from graphlens.rules.rule import WRONG_RESULT, Findings, Rule, RuleContext, trace_events
from graphlens.source.parsed_module import ParsedModule, every
from graphlens.source.patch import NoPatch
from graphlens.traces.records import FindingRecord, Fix, SiteRecord, TraceRecord

if TYPE_CHECKING:
    from graphlens.capture.active_traces import EventCollector

_ROUNDING_OPS = ("Round", "Floor", "Ceil", "Rint")
_CAUSE_AND_ADVICE = {
    "after_tape": (
        "this line ran after the tape's `with` block had ended, so the tape did not record it",
        "Compute the whole loss inside the `with` block.",
    ),
    "before_tape": (
        "this line ran before the tape's `with` block began, so the tape did not record it",
        "Run the forward pass inside the `with` block.",
    ),
    "unwatched": (
        "a tape watches only trainable variables",
        "Make them trainable, or call tape.watch on them at the start of the `with` block.",
    ),
    "unused": (
        "the loss does not depend on them in this function",
        "Compute the loss inside the tape's `with` block, and ask for the weights of the model "
        "that it uses. A value that has gone through NumPy or `assign` carries no gradient.",
    ),
}
_STRAIGHT_THROUGH = (
    "Train on the value before this op. Or keep the op and let the gradient skip it, by adding "
    "the difference under tf.stop_gradient."
)
_SMOOTH = (
    "Train on a smooth value, such as the softmax or sigmoid before it, and keep this step for "
    "metrics."
)
_CALLBACK = "Write it with TensorFlow's ops, or use tf.py_function with such ops inside."


class NoGradient(Rule):
    """Reports weights for which a tape in a traced function returns None."""

    kind = "no_gradient"
    title = "No gradient"
    severity = WRONG_RESULT + 2
    order = 30

    valid = (
        """
        weight = tf.Variable(1.5)

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.square(weight)
            return tape.gradient(loss, [weight])

        step()
        """,
    )
    invalid = (
        """
        weight = tf.Variable(1.5)

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.round(weight)  # finding
            return tape.gradient(loss, [weight])

        step()
        """,
    )

    def install_hooks(self, events: EventCollector) -> Callable[[], None]:
        """Look for the cause each time that `tape.gradient` returns None for a weight."""
        from graphlens.rules.no_gradient import gradient_breaks

        return gradient_breaks.install(events)

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        """Report each place where a gradient stops."""
        for trace, event in trace_events(site, GradientBreak):
            yield _finding(site, trace, event, context.graphs)


def _finding(
    site: SiteRecord, trace: TraceRecord, event: GradientBreak, graphs: Mapping[str, StoredGraph]
) -> FindingRecord:
    graph = graphs.get(trace.graph_key)
    layer, made = ops.in_layer(event.op_name, graph)
    source = event.source or made or event.asked_at or site.where.source
    callback = _CALLBACK if "PyFunc" in event.op_type else _SMOOTH
    own = (
        f"the op {event.op_type}{layer} has no gradient",
        _STRAIGHT_THROUGH if event.op_type in _ROUNDING_OPS else callback,
    )
    why, advice = _CAUSE_AND_ADVICE.get(event.how, own)
    is_all = len(event.weights) == event.asked
    lead = (
        "No weight gets a gradient"
        if is_all
        else f"There is no gradient for {len(event.weights)} of {event.asked} weights"
    )
    names = named(f"`{each}`" for each in event.weights if each != "Variable")
    message = f"{lead}{names and f' ({names})'}, because {why}."
    fix = _fix(FixContext([trace], graphs), event, source, advice)
    related = [made, event.asked_at]
    found = ops.locate([graph], event.op_name, event.op_type) if graph and event.op_name else None
    return NoGradient.finding(source, site, message, fix, related, found.op if found else None)


def _fix(ctx: FixContext, event: GradientBreak, source: Source, advice: str) -> Fix:
    def write() -> None:
        code = ctx.project.code(source)
        statement = code.statement_at(source.line)
        if event.how == "after_tape" and event.asked_at:
            _into_the_tape(ctx, code, statement, event.asked_at)
        elif event.how == "op" and event.op_type in _ROUNDING_OPS:
            _straight_through(ctx, code, statement, event.op_type.lower())
        else:
            raise NoPatch(
                "The fix depends on what the model should do, which the code does not show."
            )

    why = "Weights that got no gradient will now be trained."
    return ctx.fix(advice, write, why, is_safe=False)


def _into_the_tape(
    ctx: FixContext, code: ParsedModule, statement: ast.stmt, asked_at: Source
) -> None:
    """Move the statements between the `with` block and `tape.gradient` into the block."""
    block: list[ast.stmt] = getattr(code.parent(statement), "body", [])
    gradient_call = ctx.project.code(asked_at).statement_at(asked_at.line)
    if statement not in block or gradient_call not in block or gradient_call is statement:
        raise NoPatch("The loss and the call of `gradient` are not in the same block as the tape.")
    tapes = [
        e
        for e in block[: block.index(statement)]
        if isinstance(e, ast.With)
        and ctx.called(code, e.items[0].context_expr).endswith(".GradientTape")
    ]
    moved = block[block.index(tapes[-1]) + 1 : block.index(gradient_call)] if tapes else []
    if not moved or any(
        not isinstance(each, ast.Assign | ast.AugAssign)
        or any(e.attr == "gradient" for e in every(each, ast.Attribute))
        for each in moved
    ):
        raise NoPatch(
            "The code between the tape's block and the call of `gradient` is not only assignments."
        )
    lines = [line for each in moved for line in ctx.draft.take(code, each)]
    ctx.draft.after(code, tapes[-1].body[-1], lines)


def _straight_through(ctx: FixContext, code: ParsedModule, statement: ast.stmt, name: str) -> None:
    """Rewrite `round(x)` as `x + stop_gradient(round(x) - x)`, which passes the gradient."""
    calls = [
        e
        for e in every(statement, ast.Call)
        if ctx.project.dotted(code, e.func).endswith(f".{name}")
    ]
    if len(calls) != 1 or len(calls[0].args) != 1 or any(every(calls[0].args[0], ast.Call)):
        raise NoPatch(f"graphlens rewrites only a single `{name}` of a named tensor.")
    call, parent = calls[0], code.parent(calls[0])
    value = operand(code, call.args[0])
    opening, closing = (
        ("(", ")")
        if isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Attribute | ast.Subscript)
        else ("", "")
    )
    before = f"{opening}{value} + {ctx.draft.tf(code, call)}.stop_gradient("
    ctx.draft.wrap(code, call, before, f" - {value}){closing}")
