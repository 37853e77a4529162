"""Finds weights that get no gradient, because their path to the loss is broken."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from graphlens.autofix.context import FixContext
from graphlens.formatting import named
from graphlens.ir.graph_entry import StoredGraph
from graphlens.location import Source
from graphlens.rules import ops
from graphlens.rules.no_gradient import patches
from graphlens.rules.no_gradient.event import Differentiated, GradientBreak
from graphlens.rules.rule import WRONG_RESULT, Findings, Rule, RuleContext, trace_events
from graphlens.source.patch import NoPatch
from graphlens.traces.records import FindingRecord, Fix, SiteRecord, TraceRecord

if TYPE_CHECKING:
    from graphlens.capture.active_traces import EventCollector

_ROUNDING_OPS = ("Round", "Floor", "Ceil", "Rint")
_CAUSE_AND_ADVICE = {
    "assign": (
        "their result reaches the loss only through the variable that this line assigns to, and "
        "no gradient passes through an assignment",
        "Use the new tensor itself on the way to the loss, and assign it to the variable as well.",
    ),
    "computed_once": (
        "this line computed a tensor from them once, before the trace, and the loss uses that "
        "fixed tensor",
        "Compute it from the weights at each step: in the layer's `call`, or inside the tape's "
        "`with` block.",
    ),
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
    """Reports weights to which a tape in a traced function gives no gradient."""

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
        """Look for weights that are cut off, after each call of `tape.gradient`."""
        from graphlens.rules.no_gradient import gradient_breaks

        return gradient_breaks.install(events)

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        """Report each place where a gradient stops."""
        for trace, event in trace_events(site, GradientBreak):
            # With one list of weights for several losses, each loss trains only its own part.
            trained = (each.ids for each in trace.events_of(Differentiated))
            if len(event.weights) == event.asked or event.ids.difference(*trained):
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
            patches.into_the_tape(ctx, code, statement, event.asked_at)
        elif event.how == "op" and event.op_type in _ROUNDING_OPS:
            patches.straight_through(ctx, code, statement, event.op_type.lower())
        elif event.how == "assign":
            patches.use_the_new_value(ctx, code, statement)
        elif event.how == "computed_once" and event.is_direct:
            patches.compute_at_each_call(ctx, code, statement, event.name)
        else:
            raise NoPatch(
                "The fix depends on what the model should do, which the code does not show."
            )

    why = "Weights that got no gradient will now be trained."
    return ctx.fix(advice, write, why, is_safe=False)
