"""Defines the event that the hooks collect. The check reads it without importing TensorFlow."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal, NamedTuple

from graphlens.location import Source


class GradientBreak(NamedTuple):
    """Describes where the path from a loss back to some weights ends."""

    how: Literal[
        "op", "assign", "computed_once", "after_tape", "before_tape", "unwatched", "unused"
    ]
    weights: tuple[str, ...]
    # How many weights the gradient was asked for, and the line that asked.
    asked: int
    asked_at: Source | None
    op_type: str = ""
    op_name: str = ""
    source: Source | None = None
    # For "computed_once": the name or attribute that holds the tensor, and whether its line
    # reads the weights themselves.
    name: str = ""
    is_direct: bool = False
    # The weights' ids, to compare with `Differentiated`.
    ids: frozenset[Hashable] = frozenset()


class Differentiated(NamedTuple):
    """Lists the ids of the weights that one call of `tape.gradient` gave a gradient."""

    ids: frozenset[Hashable]
