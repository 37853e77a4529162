"""Writes the finding for a NaN or an Inf that reached the loss, a weight or an output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlens.formatting import named
from graphlens.ir.graph_entry import GraphEntry
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.probe import LoopStep, NanTrace, NonFinite, OpExecution, Probe
from graphlens.location import Source
from graphlens.rules.rule import WRONG_RESULT, Rule
from graphlens.traces.records import FindingRecord

_TOO_LARGE = (
    "The values grew past what the dtype holds. Lower the learning rate, clip the gradients, "
    "or scale the inputs down."
)
_EPSILON = "Add a small number to {}, or keep it above one with tf.maximum."
_ADVICE = {
    OpPattern("Sqrt|Rsqrt|Log(1p)?|Xlog.*"): "It needs an argument above its lower limit, and got "
    "one at or below it. " + _EPSILON.format("the argument"),
    OpPattern("(Real|Floor)?Div|Reciprocal|Inv"): "It divided by zero, or by nearly zero. "
    + _EPSILON.format("the divisor"),
    OpPattern("Pow"): "A power fails on a negative base with a fractional exponent, on a zero base "
    "with an exponent below 1, and on overflow. Keep the base within bounds.",
    OpPattern("Acos|Asin|Atanh"): "It needs an argument strictly between -1 and 1. Keep it there "
    "with tf.clip_by_value.",
    OpPattern("Exp(m1)?|Sinh|Cosh"): "Its argument was too large. Clip it, or use a form that does "
    "not overflow, such as tf.nn.softmax or tf.reduce_logsumexp.",
    OpPattern("Mean"): "A mean of no values is NaN, so check for an empty tensor. Otherwise the "
    "values grew past what the dtype holds.",
    OpPattern("SparseSoftmaxCrossEntropyWithLogits"): "Check that each label is at least 0, and "
    "below the number of classes.",
    OpPattern(
        "(Batch)?MatMul.*|Conv.*|Einsum|Mul|Square.*|Add.*|Sub|BiasAdd|Sum|Prod|Cast|Assign.*"
    ): _TOO_LARGE,
}


class NonFiniteValue(Rule):
    """Reports a NaN or an Inf. It has no check: `graphlens.nan` calls the functions below."""

    kind = "non_finite"
    title = "NaN or Inf"
    severity = WRONG_RESULT + 3
    example_command = "run --catch-nan"

    valid = (
        """
        weight = tf.Variable(0.0)

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.sqrt(weight + 1e-6)
            weight.assign_sub(tape.gradient(loss, weight))
            return loss

        step()
        """,
    )
    invalid = (
        """
        weight = tf.Variable(0.0)

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.sqrt(weight)  # finding
            weight.assign_sub(tape.gradient(loss, weight))
            return loss

        step()
        """,
    )


class TrainingPosition(NamedTuple):
    """Says which call, batch and epoch a step belongs to."""

    # Empty for an eager step.
    function: str
    # The user's line that made the call.
    call: Source
    # Both from 0. Outside `fit` a batch is one call of the function.
    batch: int | None = None
    epoch: int | None = None
    # Whether it is a batch of Keras's `evaluate`, or of the validation in `fit`.
    is_evaluation: bool = False


class BadValues(NamedTuple):
    """Says which values were not finite after a step, before any replay."""

    loss: bool = False
    output: bool = False
    weights: tuple[str, ...] = ()
    has_nan_input: bool = False


class BadStep(NamedTuple):
    """Holds the first step of a training function that gave a NaN or an Inf."""

    finding: FindingRecord
    # The step's graph, and the op to open it on; "" if the replay stayed finite.
    entry: GraphEntry | None = None
    path: str = ""
    # Runs the graph on that batch, and on the weights from before it.
    probe: Probe | None = None


def explained(
    found: NanTrace, position: TrainingPosition, is_redrawn: bool = False
) -> FindingRecord:
    """Return the finding for a NaN or an Inf whose first op is known.

    `is_redrawn` is True if the replay had other random numbers than the real step.
    """
    culprit = found.culprit
    source = position.call if culprit.origin == "data" else culprit.place.source or position.call
    reached = _reached(position, found.reaches_loss, found.reaches_output, found.weights)
    sentences = [
        _first_cause(culprit, position),
        *_propagation(found),
        f"It propagated to {reached}.",
    ]
    if is_redrawn and culprit.origin not in ("data", "weight"):
        sentences.append("This was seen in a replay, which got other numbers from tf.random.")
    places = [each for one in found.trail for each in _sources(one)]
    message = _with_position(position, " ".join(sentences))
    return NonFiniteValue.finding(source, None, message, _advice(found), places)


def not_replayed(position: TrainingPosition, bad_values: BadValues, obstacle: str) -> FindingRecord:
    """Return the finding for a bad step that could not be run again."""
    reason = f"The step {obstacle}, so graphlens did not replay it to find the op."
    fix = (
        "To have the op named, leave that part out of the step, or run it eagerly under the guard: "
        "compile(..., run_eagerly=True) or tf.config.run_functions_eagerly(True)."
    )
    return _unexplained(position, bad_values, reason, fix)


def not_reproduced(
    position: TrainingPosition, bad_values: BadValues, has_failed: bool, is_redrawn: bool
) -> FindingRecord:
    """Return the finding for a bad step whose replay raised or stayed finite."""
    outcome = "raised an error" if has_failed else "stayed finite"
    reason = f"A replay of that batch on the weights from before it {outcome}, so no op is named."
    fix = (
        "The replay gets other numbers from tf.random. To make it exact, use a "
        "tf.random.Generator or a keras.random.SeedGenerator."
        if is_redrawn
        else "The replay is not compiled, and may round differently. Set jit_compile=False, or run "
        "the step eagerly under the guard."
    )
    return _unexplained(position, bad_values, reason, fix)


def _unexplained(
    position: TrainingPosition, bad_values: BadValues, reason: str, fix: str
) -> FindingRecord:
    is_only_output = not (bad_values.loss or bad_values.weights)
    reached = _reached(position, bad_values.loss, is_only_output, bad_values.weights)
    given = " The step's inputs already held a NaN." * bad_values.has_nan_input
    message = f"A NaN or an Inf reached {reached}.{given} {reason}"
    return NonFiniteValue.finding(position.call, None, _with_position(position, message), fix)


def op_name(place: OpExecution) -> str:
    """Return the op's type, with the Python variable that it is assigned to if there is one."""
    node = place.instance.node
    target = node.assigned_to(place.port)
    return f"{target} = {node.type}" if target else node.type


