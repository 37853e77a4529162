"""Says why two sides differ, where the numbers and their precision show it."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphlens.divergence import measures
from graphlens.divergence.side import Reason, Side, Suspect
from graphlens.divergence.values import CANCELLING
from graphlens.ir.op_categories import OpPattern

_DISCRETE = OpPattern(
    "ArgM(ax|in)|TopK.*|Round|Rint|Floor.*|Ceil|Sign|Cast|(Less|Greater|(Not)?Equal).*"
)
_FLOAT16 = np.finfo(np.float16)
_IN_FLOAT32 = 'Keep this part in float32: pass dtype="float32" to its layer, or cast its inputs.'
_UNQUANTISED = "Leave this part in float, or quantise with 16-bit activations."


def reason_for(suspect: Suspect, side: Side, grade: measures.Grade) -> Reason:
    """Return the best reason that the evidence gives. `grade` is the coarsest format on the way."""
    return _outside_float16(suspect) or side.explain(suspect) or _by_kind(suspect, side.name, grade)


def _outside_float16(suspect: Suspect) -> Reason | None:
    wanted, got = measures.widened(suspect.expected), measures.widened(suspect.reading.values)
    is_half = suspect.reading.precision.dtype == "float16" and wanted.shape == got.shape
    if not is_half or suspect.kind not in ("op", "input") or not measures.is_real(wanted):
        return None
    sizes, what = np.abs(wanted), "Its result"
    if suspect.kind == "input" or not suspect.run.instance.node.inputs:
        what = "A value that it reads" if suspect.kind == "input" else "It"
    if (over := (sizes > _FLOAT16.max) & np.isfinite(wanted) & np.isinf(got)).any():
        return Reason(
            f"{what} reaches {wanted[over].flat[sizes[over].argmax()]:.3g}, and float16 overflows "
            "to Inf beyond 65504.",
            f"{_IN_FLOAT32} Or scale the values down, or use bfloat16. For a mask, use -1e4.",
        )
    if np.isinf(got[np.isfinite(wanted)]).any():
        return Reason("A sum inside it overflows float16, which ends at 65504.", _IN_FLOAT32)
    is_lost = measures.underflows(wanted, got)
    if is_lost.any() and measures.error_of(wanted[~is_lost], got[~is_lost]) < 0.01:
        return Reason(
            f"{what} is as small as {sizes[is_lost].max():.3g}, which float16 rounds to 0.",
            "Scale the loss, with keras.optimizers.LossScaleOptimizer, or use bfloat16."
            if suspect.run.instance.node.is_gradient
            else f"{_IN_FLOAT32} For an epsilon, use 1e-4 or more.",
        )
    return None


def _by_kind(suspect: Suspect, name: str, grade: measures.Grade) -> Reason:
    held, wanted, node = suspect.reading.precision, suspect.expected, suspect.run.instance.node
    wider = _UNQUANTISED if held.step or held.weights else _IN_FLOAT32
    if held.dtype == "int16":
        wider = "Leave this part in float."
    elif not grade.is_coarse:
        wider = "Compute this part in float64, or use a form that is less sensitive to rounding."
    rounding = f"rounding in {grade.name}" if grade.name else "rounding"
    if suspect.kind == "clipped":
        outside = np.mean((wanted < held.low - held.step) | (wanted > held.high + held.step))
        return Reason(
            f"Its values run from {_span(wanted)}, outside the calibrated range of {held.low:.3g} "
            f"to {held.high:.3g}, so {_share(outside)} of them are clipped.",
            "Calibrate again, with a representative dataset that is like the real inputs and is "
            "prepared in the same way.",
        )
    if suspect.kind == "wide":
        used = round(float(wanted.max() - wanted.min()) / held.step) + 1
        if held.weights and "Gather" in node.type:
            return Reason(
                f"The quantised table has one scale for all rows, which reaches {held.high:.3g}. "
                f"These rows run from {_span(wanted)}, so they use only {used:,} of its steps.",
                "Limit the table's largest values with a constraint, or leave this layer in float.",
            )
        return Reason(
            f"Its values run from {_span(wanted)}, and the calibrated range of {held.low:.3g} to "
            f"{held.high:.3g} is much wider, so they use only {used:,} of its steps.",
            "A mask such as -1e9 gives such a range. Mask with a small value, such as -30."
            if held.low < min(measures.MASKED, -100 * held.high)
            else "Calibrate again, with a representative dataset that is like the real inputs, is "
            "prepared in the same way, and has no outliers.",
        )
    if suspect.kind == "lost":
        small, large = measures.lost_part(suspect.run.inputs, held.step) or (0, 0)
        return Reason(
            f"The tensor has one scale for unlike parts: steps of {held.step:.3g} fit a part that "
            f"reaches {large:.3g}, and round away a part that stays below {small:.3g}.",
            "Keep the parts in separate tensors, such as separate outputs, or scale them to the "
            "same range before they are joined.",
        )
    if suspect.kind == "drift":
        return Reason(
            f"No single step is off by more than rounding, but its {rounding} goes the same way in "
            "each step, and the drift adds up.",
            f"{wider} A running total needs more digits than what is added to it.",
        )
    if suspect.kind == "branch":
        return Reason(
            f"Its inputs are so near the threshold that {rounding} decides it.",
            f"Leave a margin around the threshold. {wider}",
        )
    if suspect.kind == "grown" and node.type in _DISCRETE:
        return Reason(
            f"Its inputs are so near a tie or a threshold that {rounding} decides the result.",
            f"Compare the values before this op, to see whether the choice matters. {wider}",
        )
    if suspect.kind == "grown":
        steps = " from step to step" * suspect.run.instance.call.in_loop
        return Reason(
            f"No op is wrong by itself. Earlier {rounding} is magnified{steps}, most of all here"
            f"{', where large values cancel' * _cancels(suspect)}.",
            wider,
        )
    has_zero = any(each is not None and not each.all() for each in suspect.run.inputs if held.step)
    if has_zero and np.isinf(wanted).any():
        return Reason(
            "Its input is 0 in places, where its result is infinite. Quantising turns every value "
            "below half a step into 0, and that includes an epsilon.",
            "Leave this op in float, with the ops that make its input.",
        )
    if held.step and held.step > measures.size_of(wanted):
        return Reason(f"Its steps of {held.step:.3g} are too coarse for its values.", wider)
    if wanted.shape != suspect.reading.values.shape:
        shapes = f"{suspect.reading.values.shape} in {name}, not {wanted.shape}"
        return Reason(f"Its result has the shape {shapes}.", "Check what decides this shape.")
    advice = (
        wider if grade.is_coarse else f"Check that {name} was made from this model and weights."
    )
    return Reason(f"From the same inputs, {name} is further off than {rounding} explains.", advice)


def _cancels(suspect: Suspect) -> bool:
    given = [each for each in suspect.run.inputs if each is not None and measures.is_real(each)]
    largest = max(map(measures.size_of, given), default=0)
    return suspect.run.instance.node.type in CANCELLING and largest > 10 * measures.size_of(
        suspect.expected
    )


def _span(array: Any) -> str:
    return f"{array.min():.3g} to {array.max():.3g}"


def _share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.01 else "under 1%"
