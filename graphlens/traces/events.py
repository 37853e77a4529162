"""Defines the events that the recorder itself collects. A rule defines its own beside it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal, NamedTuple

from graphlens.location import Source


class SideEffect(NamedTuple):
    """Describes Python code that did something while tracing, which the graph never repeats."""

    kind: Literal["draw", "clock", "next", "counter", "append"]
    source: Source
    # What was called, or the counter or list, as it is written.
    text: str
    # For a random call or a clock, its real name, such as `numpy.uniform`. For a counter, the
    # class of the object that has it.
    detail: str = ""
    # Whether it is in a loop of the graph, so that one call repeats it.
    is_in_a_loop: bool = False
    # The dtype that `tf.constant` would give a counter.
    dtype: str = ""


class Creation(NamedTuple):
    """Describes the user's call of a library that made the traced `tf.function`."""

    source: Source
    function: str
    # For a method: its object's class, and what tells that object from others.
    holder: str = ""
    holder_id: Hashable = None


class Compile(NamedTuple):
    """Describes one compilation by XLA."""

    seconds: float
    # Each tensor argument's shape by name. For values that came from inside the graph, XLA's own.
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    # A checksum of each small integer argument, which XLA may have needed as a constant.
    values: tuple[tuple[str, int], ...]
    is_keras: bool
    # Equal for the compiles of one `tf.function`, over all its traces.
    function: Hashable = None
    # Numbers the call of `fit`, `evaluate` or `predict`, if this came after its first batch.
    keras_run: int | None = None
