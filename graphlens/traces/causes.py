"""Finds why TensorFlow traced: how a call differs from the nearest earlier trace."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from graphlens.traces.arguments import DIFFERENCES, Arguments, Difference, differences, leaves

_T = TypeVar("_T")


def nearest(
    called: Arguments, earlier: Iterable[tuple[Arguments, _T]], none_fits: bool
) -> tuple[list[Difference], _T] | None:
    """Return the differences to the nearest earlier trace, and that trace.

    If it is known that `none_fits`, the search stops as soon as no other trace can be nearer.
    """
    best = None
    for traced, which in earlier:
        found = differences(traced, called)
        if best is None or _distance(found) < _distance(best[0]):
            best = found, which
            if none_fits and _is_least(found, called):
                break
    return best


def _is_least(found: list[Difference], called: Arguments) -> bool:
    """True if no trace that refuses these arguments could differ from them less."""
    if len(found) != 1:
        return False
    if found[0].cause == "shape":
        return all(leaf.kind != "value" for _, leaf in leaves(called))
    return found[0].cause == "python_value"


def _distance(found: list[Difference]) -> tuple[int, int]:
    """Return a sort key: fewer differences first, then smaller ones.

    A change of structure counts twice, because it hides other differences.
    """
    weight = sum(1 + (each.cause == "structure") for each in found)
    return weight, -DIFFERENCES.index(found[0].cause) if found else 0
