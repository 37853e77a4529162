"""Answers an explorer's questions by running its graph on the example inputs."""

from __future__ import annotations

import contextlib
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.analysis.timeline import Timeline
from graphlens.analysis.training import is_optimizer_or_metric
from graphlens.errors import InputError
from graphlens.instrument.gradients.tapping import (
    GradientRows,
    GradientRun,
    GradientSizes,
    float_ports,
)
from graphlens.instrument.gradients.target import GradientTarget, choose
from graphlens.instrument.replay import addresses, tapping
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.example import ExampleInputs, Stopped, call_of
from graphlens.instrument.replay.instrumented_run import InstrumentedRun, is_watchable, rows_in_time
from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.ir import op_categories
from graphlens.ir.model import Program
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.probe import NanTrace, NonFinite, RunSummary, Series, Timing
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.nan import search
from graphlens.nan.numeric_checks import NumericCheckRun, first_bad_element
from graphlens.profiling.timing import timing_of
from graphlens.tf_internal import graph_building as private

_NOISE = re.compile(r"\{\{.*?\}\}| \[Op:.*|Detected at node .*|<stack traces unavailable>")


def probe_of(
    resolved: ResolvedGraph, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ReplayProbe | None:
    """Return a probe for these inputs, or None if the graph cannot be run on them repeatedly."""
    if not resolved.runtime or not tf.executing_eagerly():
        return None
    try:
        example = call_of(resolved, args, kwargs)
    except InputError:
        return None
    # Each question would take the next item from an iterator.
    arguments = example.inputs[
        : len(example.inputs) - len(resolved.runtime.concrete.captured_inputs)
    ]
    handles = [tensor for tensor in arguments if tensor.dtype == tf.resource]
    return ReplayProbe(resolved, example) if all(map(private.is_variable, handles)) else None


def required_probe(
    resolved: ResolvedGraph, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ReplayProbe:
    """Return a probe for these inputs, or raise an error that says why the graph cannot be run."""
    SourceLibrary(resolved, "run")
    return ReplayProbe(resolved, call_of(resolved, args, kwargs))


class ReplayProbe:
    """Implements `Probe`. It runs a new copy of the graph for each question."""

    def __init__(self, resolved: ResolvedGraph, example: ExampleInputs) -> None:
        self._resolved = resolved
        self._example = example

    @property
    def program(self) -> Program:
        """Return the graph that the questions are about."""
        return self._resolved.program

    def count(self, is_over: Callable[[], bool] = bool) -> RunSummary:
        """Count how often each loop body and each branch runs."""
        runner = InstrumentedRun(SourceLibrary(self._resolved, "run"), {}, self._bodies())
        with _as_input_errors():
            return self._summary(runner, runner.run(self._example, is_over))

    def series(
        self, path: str, port: int, of_gradient: bool, is_over: Callable[[], bool] = bool
    ) -> tuple[RunSummary, Series]:
        """Return one output of an op, or its gradient, for each time that the op ran."""
        library = SourceLibrary(self._resolved, "run")
        instance, port = addresses.locate_value(library.program, path, port)
        if port not in tapping.array_ports(instance):
            raise InputError("This output is not an array. Select the op that reads it.")
        if of_gradient and port not in float_ports(instance):
            raise InputError("This output holds no floats, so it has no gradient.")
        timeline = Timeline(library.program)
        rows = tapping.Rows((each, [port]) for each in timeline.copies(instance))
        with _as_input_errors():
            target = choose(library, self._example, is_over) if of_gradient else None
            runner = (
                GradientRun(library, target, GradientRows(rows), self._bodies())
                if target
                else InstrumentedRun(library, tapping.watches_for(rows), self._bodies())
            )
            ran = self._summary(runner, rows.fill(runner, self._example, is_over), target)
        runs = rows_in_time(timeline, runner.counter, instance)
        arrays = [rows.arrays[copy.path][row][0] for copy, row, _ in runs]
        return ran, Series(instance, arrays, [steps for *_, steps in runs])

    def non_finite(
        self, is_over: Callable[[], bool] = bool, focus: search.Focus | None = None
    ) -> tuple[RunSummary, NanTrace | None]:
        """Search the run for a NaN or an Inf, and return where it began."""
        checks = NumericCheckRun(SourceLibrary(self._resolved, "run"))
        try:
            with _as_input_errors():
                notes = checks.run(self._example, is_over)
        except _RunFailed:
            # A NaN is a likely reason for the failure.
            if (found := search.trace_nan(checks, focus)) is None:
                raise
            # The error's text may hold data, and the answer may be saved.
            return RunSummary([], ["The run then failed with an error."]), found._replace(
                reaches_output=True
            )
        notes += (
            f"The inside of '{instance.path}' is left out: it runs on many threads."
            for instance in self._watchable()
            if instance.node.type in op_categories.THREADED
        )
        found = search.trace_nan(checks, focus)
        found = found and found._replace(trail=tuple(map(self._with_element, found.trail)))
        return self._summary(checks, notes), found

    def _with_element(self, found: NonFinite) -> NonFinite:
        """Add the index of the first bad element, if the NaN or Inf came from an argument."""
        instance, parameters = found.place.instance, self._resolved.program.main.parameters
        if found.origin != "data" or instance.call.caller or instance.index not in parameters:
            return found
        given = self._example.inputs[parameters.index(instance.index)].numpy()
        return found._replace(element=first_bad_element(given, found.kind))

    def gradient_sizes(
        self, is_over: Callable[[], bool] = bool
    ) -> tuple[RunSummary, dict[str, float]]:
        """Return the mean absolute gradient at each forward op that gives floats, by path."""
        flowing = _from_inputs(list(self._watchable()))
        forward = (v for v in flowing if not v.node.is_gradient and not v.node.bodies)
        forward = (v for v in forward if not is_optimizer_or_metric(v.node))
        sizes = GradientSizes(v for v in forward if _can_be_differentiated(v))
        library = SourceLibrary(self._resolved, "run")
        with _as_input_errors():
            target = choose(library, self._example, is_over)
            runner = GradientRun(library, target, sizes, self._bodies())
            notes = runner.run(self._example, is_over)
        return self._summary(runner, notes, target), sizes.means()

    def timing(self, is_over: Callable[[], bool] = bool) -> Timing:
        """Time warm calls, and give each op its share."""
        repeated = self._example._replace(calls_python=False)
        with _as_input_errors():
            return timing_of(SourceLibrary(self._resolved, "profiled"), repeated, is_over)

    def state(self) -> str:
        """Return a checksum of the weights, to tell whether an earlier answer is out of date."""
        # The guard's replay runs on its own copies, which never change.
        live = self._resolved.runtime if self._example.batches is None else None
        checksum = 0
        for variable in live.variables if live else ():
            value = np.asarray(variable)
            held = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
            checksum = zlib.crc32(held, checksum)
        return f"{checksum:08x}"

    def _watchable(self) -> Iterator[OpInstance]:
        return (v for v in walk_ops(self._resolved.program) if not v.is_dead and is_watchable(v))

    def _counted(self) -> Iterator[tuple[OpInstance, dict[str, Address]]]:
        for instance in self._watchable():
            if instance.node.kind in ("loop", "choice"):
                address = addresses.address_of(instance)
                yield instance, {body.role: (*address, body.role) for body in instance.node.bodies}

    def _bodies(self) -> list[Address]:
        return [address for _, bodies in self._counted() for address in bodies.values()]

    def _summary(
        self, runner: InstrumentedRun, notes: list[str], target: GradientTarget | None = None
    ) -> RunSummary:
        lengths = runner.counter.lengths
        counts = [
            (instance, {role: sum(lengths[address].values()) for role, address in bodies.items()})
            for instance, bodies in self._counted()
        ]
        if target:
            return RunSummary(counts, [*notes, *target.warnings, *target.hints], target.name)
        return RunSummary(counts, notes)


def _from_inputs(live: list[OpInstance]) -> list[OpInstance]:
    """Return the ops that depend on the inputs.

    The gradient at a weight or a constant is a sum over the batch, so it would be far larger than
    the others.
    """
    fixed: set[tuple[str, int]] = set()
    for instance in live:
        node, call = instance.node, instance.call
        is_fixed = [
            (call.prefix, ref.node) in fixed or call.function.nodes[ref.node].is_weight
            for ref in node.inputs
        ]
        is_made = (
            all(is_fixed)
            and node.type not in op_categories.IRREVERSIBLE_EFFECTS
            and not node.bodies
        )
        if is_made if node.inputs else node.is_weight or node.constant is not None:
            fixed.add((call.prefix, instance.index))
    flowing = [instance for instance in live if (instance.call.prefix, instance.index) not in fixed]
    return flowing if any(map(float_ports, flowing)) else live


def _can_be_differentiated(instance: OpInstance) -> bool:
    is_in_dataset = any(each.node.kind == "function" for each in addresses.callers(instance))
    return bool(float_ports(instance)) and instance.node.type != "FakeParam" and not is_in_dataset


class _RunFailed(InputError):
    """The user's graph raised an error."""


@contextlib.contextmanager
def _as_input_errors() -> Iterator[None]:
    """Turn a stopped or failed run into an `InputError` with a short message."""
    try:
        yield
    except Stopped:
        raise InputError("The run was stopped.") from None
    except tf.errors.OpError as error:
        # Leave out TensorFlow's stacks and node tags.
        last = error.message.rpartition("\n\n")[2].partition("\n\t [[")[0]
        reason = _NOISE.sub("", last).strip()
        raise _RunFailed(f"The run failed on the example inputs: {reason}") from None
