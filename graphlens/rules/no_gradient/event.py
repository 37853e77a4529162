"""Defines the event that the hooks collect. The check reads it without importing TensorFlow."""

from __future__ import annotations

from typing import Literal, NamedTuple

from graphlens.location import Source


class GradientBreak(NamedTuple):
    """Describes where the path from a loss back to some weights ends."""

    how: Literal["op", "after_tape", "before_tape", "unwatched", "unused"]
    weights: tuple[str, ...]
    # How many weights the gradient was asked for, and the line that asked.
    asked: int
    asked_at: Source | None
    op_type: str = ""
    op_name: str = ""
    source: Source | None = None
