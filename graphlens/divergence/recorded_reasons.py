"""Says why a side that runs in TensorFlow differs, from the ops that it ran."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from graphlens.analysis.costs import variable_behind
from graphlens.divergence import measures
from graphlens.divergence.recorded import Held, Ran, unpaired_before
from graphlens.divergence.side import Reason, Suspect
from graphlens.divergence.stepping import MOVING, RANDOM, computing
from graphlens.formatting import named
from graphlens.ir.model import Ref
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.walk import OpInstance
from graphlens.source import locating

Way = Literal["model", "eager", "xla", "fused"]

_REORDERING = OpPattern("Reverse.*|Transpose")
_CLIPPING = OpPattern("Minimum|Maximum|ClipByValue|FakeQuant.*")
_CHOOSING = OpPattern("ArgM(ax|in)|TopK.*")
# The scopes that TensorFlow opens for its own losses.
_TAKES_LOGITS = re.compile("logistic_loss|softmax_cross_entropy_with_logits|SoftmaxCrossEntropy")
_MOST_LISTED = 4
_FROZEN = (
    "Python code runs only while the graph is traced, and a loop's body is traced once. Keep "
    "whatever changes in a tensor or a tf.Variable, or pass it as an argument."
)
_OTHER_MODEL = (
    "Check that both were built with the same code and arguments. If `b` was saved and loaded, "
    "check that get_config returns every argument of the layer."
)
_OWN_DRAWS = Reason(
    "Each side draws random numbers of its own.",
    "Pass the random numbers as an argument, or use a tf.random.stateless_* function.",
)


def explain(suspect: Suspect, way: Way, name: str) -> Reason | None:
    """Return the reason for a suspect op or input, or None for any other suspect."""
    held: Held = suspect.reading.origin
    if way == "fused" and suspect.kind in ("op", "grown"):
        return Reason(
            f"{name} rewrites this op together with the ops before it, into a formula that is "
            "equal on paper but not in floating point.",
            "Use a form that does not depend on overflow, on a NaN or on the last digits.",
        )
    if suspect.kind not in ("op", "input") or held is None:
        return None
    theirs = unpaired_before(held)
    own_types = [each.node.type for each in suspect.part]
    their_types = [each.type for each in theirs]
    sources = (each.source for each in theirs if each.type not in MOVING and each.source)
    lines = [(e if e.text else locating.locate(e.file, e.line), name) for e in sources]
    reference = "`a`" if way == "model" else "the graph"
    found = (
        _random(
            own_types,
            their_types,
            bool(held.maker and held.maker.type in RANDOM),
            way,
            (reference, name),
        )
        or _statistics(suspect, own_types, their_types, (reference, name))
        or _other_input(suspect, theirs, way, (reference, name))
        or _other_ops(suspect, own_types, their_types, way, (reference, name))
        or _same_op(suspect, held.maker, way, (reference, name))
    )
    return found and found._replace(related=lines)


def _random(
    own: list[str], theirs: list[str], is_same_op: bool, way: Way, names: tuple[str, str]
) -> Reason | None:
    draws = [any(each in RANDOM for each in types) for types in (own, theirs)]
    if not any(draws):
        return None
    if way == "model" and not all(draws) and not is_same_op:
        return Reason(
            f"Only {names[draws[1]]} draws random numbers here, as dropout does in training.",
            "That is expected between training and inference. To compare the rest, pass the same "
            "`training` to both, or set the rate to 0.",
        )
    if way == "xla":
        return Reason(
            "XLA draws other random numbers, even from the same seed.",
            "That does no harm in training. To get equal results, pass the random numbers in as "
            "an argument.",
        )
    return _OWN_DRAWS


def _statistics(
    suspect: Suspect, own: list[str], theirs: list[str], names: tuple[str, str]
) -> Reason | None:
    """Recognise one side that reads a stored mean or variance where the other computes it."""
    maker, node = suspect.reading.origin.maker, suspect.run.instance.node
    modes = [
        each.node.attribute("is_training")
        for each in (suspect.run.instance, maker and maker.instance)
        if each
    ]
    if node.type.startswith("FusedBatchNorm") and len(set(modes)) == 2:
        computes = [bool(mode) for mode in modes]
    else:
        computes = ["Mean" in types for types in (own, theirs)]
        stored = theirs if computes[0] else own
        if sum(computes) != 1 or "ReadVariableOp" not in stored:
            return None
    return Reason(
        f"{names[computes[1]]} uses the batch's own mean and variance, and {names[computes[0]]} "
        "uses moving statistics, which lag behind them.",
        "Train for more steps, or lower the layer's momentum, so that its moving statistics catch "
        "up. Check also that this batch is like the training data.",
    )


def _other_input(
    suspect: Suspect, theirs: list[Ran], way: Way, names: tuple[str, str]
) -> Reason | None:
    if suspect.kind != "input" or computing(each.type for each in theirs):
        return None
    if suspect.reads_other_weights:
        read = (each for each in suspect.part if each.node.type == "ReadVariableOp")
        paths = [v.path for e in read for _, v in variable_behind(e.call, Ref(e.index, 0))]
        return other_weights(paths, way, names[1])
    wanted, got = suspect.expected, suspect.reading.values
    values = ""
    if wanted.size <= _MOST_LISTED and got.size <= _MOST_LISTED and wanted.dtype.kind not in "OSU":
        values = f": {_listed(wanted)} in {names[0]}, and {_listed(got)} in {names[1]}"
    is_argument = suspect.part[-1].node.type == "Placeholder" and not suspect.part[-1].node.constant
    advice = _FROZEN if way == "eager" else _OTHER_MODEL
    if way == "model" and not is_argument and suspect.run.instance.node.type in _CLIPPING:
        advice = f"If this limit was calibrated, calibrate on inputs like the real ones. {advice}"
    if is_argument and (changes := [each.type for each in theirs if each.type != "Const"]):
        return Reason(f"{names[1]} first changes the input with {named(changes)}{values}.", advice)
    return Reason(f"It reads another {'input' if is_argument else 'constant'}{values}.", advice)


def other_weights(paths: Sequence[str], way: Way, name: str) -> Reason:
    """Return the reason for an op that reads these weights, which have other values."""
    # Keras keeps the state of a layer's random numbers in a variable of this name.
    if any(each.endswith("/seed_generator_state") for each in paths):
        return _OWN_DRAWS
    which = f" for {named(paths)}" if paths else ""
    if way != "model":
        return Reason(f"{name} has other values{which} at this point.", _FROZEN)
    return Reason(
        f"{name} has other weights{which}.",
        "If both should be the same model, load or copy the weights again, as with "
        "b.set_weights(a.get_weights()), and check that this layer's weights are saved.",
    )


def _other_ops(
    suspect: Suspect, own: list[str], theirs: list[str], way: Way, names: tuple[str, str]
) -> Reason | None:
    maker = suspect.reading.origin.maker
    is_paired = suspect.reader is None and suspect.kind == "op" and maker and maker.is_paired
    if is_paired and suspect.part and not suspect.reading.inputs:
        return None
    own = own[:-1] if is_paired else own
    # An op that only moves values matters where it changes their order on one side.
    moves = {each for each in {*own} ^ {*theirs} if each in _REORDERING}
    own, theirs = ([e for e in types if e in moves or computing([e])] for types in (own, theirs))
    if not theirs and (not own or way == "xla"):
        return None
    if own == theirs:
        why = f"Both run {named(own)}, but on other inputs or with other settings."
    elif own and theirs:
        why = f"{names[0]} runs {named(own)} where {names[1]} runs {named(theirs)}."
    elif own:
        why = f"Only {names[0]} runs {named(own)}."
    else:
        order = "before" if suspect.kind == "input" else "after"
        why = f"{names[1]} also runs {named(theirs)} {order} it."
    if way == "eager" and any(_TAKES_LOGITS.search(e.node.tensorflow_name) for e in suspect.part):
        return Reason(
            f"{why} Only in a graph can Keras's loss take the logits from behind their activation.",
            "Leave the last activation out, and pass from_logits=True to the loss.",
        )
    if way == "eager":
        return Reason(f"{why} So the Python code took another branch when it was traced.", _FROZEN)
    return Reason(
        why,
        "If this change is meant, train or calibrate the model with it in place. If not, build "
        "both with the same code and arguments, and check get_config if `b` was loaded.",
    )


def _same_op(
    suspect: Suspect, maker: Ran | None, way: Way, names: tuple[str, str]
) -> Reason | None:
    instance = suspect.run.instance
    if way == "model" and suspect.kind == "op" and not suspect.part:
        other = f"another result of {maker.type}" if maker else "an input"
        return Reason(
            f"Its own result is right, but {names[1]} goes on with {other} in its place.",
            "Check the order of the arguments, of the outputs and of the parts of a split.",
        )
    if maker is None or not maker.is_paired:
        return None
    if maker.instance and (settings := _other_settings(instance, maker.instance, names)):
        return Reason(f"The op has other settings: {settings}.", _OTHER_MODEL)
    if way == "model" and any(each is None for each in suspect.run.inputs):
        return Reason(
            f"It reads from a table, a list or a variable that holds other values in {names[1]}, "
            "or holds them in another order.",
            _OTHER_MODEL,
        )
    floats = [e for e in suspect.run.inputs if e is not None and measures.is_real(e)]
    if not all(np.isfinite(measures.widened(each)).all() for each in floats):
        return Reason(
            "Both sides give it the same input, which holds a NaN or an Inf, and their kernels "
            "treat that differently.",
            "Remove the NaN or Inf before this op. graphlens.find_nan or the explorer's "
            '"Find NaN or Inf" shows where it begins.',
        )
    if instance.node.type in _CHOOSING:
        return Reason(
            "Both sides give it the same input, and their kernels choose another of equal values.",
            "Break ties yourself, for example by adding a tiny number that grows with the index.",
        )
    if way == "xla":
        return Reason(
            "Both sides give it the same input, and XLA's kernel gives another result.",
            "Check that the input is in the range that the op defines, or keep this op out of "
            "jit_compile.",
        )
    return None


def _other_settings(one: OpInstance, other: OpInstance, names: tuple[str, str]) -> str:
    theirs = {each.name: each for each in other.node.attributes}
    return "; ".join(
        f"{each.name} is {_setting(each.value)} in {names[0]}, "
        f"{_setting(theirs[each.name].value)} in {names[1]}"
        for each in one.node.attributes
        if theirs.get(each.name, each) != each and each.name[0].islower()
    )


def _listed(array: Any) -> str:
    return ", ".join(map(_setting, measures.widened(array).ravel().tolist()))


def _setting(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
