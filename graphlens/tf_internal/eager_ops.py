"""Hooks each op that runs eagerly, and recognizes the steps that a setting keeps out of a graph."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import tensorflow as tf

from graphlens.tf_internal import hooks

# The functions that call `train_step` and its like, in Keras 3 and in tf_keras.
_KERAS_STEPS = ("one_step_on_data", "run_step")


def on_eager_op(listener: Callable[[str, float, Any, Any], None]) -> hooks.Undo:
    """Call `listener(op_type, seconds, inputs, result)` after each eager op, on any thread.

    TensorFlow's op callbacks give no time, work on one thread, and change how graphs are built.
    """
    from tensorflow.python import pywrap_tfe

    def hook_at(name: str, position: int) -> hooks.Undo:
        def make(hook: hooks.Hook) -> Callable[..., Any]:
            def run_and_count(*args: Any) -> Any:
                started = time.perf_counter()
                try:
                    result = hook.inner(*args)
                except BaseException as error:
                    hooks.drop_own_frame(error)
                    raise
                seconds, op_type = time.perf_counter() - started, args[position]
                op_type = op_type if type(op_type) is str else op_type.decode()
                # The others are calls of graphs.
                if hook.is_on and op_type[0] != "_":
                    listener(op_type, seconds, args, result)
                return result

            return run_and_count

        return hooks.wrap(pywrap_tfe, name, make)

    return hooks.together(hook_at("TFE_Py_FastPathExecute", 1), hook_at("TFE_Py_Execute", 2))


def is_keras_step(code: CodeType) -> bool:
    """True for the function of Keras that runs a model's step on one batch."""
    return code.co_name in _KERAS_STEPS and "keras" in code.co_filename


def step_in(frame: FrameType) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Return the function and the arguments of a frame of a Keras step or a `tf.function` call."""
    names = frame.f_locals
    if not is_keras_step(frame.f_code):
        return names["self"], names["args"], names["kwds"]
    if "step_function" in names:
        return names["step_function"], (names["data"],), {}
    method = next(each for each in frame.f_code.co_names if each.endswith("_step"))
    return getattr(names["model" if "model" in names else "self"], method), (names["data"],), {}


def has_only_few_numbers(values: Any, most: int) -> bool:
    """True if each tensor among an op's inputs and results is at most this large, and no text."""
    if isinstance(values, list | tuple):
        return len(values) <= most and all(has_only_few_numbers(each, most) for each in values)
    shape = getattr(values, "shape", ())
    sizes = shape.as_list() if isinstance(shape, tf.TensorShape) and shape else shape or ()
    is_text = isinstance(values, tf.Tensor) and values.dtype in (tf.string, tf.variant)
    return not is_text and math.prod(each or 1 for each in sizes) <= most


def first_output(result: Any) -> tuple[str, str]:
    """Return the dtype and the device of an op's first output. They are empty if it has none."""
    first = result[0] if isinstance(result, list) and result else result
    return (first.dtype.name, first.device) if isinstance(first, tf.Tensor) else ("", "")
