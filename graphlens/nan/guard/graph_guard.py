"""Keeps the weights from before each training step, and checks them and the loss after it."""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from graphlens.errors import InputError, optional
from graphlens.instrument.gradients.loss_flow import LossSinks
from graphlens.instrument.replay.example import ExampleInputs
from graphlens.instrument.replay.iterators import Batches
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.probe import NanTrace, Probe, RunSummary
from graphlens.nan import numeric_checks
from graphlens.nan.guard import eager_guard
from graphlens.nan.guard.step import GuardedStep, step_of
from graphlens.nan.guard.training_position import current_position, with_keras_position
from graphlens.nan.search import Focus
from graphlens.resolve import resolving
from graphlens.rules import non_finite
from graphlens.rules.non_finite import BadStep, BadValues
from graphlens.tf_internal import calls
from graphlens.tf_internal import graph_building as private


class _StepProbe(Probe, Protocol):
    def non_finite(
        self, is_over: Callable[[], bool] = ..., focus: Focus | None = ...
    ) -> tuple[RunSummary, NanTrace | None]: ...


# Makes the probe that replays a bad step, and that later answers an explorer's questions on it.
NewProbe = Callable[[ResolvedGraph, ExampleInputs], _StepProbe]


@contextlib.contextmanager
def guarding(on_catch: Callable[[BadStep], None], new_probe: NewProbe) -> Iterator[None]:
    """Pass each model's first bad step in the block to `on_catch`. Training is not changed."""
    guard = _GraphGuard(on_catch, new_probe)
    with calls.intercepting(guard.call), eager_guard.guarding(on_catch, guard.reported):
        yield


class _StepCall(NamedTuple):
    """Holds one call of a step, with all that is needed to repeat it."""

    step: GuardedStep
    concrete: Any
    inputs: Sequence[tf.Tensor]
    before: Mapping[int, tf.Tensor]
    batches: Mapping[int, Batches]
    number: int


