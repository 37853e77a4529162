"""Defines the metrics: numbers for each op that the picture can be coloured by.

Each subclass of `Metric` is an entry of the "Colour by" list. The page gets the metrics as data,
and adds their values up over the boxes.
"""

from __future__ import annotations

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

from graphlens.analysis import costs
from graphlens.analysis.example_shapes import ExampleShapes
from graphlens.errors import InputError
from graphlens.ir.graph_entry import GraphEntry
from graphlens.ir.model import Program
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.probe import Probe, Timing
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.viewer import protocol

# A function counts once for each call, so even a small file can expand to any number of ops.
_MOST_OPS = 500_000
# These ops return a tensor that already exists.
_ALLOCATING_NOTHING = OpPattern(
    "Const|Placeholder.*|Identity.*|ReadVariableOp|Var(iable|Handle).*|Reshape|Squeeze|ExpandDims"
    "|(Stop|Prevent)Gradient|EnsureShape|TensorList(GetItem|PopBack)|OptionalGetValue|FakeParam"
)
_PROFILED = "For one call on the example inputs."
# JSON has no NaN or Inf, and no metric is negative.
_NOT_FINITE = -1.0


class OpValues(NamedTuple):
    """Holds one metric's values for one graph."""

    # By op path: zero or more, or None if unknown. Ops that have no value can be left out.
    by_path: Mapping[str, float | None]
    # What the numbers mean. It is shown under the table.
    note: str = ""
    # The part of the total that belongs to no op.
    rest: float = 0
    # By op path: a word to show instead of a zero, such as "fused".
    fates: Mapping[str, str] = {}


class MetricContext:
    """Gives a metric the graph. What several metrics need is computed once."""

    # These two are set only for a metric that needs a run. Pass `is_over` to the probe's methods,
    # so that the user can stop the run.
    probe: Probe
    is_over: Callable[[], bool]

    def __init__(self, program: Program) -> None:
        self.program = program
        self.timing: Timing | None = None

    @functools.cached_property
    def ops(self) -> list[OpInstance]:
        """Return every op that is not dead, those in loops, branches and calls included."""
        every = list(itertools.islice(walk_ops(self.program), _MOST_OPS + 1))
        if len(every) > _MOST_OPS:
            raise InputError(f"Costs are counted for graphs of up to {_MOST_OPS:,} ops.")
        return [instance for instance in every if not instance.is_dead]

    @functools.cached_property
    def shapes(self) -> ExampleShapes:
        """Return the tensors' shapes. If only the batch size is unknown, it is taken as 1."""
        return ExampleShapes(self.program, self.ops)

    @functools.cached_property
    def costs(self) -> dict[str, costs.Cost]:
        """Return each op's parameters, FLOPs and bytes, by path."""
        return costs.costs(self.program, self.ops, self.shapes.types_in)

    @property
    def basis(self) -> str:
        """Return the sentence that says what `costs` counts."""
        return "For one example." if self.shapes.applies else "For one call."

    def profile(self) -> Timing:
        """Run the graph under the profiler, once."""
        self.timing = self.timing or self.probe.timing(self.is_over)
        return self.timing


class Metric(ABC):
    """Describes one entry of the "Colour by" list. To add an entry, subclass it in this file."""

    # The key in a saved view, and the text in the list.
    name: ClassVar[str]
    title: ClassVar[str]
    # The legend's text before the total, if it is not the title.
    total_title: ClassVar[str] = ""
    # "count" is written as 1.2 k, "s" as 3.4 ms and "" as 1.2e-5. Any other unit gets a prefix
    # such as k or M: "B" is written as 5.6 MB.
    unit: ClassVar[str] = "count"
    # A box shows the "sum" over all its ops, or the "max" over the ops that are drawn in it.
    combine: ClassVar[protocol.Combine] = "sum"
    # If true, it needs example inputs, and is computed when the user chooses it.
    needs_run: ClassVar[bool] = False
    # If true, the page says when the weights have changed since that run.
    depends_on_weights: ClassVar[bool] = True
    # If true, the page cannot ask for it, and lists it only where it has been given its values.
    is_given: ClassVar[bool] = False

    @abstractmethod
    def compute(self, graph: MetricContext) -> OpValues:
        """Return the value of each op."""

    def from_profile(self, program: Program, timing: Timing) -> OpValues | None:
        """Return the values that a profile measured, if any. They replace those of `compute`."""
        return None


