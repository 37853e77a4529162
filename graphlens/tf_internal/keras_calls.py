"""Watches the calls of Keras layers, and reads what each was given as `training`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

from graphlens.tf_internal import hooks

_LAST_IN_A_CALL = ("_maybe_reset_call_context", "_set_mask_metadata")


def on_layer_events(
    on_return: Callable[[Any], None], on_loss: Callable[[Any, Any], None]
) -> hooks.Undo:
    """Call `on_return(layer)` at the end of a layer's call, and `on_loss(layer, loss)`.

    In tf_keras, only layers that support masking are seen to return. A wrapper around `__call__`
    would see all, but would be in the stack of each op and of each error.
    """

    def add_loss(add: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = add(layer, *args, **kwargs)
        on_loss(layer, [args, kwargs])
        return result

    def hook_the_end(base: type) -> hooks.Undo:
        last = next(filter(vars(base).__contains__, _LAST_IN_A_CALL))
        return hooks.before(base, last, lambda layer, *_: on_return(layer))

    modules: list[Any] = [sys.modules.get(name) for name in ("keras", "tf_keras")]
    bases = [each.layers.Layer for each in modules if hasattr(each, "layers")]
    return hooks.together(
        *map(hook_the_end, bases), *(hooks.around(base, "add_loss", add_loss) for base in bases)
    )


def outputs_of(frame: FrameType) -> Any:
    """Return what `call` gave to a frame of a layer's `__call__`, or None if it raised."""
    return frame.f_locals.get("outputs")


def training_used(frame: FrameType) -> bool | None:
    """Return the `training` that a frame of a layer's `__call__` has passed on to `call`."""
    names = frame.f_locals
    # tf_keras has taken the first argument out.
    args = names["args"] if "call_spec" in names else (None, *names["args"])
    return _training_among(names["self"], args, names["kwargs"])


def training_given(frame: FrameType) -> bool | None:
    """Return the `training` that the caller gave to a frame of a layer's `__call__`."""
    names = frame.f_locals
    if "call_spec" in names:
        return _as_flag(names["call_spec"].user_arguments_dict.get("training"))
    # tf_keras has changed its own arguments by now. The wrapper around it still has the caller's.
    assert frame.f_back
    outer = frame.f_back.f_locals
    return _training_among(names["self"], outer["args"][1:], outer["kwargs"])


def training_default(layer: Any) -> bool | None:
    """Return the default of the `training` parameter of a layer's `call`."""
    parameter = inspect.signature(type(layer).call).parameters.get("training")
    return parameter.default if parameter and type(parameter.default) is bool else None


def _training_among(layer: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool | None:
    if "training" not in kwargs and len(args) > 1:
        names = list(inspect.signature(type(layer).call).parameters)[1:]
        kwargs = dict(zip(names, args, strict=False))
    return _as_flag(kwargs.get("training"))


def _as_flag(value: Any) -> bool | None:
    return None if value is None else bool(value) if type(value) in (bool, int) else True
