"""Defines the result of a comparison as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphlens.ir.graph import Op
from graphlens.ir.model_file import ResolvedGraph
from graphlens.traces.records import FindingRecord


class Pairs(NamedTuple):
    """Holds a sample of one op's values on both sides."""

    reference: Sequence[float]
    other: Sequence[float]
    # In a loop, the pairs are those of one element, in these steps.
    runs: Sequence[int] = ()
    element: tuple[int, ...] = ()
    # The lowest and highest value and the step of a quantised tensor.
    range: tuple[float, float, float] | None = None
    # The step in which the op is blamed.
    mark: int | None = None


@dataclass(frozen=True, slots=True)
class OpError:
    """Holds one op's error, relative to its values. In a loop it is that of the worst step."""

    error: float
    pairs: Pairs = field(repr=False, compare=False)


class Outcome(NamedTuple):
    """Holds all that a comparison found."""

    resolved: ResolvedGraph
    # The two sides, as a sentence names them.
    names: tuple[str, str]
    summary: str
    by_op: Mapping[str, OpError]
    # How many ops were compared, and anything else that limits the result.
    notes: Sequence[str]
    # A headline and some sentences for the picture, which shows where ops are and needs no paths.
    brief: Sequence[str]
    finding: FindingRecord | None = None
    op: Op | None = None
    steps: tuple[int, ...] = ()
