"""Searches a run of a graph for the NaN or Inf that matters."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping
from typing import NamedTuple

from graphlens.analysis.timeline import Timeline
from graphlens.instrument.gradients.loss_flow import LossSinks
from graphlens.instrument.replay import addresses, effects
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.instrumented_run import row_in_time
from graphlens.ir import op_categories
from graphlens.ir.layer_names import LayerNames
from graphlens.ir.model import Ref
from graphlens.ir.probe import IterationIndex, NanTrace, OpExecution
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.nan import verdict
from graphlens.nan.numeric_checks import NumericCheckRun
from graphlens.source import user_code
from graphlens.tf_internal.stacks import starts_function

_TENSORFLOW_SCOPES = re.compile("while|cond|TensorArray.*")


class Focus(NamedTuple):
    """Holds what the NaN guard knows about a call, beyond its graph."""

    sinks: LossSinks = LossSinks()
    # In a validation step only the loss counts.
    is_evaluation: bool = False


def trace_nan(checks: NumericCheckRun, focus: Focus | None = None) -> NanTrace | None:
    """Search a run that has been made. Returns None if every value was finite."""
    if not checks.marks:
        return None
    return verdict.find_cause(_GraphRun(checks), _targets(checks, focus or Focus()))


def _targets(checks: NumericCheckRun, focus: Focus) -> verdict.Targets:
    program, training = checks.library.program, checks.training
    losses: dict[str, list[Ref]] = collections.defaultdict(list)
    for objective in training.objectives:
        losses[objective.call.prefix] += objective.values
    for position in focus.sinks.outputs:
        losses[""].append((program.main.results or ())[position])
    loss_writes = {
        instance.path
        for instance in (walk_ops(program) if focus.sinks.variables else ())
        if instance.node.type in op_categories.ASSIGNMENTS
        and effects.input_position(instance) in focus.sinks.variables
    }
    if focus.is_evaluation:
        return verdict.Targets(losses, loss_writes, writes=(), counts_outputs=False)
    weights = {path for path, each in checks.library.named_variables() if each.trainable}
    # A training step's other outputs and variables are metrics, which may well be 0 / 0.
    counts_outputs = not (training.updates and losses)
    return verdict.Targets(losses, loss_writes, training.updates or None, weights, counts_outputs)


class _GraphRun:
    """Implements `MarkedRun` for a run of a graph."""

    def __init__(self, checks: NumericCheckRun) -> None:
        self._checks, self._library = checks, checks.library
        self.program = checks.library.program
        self.mark_positions: Mapping[Address, Mapping[tuple[int, int], int]] = checks.mark_positions
        self.marks: Mapping[tuple[Address, IterationIndex], bytes] = checks.marks
        self._timeline = Timeline(self.program)
        self._layers = LayerNames(self.program)

    def length(self, body: Address, start: IterationIndex) -> int:
        return self._checks.counter.lengths[body].get(start, 0)

    def loops(self, instance: OpInstance) -> int:
        return len(self._timeline.numbers(instance, ()))

    def forward(
        self, instance: OpInstance, iteration: IterationIndex
    ) -> tuple[OpInstance, IterationIndex] | None:
        forward = self._checks.training.forward_ops.of(instance)
        if forward is None:
            return None
        steps = []
        for depth, caller in enumerate(addresses.callers(instance)):
            step = iteration[depth]
            if caller.node.kind == "loop" and caller.node.is_gradient:
                step = self._checks.counter.length(caller, iteration[:depth]) - 1 - step
            steps.append(step)
        return forward, tuple(steps)

    def place(self, instance: OpInstance, port: int, iteration: IterationIndex) -> OpExecution:
        node, counter, frames = instance.node, self._checks.counter, self._library.frames(instance)
        steps = self._timeline.steps(instance, iteration, counter.length)
        row = row_in_time(self._timeline, counter, instance, steps)
        # Each call of a layer or a loss opens one name scope.
        layers = sum(f.function == "__call__" and _opens_scope(f.file) for f in frames)
        scopes = node.tensorflow_name.split("/")[:-1]
        layer = "/".join(
            [each for each in scopes if not _TENSORFLOW_SCOPES.fullmatch(each)][:layers]
        )
        # A line outside the function only started the trace, perhaps in an earlier `fit`.
        start = next((i for i, frame in enumerate(frames) if starts_function(frame)), 0)
        caller = (
            node.call_source if any(user_code.is_users(f.file) for f in frames[start:]) else None
        )
        source = caller if node.user_source == node.call_source else node.user_source
        name = self._layers.of(layer)
        return OpExecution(instance, port, row, steps, source, node.library_source, name, caller)


def _opens_scope(file: str) -> bool:
    return user_code.is_keras(file) and file.endswith(("layer.py", "loss.py", "losses.py"))
