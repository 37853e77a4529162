"""Defines what the judging of errors needs from the other side of a comparison."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from graphlens.instrument.replay import addresses
from graphlens.instrument.replay.example import example_of
from graphlens.instrument.replay.instrumented_run import InstrumentedRun, IterationCounter
from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.probe import IterationIndex
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.location import Source


class Precision(NamedTuple):
    """Says how exactly a side holds one tensor."""

    dtype: str = "float32"
    # For a quantised tensor: the distance between two values, and the range that it can hold.
    step: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    # The dtype of the weights that went into it, if they are coarser: "int8" or "float16".
    weights: str = ""


class Reading(NamedTuple):
    """Holds the other side's value of one of the reference's tensors."""

    # An array of real numbers, so not quantised, in the reference's shape. It is None if the side
    # knows only the op's inputs.
    values: Any
    precision: Precision = Precision()
    # The side's own object for the tensor. It comes back in `Suspect.reading`.
    origin: Any = None
    # What the side's op read, by the position of the reference's input, if the side knows. For an
    # output of the model: its value in the watched run.
    inputs: Sequence[Reading | None] = ()


class OpRun(NamedTuple):
    """Describes one run of one of the reference's ops. An argument is a run of its Placeholder."""

    instance: OpInstance
    iteration: IterationIndex
    # The other side's values, or what the reference's ops make of them where the side gave none.
    # Each is an array, or None for a handle or a TensorList.
    inputs: Sequence[Any]
    # What the reference's op gives for these inputs, by port.
    expected: Sequence[Any]
    # What it gave in the reference's own run.
    plain: Sequence[Any] = ()


class Suspect(NamedTuple):
    """Describes the place that is blamed for a difference."""

    # "op": its result is further from `expected` than its precision allows.
    # "clipped": the same, because `expected` lies outside the quantised range.
    # "input": the side's op read another weight, constant or argument, at `position`.
    # "wide": the quantised range is so wide that few of its steps are used.
    # "lost": a small part of the tensor is rounded away beside a large one.
    # "drift": the rounding of each step adds up. "grown": the op magnifies earlier rounding.
    # "branch": the side takes another branch, or another number of steps.
    kind: Literal["op", "clipped", "input", "wide", "lost", "drift", "grown", "branch"]
    run: OpRun
    expected: Any
    reading: Reading
    # The ops since the last tensors that were read, producers first. More than one if fused.
    part: Sequence[OpInstance] = ()
    position: int = 0
    # The op that was given this tensor, if only that op's inputs showed the difference.
    reader: OpInstance | None = None
    # The loop or the branch that goes another way because of it.
    decides: OpInstance | None = None

    @property
    def reads_other_weights(self) -> bool:
        """True if the side's op read other values of a variable."""
        return self.kind == "input" and any(e.node.type == "ReadVariableOp" for e in self.part)


class Reason(NamedTuple):
    """Says why two sides differ, and what usually fixes it, in whole sentences."""

    why: str
    advice: str
    # Other lines that have to do with it, each with a label.
    related: Sequence[tuple[Source, str]] = ()


class SideFailed(Exception):
    """The other side raised an error on inputs that fit it. The message is that error's."""


class Reference:
    """Holds the graph that is taken to be right, and the inputs of the comparison."""

    def __init__(
        self, resolved: ResolvedGraph, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.resolved, self.program = resolved, resolved.program
        self.library = SourceLibrary(resolved, "run")
        self.args, self.kwargs = args, kwargs
        self.example = example_of(resolved, args, kwargs)
        count = len(self.example.inputs) - len(self.library.concrete.captured_inputs)
        # The flat arguments, in the order of `program.main.parameters`.
        self.arguments = self.example.inputs[:count]

    def is_last(self, run: OpRun) -> bool:
        """True if the op does not run again. Its first use on an op in a loop runs the graph."""
        call = run.instance.call
        return not call.in_loop or run.iteration == self._last[addresses.address_of_call(call)]

    @functools.cached_property
    def _last(self) -> dict[addresses.Address, IterationIndex | None]:
        bodies = {
            addresses.address_of_call(instance.call)
            for instance in walk_ops(self.program)
            if all(each.node.kind != "function" for each in addresses.callers(instance))
        }
        runner = InstrumentedRun(self.library, {}, bodies)
        runner.run(self.example)
        counter: IterationCounter = runner.counter
        return {body: max(counter.iterations(body), default=None) for body in bodies}


class Side(Protocol):
    """Runs the model in another way, and gives its values for the reference's tensors."""

    # For use in a sentence: "TFLite", "XLA", "the eager run".
    name: str

    def run(self, reference: Reference, outputs: Sequence[Any]) -> Sequence[Reading | None]:
        """Run once as the user would, and once watched. Return the outputs of the first run.

        They are in the order of `outputs`, the reference's flat outputs, with None for one that
        this side lacks. Raises `InputError` if the inputs do not fit, or else `SideFailed`.
        """

    def read(self, run: OpRun) -> Sequence[Reading | None]:
        """Return the watched value of each output of the op, or nothing if there is none.

        It is asked once for each run of each live op without bodies, in the order of running.
        Ops that get no answer are judged together with the next op that gets one.
        """

    def explain(self, suspect: Suspect) -> Reason | None:
        """Return a reason that only this side knows, or None to use the general ones."""