class Parameters(Metric):
    """Counts each weight's elements, at the first op that reads the weight."""

    name, title = "parameters", "Parameters"

    def compute(self, graph: MetricContext) -> OpValues:
        counts = {path: cost.parameters for path, cost in graph.costs.items()}
        return OpValues(counts, "Each weight counts once.")


class Flops(Metric):
    """Counts floating-point operations. A profile adds the sizes that the trace left unknown."""

    name, title, unit = "flops", "FLOPs", "FLOPs"
    _NOTE = "A multiply-add is 2."

    def compute(self, graph: MetricContext) -> OpValues:
        flops = {path: cost.flops for path, cost in graph.costs.items()}
        return OpValues(flops, f"{graph.basis} {self._NOTE}")

    def from_profile(self, program: Program, timing: Timing) -> OpValues:
        flops = {path: op.flops for path, op in timing.by_op.items()}
        return OpValues(flops, f"{_PROFILED} {self._NOTE}")


class Memory(Metric):
    """Counts the bytes of the tensors that each op allocates."""

    name, title, unit = "memory", "Memory", "B"
    _NOTE = "The new tensors that each op makes, over all its runs. It is not the peak."

    def compute(self, graph: MetricContext) -> OpValues:
        ops = graph.costs
        sizes = {path: ops[path].total_bytes for path in _allocating(graph.ops)}
        return OpValues(sizes, f"{graph.basis} {self._NOTE}")

    def from_profile(self, program: Program, timing: Timing) -> OpValues:
        ops = timing.by_op
        paths = _allocating(walk_ops(program))
        sizes = {p: costs.times(ops[p].bytes, ops[p].runs) for p in paths if p in ops}
        return OpValues(sizes, f"{_PROFILED} {self._NOTE}")


class Time(Metric):
    """Measures each op's time in one call."""

    name, title, total_title, unit = "time", "Time", "Op time", "s"
    needs_run, depends_on_weights = True, False

    def compute(self, graph: MetricContext) -> OpValues:
        return self.from_profile(graph.program, graph.profile())

    def from_profile(self, program: Program, timing: Timing) -> OpValues:
        ops = timing.by_op
        note = f"{_PROFILED} {timing.unplaced:.1%} of op time belongs to no op."
        paths = _allocating(walk_ops(program))
        return OpValues(
            {path: op.seconds for path, op in ops.items()},
            " ".join([note, *timing.notes]),
            timing.unplaced_seconds,
            # Without these, an op that was fused or removed would seem to cost nothing.
            {p: ops[p].fate for p in paths if p in ops and ops[p].fate != "ran"},
        )


class GradientSize(Metric):
    """Measures the mean absolute gradient at each op's output."""

    name, title, unit = "gradient", "Gradient size", ""
    combine, needs_run = "max", True

    def compute(self, graph: MetricContext) -> OpValues:
        run, sizes = graph.probe.gradient_sizes(graph.is_over)
        note = "The gradient's mean absolute value at an op's output. A box has the largest in it."
        return OpValues(sizes, " ".join([note, f"It is the gradient of {run.target}.", *run.notes]))


class Error(Metric):
    """Shows how far the other side of a comparison is from the reference at each op."""

    name, title, unit = "error", "Error", ""
    combine, needs_run, depends_on_weights, is_given = "max", True, False, True

    def compute(self, graph: MetricContext) -> OpValues:
        raise InputError("An error needs two sides. Use graphlens.compare_values(a, b, inputs).")


def describe() -> list[protocol.MetricInfo]:
    """Return what the page must know about each metric."""
    return [
        {
            "name": metric.name,
            "title": metric.title,
            "totalTitle": metric.total_title or metric.title,
            "unit": metric.unit,
            "combine": metric.combine,
            "needsRun": metric.needs_run,
            "dependsOnWeights": metric.depends_on_weights,
            "isGiven": metric.is_given,
        }
        for metric in _metrics(Metric).values()
    ]


def of_shapes(program: Program) -> protocol.MetricTable:
    """Compute every metric that needs no run."""
    graph = MetricContext(program)
    return _table({m: m.compute(graph) for m in _metrics(Metric).values() if not m.needs_run})


