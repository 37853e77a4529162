"""Describes a traced step for the NaN guard: what it writes, and where its loss can be seen."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.errors import warn
from graphlens.instrument.gradients.loss_flow import LossSinks, sinks_of
from graphlens.instrument.gradients.training import LiveStep
from graphlens.instrument.replay import effects
from graphlens.instrument.replay.iterators import Batches, RecordingIterator
from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.ir import op_categories
from graphlens.ir.walk import walk_ops
from graphlens.nan.guard.loss_check import LossCheck
from graphlens.nan.guard.training_position import loss_handles
from graphlens.resolve import resolving
from graphlens.tf_internal import calls, keras_loops
from graphlens.tf_internal import graph_building as private
from graphlens.tf_internal.graphs import variable_handles

_Values = Mapping[int, tf.Tensor]


def step_of(concrete: Any, inputs: Sequence[tf.Tensor], arguments: int) -> GuardedStep | None:
    """Return the step to guard, or None unless the function trains or is Keras's test step."""
    read_only = private.read_only_parameters(concrete.graph)
    written = {
        position: dtype
        for position, tensor in enumerate(inputs)
        if tensor.dtype == tf.resource and position not in read_only
        if (dtype := private.variable_dtype(tensor))
    }
    trainable = {id(h) for v in concrete.variables if v.trainable for h in variable_handles(v)}
    floats = [position for position, dtype in written.items() if dtype.is_floating]
    if not (floats or trainable):
        return None
    step = LiveStep(_library(concrete))
    differentiates = step.differentiates
    entries = [private.entry_of(concrete), *private.library_entries(concrete.graph).values()]
    nodes = [node for entry in entries for node in entry.cached_definition.node_def]
    weights = [p for p in floats if p < arguments or id(inputs[p]) in trainable]
    weights = weights or floats * differentiates
    # One worker alone must not repeat or reorder what all of them do together.
    jobs = {tf.DeviceSpec.from_string(device).job for device in {n.device for n in nodes}}
    is_local, logged = jobs <= {None, "localhost"}, LossSinks()
    if loop := keras_loops.running_loop():
        tracked = set(map(id, loss_handles(loop)))
        leaves = keras_loops.leaves_with_paths(concrete.structured_outputs)
        logged = LossSinks(
            frozenset(number for number, (path, _) in enumerate(leaves) if path == ("loss",)),
            frozenset(position for position in floats if id(inputs[position]) in tracked),
        )
        if loop.is_evaluation and logged:
            return GuardedStep(step, inputs, written, [], logged, is_local, is_evaluation=True)
    is_training = weights or (differentiates and trainable)
    if not is_training or any(node.op in op_categories.SAVERS for node in nodes) > differentiates:
        return None
    return GuardedStep(step, inputs, written, weights, logged, is_local, is_evaluation=False)


