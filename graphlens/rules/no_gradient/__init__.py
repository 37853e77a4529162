"""`no_gradient`: some or all weights are cut off from the loss."""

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

_STEPS = ("Round", "Floor", "Ceil", "Rint")
_WORDS = {
    "after_tape": (
        "this line ran after the tape's `with` block had ended, so the tape did not record it",
        "Work out all of the loss inside the `with` block.",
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
        "the loss is not worked out from them in this function",
        "Work out the loss inside the tape's `with` block, and ask for the weights of the model "
        "that it uses. A value that has gone through NumPy or `assign` carries no gradient.",
    ),
}
_STRAIGHT_THROUGH = (
    "Train on the value before it. Or keep its result and let the gradient pass as if it were not "
    "there, by adding the difference under tf.stop_gradient."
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
        for trace, cut in trace_events(site, GradientBreak):
            yield _finding(site, trace, cut, context.graphs)


def _finding(
    site: SiteRecord, trace: TraceRecord, cut: GradientBreak, graphs: Mapping[str, StoredGraph]
) -> FindingRecord:
    graph = graphs.get(trace.graph_key)
    layer, made = ops.in_layer(cut.op_name, graph)
    source = cut.source or made or cut.asked_at or site.where.source
    callback = _CALLBACK if "PyFunc" in cut.op_type else _SMOOTH
    own = (
        f"the op {cut.op_type}{layer} has no gradient",
        _STRAIGHT_THROUGH if cut.op_type in _STEPS else callback,
    )
    why, advice = _WORDS.get(cut.how, own)
    is_all = len(cut.weights) == cut.asked
    lead = (
        "No weight gets a gradient"
        if is_all
        else f"There is no gradient for {len(cut.weights)} of {cut.asked} weights"
    )
    names = named(f"`{each}`" for each in cut.weights if each != "Variable")
    message = f"{lead}{names and f' ({names})'}, because {why}."
    fix = _fix(FixContext([trace], graphs), cut, source, advice)
    related = [made, cut.asked_at]
    found = ops.locate([graph], cut.op_name, cut.op_type) if graph and cut.op_name else None
    return NoGradient.finding(source, site, message, fix, related, found.op if found else None)


def _fix(ctx: FixContext, cut: GradientBreak, source: Source, advice: str) -> Fix:
    def write() -> None:
        code = ctx.project.code(source)
        statement = code.statement_at(source.line)
        if cut.how == "after_tape" and cut.asked_at:
            _into_the_tape(ctx, code, statement, cut.asked_at)
        elif cut.how == "op" and cut.op_type in _STEPS:
            _straight_through(ctx, code, statement, cut.op_type.lower())
        else:
            raise NoPatch("The cure is a choice about the model, which the code does not show.")

    why = "Weights that got no gradient will now be trained."
    return ctx.fix(advice, write, why, is_safe=False)


def _into_the_tape(
    ctx: FixContext, code: ParsedModule, statement: ast.stmt, asked_at: Source
) -> None:
    """The statements between the block and the gradient move into the block."""
    block: list[ast.stmt] = getattr(code.parent(statement), "body", [])
    asking = ctx.project.code(asked_at).statement_at(asked_at.line)
    if statement not in block or asking not in block or asking is statement:
        raise NoPatch("The loss and the call of `gradient` are not in the same block as the tape.")
    tapes = [
        e
        for e in block[: block.index(statement)]
        if isinstance(e, ast.With)
        and ctx.called(code, e.items[0].context_expr).endswith(".GradientTape")
    ]
    moved = block[block.index(tapes[-1]) + 1 : block.index(asking)] if tapes else []
    if not moved or any(
        not isinstance(each, ast.Assign | ast.AugAssign)
        or any(e.attr == "gradient" for e in every(each, ast.Attribute))
        for each in moved
    ):
        raise NoPatch(
            "More than assignments stand between the tape's block and the call of `gradient`."
        )
    lines = [line for each in moved for line in ctx.draft.take(code, each)]
    ctx.draft.after(code, tapes[-1].body[-1], lines)


def _straight_through(ctx: FixContext, code: ParsedModule, statement: ast.stmt, name: str) -> None:
    calls = [
        e
        for e in every(statement, ast.Call)
        if ctx.project.dotted(code, e.func).endswith(f".{name}")
    ]
    if len(calls) != 1 or len(calls[0].args) != 1 or any(every(calls[0].args[0], ast.Call)):
        raise NoPatch(f"graphlens rewrites only a single `{name}` of a named tensor.")
    call, up = calls[0], code.parent(calls[0])
    value = operand(code, call.args[0])
    opening, closing = (
        ("(", ")")
        if isinstance(up, ast.BinOp | ast.UnaryOp | ast.Attribute | ast.Subscript)
        else ("", "")
    )
    before = f"{opening}{value} + {ctx.draft.tf(code, call)}.stop_gradient("
    ctx.draft.wrap(code, call, before, f" - {value}){closing}")
