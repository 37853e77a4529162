"""`non_finite`: a NaN or an Inf that reached the loss, a weight or an output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlens.location import Source
from graphlens.program.families import Family
from graphlens.program.offers import Offer
from graphlens.program.probe import NonFinite, Place, Probe, Spoilage, Step
from graphlens.traces.records import FindingRecord, Paragraph
from graphlens.wording import named

KIND = "non_finite"

_TOO_LARGE = (
    "The values grew past what the dtype holds. Lower the learning rate, clip the gradients, "
    "or scale the inputs down."
)
_EPSILON = "Add a small number to {}, or keep it above one with tf.maximum."
_ADVICE = {
    Family("Sqrt|Rsqrt|Log(1p)?|Xlog.*"): "It needs an argument above its lower limit, and got "
    "one at or below it. " + _EPSILON.format("the argument"),
    Family("(Real|Floor)?Div|Reciprocal|Inv"): "It divided by zero, or by nearly zero. "
    + _EPSILON.format("the divisor"),
    Family("Pow"): "A power fails on a negative base with a fractional exponent, on a zero base "
    "with an exponent below 1, and on overflow. Keep the base within bounds.",
    Family("Acos|Asin|Atanh"): "It needs an argument strictly between -1 and 1. Keep it there "
    "with tf.clip_by_value.",
    Family("Exp(m1)?|Sinh|Cosh"): "Its argument was too large. Clip it, or use a form that does "
    "not overflow, such as tf.nn.softmax or tf.reduce_logsumexp.",
    Family("Mean"): "A mean of no values is NaN, so check for an empty tensor. Otherwise the "
    "values grew past what the dtype holds.",
    Family("SparseSoftmaxCrossEntropyWithLogits"): "Check that each label is at least 0, and "
    "below the number of classes.",
    Family(
        "(Batch)?MatMul.*|Conv.*|Einsum|Mul|Square.*|Add.*|Sub|BiasAdd|Sum|Prod|Cast|Assign.*"
    ): _TOO_LARGE,
}


class Occasion(NamedTuple):
    # Empty for an eager step.
    function: str
    # The user's line that made the call.
    call: Source
    # Both from 0. Outside `fit` a batch is one call of the function.
    batch: int | None = None
    epoch: int | None = None


class Caught(NamedTuple):
    """The first bad step of a training function."""

    finding: FindingRecord
    # The step's graph, and the op to open it on; "" if the replay stayed finite.
    offer: Offer | None = None
    path: str = ""
    # Runs the graph on that batch, and on the weights from before it.
    probe: Probe | None = None


def explained(found: Spoilage, occasion: Occasion) -> FindingRecord:
    culprit = found.culprit
    source = occasion.call if culprit.origin == "data" else culprit.place.source or occasion.call
    sentences = [_beginning(culprit), *_way(found), _end(found)]
    places = [each for one in found.trail for each in _sources(one)]
    related = tuple(each for each in dict.fromkeys(places) if each and each != source)
    return _record(source, _dated(occasion, " ".join(sentences)), _advice(found), related)


def on_workers(occasion: Occasion, weights: Sequence[str]) -> FindingRecord:
    message = f"{_put(weights)} It spans several workers, so one of them cannot replay it alone."
    fix = "Train on one machine to have the op named."
    return _record(occasion.call, _dated(occasion, message), fix)


def unexplained(occasion: Occasion, weights: Sequence[str]) -> FindingRecord:
    message = (
        f"{_put(weights)} A replay of that batch on the weights from before it stayed finite, "
        "so no op can be named."
    )
    fix = (
        "The replay draws its own numbers from tf.random, calls tf.py_function again, and is not "
        "compiled. To make it exact, draw from a tf.random.Generator or a "
        "keras.random.SeedGenerator, and set jit_compile=False."
    )
    return _record(occasion.call, _dated(occasion, message), fix)


def op_name(place: Place) -> str:
    node = place.visit.node
    target = node.assigned_to(place.port)
    return f"{target} = {node.type}" if target else node.type


def when(steps: Sequence[Step]) -> str:
    """Innermost first, and in the time of the user's sequence."""
    parts = []
    for depth, step in enumerate(steps):
        name = _loop_name(step, depth, len(steps)) if len(steps) > 1 else ""
        turned = "" if step.time == step.number else " (the loop runs from the last step)"
        parts.append(f"step {step.time}{name}{turned}")
    return ", in ".join(reversed(parts))


