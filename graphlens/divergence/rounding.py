"""Finds where rounding does harm, though no op is further off than its precision allows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from graphlens.analysis.timeline import Timeline
from graphlens.divergence import measures
from graphlens.divergence.side import OpRun, Reading, Suspect
from graphlens.divergence.stepping import JOINING, MOVING
from graphlens.divergence.values import Blame, Value
from graphlens.ir import op_categories
from graphlens.ir.layer_names import unnumbered
from graphlens.ir.op_categories import OpPattern
from graphlens.tf_internal.single_ops import array_of

_ACCUMULATING = OpPattern("Add(N|V2)?|Sub|Mul")
_SQUASHING = OpPattern("(Log)?Softmax|Sigmoid|Tanh")
_DIVIDING = OpPattern("(Real)?Div.*|Reciprocal|Rsqrt|Log|Xlogy|Pow")
# A layer whose error grows less than this did not depend on a part that was lost before it.
_HARMLESS_GROWTH = 4
# Errors that go either way add up like the root of their squares, and a drift adds up to more.
_ONE_WAY = 3
_TOO_WIDE, _LARGE_ROUNDING, _LEAST_VALUES = 8, 0.08, 12


class Rounding:
    """Follows lost parts, drifts and errors that grow."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        # For each op in a loop, the sum of its own errors and that of their squared sizes.
        self._drifts: dict[Hashable, tuple[Any, float]] = {}

    def note(self, value: Value, before: Value, inputs: Sequence[Value], suspect: Suspect) -> None:
        """Update the blame of an op's result. `before` is that result until it was compared."""
        expected, blame, kind = suspect.expected, value.blame, value.instance.node.type
        if expected.shape != suspect.reading.values.shape:
            return
        is_real, is_quantised = measures.is_real(expected), bool(suspect.reading.precision.step)
        is_large = value.error >= value.grade.limit / 4
        growth = value.error / max(before.error, value.grade.slack / 8, 1e-16)
        if is_real and is_quantised and (joined := _joined_with_a_lost_part(before, suspect)):
            value.error, blame = 1.0, Blame(joined)
        elif kind in _DIVIDING and is_large and (zero := _underflow_among(inputs)):
            blame = Blame(zero)
        elif (
            is_real
            and not is_quantised
            and kind in _ACCUMULATING
            and self._drifts_off(value, suspect)
        ):
            blame = Blame(suspect._replace(kind="drift")) if is_large else blame
        elif is_large and (growth > blame.growth or not blame.grown):
            # A factor for each column brings a part that was lost back to the size of the others.
            is_restored = kind in ("Mul", "RealDiv") and growth >= _HARMLESS_GROWTH
            lost = blame.lost if is_restored and is_quantised else None
            blame = blame._replace(grown=lost or suspect, growth=growth)
        is_inherited = blame.lost and blame.lost is before.blame.lost
        if (
            is_inherited
            and op_categories.category_of(kind) == "layer"
            and growth < _HARMLESS_GROWTH
        ):
            blame = blame._replace(lost=None)
        value.blame = blame

    def _drifts_off(self, value: Value, suspect: Suspect) -> bool:
        """True if this op's rounding goes one way in each step, and makes up most of the error."""
        instance, expected = value.instance, measures.widened(suspect.expected)
        if not (instance.call.in_loop or self._timeline.numbers(instance, ())):
            return False
        node = instance.node
        # The steps of an unrolled loop are other ops, of one line.
        name = node.name if instance.call.in_loop else (node.source, unnumbered(node.name))
        key = instance.call.prefix, name, expected.shape
        own = np.asarray(measures.widened(suspect.reading.values) - expected)
        total, squares = self._drifts.get(key, (0, 0.0))
        total, squares = self._drifts[key] = total + own, squares + measures.size_of(own) ** 2
        bias = measures.size_of(np.asarray(total))
        return bias > _ONE_WAY * squares**0.5 and 2 * bias > value.error * value.size


def note_loss(value: Value, before: Value, reading: Reading) -> None:
    """Note values that the side's format rounds to nothing. Later ops show whether they matter."""
    expected, (got, precision, *_) = array_of(before.other), reading
    if expected.shape != got.shape or not measures.is_real(expected):
        return
    if precision.step and not value.blame.cause and _is_too_wide(before, reading):
        run = OpRun(value.instance, value.iteration, (), [expected])
        value.blame = Blame(Suspect("wide", run, expected, reading, before.part))
    elif precision.step and not value.blame.lost:
        parts = measures.channels(expected)
        if measures.lost_part(parts, precision.step):
            run = OpRun(value.instance, value.iteration, parts, [expected])
            value.blame = value.blame._replace(lost=Suspect("lost", run, expected, reading))
    elif precision.dtype == "float16" and measures.underflows(expected, got).any():
        run = OpRun(value.instance, value.iteration, (), [expected])
        lost = Suspect("op", run, expected, reading, before.part)
        value.blame = value.blame._replace(lost=lost)


def _is_too_wide(value: Value, reading: Reading) -> bool:
    """True if the values use so little of the quantised range that their rounding is large."""
    expected, (got, precision, *_) = array_of(value.other), reading
    # The range of a probability is fixed, and a few values may be near zero by chance.
    if expected.size < _LEAST_VALUES or any(each.node.type in _SQUASHING for each in value.part):
        return False
    both = expected, array_of(value.plain)
    span = max(each.max(initial=0) - each.min(initial=0) for each in both)
    is_narrow = 0 < _TOO_WIDE * span < precision.high - precision.low
    return bool(is_narrow and measures.error_of(expected, got) > _LARGE_ROUNDING)


def _underflow_among(inputs: Sequence[Value]) -> Suspect | None:
    """Return where the last input, such as a divisor, was rounded to zero, if it was."""
    last = inputs[-1] if inputs[-1].blame.lost else inputs[0]
    wanted, got, lost = array_of(last.plain), array_of(last.other), last.blame.lost
    is_zero = lost and lost.kind == "op" and wanted.shape == got.shape
    return lost if is_zero and ((got == 0) & (wanted != 0)).any() else None


def _joined_with_a_lost_part(value: Value, suspect: Suspect) -> Suspect | None:
    """Return the concatenation, if any, whose small part the quantised tensor cannot hold."""
    while value.recipe and value.instance.node.type in MOVING:
        if value.instance.node.type in JOINING:
            inputs = (array_of(each.plain) for each in value.recipe.inputs)
            parts = [float(np.abs(e).max(initial=0)) for e in inputs if measures.is_real(e)]
            if measures.lost_part(parts, suspect.reading.precision.step):
                run = OpRun(value.instance, value.iteration, parts, [array_of(value.other)])
                return suspect._replace(kind="lost", run=run)
        value = value.recipe.inputs[0]
    return None
