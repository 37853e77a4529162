"""Says which line is training, and which batch and example Keras is at."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.instrument.replay.addresses import address_of
from graphlens.ir.probe import NanTrace, NonFinite
from graphlens.ir.walk import OpInstance
from graphlens.location import Source
from graphlens.nan.numeric_checks import first_bad_element
from graphlens.rules.non_finite import TrainingPosition
from graphlens.source import literals, locating, user_code
from graphlens.tf_internal import keras_loops
from graphlens.tf_internal.graphs import variable_handles
from graphlens.tf_internal.keras_loops import KerasLoop
from graphlens.tf_internal.wrappers import unwrapped


def current_position(function: str, calls_before: int) -> TrainingPosition:
    """Return the user's line that is training, with Keras's batch and epoch if it is running."""
    frame = inspect.currentframe()
    while frame and not user_code.is_users(frame.f_code.co_filename):
        frame = frame.f_back
    line = (
        locating.locate(frame.f_code.co_filename, frame.f_lineno) if frame else Source(function, 0)
    )
    if loop := keras_loops.running_loop():
        return TrainingPosition(function, line, loop.batch, loop.epoch, loop.is_evaluation)
    return TrainingPosition(function, line, calls_before)


def loss_handles(loop: KerasLoop) -> list[tf.Tensor]:
    """Return the variables of the metric that Keras logs as `loss` or `val_loss`."""
    trackers = [metric for metric in loop.model.metrics if metric.name == "loss"]
    variables = [unwrapped(each) for metric in trackers for each in metric.variables]
    return [handle for each in variables for handle in variable_handles(each)]


def with_keras_position(
    found: NanTrace,
    position: TrainingPosition,
    concrete: Any,
    inputs: Sequence[tf.Tensor],
    reads: Sequence[OpInstance],
) -> tuple[NanTrace, TrainingPosition]:
    """Restate a result with Keras's batch number and the user's own arrays.

    With `steps_per_execution`, each step of the loop that reads the iterator is one batch.
    """
    keras = keras_loops.running_loop()
    if keras is None:
        return found, position
    trail = [_locate_in_user_data(each, concrete, inputs, keras) for each in found.trail]
    steps = found.culprit.place.steps
    loop = address_of(steps[0].loop) if steps and steps[0].loop else None
    if loop and any(address_of(each)[: len(loop)] == loop for each in reads):
        # Keras 3 reads each batch one step ahead, so take the step in which the data is used.
        used = next((each for each in trail if each.origin != "data"), trail[0])
        number = (used.place.steps or steps)[0].number
        trail = [e._replace(place=e.place._replace(steps=e.place.steps[1:])) for e in trail]
        position = position._replace(batch=keras.batch + number)
    return found._replace(trail=tuple(trail)), position


def _locate_in_user_data(
    found: NonFinite, concrete: Any, inputs: Sequence[tf.Tensor], keras: KerasLoop
) -> NonFinite:
    """Find a bad element in the user's array. The step gets it shuffled, under another name."""
    instance, (batch, *_) = found.place.instance, concrete.structured_input_signature[0] or [None]
    if found.origin != "data" or not found.element:
        return found
    found = found._replace(is_in_batch=True)
    leaves = keras_loops.leaves_with_paths(batch) if isinstance(batch, tuple) else []
    position = instance.call.function.parameters.index(instance.index)
    if position >= len(leaves) or leaves[position][0][0] >= len(keras.data):
        return found
    name, whole = _given(keras, *leaves[position][0])
    row = _row_in(whole, inputs[position].numpy()[found.element[0]], found.element[1:])
    if row is None:
        return found._replace(holder=name)
    return found._replace(holder=name, element=(row, *found.element[1:]), is_in_batch=False)


def locate_eager_example(found: NonFinite, batch: Any) -> NonFinite:
    """Find an eager step's bad example. It has no named inputs, so search all of Keras's data."""
    keras = keras_loops.running_loop()
    if keras is None or found.origin != "data" or not isinstance(batch, tf.Tensor):
        return found
    values = np.atleast_1d(batch.numpy())
    first, *inner = first_bad_element(values, found.kind)
    for path, _ in keras_loops.leaves_with_paths(keras.data):
        name, whole = _given(keras, *path)
        is_float = isinstance(whole, np.ndarray | tf.Tensor) and "float" in whole.dtype.name
        if is_float and (row := _row_in(whole, values[first], tuple(inner))) is not None:
            return found._replace(holder=name, element=(row, *inner))
    return found


def _given(keras: KerasLoop, part: int, *keys: Any) -> tuple[str, Any]:
    """Return the name and the value of one part of what the user passed to Keras."""
    whole = keras.data[part]
    for key in keys:
        whole = whole[key] if isinstance(whole, list | tuple | dict) else None
    return keras_loops.DATA_ARGUMENTS[part] + "".join(map(_subscript, keys)), whole


def _subscript(key: object) -> str:
    return f"[{literals.shown_name(key) if isinstance(key, str) else key!r}]"


def _row_in(whole: Any, example: Any, bad: tuple[int, ...]) -> int | None:
    """Return where the example is in the user's array. `bad` is its first bad element."""
    if not isinstance(whole, np.ndarray | tf.Tensor) or tuple(whole.shape[1:]) != example.shape:
        return None
    array: Any = np.asarray(whole)
    with np.errstate(over="ignore"):
        rows = np.flatnonzero(~np.isfinite(array[(slice(None), *bad)].astype(example.dtype)))
        same = (
            int(row)
            for row in rows
            if np.array_equal(array[row].astype(example.dtype), example, equal_nan=True)
        )
        return next(same, None)