def of_run(name: str, probe: Probe, is_over: Callable[[], bool]) -> protocol.MetricTable:
    """Compute the metric with this name. If it took a profile, add what else that measured."""
    metric, graph = _metrics(Metric)[name], MetricContext(probe.program)
    graph.probe, graph.is_over = probe, is_over
    values = metric.compute(graph)
    others = _of_profile(probe.program, graph.timing, skipped=name) if graph.timing else {}
    return _table({metric: values, **others})


def of_errors(errors: Mapping[str, float]) -> protocol.MetricTable:
    """Return the table of a comparison's errors, by op path."""
    note = (
        "The difference between the sides, relative to the op's values: 1 is as large as they are. "
        "A box has the largest in it. An op without a number was not compared."
    )
    table = _table({Error(): OpValues(errors, note)})
    # Otherwise the largest of many tiny errors would be red, and one outlier make the rest pale.
    table["columns"][Error.name]["span"] = (0.01, 1)
    return table


def timed(shown: Mapping[str, Any], program: Program, timing: Timing) -> dict[str, Any]:
    """Return the view `shown`, coloured by a profile's times."""
    return _by_time(shown, {shown["key"]: _table(_of_profile(program, timing))})


def sampled(
    shown: Mapping[str, Any],
    graphs: Iterable[tuple[GraphEntry, Timing | None]],
    is_run_hidden: bool = False,
) -> dict[str, Any]:
    """Return the view `shown`, with the times of a run's graphs."""
    tables = {entry.graph.key: sampled_table(entry, timing) for entry, timing in graphs if timing}
    timed = _by_time(shown, tables)
    timed["view"]["isRunHidden"] = is_run_hidden
    return timed


def sampled_table(entry: GraphEntry, timing: Timing) -> protocol.MetricTable:
    """Return times that were not taken on example inputs. Their notes say what they are."""
    values = Time().from_profile(entry.graph.program(), timing)
    return _table({Time(): values._replace(note=" ".join(timing.notes))})


def _metrics(base: type[Any]) -> dict[str, Metric]:
    """Return an instance of each subclass that has a name, in the order of definition."""
    found: dict[str, Metric] = {}
    for subclass in base.__subclasses__():
        found |= {subclass.name: subclass()} if "name" in vars(subclass) else {}
        found |= _metrics(subclass)
    return found


def _of_profile(program: Program, timing: Timing, skipped: str = "") -> dict[Metric, OpValues]:
    wanted = (metric for metric in _metrics(Metric).values() if metric.name != skipped)
    return {each: values for each in wanted if (values := each.from_profile(program, timing))}


def _by_time(
    shown: Mapping[str, Any], tables: Mapping[str, protocol.MetricTable]
) -> dict[str, Any]:
    cached = {key: protocol.CachedResults(amounts=[table]) for key, table in tables.items()}
    return {**shown, "view": protocol.ViewState(colouring=Time.name, cached=cached)}


def _allocating(ops: Iterable[OpInstance]) -> Iterator[str]:
    """Yield the path of each op that makes a new tensor."""
    for instance in ops:
        node = instance.node
        if not (node.bodies or node.only_routes or node.type in _ALLOCATING_NOTHING):
            yield instance.path


def _table(found: Mapping[Metric, OpValues]) -> protocol.MetricTable:
    """Pack the values. The sums share one list of paths, without the ops that are zero in all."""
    sums = (values.by_path for metric, values in found.items() if metric.combine == "sum")
    shared = list(dict.fromkeys([path for each in sums for path, e in each.items() if e != 0]))
    table: protocol.MetricTable = {"paths": shared, "columns": {}}
    for metric, (by_path, note, rest, fates) in found.items():
        column = protocol.MetricColumn(note=note, rest=rest, fates=dict(fates))
        if metric.combine == "max":
            # Here a zero is a result, and differs from an op that has no value.
            column["paths"] = list(by_path)
        paths = column.get("paths", shared)
        column["amounts"] = [
            each if each is None or (type(each) is int and each >= 0) else _for_json(metric, each)
            for each in map(by_path.get, paths, itertools.repeat(0))
        ]
        table["columns"][metric.name] = column
    return table


def _for_json(metric: Metric, value: float) -> float:
    if value < 0:
        raise ValueError(f"The metric '{metric.name}' returned {value}. Use values of 0 or more.")
    if isinstance(value, int | Integral):
        return int(value)
    return float(f"{value:.4g}") if math.isfinite(value) else _NOT_FINITE
