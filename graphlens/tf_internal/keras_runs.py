"""Hooks the methods that run a Keras model on data, and reads the model's settings."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.tf_internal import hooks
from graphlens.tf_internal.functions import skip_autograph
from graphlens.tf_internal.wrappers import is_keras_class, keras_base

# For each method, the word that Keras uses for its step.
STEPS = {"predict": "predict", "fit": "train", "evaluate": "test"}


def on_keras_runs(
    during: Callable[[str, tuple[Any, ...], dict[str, Any]], AbstractContextManager[None]],
    on_batch: Callable[[bool], None],
) -> hooks.Undo:
    """Run each `predict`, `fit` and `evaluate` inside the context `during(name, args, kwargs)`.

    `on_batch(has_ended)` is called before and after each batch.
    """
    from tensorflow.python.ops.resource_variable_ops import ResourceVariable

    waiting, undos = {"keras", "tf_keras"}, []

    def make(verb: str, hook: hooks.Hook) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            try:
                with during(verb, args, kwargs) if hook.is_on else contextlib.nullcontext():
                    return hook.inner(*args, **kwargs)
            except BaseException as error:
                hooks.drop_own_frame(error)
                raise

        skip_autograph(wrapper)
        return wrapper

    def hook_imported(*_: Any) -> None:
        for name in waiting & sys.modules.keys():
            keras: Any = sys.modules[name]
            if keras is None or getattr(keras.__spec__, "_initializing", False):
                continue
            waiting.discard(name)
            for verb, step in STEPS.items():
                undos.append(hooks.wrap(keras.Model, verb, functools.partial(make, verb)))
                for edge, listener in (("begin", begin), ("end", end)):
                    method = f"on_{step}_batch_{edge}"
                    undos.append(hooks.before(keras.callbacks.CallbackList, method, listener))

    def begin(*_: Any) -> None:
        on_batch(False)

    def end(*_: Any) -> None:
        on_batch(True)

    hook_imported()
    # Either Keras may be imported later. A model makes variables before it runs.
    undos.append(hooks.before(ResourceVariable, "__init__", hook_imported))
    return lambda: hooks.together(*undos)()


def has_step(model: Any, verb: str) -> bool:
    """True if the model has already made the function that this method runs for each batch."""
    return getattr(model, f"{STEPS[verb]}_function", None) is not None


def step_counters(instance: Any) -> list[Any]:
    """Return the variables in which a tf_keras model counts the steps of its current run."""
    names = (f"_{step}_counter" for step in STEPS.values())
    return [vars(instance)[name] for name in names if name in vars(instance)]


def resets_metrics_on_batch(model: Any) -> bool:
    """True if Keras's methods for one batch reset the metrics. In older Keras 3 they do not."""
    methods = (vars(each).get("test_on_batch") for each in reversed(type(model).__mro__))
    codes = (inspect.unwrap(each).__code__ for each in methods if inspect.isfunction(each))
    return any("reset_metrics" in each.co_names for each in codes)


def is_distributed(model: Any) -> bool:
    """True if the model splits each batch between devices, or runs several batches in one step."""
    strategy = type(model.distribute_strategy).__name__
    steps = getattr(model, "steps_per_execution", None)
    return strategy != "_DefaultDistributionStrategy" or int(1 if steps is None else steps) != 1


def all_layers(layer: Any) -> list[Any]:
    """Return a layer and all the layers inside it."""
    return list(layer._flatten_layers())


def settings_of(value: Any) -> set[str]:
    """Return the names of the Python numbers that a Keras object, or a layer inside it, holds."""
    kind = type(value)
    if not any(map(is_keras_class, kind.__mro__)):
        return set()
    parts = all_layers(value) if keras_base(kind) == "layer" else [value]
    found = (item for each in parts for item in getattr(each, "__dict__", {}).items())
    return {name.lstrip("_") for name, held in found if type(held) in (bool, int, float)}


def rows_in(data: Any) -> int | None:
    """Return the length of a nest of arrays or tensors, or None for any other kind of data."""
    leaves = tf.nest.flatten(data)
    is_plain = all(type(each) is np.ndarray or isinstance(each, tf.Tensor) for each in leaves)
    return int(leaves[0].shape[0]) if leaves and is_plain and len(leaves[0].shape) else None