class _GraphGuard:
    def __init__(self, on_catch: Callable[[BadStep], None], new_probe: NewProbe) -> None:
        self._on_catch, self._new_probe = on_catch, new_probe
        self._steps: MutableMapping[Any, tuple[GuardedStep, Hashable] | None] = (
            weakref.WeakKeyDictionary()
        )
        # A function's traces for other shapes count their batches together.
        self._batches: collections.Counter[Hashable] = collections.Counter()
        # The variables of the steps that have been reported. Later NaNs only follow from those.
        self.reported: set[Hashable] = set()

    def call(
        self,
        concrete: Any,
        arguments: Sequence[tf.Tensor],
        captures: Sequence[tf.Tensor],
        plain: Callable[..., Any],
    ) -> Any:
        __tracebackhide__ = True
        known = self._steps.get(concrete, ...)
        if known is None or calls.is_recorded_by_a_tape():
            return plain()
        inputs, count, before = [*arguments, *captures], len(arguments), None
        self._steps[concrete] = None
        with optional(f"Watching '{concrete.graph.name}' for NaN"):
            known = _watched(concrete, inputs, count) if known is ... else known
            if known and not self._was_reported(known[0], inputs):
                # A variable that this very call sets for the first time has nothing to keep.
                with contextlib.suppress(tf.errors.FailedPreconditionError):
                    fed, before = known[0].with_recording(inputs), known[0].read(inputs)
            self._steps[concrete] = known
        if before is None or not isinstance(known, tuple):
            return plain()
        step, function_key = known
        number = self._batches[function_key]
        self._batches[function_key] += 1
        try:
            # The user's own function runs, so that its random ops keep their sequences.
            result = plain(fed[:count], fed[count:])
        except BaseException as error:
            call = _StepCall(step, concrete, inputs, before, step.take_batches(inputs), number)
            if step.checks_itself and isinstance(error, tf.errors.InvalidArgumentError):
                with optional("The search for a NaN"):
                    self._explain(call, BadValues(), LossSinks())
            raise
        with optional("The search for a NaN"):
            call = _StepCall(step, concrete, inputs, before, step.take_batches(inputs), number)
            self._check(call, result)
        return result

    def _was_reported(self, step: GuardedStep, inputs: Sequence[tf.Tensor]) -> bool:
        if not self.reported:
            return False
        keys = {*_variables(inputs), *_keys(step, inputs)}
        return not self.reported.isdisjoint(keys)

    def _check(self, call: _StepCall, result: Any) -> None:
        step, concrete, inputs, before, batches, _ = call
        leaves = tf.nest.flatten(result, expand_composites=True)
        outputs = [each for each in leaves if isinstance(each, tf.Tensor)]
        weights, sinks = step.bad_weights(inputs, before), step.bad_sinks(inputs, before, outputs)
        others = step.bad_outputs(outputs)
        is_loss_bad = bool(sinks) or (
            not weights and step.has_bad_hidden_loss(concrete, inputs, before, batches)
        )
        if weights or is_loss_bad or others:
            # Replay these outputs only once. If they are harmless now, they will be at every step.
            step.ignored_outputs |= others
            main = resolving.resolve(concrete, (), {}).program.main
            held = (main.nodes[main.parameters[position]] for position in weights)
            names = tuple(node.variable.path if node.variable else node.name for node in held)
            is_in_inputs = any(numeric_checks.mark_of(each) & numeric_checks.NAN for each in inputs)
            self._explain(call, BadValues(is_loss_bad, bool(others), names, is_in_inputs), sinks)

    def _explain(self, call: _StepCall, bad_values: BadValues, sinks: LossSinks) -> None:
        """Replay a bad step if that is safe, and report what the replay finds."""
        step, concrete, inputs, before, batches, number = call
        resolved = resolving.resolve(concrete, (), {})
        position = current_position(resolved.entry.name, number)
        obstacle = step.obstacle(inputs)
        probe = (
            None
            if obstacle
            else self._new_probe(resolved, _inputs_before_step(inputs, before, batches))
        )
        found: NanTrace | None = None
        has_failed = False
        try:
            if probe:
                _, found = probe.non_finite(focus=Focus(sinks, step.is_evaluation))
        except InputError:
            has_failed = True  # Its message may hold data, and the finding may be saved.
        if found and not found.is_harmless:
            found, position = with_keras_position(found, position, concrete, inputs, step.reads)
            finding = non_finite.explained(found, position, step.has_random_ops)
            path = found.culprit.place.instance.path
        elif bad_values.loss or bad_values.weights or (bad_values.output and not found):
            path = ""
            if obstacle:
                finding = non_finite.not_replayed(position, bad_values, obstacle)
            else:
                finding = non_finite.not_reproduced(
                    position, bad_values, has_failed, step.has_random_ops
                )
        else:
            return
        self.reported.update(_keys(step, inputs))
        self._on_catch(BadStep(finding, resolved.entry, path, probe))


def _watched(
    concrete: Any, inputs: Sequence[tf.Tensor], count: int
) -> tuple[GuardedStep, Hashable] | None:
    """Return the step, and a key that its function's other traces share."""
    step = step_of(concrete, inputs, count)
    return (step, (concrete.graph.name, frozenset(_variables(inputs)))) if step else None


def _inputs_before_step(
    inputs: Sequence[tf.Tensor], before: Mapping[int, tf.Tensor], batches: Mapping[int, Batches]
) -> ExampleInputs:
    """Return the inputs with copies of all the variables as they were before the step."""
    earlier = {id(inputs[p]): private.copy_of_variable(inputs[p], v) for p, v in before.items()}
    rewound = [earlier[id(each)].handle if id(each) in earlier else each for each in inputs]
    return ExampleInputs(ExampleInputs(rewound, batches=batches).on_copies(), batches=batches)


def _keys(step: GuardedStep, inputs: Sequence[tf.Tensor]) -> list[Hashable]:
    """Return keys for the step's variables. Validation has its own, so training stays watched."""
    return [("evaluation", key) if step.is_evaluation else key for key in _variables(inputs)]


def _variables(inputs: Sequence[tf.Tensor]) -> Iterator[Hashable]:
    handles = (each for each in inputs if each.dtype == tf.resource)
    return (calls.tensor_id(each) for each in handles if private.variable_dtype(each))
