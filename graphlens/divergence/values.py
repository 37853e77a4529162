"""Defines `Value`, one tensor of the reference with what is known about its error."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from graphlens.divergence import measures
from graphlens.divergence.measures import Grade
from graphlens.divergence.side import Suspect
from graphlens.divergence.stepping import RANDOM, computing
from graphlens.ir import op_categories
from graphlens.ir.probe import IterationIndex
from graphlens.ir.walk import OpInstance
from graphlens.tf_internal.single_ops import Kernel, array_of

# A cause takes the blame from an earlier one if its effect is this many times as large.
OUTWEIGHS = 4
CANCELLING = op_categories.OpPattern("Sub|AddV2|Sum|Mean|SquaredDifference|BiasAddGrad")
_TRIALS = 3
_MOST_IN_A_PART = 64
_DEEPEST_RECIPE = 12


class Recipe(NamedTuple):
    """Says how a value was computed, back to the last values that the side gave."""

    kernel: Kernel
    inputs: Sequence[Value]
    port: int
    depth: int


class Blame(NamedTuple):
    """Holds what could explain a value's error, from the strongest evidence to the weakest."""

    # An op whose own error was too large.
    cause: Suspect | None = None
    # A tensor that lost a small part, which may matter later.
    lost: Suspect | None = None
    # The op that magnified the error most, and by how many times.
    grown: Suspect | None = None
    growth: float = 0.0
    # How many causes had been found before this one.
    order: int = 0


@dataclass(slots=True, eq=False)
class Value:
    """Holds one tensor as the reference and as the other side have it."""

    plain: tf.Tensor
    # If the side gave no value, this is what the reference's ops make of the last that it gave.
    other: tf.Tensor
    instance: OpInstance
    iteration: IterationIndex = ()
    # True if it comes from weights and constants alone.
    is_fixed: bool = False
    # True if it comes from a branch or a step that the other side did not run.
    is_unknown: bool = False
    # The ops since the last values that the side gave. Empty if it gave this one.
    part: tuple[OpInstance, ...] = ()
    recipe: Recipe | None = None
    # The coarsest format on the way here, and the step of the last quantised tensor.
    grade: Grade = measures.EXACT
    step: float = 0.0
    # The latest error that was measured. After a concatenation, that of the worst part.
    error: float = 0.0
    # The size of the values, and that of the inputs of the last op that computed.
    size: float = 0.0
    terms: float = 0.0
    # True if it may be zero but for rounding: a sum, or what is computed from such a one alone.
    cancels: bool = False
    blame: Blame = Blame()


def inherit(value: Value, inputs: Sequence[Value], kernel: Kernel | None, port: int) -> None:
    """Give an op's output what follows from its inputs. `kernel` is None if it has side effects."""
    kind = value.instance.node.type
    value.is_fixed = bool(kernel) and kind not in RANDOM and all(e.is_fixed for e in inputs)
    parts = (
        e.part for e in inputs if value.is_fixed or (not e.is_fixed and e.instance.node.inputs)
    )
    ops = {(each.call.prefix, each.index): each for part in parts for each in part}
    value.part = (*list(ops.values())[-_MOST_IN_A_PART:], value.instance)
    if not inputs:
        return
    worst = _most_to_blame(inputs, is_sum=kind in op_categories.SUMS)
    value.error, value.blame = max(each.error for each in inputs), worst.blame
    if not worst.blame.lost and (
        lost := next((e.blame.lost for e in inputs if e.blame.lost), None)
    ):
        value.blame = worst.blame._replace(lost=lost)
    value.grade, value.size = max(e.grade for e in inputs), max(e.size for e in inputs)
    keeps_terms = not computing([kind]) or op_categories.category_of(kind) == "activation"
    value.terms = max(each.terms for each in inputs) if keeps_terms else value.size
    is_from_cancelled = all(each.cancels for each in inputs if not each.is_fixed)
    value.cancels = kind in CANCELLING or (is_from_cancelled and not value.is_fixed)
    depth = 1 + max((each.recipe.depth for each in inputs if each.recipe), default=0)
    if kernel and depth <= _DEEPEST_RECIPE and kind not in op_categories.READS:
        value.recipe = Recipe(kernel, inputs, port, depth)


def _most_to_blame(inputs: Sequence[Value], is_sum: bool) -> Value:
    """Return the input with the earliest cause, of those whose error is not outweighed."""
    caused = [each for each in inputs if each.blame.cause]
    if not caused:
        return max(inputs, key=lambda each: each.error)
    effects = [each.error * (each.size or 1.0 if is_sum else 1.0) for each in caused]
    pairs = zip(caused, effects, strict=True)
    large = {_blamed(each) for each, effect in pairs if OUTWEIGHS * effect >= max(effects)}
    # An op that is wrong in many steps is blamed in the first of them.
    return min((e for e in caused if _blamed(e) in large), key=lambda each: each.blame.order)


def _blamed(value: Value) -> str | None:
    return value.blame.cause and value.blame.cause.run.instance.path


def like(tensor: tf.Tensor, array: Any) -> tf.Tensor:
    """Return the array as a tensor of this tensor's dtype."""
    if array.dtype.kind not in "OSU":
        array = array.astype(tensor.dtype.as_numpy_dtype, copy=False)
    return tf.convert_to_tensor(array, tensor.dtype)


def noise_of(value: Value, grade: Grade) -> Any:
    """Return how far each element moves if the inputs of the value's part are rounded otherwise.

    A sum whose terms cancel is far from exact on any side, and must not be blamed for it.
    """
    random = np.random.default_rng(0)

    def shaken(each: Value) -> tf.Tensor:
        array = array_of(each.other)
        if array is None or array.dtype.kind not in "fV":
            return each.other
        array = measures.widened(array)
        reach = grade.slack * np.abs(array) + 2 * each.step
        return like(each.other, array + reach * random.uniform(-1, 1, array.shape))

    def trial() -> Any:
        @functools.cache
        def computed(each: Value) -> tf.Tensor:
            if not each.recipe:
                return each.other if each is value else shaken(each)
            kernel, inputs, port, _ = each.recipe
            return kernel([computed(one) for one in inputs])[port]

        try:
            moved = array_of(computed(value))
        except tf.errors.OpError:
            return 0.0
        if moved.shape != wanted.shape:
            return 0.0
        return np.nan_to_num(measures.distance(wanted, moved), posinf=0)

    wanted = array_of(value.other)
    return functools.reduce(np.maximum, (trial() for _ in range(_TRIALS)))
