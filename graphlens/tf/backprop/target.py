"""Chooses what to differentiate: a training step's loss, or else something that varies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from graphlens.errors import InputError
from graphlens.program.families import Family
from graphlens.program.model import Function, Ref
from graphlens.program.order import through_copies
from graphlens.program.walk import Call
from graphlens.tf.backprop.training import Objective, Training
from graphlens.tf.replay.example import Example
from graphlens.tf.replay.original import Library
from graphlens.tf.replay.watching import Watch, Watcher

_ELEMENTWISE = Family("Identity|BiasAdd|Reshape|Cast|Relu6?|Sigmoid|Tanh")
_LINEAR = Family("(Batch)?MatMul.*|Conv.D")
# Rounding errors stay below this share of a real gradient.
_NOISE, _HALF_PRECISION_NOISE = {"float32": 3e-4, "float64": 1e-8}, 0.05
_REAL_LOSS = (
    "For the gradient of a compiled model's loss, show its training step: "
    "graphlens.show(model.train_step, (x, y))."
)


class Target(NamedTuple):
    objective: Objective
    # What is differentiated, to follow "The gradient of".
    name: str
    # From each of the objective's values, the tensor whose sum is differentiated.
    prepare: Callable[[tf.Tensor], tf.Tensor] = lambda value: value
    # What `tap_gradients` warns of, and what only the explorer adds.
    warnings: Sequence[str] = ()
    hints: Sequence[str] = ()


def choose(library: Library, example: Example, is_over: Callable[[], bool] = bool) -> Target:
    """May run the graph once, to see whether the sum of its output can change at all."""
    training, main = Training(library), library.program.main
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
    target = Target(Objective(Call(main, 0), (ref,)), f"the sum of the {which}")
    target = target._replace(hints=[_REAL_LOSS] * bool(library.live.options))
    value = _value_with_constant_sum(library, ref, example, is_over)
    if value is None:
        return target
    # The gradient of a constant is only rounding noise.
    axes = [axis for axis in reversed(range(value.ndim)) if value.shape[axis] > 1]
    for axis in axes:
        if value.min() >= 0 and np.allclose(value.sum(axis), 1, atol=0.02):
            return target._replace(
                name="the log-probability of the predicted class",
                prepare=lambda output: tf.math.log(_largest(output, axis)),  # noqa: B023
            )
    return target._replace(
        name=f"the largest value along axis {axes[0]} of the {which}, whose sum is constant",
        prepare=lambda output: _largest(output, axes[0]),
    )


def _loss(first: Objective, *others: Objective) -> Target:
    nodes = first.call.function.nodes
    named = ((nodes[i].assigned_to(p) for i, p in through_copies(nodes, r)) for r in first.values)
    names = " + ".join(filter(None, (next(filter(None, each), "") for each in named)))
    name = f"the loss `{names}`" if names and names != "loss" else "the loss"
    if first.weights:
        name = f"{f'`{names}`' if names else 'the target'}, weighted by `output_gradients`"
    warning = f"This step has {len(others) + 1} losses. These are gradients of the first, {name}."
    return Target(first, name, warnings=[warning] * bool(others))


def _largest(output: tf.Tensor, axis: int) -> tf.Tensor:
    """`reduce_max` would share the gradient between equal values, whose sum is constant again."""
    chosen = tf.one_hot(
        tf.argmax(output, axis), tf.shape(output)[axis], axis=axis, dtype=output.dtype
    )
    return tf.reduce_sum(output * chosen, axis)


def _producer(main: Function, ref: Ref) -> str:
    node = main.nodes[ref.node]
    while node.type in _ELEMENTWISE:
        node = main.nodes[node.inputs[0].node]
    return node.type


def _value_with_constant_sum(
    library: Library, ref: Ref, example: Example, is_over: Callable[[], bool]
) -> Any:
    """Returns the output if its sum is constant, as after a softmax or a normalisation.

    The sum's gradient is then far smaller than that of a sum with random weights.
    """
    main = library.program.main
    if main.nodes[ref.node].output(ref.port).shape == () or _producer(main, ref) in _LINEAR:
        return None
    received: list[Any] = []

    def pick(outputs: Mapping[str, Sequence[tf.Tensor]]) -> list[tf.Tensor]:
        output = outputs[main.nodes[ref.node].tensorflow_name][ref.port]
        inputs = [outputs[name][0] for name in library.main.parameters]
        count = len(inputs) - len(library.concrete.captured_inputs)
        data = [each for each in inputs[:count] if each.dtype.is_floating]
        sources = [*data, *(each for each in inputs if each.dtype == tf.resource)]
        weights = tf.cast(tf.random.stateless_normal(tf.shape(output), [1, 2]), output.dtype)
        try:
            both = [tf.gradients(output, sources, each) for each in (None, weights)]
        except LookupError:
            return [output]
        return [output, *(tf.stack(_sizes(each, len(data))) for each in both)]

    watch = Watch(pick, lambda _, *arrays: received.extend(map(np.array, arrays)))
    _DifferentiableWatcher(library, {(): watch}).run(example, is_over)
    value, *sizes = received
    tolerance = _NOISE.get(value.dtype.name, _HALF_PRECISION_NOISE)
    # The data decides. Where no gradient gets that far, the first weight that one reaches does.
    pairs = (pair for pair in zip(*sizes, strict=True) if pair[1] > 0)
    plain, weighted = next(pairs, (0, 0))
    return value.astype(float) if value.size > 1 and plain < tolerance * weighted else None


def _sizes(gradients: Sequence[Any], inputs: int) -> list[tf.Tensor]:
    """Returns one size for the first so many gradients together, then one for each other."""
    values = [getattr(each, "values", each) for each in gradients]
    sizes = [
        tf.constant(0, tf.float64) if e is None else tf.reduce_sum(tf.cast(tf.abs(e), tf.float64))
        for e in values
    ]
    return [tf.add_n([tf.constant(0, tf.float64), *sizes[:inputs]]), *sizes[inputs:]]


class _DifferentiableWatcher(Watcher):
    has_gradients = True