def _loop_name(step: Step, depth: int, count: int) -> str:
    if step.loop is None:
        return " of the Python loop"
    if target := step.loop.node.loop_syntax.target:
        return f" of the loop over {target}"
    return f" of the {['outer', *['middle'] * (count - 2), 'inner'][depth]} loop"


def _record(
    source: Source, message: str, fix: str, related: tuple[Source, ...] = ()
) -> FindingRecord:
    return FindingRecord(KIND, source, None, message, [Paragraph("prose", fix)], related=related)


def _put(weights: Sequence[str]) -> str:
    return f"The step put a NaN or an Inf into {named([f'`{each}`' for each in weights], 3)}."


def _dated(occasion: Occasion, text: str) -> str:
    if occasion.batch is None:
        return text[0].upper() + text[1:]
    of = f" of `{occasion.function}`" * bool(occasion.function)
    of = of if occasion.epoch is None else f" of epoch {occasion.epoch}"
    return f"In batch {occasion.batch}{of} (counted from 0), {text[0].lower()}{text[1:]}"


def _sources(found: NonFinite) -> tuple[Source | None, ...]:
    """An argument's line is only the one that asked for the trace."""
    place = found.place
    lines = place.source, place.visit.node.call_source, place.library_source
    return () if found.origin == "data" else lines


def _article(found: NonFinite) -> str:
    return "a NaN" if found.kind == "NaN" else "an Inf"


def _where(place: Place) -> str:
    layer = f" in `{place.layer}`" if place.layer else ""
    return layer + (f" at {when(place.steps)}" if place.steps else "")


def _op(found: NonFinite) -> str:
    of = "the gradient of " if found.origin == "gradient" else "the op "
    return f"{of}`{op_name(found.place)}`{_where(found.place)}"


def _beginning(found: NonFinite) -> str:
    if found.origin == "data":
        index = f" at {list(found.element)}" if found.element else ""
        holder = f", in `{found.holder}`{index}" if found.holder else ""
        return f"the data already held {_article(found)}{holder}."
    if found.origin == "weight":
        return f"the weight `{found.holder}` already held {_article(found)}."
    if found.origin == "written":
        return f"{_op(found)} used {_article(found)} that is written in the code."
    finite = " The op's own value was finite." if found.origin == "gradient" else ""
    return f"{_op(found)} made {_article(found)}.{finite}"


def _way(found: Spoilage) -> Iterator[str]:
    culprit, position = found.culprit, found.trail.index(found.culprit)
    if position:
        yield f"It came from the Inf that {_op(found.trail[0])} uses."
    for each in found.trail[position + 1 :]:
        if each.origin == "passed":
            yield f"It reached {_op(each)}."
        elif each.place[:4] != culprit.place[:4] or each.origin != culprit.origin:
            yield f"That became a NaN in {_op(each)}."


def _end(found: Spoilage) -> str:
    weights = named([f"`{each}`" for each in found.weights], 3)
    spoilt = ["the loss"] * found.reaches_loss + ["the output"] * found.reaches_output
    return f"It spoilt {' and '.join(filter(None, [*spoilt, weights]))}."


def _advice(found: Spoilage) -> str:
    culprit = found.culprit
    kind = culprit.place.visit.node.type
    if culprit.origin == "data":
        return "Mend or drop such examples before they reach the model; np.isfinite finds them."
    if culprit.origin == "weight":
        return (
            "The damage was done earlier. Start from sound weights, and train under "
            "graphlens.watch(catch_nan=True), which keeps the first bad step."
        )
    if culprit.origin == "written":
        return "Use a finite number in its place."
    if culprit is not found.trail[0]:
        return (
            "An Inf times zero, or less another Inf, is NaN, as in a softmax over a row that is "
            "all masked. Use a large finite number in place of the Inf."
        )
    if culprit.origin == "gradient" and kind == "Sqrt":
        return "A square root has an infinite slope at 0. " + _EPSILON.format("its argument")
    general = "Look at what this op was given: select it in the explorer, or use graphlens.tap."
    advice = next((text for family, text in _ADVICE.items() if kind in family), general)
    if found.skips_loss:
        advice += (
            " Dropping the result afterwards, as tf.where does, is not enough: the gradient "
            "still passes through it."
        )
    return advice
