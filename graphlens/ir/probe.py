"""Defines the questions that an explorer can ask by running a graph, and their answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from graphlens.ir.model import Program
from graphlens.ir.walk import OpInstance
from graphlens.location import Source

# Identifies one run of a body: the iteration number of each op around it, outermost first.
IterationIndex = tuple[int, ...]


class LoopStep(NamedTuple):
    """Says which step one loop was at."""

    # None for an unrolled loop.
    loop: OpInstance | None
    # From 0, in the order in which the steps ran.
    number: int
    length: int
    # Each of these reverses the order in which the loop goes through the sequence.
    is_gradient: bool
    reads_backwards: bool

    @property
    def time(self) -> int:
        """Return the step's position in the user's sequence."""
        is_reversed = self.is_gradient != self.reads_backwards
        return self.length - 1 - self.number if is_reversed else self.number


class RunSummary(NamedTuple):
    """Holds the facts that every run reports, whatever the question was."""

    # For each loop and each choice, how often each of its bodies ran, by role.
    counts: list[tuple[OpInstance, dict[str, int]]]
    # How the run differed from a plain call, in sentences.
    notes: list[str]
    # For a gradient, in words, what was differentiated.
    target: str = ""


class Series(NamedTuple):
    """Holds one output of one op, or its gradient, with an array for each time that the op ran.

    The rows are in the order of the user's sequence, and include an unrolled loop's other steps.
    """

    instance: OpInstance
    rows: Sequence[Any]
    steps: Sequence[tuple[LoopStep, ...]]


class OpExecution(NamedTuple):
    """Identifies one execution of one op."""

    instance: OpInstance
    port: int
    # Its place in the op's `Series`.
    row: int
    steps: tuple[LoopStep, ...]
    # The user's innermost line, and under it the library's.
    source: Source | None
    library_source: Source | None
    # The name scope of the Keras layer or loss that made the op.
    layer: str
    # The user's innermost line in the traced function, which may have called a built-in layer.
    caller: Source | None = None


class NonFinite(NamedTuple):
    """Describes one place where a NaN or an Inf appeared."""

    kind: Literal["NaN", "Inf"]
    # "written" is a constant, such as a mask. "gradient" is the gradient of `place`'s op. "passed"
    # is an op that only passed it on: where it entered a loop, or where data entered a layer.
    origin: Literal["op", "gradient", "data", "weight", "written", "passed"]
    place: OpExecution
    # The weight's path or the argument's name.
    holder: str = ""
    # In an argument, the first bad element.
    element: tuple[int, ...] = ()
    # Whether `element` counts within one batch of `fit`, and not within the user's array.
    is_in_batch: bool = False


class NanTrace(NamedTuple):
    """Describes where a NaN or an Inf started, and what it propagated to."""

    # Where it started; then, if elsewhere, where an Inf became a NaN and where it entered a loop.
    trail: tuple[NonFinite, ...]
    reaches_loss: bool = False
    reaches_output: bool = False
    weights: tuple[str, ...] = ()
    # True if the loss ignores the bad forward value, but the gradient still propagates it.
    skips_loss: bool = False

    @property
    def is_harmless(self) -> bool:
        """True if it reached no loss, no output and no weight."""
        return not (self.reaches_loss or self.reaches_output or self.weights)

    @property
    def culprit(self) -> NonFinite:
        """Return the place to blame. For an Inf in a mask, that is the op that made a NaN of it."""
        made = (
            each
            for each in self.trail
            if each.origin != "passed" and (each.origin, each.kind) != ("written", "Inf")
        )
        return next(made, self.trail[0])


class OpProfile(NamedTuple):
    """Holds one op's totals for one call. An op's time leaves out the time of its bodies."""

    seconds: float
    runs: int | None
    flops: int | None
    # Its outputs, in one run; the largest, if they differ.
    bytes: int | None
    # What TensorFlow's optimizer did with it. A "removed" op was folded, merged or not needed.
    fate: Literal["ran", "fused", "removed", "not reached"] = "ran"
    # For a fused op, the path of the op that has its time.
    fused_into: str = ""


class Timing(NamedTuple):
    """Holds the measured time of one call, in total and for each op."""

    # One warm call, with the profiler off.
    seconds: float
    by_op: Mapping[str, OpProfile]
    # The time of the ops that belong to no path, in one call.
    unplaced_seconds: float
    notes: Sequence[str] = ()

    @property
    def op_seconds(self) -> float:
        """Return the sum of all op times.

        It differs from `seconds`, because ops run in parallel and are slower under the profiler.
        """
        return self.unplaced_seconds + sum(each.seconds for each in self.by_op.values())

    @property
    def unplaced(self) -> float:
        """Return the fraction of op time that belongs to no op in the picture."""
        return self.unplaced_seconds and self.unplaced_seconds / self.op_seconds


class Probe(Protocol):
    """Runs one graph on its example inputs, once for each question. `is_over` ends a run early."""

    @property
    def program(self) -> Program:
        """Return the program that is run."""

    def count(self, is_over: Callable[[], bool] = ...) -> RunSummary:
        """Run the graph, and count how often each loop body and branch ran."""

    def series(
        self, path: str, port: int, of_gradient: bool, is_over: Callable[[], bool] = ...
    ) -> tuple[RunSummary, Series]:
        """Run the graph, and return one output's values or gradients.

        `path` names an op, or a value that enters or leaves an op's bodies.
        """

    def non_finite(self, is_over: Callable[[], bool] = ...) -> tuple[RunSummary, NanTrace | None]:
        """Run the graph, and trace a NaN or an Inf to its start, if one occurs."""

    def gradient_sizes(
        self, is_over: Callable[[], bool] = ...
    ) -> tuple[RunSummary, dict[str, float]]:
        """Return the gradient's mean absolute value for each forward op with floats, by path."""

    def timing(self, is_over: Callable[[], bool] = ...) -> Timing:
        """Run the graph under the profiler, and return the time of each op."""

    def state(self) -> str:
        """Return a checksum of the weights."""