def when(steps: Sequence[LoopStep]) -> str:
    """Describe the loop steps, innermost first, by their position in the user's sequence."""
    parts = []
    for depth, step in enumerate(steps):
        name = _loop_name(step, depth, len(steps)) if len(steps) > 1 else ""
        reverse_note = "" if step.time == step.number else " (the loop runs from the last step)"
        parts.append(f"step {step.time}{name}{reverse_note}")
    return ", in ".join(reversed(parts))


def _loop_name(step: LoopStep, depth: int, count: int) -> str:
    if step.loop is None:
        return " of the Python loop"
    if target := step.loop.node.loop_syntax.target:
        return f" of the loop over {target}"
    return f" of the {['outer', *['middle'] * (count - 2), 'inner'][depth]} loop"


def _with_position(position: TrainingPosition, text: str) -> str:
    if position.batch is None:
        return text[0].upper() + text[1:]
    batch = f"batch {position.batch}"
    if position.epoch is not None:
        batch = f"{'validation ' * position.is_evaluation}{batch} of epoch {position.epoch}"
    elif function := "evaluate" if position.is_evaluation else position.function:
        batch += f" of `{function}`"
    return f"In {batch} (counted from 0), {text[0].lower()}{text[1:]}"


def _sources(found: NonFinite) -> tuple[Source | None, ...]:
    """Return the lines of an op. An argument has none: its line only asked for the trace."""
    place = found.place
    return () if found.origin == "data" else (place.source, place.caller, place.library_source)


def _article(found: NonFinite) -> str:
    return "a NaN" if found.kind == "NaN" else "an Inf"


def _where(place: OpExecution) -> str:
    layer = f" in `{place.layer}`" if place.layer else ""
    return layer + (f" at {when(place.steps)}" if place.steps else "")


def _op(found: NonFinite) -> str:
    of = "the gradient of " if found.origin == "gradient" else "the op "
    return f"{of}`{op_name(found.place)}`{_where(found.place)}"


def _is_validation(position: TrainingPosition) -> bool:
    return position.is_evaluation and position.epoch is not None


def _first_cause(found: NonFinite, position: TrainingPosition) -> str:
    if found.origin == "data":
        index = f" at {list(found.element)}" if found.element else ""
        index += " of this batch" * found.is_in_batch
        holder = f", in `{found.holder}`{index}" if found.holder else ""
        data = "validation data" if _is_validation(position) else "data"
        return f"the {data} already held {_article(found)}{holder}."
    if found.origin == "weight":
        return f"the weight `{found.holder}` already held {_article(found)}."
    if found.origin == "written":
        return f"{_op(found)} used {_article(found)} that is written in the code."
    finite = " The op's own value was finite." if found.origin == "gradient" else ""
    return f"{_op(found)} made {_article(found)}.{finite}"


def _propagation(found: NanTrace) -> Iterator[str]:
    culprit, position = found.culprit, found.trail.index(found.culprit)
    if position:
        yield f"It came from the Inf that {_op(found.trail[0])} uses."
    for each in found.trail[position + 1 :]:
        if each.origin == "passed":
            yield f"It reached {_op(each)}."
        elif each.place[:4] != culprit.place[:4] or each.origin != culprit.origin:
            yield f"That became a NaN in {_op(each)}."


def _reached(position: TrainingPosition, loss: bool, output: bool, weights: Sequence[str]) -> str:
    places = ["`val_loss`" if _is_validation(position) else "the loss"] * loss
    places += ["the output"] * output + [named([f"`{each}`" for each in weights], 3)]
    return " and ".join(filter(None, places))


def _advice(found: NanTrace) -> str:
    culprit = found.culprit
    kind = culprit.place.instance.node.type
    if culprit.origin == "data":
        return "Fix or drop such examples before they reach the model; np.isfinite finds them."
    if culprit.origin == "weight":
        return (
            "An earlier step caused this. Start from finite weights, and train under "
            "graphlens.watch(catch_nan=True), which keeps the first bad step."
        )
    if culprit.origin == "written":
        return "Use a finite number in its place."
    if culprit is not found.trail[0]:
        return (
            "Inf × 0 and Inf − Inf are NaN, as in a softmax over a row that is "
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
