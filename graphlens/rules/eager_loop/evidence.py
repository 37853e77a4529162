"""Defines the plain data that the rule collects about eager code."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from graphlens.location import Source
from graphlens.traces.executed_code import ExecutedFunction

# What makes a step run eagerly that would otherwise be a graph.
Setting = Literal["", "run_eagerly", "run_functions_eagerly"]


class Function(NamedTuple):
    """Names one of the user's functions, as Python compiled it."""

    file: str
    first_line: int
    name: str


class Line(NamedTuple):
    """Names a running line."""

    function: Function
    number: int


class Stack(NamedTuple):
    """Holds the user's lines that ran an op, outermost first. They end where a setting applies."""

    lines: tuple[Line, ...]
    setting: Setting = ""


@dataclass(slots=True)
class Ops:
    """Sums up the eager ops under one stack."""

    # An estimate from a sample.
    count: int = 0
    # The time that large ops took, which a graph would need as well.
    work: float = 0.0
    # The innermost line called a library at least so often.
    library_calls: int = 0
    dtypes: set[str] = field(default_factory=set)
    is_random: bool = False


class Conversion(NamedTuple):
    """Describes a place where TensorFlow gives an array another dtype, but would not a tensor."""

    source: Source
    text: str
    dtype: str
    # The parameter of the compiled function that the array is, if it is one.
    parameter: str


@dataclass
class Review:
    """Says whether one call of a function would do the same in a graph."""

    # Why it would not. This ends the review.
    obstacle: str = ""
    # Each is a sentence on how it might not.
    risks: list[str] = field(default_factory=list)
    functions: list[ExecutedFunction] = field(default_factory=list)
    # For each parameter, what a trace is made for: its tensors' shapes, and everything else.
    shapes: dict[str, Hashable] = field(default_factory=dict)
    arguments: dict[str, Hashable] = field(default_factory=dict)
    # The Python values that a graph would keep, by their line, their text and their function's
    # first argument.
    constants: dict[tuple[Source, str, int], Hashable] = field(default_factory=dict)
    conversions: list[Conversion] = field(default_factory=list)
    # The line and `ast.dump` of each call that must become `tf.cast`.
    casts: list[tuple[Source, str]] = field(default_factory=list)
    reads_shapes: bool = False
    # The attributes, such as `trainable`, that the Keras objects in use read from Python.
    settings: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Calls:
    """Counts the calls of a function or a step, and holds the reviews of a few."""

    # A call of few ops may be missed.
    count: int = 0
    ops: int = 0
    # The same for the time in which ops were sampled densely, and so few calls were missed.
    dense_count: int = 0
    dense_ops: int = 0
    makes_variables_again: bool = False
    reviews: list[Review] = field(default_factory=list)

    @property
    def ops_in_a_call(self) -> float:
        """Return an estimate that is good for short calls, and too low for very long ones."""
        return self.dense_ops / max(self.dense_count, 1)


@dataclass(eq=False)
class EagerCode:
    """Holds all that was collected in one profiled run."""

    has_gpu: bool = False
    stacks: dict[Stack, Ops] = field(default_factory=lambda: collections.defaultdict(Ops))
    # A step is known by the line that runs it.
    calls: dict[Function | Line, Calls] = field(
        default_factory=lambda: collections.defaultdict(Calls)
    )
