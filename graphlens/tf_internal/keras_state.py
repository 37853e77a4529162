"""Reads and watches the settings of Keras's layers, optimizers and other objects."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from graphlens.tf_internal import hooks
from graphlens.tf_internal.wrappers import is_keras_class, keras_base, unwrapped

_VERBS = {
    **dict.fromkeys(("fit", "train_on_batch"), "train"),
    **dict.fromkeys(("evaluate", "test_on_batch"), "test"),
    **dict.fromkeys(("predict", "predict_on_batch"), "predict"),
}
# What only these methods read does not get into a graph.
_NOT_TRACED = ("__init__", "build", "get_config", "compute_output_shape", "compute_output_spec")


def layers_in(layer: Any) -> list[Any]:
    """Return the layer and all layers inside it, at any depth."""
    return list(layer._flatten_layers())


def running_model() -> tuple[Any, str]:
    """Return the model whose `fit` or the like is running, and "train", "test" or "predict"."""
    for frame, _ in traceback.walk_stack(None):
        module, name = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        if name in _VERBS and module.startswith(("keras.", "tf_keras.")):
            return frame.f_locals["self"], _VERBS[name]
    return None, ""


def on_setting(listener: Callable[[Any, str, Any], None]) -> hooks.Undo:
    """Call `listener(object, name, value)` before an attribute of a Keras object is set."""
    modules: list[Any] = [sys.modules.get(name) for name in ("keras", "tf_keras")]
    bases = (
        base
        for each in modules
        if hasattr(each, "layers")
        for base in (
            each.layers.Layer,
            each.optimizers.Optimizer,
            each.optimizers.schedules.LearningRateSchedule,
            each.regularizers.Regularizer,
        )
    )
    return hooks.together(*(hooks.before(base, "__setattr__", listener) for base in bases))


def settings_objects(owner: Any) -> Iterator[Any]:
    """Yield the regularizers of a layer, or the schedule of an optimizer."""
    for name, value in vars(owner).items():
        if name.endswith(("regularizer", "learning_rate")) and hasattr(value, "get_config"):
            yield value


@functools.lru_cache(maxsize=512)
def is_setting(kind: type, name: str) -> bool:
    """True for an argument of a Keras class that its methods read again whenever they run."""
    methods = [
        (key, code)
        for base in kind.__mro__
        if is_keras_class(base) and base.__name__ not in ("Layer", "Operation", "Module")
        for key, each in vars(base).items()
        if type(each) is FunctionType and (code := getattr(inspect.unwrap(each), "__code__", None))
    ]
    is_argument = any(key == "__init__" and name in code.co_varnames for key, code in methods)
    is_read = any(key not in _NOT_TRACED and name in code.co_names for key, code in methods)
    return is_argument and is_read and name not in ("name", "dtype")


def depends_on_training(layer: Any) -> bool:
    """True for a layer that does something else while training, as Dropout does."""
    call = inspect.unwrap(inspect.getattr_static(type(layer), "call"))
    # Some layers take the argument and never read it.
    steps = dis.get_instructions(call) if type(call) is FunctionType else ()
    return any("LOAD" in each.opname and "training" in each.argrepr for each in steps)


def hides_trainable(layer: Any) -> bool:
    """True for a layer of tf_keras, whose `fit` sets `trainable` back for as long as it runs."""
    return "_trainable_weights" in vars(layer)


def optimizer_of(model: Any) -> Iterator[Any]:
    """Yield a compiled model's optimizer, and the one inside it if it scales the loss."""
    optimizer = unwrapped(vars(model).get("optimizer"))
    while keras_base(type(optimizer)) == "optimizer":
        yield optimizer
        optimizer = vars(optimizer).get("inner_optimizer")


def has_weights_to_train(layer: Any) -> bool:
    """True if the layer has weights of its own that `trainable` switches on and off."""
    own = vars(layer)
    return bool(own.get("_trainable_variables") or own.get("_trainable_weights"))