class GuardedStep:
    """Checks the calls of one traced step. It holds input positions, not the user's objects."""

    def __init__(
        self,
        step: LiveStep,
        inputs: Sequence[tf.Tensor],
        written: Mapping[int, tf.DType],
        weights: Sequence[int],
        logged: LossSinks,
        is_local: bool,
        is_evaluation: bool,
    ) -> None:
        """Analyse the step. `logged` is where Keras keeps the loss in `fit` or `evaluate`."""
        library = step.library
        self._program = program = library.program
        self._written, self.weights, self.is_evaluation = written, weights, is_evaluation
        self._name = library.concrete.graph.name
        ops = list(walk_ops(program))
        self.checks_itself = any(each.node.type.startswith("CheckNumerics") for each in ops)
        self.has_random_ops = any(
            each.node.type in effects.STATEFUL_RANDOM and not each.is_dead for each in ops
        )
        objectives = [] if is_evaluation else step.objectives
        sinks = [sinks_of(program, each.call, ref) for each in objectives for ref in each.values]
        self._sinks = functools.reduce(operator.or_, sinks, logged)
        self._has_hidden_loss = not (all(sinks) or (logged and len(sinks) == 1))
        # Without weights, check returned arrays (gradients). Without a loss, check every scalar.
        shows_loss = bool(objectives) and not self._has_hidden_loss
        self._watches_scalars = not (is_evaluation or (weights and shows_loss))
        self._watches_arrays = not (is_evaluation or weights)
        # Outputs that were not finite and did no harm, such as a metric's 0 / 0.
        self.ignored_outputs: set[int] = set()
        self._iterators: dict[int, list[tf.TensorSpec]] = {}
        self._recording: dict[int, RecordingIterator] = {}
        self.reads = [each for each in ops if each.node.type in effects.ITERATOR_READS]
        self._obstacle = (
            self._find_obstacle(library, inputs) if is_local else "spans several workers"
        )
        if self._obstacle:
            self._iterators = {}
        self._reader: Any = None
        self._sum_function: Any = None
        self._loss_check: LossCheck | None = None
        self._has_warned = False

    def _find_obstacle(self, library: SourceLibrary, inputs: Sequence[tf.Tensor]) -> str:
        """Return why the step cannot be replayed, and note the iterators to record."""
        found, main = effects.effects_of(library), self._program.main
        returns_handle = any(
            main.nodes[i].output(p).dtype == "resource" for i, p in main.results or ()
        )
        for instance in (*found.irreversible, *found.on_tables):
            position = effects.input_position(instance)
            is_read = instance.node.type.startswith("IteratorGetNext") and not returns_handle
            if position is None or not is_read or "CPU" not in inputs[position].device:
                return effects.describe(instance)
            attributes = (
                library.original_of(instance.call).ops[instance.node.tensorflow_name].node.attr
            )
            shapes, dtypes = (
                attributes["output_shapes"].list.shape,
                attributes["output_types"].list.type,
            )
            self._iterators[position] = list(map(tf.TensorSpec, shapes, dtypes))
        return ""

    def obstacle(self, inputs: Sequence[tf.Tensor]) -> str:
        """Return what the step does that a replay must not repeat, or "" if there is nothing."""
        if self._obstacle or not any(each.dtype == tf.variant for each in inputs):
            return self._obstacle
        reader = effects.stateful_dataset_reader(self._program, inputs)
        return effects.describe(reader) if reader else ""

    def with_recording(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Return the inputs with each iterator replaced by one that keeps its batches."""
        swapped = list(inputs)
        for position, specs in self._iterators.items():
            key = calls.tensor_id(inputs[position])
            if key not in self._recording:
                self._recording[key] = RecordingIterator(inputs[position], specs)
                weakref.finalize(inputs[position], self._recording.pop, key).atexit = False
            swapped[position] = self._recording[key].handle
        return swapped

    def take_batches(self, inputs: Sequence[tf.Tensor]) -> dict[int, Batches]:
        """Return what the last call took from each iterator, by input position."""
        return {p: self._recording[calls.tensor_id(inputs[p])].take() for p in self._iterators}

    def read(self, inputs: Sequence[tf.Tensor]) -> dict[int, tf.Tensor]:
        """Return the value of each variable that the step writes, by input position.

        This is cheap: a value shares its memory with its variable until that is assigned.
        """
        if not self._written:
            return {}
        self._reader = self._reader or self._function(list(self._written), list)
        values = self._reader.call_flat(*(inputs[each] for each in self._written))
        return dict(zip(self._written, values, strict=True))

    def bad_weights(self, inputs: Sequence[tf.Tensor], before: _Values) -> list[int]:
        """Return the weights that hold a NaN or a new Inf. An Inf from before is a mask."""
        if not self.weights:
            return []
        # A sum is the quickest test, and is only wrong where it overflows.
        self._sum_function = self._sum_function or self._function(self.weights, _sum)
        if _is_finite(*self._sum_function.call_flat(*(inputs[each] for each in self.weights))):
            return []
        after = self.read(inputs)
        return [
            position
            for position in self.weights
            for old, new in [(before[position].numpy(), after[position].numpy())]
            if np.isnan(new).any() or np.isinf(new).sum() > np.isinf(old).sum()
        ]

    def bad_outputs(self, outputs: Sequence[tf.Tensor]) -> set[int]:
        """Return the outputs that are not finite. Only a replay can tell if they matter."""
        return {
            position
            for position, tensor in enumerate(outputs)
            if (self._watches_arrays if tensor.shape.rank else self._watches_scalars)
            if position not in self.ignored_outputs and not _is_finite(tensor)
        }

    def bad_sinks(
        self, inputs: Sequence[tf.Tensor], before: _Values, outputs: Sequence[tf.Tensor]
    ) -> LossSinks:
        """Return the places where this call has shown a bad loss."""
        return LossSinks(
            frozenset(each for each in self._sinks.outputs if not _is_finite(outputs[each])),
            frozenset(
                position
                for position in self._sinks.variables
                for dtype in [self._written[position]]
                if not _is_finite(tf.raw_ops.ReadVariableOp(resource=inputs[position], dtype=dtype))
                if _is_finite(before[position])
            ),
        )

    def has_bad_hidden_loss(
        self,
        concrete: Any,
        inputs: Sequence[tf.Tensor],
        before: _Values,
        batches: Mapping[int, Batches],
    ) -> bool:
        """True if a loss that no output or variable shows was NaN or Inf. This runs a copy.

        A variable that was already NaN or Inf cannot show the loss either.
        """
        is_stuck = not self._sinks.outputs and not all(
            _is_finite(before[each]) for each in self._sinks.variables
        )
        if self.is_evaluation or not (self._has_hidden_loss or is_stuck):
            return False
        if obstacle := self.obstacle(inputs) or "uses tf.random" * self.has_random_ops:
            if not self._has_warned:
                warn(
                    f"The NaN guard cannot see the loss of `{self._name}`. No output or metric "
                    f"holds it, and the step {obstacle}, so it cannot be repeated. Return the loss "
                    "from the step."
                )
            self._has_warned = True
            return False
        if self._loss_check is None:
            self._loss_check = LossCheck(_library(concrete), inputs, list(self._written))
        fed = [batches[p].iterator() if p in batches else each for p, each in enumerate(inputs)]
        return self._loss_check.is_bad(fed, before)

    def _function(
        self, positions: Sequence[int], combine: Callable[[list[tf.Tensor]], list[tf.Tensor]]
    ) -> Any:
        graph = private.new_graph("graphlens_guard", "function", "body")
        with private.building(graph):
            graph.inputs = [tf.compat.v1.placeholder(tf.resource, ()) for _ in positions]
            graph.outputs = combine(
                [
                    tf.raw_ops.ReadVariableOp(resource=handle, dtype=self._written[position])
                    for handle, position in zip(graph.inputs, positions, strict=True)
                ]
            )
        return private.body_entry(graph, {})


def _library(concrete: Any) -> SourceLibrary:
    return SourceLibrary(resolving.resolve(concrete, (), {}), "watched")


def _is_finite(tensor: tf.Tensor) -> bool:
    return not tensor.dtype.is_floating or bool(np.isfinite(tensor.numpy()).all())


def _sum(values: list[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.add_n([tf.reduce_sum(tf.cast(each, tf.float32)) for each in values])]
