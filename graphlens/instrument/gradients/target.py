"""Chooses what to differentiate: a training step's loss, or else a value made from the output."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.errors import InputError
from graphlens.instrument.gradients.training import LiveStep, Objective
from graphlens.instrument.replay.example import ExampleInputs
from graphlens.instrument.replay.instrumented_run import InstrumentedRun, Watch
from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.ir.model import Function, Node, Ref
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.order import copy_chain
from graphlens.ir.walk import FunctionInstance, walk_ops
from graphlens.tf_internal import calls

_Outputs = Mapping[str, Sequence[tf.Tensor]]
# The name scope of the gradients that only test whether a sum is constant.
CHECK_SCOPE = "graphlens_check"
_ELEMENTWISE = OpPattern("Identity|BiasAdd|Reshape|Cast|Relu6?|Sigmoid|Tanh")
_LINEAR = OpPattern("(Batch)?MatMul.*|Conv.D")
# Rounding errors stay below this share of a real gradient.
_NOISE, _HALF_PRECISION_NOISE = {"float32": 3e-4, "float64": 1e-8}, 0.05
_REAL_LOSS = (
    "For the gradient of a compiled model's loss, show its training step: "
    "graphlens.show(model.train_step, (x, y))."
)


@dataclass
class GradientTarget:
    """Describes the value to differentiate."""

    objective: Objective
    # What is differentiated, to follow "The gradient of". Read it after the run.
    name: str
    # Takes one of the objective's values and all outputs, and returns the tensor to differentiate.
    prepare: Callable[[tf.Tensor, _Outputs], tf.Tensor] = lambda value, _: value
    # `tap_gradients` gives the warnings. The explorer shows the hints too.
    warnings: Sequence[str] = ()
    hints: Sequence[str] = ()


def choose(
    library: SourceLibrary, example: ExampleInputs, is_over: Callable[[], bool] = bool
) -> GradientTarget:
    """Choose the target. This may run the graph once, to see if its output has a constant sum."""
    training, main = LiveStep(library), library.program.main
    if training.updates and training.objectives:
        return _loss(*training.objectives)
    if training.updates and training.has_requests:
        raise InputError(
            "This step trains weights, but its graph does not show which value it differentiates. "
            "Trace a function that returns the loss instead."
        )
    floats = (r for r in main.results or () if "float" in main.nodes[r.node].output(r.port).dtype)
    if (ref := next(floats, None)) is None:
        raise InputError(
            "This graph trains no weights and returns no floats, so there is nothing to take a "
            "gradient of. Trace a function that returns the value that you want differentiated."
        )
    which = "first float output" if len(main.results or ()) > 1 else "output"
    target = GradientTarget(Objective(FunctionInstance(main, 0), (ref,)), f"the sum of the {which}")
    target.hints = [_REAL_LOSS] * bool(library.runtime.options)
    if main.nodes[ref.node].output(ref.port).shape == () or _producer(main, ref).type in _LINEAR:
        return target
    if any("PyFunc" in instance.node.type for instance in walk_ops(library.program)):
        target.prepare = _LateChoice(library, target, which).prepare
        return target
    received: list[Any] = []

    def pick(outputs: _Outputs) -> list[tf.Tensor]:
        output = outputs[main.nodes[ref.node].tensorflow_name][ref.port]
        return [output, *_gradient_sizes(library, output, outputs, [])]

    watch = Watch(pick, lambda _, *arrays: received.extend(map(np.array, arrays)))
    _DifferentiableRun(library, {(): watch}).run(example, is_over)
    value, *sizes = received
    if _has_constant_sum(value, sizes):
        target.name, varying = _varying_part(value, which)
        target.prepare = lambda output, _: varying(output)
    return target


class _LateChoice:
    """Chooses the target during the gradient's own run, so that Python is not called twice.

    It tests only the ops after the last callback, loop or call. TensorFlow can differentiate a
    `tf.py_function` only once for each call.
    """

    def __init__(self, library: SourceLibrary, target: GradientTarget, which: str) -> None:
        self._library, self._target, self._which = library, target, which
        # TensorFlow holds the functions that a graph calls back only weakly.
        self._callback = self._weights

    def prepare(self, output: tf.Tensor, outputs: _Outputs) -> tf.Tensor:
        """Return the output, weighted so that its sum has the gradient of the chosen target."""
        ends = (n.tensorflow_name for n in self._library.program.main.nodes if self._stops_check(n))
        stops = [tensor for name in ends for tensor in outputs.get(name, ())]
        sizes = _gradient_sizes(self._library, output, outputs, stops)
        (weights,) = calls.call_back(self._callback, [output, *sizes], [tf.float64]).outputs
        return output * tf.stop_gradient(tf.cast(weights, output.dtype))

    def _stops_check(self, node: Node) -> bool:
        return bool(node.bodies) or "PyFunc" in node.type or node.type.startswith("TensorList")

    def _weights(self, value: Any, *sizes: Any) -> Any:
        """Return the gradient of the chosen target with respect to the output."""
        producer = _producer(self._library.program.main, self._target.objective.values[0])
        is_softmax = self._stops_check(producer) and _class_axis(value) is not None
        if not (is_softmax or _has_constant_sum(value, sizes)):
            return np.ones(value.shape)
        self._target.name, varying = _varying_part(value, self._which)
        output = tf.constant(value.astype(float))
        with tf.GradientTape() as tape:
            tape.watch(output)
            part = varying(output)
        return tape.gradient(part, output).numpy()


def _varying_part(value: Any, which: str) -> tuple[str, Callable[[tf.Tensor], tf.Tensor]]:
    """Return what to differentiate in place of a constant sum, whose gradient is only noise."""
    if (axis := _class_axis(value)) is not None:
        name = "the log-probability of the predicted class"
        return name, lambda output: tf.math.log(_largest(output, axis))
    last = _long_axes(value)[0]
    name = f"the largest value along axis {last} of the {which}, whose sum is constant"
    return name, lambda output: _largest(output, last)


def _long_axes(value: Any) -> list[int]:
    return [axis for axis in reversed(range(value.ndim)) if value.shape[axis] > 1]


def _class_axis(value: Any) -> int | None:
    value = value.astype(float)
    axes = (axis for axis in _long_axes(value) if np.allclose(value.sum(axis), 1, atol=0.02))
    return next(axes, None) if (value >= 0).all() else None


def _loss(first: Objective, *others: Objective) -> GradientTarget:
    """Return the first loss as the target, with a warning if there are others."""
    nodes = first.call.function.nodes
    named = ((nodes[i].assigned_to(p) for i, p in copy_chain(nodes, r)) for r in first.values)
    names = " + ".join(filter(None, (next(filter(None, each), "") for each in named)))
    name = f"the loss `{names}`" if names and names != "loss" else "the loss"
    if first.weights:
        name = f"{f'`{names}`' if names else 'the target'}, weighted by `output_gradients`"
    warning = f"This step has {len(others) + 1} losses. These are gradients of the first, {name}."
    return GradientTarget(first, name, warnings=[warning] * bool(others))


def _largest(output: tf.Tensor, axis: int) -> tf.Tensor:
    """Return the largest value along the axis, with all of the gradient on one element.

    `reduce_max` would share the gradient between equal values, whose sum is constant again.
    """
    chosen = tf.one_hot(
        tf.argmax(output, axis), tf.shape(output)[axis], axis=axis, dtype=output.dtype
    )
    return tf.reduce_sum(output * chosen, axis)


def _producer(main: Function, ref: Ref) -> Node:
    node = main.nodes[ref.node]
    while node.type in _ELEMENTWISE:
        node = main.nodes[node.inputs[0].node]
    return node


def _gradient_sizes(
    library: SourceLibrary, output: tf.Tensor, outputs: _Outputs, stops: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    """Return the sizes of the gradients of the output's sum, and of a sum with random weights."""
    inputs = [outputs[name][0] for name in library.main.parameters]
    count = len(inputs) - len(library.concrete.captured_inputs)
    data = [each for each in (*inputs[:count], *stops) if each.dtype.is_floating]
    sources = [*data, *(each for each in inputs if each.dtype == tf.resource)]
    weights = tf.cast(tf.random.stateless_normal(tf.shape(output), [1, 2]), output.dtype)
    try:
        both = [
            tf.gradients(output, sources, each, CHECK_SCOPE, stop_gradients=list(stops))
            for each in (None, weights)
        ]
    except LookupError:
        return []
    return [tf.stack(_sizes(each, len(data))) for each in both]


def _has_constant_sum(value: Any, sizes: Sequence[Any]) -> bool:
    """True if the plain sum has a far smaller gradient than a weighted sum, as after a softmax."""
    tolerance = _NOISE.get(value.dtype.name, _HALF_PRECISION_NOISE)
    # Compare at the inputs. If no gradient reaches them, use the first weight that has one.
    pairs = (pair for pair in zip(*sizes, strict=True) if pair[1] > 0)
    plain, weighted = next(pairs, (0, 0))
    return bool(value.size > 1 and plain < tolerance * weighted)


def _sizes(gradients: Sequence[Any], inputs: int) -> list[tf.Tensor]:
    """Return one size for the first `inputs` gradients together, then one for each other."""
    values = [getattr(each, "values", each) for each in gradients]
    sizes = [
        tf.constant(0, tf.float64) if e is None else tf.reduce_sum(tf.cast(tf.abs(e), tf.float64))
        for e in values
    ]
    return [tf.add_n([tf.constant(0, tf.float64), *sizes[:inputs]]), *sizes[inputs:]]


class _DifferentiableRun(InstrumentedRun):
    has_gradients = True
