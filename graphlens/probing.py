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
from graphlens.errors import InputError
from graphlens.instrument.gradients.tapping import (
    GradientRows,
    GradientSizes,
    GradientWatcher,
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
from graphlens.ir.walk import Visit, visits
from graphlens.nan import search
from graphlens.nan.numeric_checks import Marker, first_bad_element
from graphlens.profiling.timing import timing_of
from graphlens.tf_internal import graph_building as private

_NOISE = re.compile(r"\{\{.*?\}\}| \[Op:.*|Detected at node .*|<stack traces unavailable>")


def probe_of(
    subject: ResolvedGraph, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ReplayProbe | None:
    if not subject.live or not tf.executing_eagerly():
        return None
    try:
        example = call_of(subject, args, kwargs)
    except InputError:
        return None
    # Each question would take the next item from an iterator.
    arguments = example.inputs[: len(example.inputs) - len(subject.live.concrete.captured_inputs)]
    handles = [tensor for tensor in arguments if tensor.dtype == tf.resource]
    return ReplayProbe(subject, example) if all(map(private.is_variable, handles)) else None


def required_probe(
    subject: ResolvedGraph, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ReplayProbe:
    """Says why, if the graph cannot be run on these inputs."""
    SourceLibrary(subject, "run")
    return ReplayProbe(subject, call_of(subject, args, kwargs))


class ReplayProbe:
    def __init__(self, subject: ResolvedGraph, example: ExampleInputs) -> None:
        self._subject = subject
        self._example = example

    @property
    def program(self) -> Program:
        return self._subject.program

    def count(self, is_over: Callable[[], bool] = bool) -> RunSummary:
        watcher = InstrumentedRun(SourceLibrary(self._subject, "run"), {}, self._bodies())
        with _explaining():
            return self._ran(watcher, watcher.run(self._example, is_over))

    def series(
        self, path: str, port: int, of_gradient: bool, is_over: Callable[[], bool] = bool
    ) -> tuple[RunSummary, Series]:
        library = SourceLibrary(self._subject, "run")
        visit, port = addresses.locate_value(library.program, path, port)
        if port not in tapping.array_ports(visit):
            raise InputError("This output is no array. Select the op that reads it.")
        if of_gradient and port not in float_ports(visit):
            raise InputError("This output holds no floats, so it has no gradient.")
        timeline = Timeline(library.program)
        rows = tapping.Rows((each, [port]) for each in timeline.copies(visit))
        with _explaining():
            target = choose(library, self._example, is_over) if of_gradient else None
            watcher = (
                GradientWatcher(library, target, GradientRows(rows), self._bodies())
                if target
                else InstrumentedRun(library, tapping.watches_for(rows), self._bodies())
            )
            ran = self._ran(watcher, rows.fill(watcher, self._example, is_over), target)
        runs = rows_in_time(timeline, watcher.clock, visit)
        arrays = [rows.arrays[copy.path][row][0] for copy, row, _ in runs]
        return ran, Series(visit, arrays, [steps for *_, steps in runs])

    def non_finite(
        self, is_over: Callable[[], bool] = bool, focus: search.Focus | None = None
    ) -> tuple[RunSummary, NanTrace | None]:
        marker = Marker(SourceLibrary(self._subject, "run"))
        try:
            with _explaining():
                notes = marker.run(self._example, is_over)
        except _Failed:
            # A NaN is a likely reason for the failure.
            if (found := search.trace_nan(marker, focus)) is None:
                raise
            # The error's text may hold data, and the answer may be saved.
            return RunSummary([], ["The run then failed with an error."]), found._replace(
                reaches_output=True
            )
        notes += (
            f"The inside of '{visit.path}' is left out: it runs on many threads."
            for visit in self._watchable()
            if visit.node.type in op_categories.THREADED
        )
        found = search.trace_nan(marker, focus)
        found = found and found._replace(trail=tuple(map(self._with_element, found.trail)))
        return self._ran(marker, notes), found

    def _with_element(self, found: NonFinite) -> NonFinite:
        visit, parameters = found.place.visit, self._subject.program.main.parameters
        if found.origin != "data" or visit.call.caller or visit.index not in parameters:
            return found
        given = self._example.inputs[parameters.index(visit.index)].numpy()
        return found._replace(element=first_bad_element(given, found.kind))

    def gradient_sizes(
        self, is_over: Callable[[], bool] = bool
    ) -> tuple[RunSummary, dict[str, float]]:
        flowing = _from_inputs(list(self._watchable()))
        forward = (v for v in flowing if not v.node.is_gradient and not v.node.bodies)
        forward = (v for v in forward if v.node.duty not in ("optimizer", "metrics"))
        sizes = GradientSizes(v for v in forward if _can_be_differentiated(v))
        library = SourceLibrary(self._subject, "run")
        with _explaining():
            target = choose(library, self._example, is_over)
            watcher = GradientWatcher(library, target, sizes, self._bodies())
            notes = watcher.run(self._example, is_over)
        return self._ran(watcher, notes, target), sizes.means()

    def timing(self, is_over: Callable[[], bool] = bool) -> Timing:
        repeated = self._example._replace(calls_python=False)
        with _explaining():
            return timing_of(SourceLibrary(self._subject, "profiled"), repeated, is_over)

    def state(self) -> str:
        # The guard's replay runs on its own copies, which never change.
        live = self._subject.live if self._example.batches is None else None
        checksum = 0
        for variable in live.variables if live else ():
            value = np.asarray(variable)
            held = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
            checksum = zlib.crc32(held, checksum)
        return f"{checksum:08x}"

    def _watchable(self) -> Iterator[Visit]:
        return (v for v in visits(self._subject.program) if not v.is_dead and is_watchable(v))

    def _counted(self) -> Iterator[tuple[Visit, dict[str, Address]]]:
        for visit in self._watchable():
            if visit.node.kind in ("loop", "choice"):
                address = addresses.address_of(visit)
                yield visit, {body.role: (*address, body.role) for body in visit.node.bodies}

    def _bodies(self) -> list[Address]:
        return [address for _, bodies in self._counted() for address in bodies.values()]

    def _ran(
        self, watcher: InstrumentedRun, notes: list[str], target: GradientTarget | None = None
    ) -> RunSummary:
        lengths = watcher.clock.lengths
        counts = [
            (visit, {role: sum(lengths[address].values()) for role, address in bodies.items()})
            for visit, bodies in self._counted()
        ]
        if target:
            return RunSummary(counts, [*notes, *target.warnings, *target.hints], target.name)
        return RunSummary(counts, notes)


def _from_inputs(live: list[Visit]) -> list[Visit]:
    """The gradient at a weight or a constant is a sum over the batch, and would drown the rest."""
    fixed: set[tuple[str, int]] = set()
    for visit in live:
        node, call = visit.node, visit.call
        is_fixed = [
            (call.prefix, ref.node) in fixed or call.function.nodes[ref.node].is_weight
            for ref in node.inputs
        ]
        is_made = all(is_fixed) and node.type not in op_categories.ADVANCING and not node.bodies
        if is_made if node.inputs else node.is_weight or node.constant is not None:
            fixed.add((call.prefix, visit.index))
    flowing = [visit for visit in live if (visit.call.prefix, visit.index) not in fixed]
    return flowing if any(map(float_ports, flowing)) else live


def _can_be_differentiated(visit: Visit) -> bool:
    is_in_dataset = any(each.node.kind == "function" for each in addresses.callers(visit))
    return bool(float_ports(visit)) and visit.node.type != "FakeParam" and not is_in_dataset


class _Failed(InputError):
    """The user's graph raised an error."""


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except Stopped:
        raise InputError("The run was stopped.") from None
    except tf.errors.OpError as error:
        # Without TensorFlow's stacks and node tags.
        last = error.message.rpartition("\n\n")[2].partition("\n\t [[")[0]
        reason = _NOISE.sub("", last).strip()
        raise _Failed(f"The run failed on the example inputs: {reason}") from None
