"""Measures how far two arrays are apart, and says how far their precision allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlens.divergence.side import Precision


class Grade(NamedTuple):
    """Holds the errors that a number format allows, relative to the values."""

    # The error of a model's outputs that is still rounding.
    limit: float
    # The same for each element of one op's result.
    slack: float
    name: str

    @property
    def is_coarse(self) -> bool:
        """True for 16 bits or fewer."""
        return self.limit > _GRADES["float32"].limit


EXACT = Grade(0.0, 0.0, "")
_GRADES = {
    "float64": Grade(1e-10, 1e-11, "float64"),
    "complex128": Grade(1e-10, 1e-11, "complex128"),
    "float32": Grade(3e-5, 3e-5, "float32"),
    "complex64": Grade(3e-5, 3e-5, "complex64"),
    "float16": Grade(0.02, 0.008, "float16"),
    "bfloat16": Grade(0.08, 0.06, "bfloat16"),
}
_QUANTISED = Grade(0.08, 0.06, "quantised")
_MOST_SAMPLED = 1024
# Masks put -1e4 or less in place of a logit.
MASKED = -9e3
# A part is lost if it is this much smaller than the largest, and spans at most this many steps.
_SMALL_PART = 30
_STEPS_IN_A_LOST_PART = 3
_LEAST_IN_A_CHANNEL = 4


def grade_of(precision: Precision) -> Grade:
    """Return the coarsest format that went into a tensor."""
    if precision.step:
        return _QUANTISED._replace(name=precision.dtype)
    own = _GRADES.get(precision.dtype, EXACT)
    if not precision.weights:
        return own
    return max(own, _GRADES.get(precision.weights) or _QUANTISED._replace(name=precision.weights))


def is_real(array: Any) -> bool:
    """True for floating-point and complex numbers. NumPy gives bfloat16 the kind "V"."""
    return array.dtype.kind in "fcV"


def widened(array: Any) -> Any:
    """Return 16-bit floats as float32, in which NumPy is fast and overflows less."""
    return array.astype(np.float32) if is_real(array) and array.itemsize < 4 else array


def is_same(one: Any, other: Any) -> bool:
    """True if both have the same shape and values. A NaN equals a NaN."""
    if one is other:
        return True
    if one.shape != other.shape or (one.dtype.kind in "OSU") != (other.dtype.kind in "OSU"):
        return False
    one, other = widened(one), widened(other)
    return bool((one == other).all() or (is_real(one) and not distance(one, other).any()))


def distance(one: Any, other: Any) -> Any:
    """Return how far each pair of elements is apart: Inf if only one is finite or only one NaN."""
    one, other = widened(one), widened(other)
    if not (is_real(one) or is_real(other)):
        return np.asarray(one != other, np.float32)
    apart = np.asarray(np.abs(other - one))
    if not math.isfinite(apart.sum()):
        is_alike = (one == other) | (np.isnan(one) & np.isnan(other))
        apart = np.where(is_alike, 0, np.where(np.isnan(apart), np.inf, apart))
    return apart


def size_of(array: Any) -> float:
    """Return the root mean square of the finite elements."""
    flat = widened(array).ravel()
    if not flat.size:
        return 0.0
    total = abs(np.vdot(flat, flat))
    if not 1e-30 < total < math.inf:
        flat = np.abs(flat[np.isfinite(flat)]).astype(np.float64)
        total = flat @ flat
    return math.sqrt(float(total) / max(flat.size, 1))


def error_of(wanted: Any, got: Any, allowed: float = 0.0) -> float:
    """Return the size of the difference relative to the values, less `allowed` for each element.

    For integers, booleans and strings it is the share of elements that differ.
    """
    if wanted.shape != got.shape:
        return math.inf
    apart = distance(wanted, got)
    if not apart.any():
        return 0.0
    if not is_real(wanted):
        return float((apart != 0).mean())
    if apart.max() == math.inf:
        return math.inf
    off = size_of(np.maximum(apart - allowed, 0) if allowed else apart)
    return off and off / (size_of(wanted) or size_of(got))


def exceeds(wanted: Any, got: Any, precision: Precision, grade: Grade, noise: Any = 0.0) -> bool:
    """True if one op's result is further off than rounding and its inputs' `noise` explain."""
    if wanted.shape != got.shape:
        return True
    apart = distance(wanted, got)
    if not apart.any():
        return False
    if not is_real(wanted) or apart.max() == math.inf:
        return bool(is_real(wanted) or (apart > noise).any())
    noise = np.asarray(noise)
    if precision.step or precision.weights:
        # Rounded weights move single elements far, so only the whole tensor can be judged.
        return size_of(apart) > precision.step + grade.slack * size_of(wanted) + size_of(noise)
    sizes = np.abs(widened(wanted))
    if (apart <= grade.slack * sizes).all():
        return False
    sizes = np.nan_to_num(sizes, nan=0, posinf=0)
    usual = usual_size(wanted)
    smallest = np.finfo(np.float16).smallest_subnormal if grade.name == "float16" else 1e-37
    allowed = grade.slack * (sizes + usual) + noise + size_of(noise) + float(smallest)
    return bool(
        (apart > allowed).any() or (usual and error_of(wanted, got) >= 1 and not noise.any())
    )


def usual_size(array: Any) -> float:
    """Return the median size of the elements that are finite, not zero and not masked out."""
    sample = widened(array.ravel()[:: array.size // _MOST_SAMPLED + 1 | 1])
    sample = sample[np.isfinite(sample) & (sample != 0)]
    unmasked = sample[sample.real > MASKED]
    return float(np.median(np.abs(unmasked if unmasked.size else sample))) if sample.size else 0.0


def underflows(wanted: Any, got: Any) -> Any:
    """Return which elements are too small for float16, and have become zero."""
    sizes = np.abs(widened(wanted))
    return (got == 0) & (sizes > 0) & (sizes < np.finfo(np.float16).smallest_subnormal)


def is_clipped(wanted: Any, got: Any, precision: Precision) -> bool:
    """True if most of the error comes from values outside the quantised range."""
    if not precision.step or wanted.shape != got.shape:
        return False
    inside = np.clip(wanted, precision.low, precision.high)
    return 2 * size_of(distance(inside, got)) < size_of(distance(wanted, got))


def lost_part(tops: Sequence[float], step: float) -> tuple[float, float] | None:
    """Of the parts' largest values, return one that `step` wipes out, and the largest."""
    limit = min(max(tops, default=0) / _SMALL_PART, _STEPS_IN_A_LOST_PART * step)
    small = [top for top in tops if 0 < top < limit]
    return (max(small), max(tops)) if small else None


def loses_a_channel(wanted: Any, got: Any) -> bool:
    """True if a channel that is seldom zero has become all zeros."""
    return wanted.shape == got.shape and bool(
        channels(np.where(got.any(axis=tuple(range(got.ndim - 1))), 0, widened(wanted)))
    )


def channels(array: Any) -> list[float]:
    """Return the largest value of each channel of the last axis that is seldom zero."""
    if array.ndim < 2 or array.size < _LEAST_IN_A_CHANNEL * array.shape[-1] or not array.size:
        return []
    rows = np.abs(array.reshape(-1, array.shape[-1]))
    return list(rows.max(axis=0)[(rows > 0).sum(axis=0, dtype=np.int32) > 0.3 * len(rows)].tolist())
