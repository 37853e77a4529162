"""What an explorer may ask of a graph that has real example inputs, and what a run tells."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from graphlens.ir.model import Program
from graphlens.ir.walk import Visit
from graphlens.location import Source

# One run of a body: for each op around it, outermost first, how often that had run it before.
IterationIndex = tuple[int, ...]


class LoopStep(NamedTuple):
    """Where one loop was."""

    # None for an unrolled loop.
    loop: Visit | None
    # From 0, in the order in which the steps ran.
    number: int
    length: int
    # Each of these makes a loop begin at the end.
    is_gradient: bool
    reads_backwards: bool

    @property
    def time(self) -> int:
        """The position in the user's sequence."""
        is_turned = self.is_gradient != self.reads_backwards
        return self.length - 1 - self.number if is_turned else self.number


class RunSummary(NamedTuple):
    """What every run tells, whatever was asked."""

    # For each loop and each choice, how often each of its bodies ran, by role.
    counts: list[tuple[Visit, dict[str, int]]]
    # How the run differed from a plain call, in sentences.
    notes: list[str]
    # For a gradient, in words, what was differentiated.
    target: str = ""


class Series(NamedTuple):
    """One output of one op, or its gradient, with an array for each time that the op ran.

    The rows are in the order of the user's sequence, and take in an unrolled loop's other steps.
    """

    visit: Visit
    rows: Sequence[Any]
    steps: Sequence[tuple[LoopStep, ...]]


class OpExecution(NamedTuple):
    """One run of one op."""

    visit: Visit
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
    kind: Literal["NaN", "Inf"]
    # "written" is a constant, such as a mask. "gradient" is the gradient of `place`'s op. An op
    # that only "passed" it on is where it went into a loop, or where data went into a layer.
    origin: Literal["op", "gradient", "data", "weight", "written", "passed"]
    place: OpExecution
    # The weight's path or the argument's name.
    holder: str = ""
    # In an argument, the first bad element.
    element: tuple[int, ...] = ()
    # Whether `element` counts within one batch of `fit`, and not within the user's array.
    is_in_batch: bool = False


class NanTrace(NamedTuple):
    """How a NaN or an Inf came to matter."""

    # Where it began. Then, where they differ, where an Inf became a NaN and where it met a loop.
    trail: tuple[NonFinite, ...]
    reaches_loss: bool = False
    reaches_output: bool = False
    weights: tuple[str, ...] = ()
    # Whether a forward value that the loss drops came back through the gradient.
    skips_loss: bool = False

    @property
    def is_harmless(self) -> bool:
        return not (self.reaches_loss or self.reaches_output or self.weights)

    @property
    def culprit(self) -> NonFinite:
        """A mask is not at fault, but the op that made a NaN of it is."""
        made = (
            each
            for each in self.trail
            if each.origin != "passed" and (each.origin, each.kind) != ("written", "Inf")
        )
        return next(made, self.trail[0])


class OpProfile(NamedTuple):
    """Totals for one call. An op with bodies has only the time of its own bookkeeping."""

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
    # One warm call, with the profiler off.
    seconds: float
    by_op: Mapping[str, OpProfile]
    # The time of the ops that belong to no path, in one call.
    unplaced_seconds: float
    notes: Sequence[str] = ()

    @property
    def op_seconds(self) -> float:
        """Ops run side by side, and slower under the profiler, so this differs from `seconds`."""
        return self.unplaced_seconds + sum(each.seconds for each in self.by_op.values())

    @property
    def unplaced(self) -> float:
        return self.unplaced_seconds and self.unplaced_seconds / self.op_seconds


class Probe(Protocol):
    """Runs one graph on its example inputs, anew for each question. `is_over` ends a run early."""

    @property
    def program(self) -> Program: ...

    def count(self, is_over: Callable[[], bool] = ...) -> RunSummary: ...

    def series(
        self, path: str, port: int, of_gradient: bool, is_over: Callable[[], bool] = ...
    ) -> tuple[RunSummary, Series]:
        """`path` is an op's, or that of a value that enters or leaves an op's bodies."""

    def non_finite(
        self, is_over: Callable[[], bool] = ...
    ) -> tuple[RunSummary, NanTrace | None]: ...

    def gradient_sizes(
        self, is_over: Callable[[], bool] = ...
    ) -> tuple[RunSummary, dict[str, float]]:
        """By path, for each forward op that gives floats: the gradient's mean absolute value."""

    def timing(self, is_over: Callable[[], bool] = ...) -> Timing: ...

    def state(self) -> str:
        """Returns a checksum of the weights."""
