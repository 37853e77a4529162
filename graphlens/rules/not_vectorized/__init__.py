"""Finds ops that `vectorized_map` or a Jacobian runs in a While, one item at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from graphlens.location import Source
from graphlens.rules import ops
from graphlens.rules.rule import Findings, Rule, RuleContext, trace_events
from graphlens.traces.records import SiteRecord

if TYPE_CHECKING:
    import tensorflow as tf

    from graphlens.capture.active_traces import EventCollector


class Fallback(NamedTuple):
    """Describes an op that TensorFlow could not vectorize."""

    op_type: str
    reason: str
    # For a gradient op, these are the name and the line of its forward op.
    op_name: str
    source: Source | None


class NotVectorized(Rule):
    """Reports an op for which TensorFlow falls back to a loop."""

    kind = "not_vectorized"
    title = "Not vectorized"
    order = 40

    valid = (
        """
        tf.function(lambda x: tf.vectorized_map(tf.square, x))(tf.ones((4, 2)))
        """,
    )
    invalid = (
        """
        def contrast(pair):
            return tf.image.adjust_contrast(*pair)  # finding

        @tf.function
        def augment(images, factors):
            return tf.vectorized_map(contrast, (images, factors))

        augment(tf.ones((4, 2, 2, 3)), tf.ones(4))
        """,
    )

    def install_hooks(self, events: EventCollector) -> Callable[[], None]:
        """Collect an event each time that TensorFlow falls back to a While."""
        from graphlens.rules.not_vectorized.forward_op import name_and_line
        from graphlens.tf_internal import hooks

        def on_fallback(op: tf.Operation, reason: str) -> None:
            events.add_to_trace(lambda: [Fallback(op.type, reason, *name_and_line(op))])

        return hooks.on_fallback(on_fallback)

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        """Report each fallback that the user's own code caused."""
        for trace, each in trace_events(site, Fallback):
            is_named = each.source is None and "/" in each.op_name
            searched = ops.own_and_latest(context.graphs, trace.graph_key) if is_named else []
            found = ops.locate(searched, each.op_name)
            layer = found.layer[0] if found else ""
            line = each.source or (found.line if found and layer else None)
            # The user cannot fix a fallback inside a library.
            if line or site.through.endswith(("jacobian", "vectorized_map")):
                here = site.where.source
                yield self.finding(line or here, site, *_message_and_advice(each, layer), [here])


def _message_and_advice(fallback: Fallback, layer: str) -> tuple[str, str]:
    is_for_an_input = "loop invariant" in fallback.reason or "unstacked" in fallback.reason
    why = (
        "one of its inputs differs between the items, and it can take only one"
        if is_for_an_input
        else "TensorFlow has no batched form of it"
    )
    message = (
        f"The op {fallback.op_type}{layer} is not vectorized, because {why}. It runs in a While, "
        "once for each item, as under tf.map_fn."
    )
    advice = (
        "Write this step with ops that broadcast, such as arithmetic and reductions, or "
        "apply it to the whole batch outside the map."
    )
    if is_for_an_input:
        advice += " Or give all items the same value for that input."
    return message, advice
