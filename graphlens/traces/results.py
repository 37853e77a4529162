"""Samples of what a run's graphs gave, to tell whether a patch has changed more than speed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# Relative to a tensor's largest value. A Python float has more digits than its tensor.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 1e-2
_NOISE = 1e-7


class Sample(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    # Elements from all over it, and the mean of all. For strings, checksums.
    values: tuple[float, ...]


class Result(NamedTuple):
    # Whose it is, in words.
    origin: str
    samples: tuple[Sample, ...]


@dataclass
class Results:
    # Of calls of graphs from Python, and elements of datasets, in order.
    calls: list[Result] = field(default_factory=list)
    count: int = 0
    raised: int = 0
    # As they were at the end, in the order in which they were made.
    variables: list[Result] = field(default_factory=list)


class Mismatch(NamedTuple):
    # The same place in two comparisons has the same key.
    key: tuple[str, int]
    words: str


def mismatches(one: Results, other: Results) -> Iterator[Mismatch]:
    if one.count != other.count:
        yield Mismatch(("count", 0), f"its graphs gave {other.count:,} results, not {one.count:,}")
    for index, (old, new) in enumerate(zip(one.calls, other.calls, strict=False)):
        if not _agree(old.samples, new.samples):
            yield Mismatch(("call", index), f"{old.origin} gave other values")
    # A model that is no longer built again and again leaves fewer variables.
    if len(one.variables) == len(other.variables):
        for index, (old, new) in enumerate(zip(one.variables, other.variables, strict=True)):
            if not _agree(old.samples, new.samples):
                yield Mismatch(("variable", index), f"{old.origin} ended with other values")


def _agree(ones: Sequence[Sample], others: Sequence[Sample]) -> bool:
    return len(ones) == len(others) and all(map(_is_close, ones, others))


def _is_close(one: Sample, other: Sample) -> bool:
    if one.shape != other.shape:
        return False
    share = _HALF_PRECISION_TOLERANCE if "float16" in one.dtype else _TOLERANCE
    largest = max((abs(each) for each in one.values if math.isfinite(each)), default=0.0)
    is_exact = not any(word in one.dtype + other.dtype for word in ("float", "complex"))
    allowed = 0.0 if is_exact else share * largest + _NOISE
    pairs = zip(one.values, other.values, strict=True)
    return all(a == b or abs(a - b) <= allowed or (a != a and b != b) for a, b in pairs)
