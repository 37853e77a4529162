"""Reads what a `tf.data.Dataset` object keeps of the last stage of its pipeline."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.tf_internal import hooks

_STORED_AS = {"rerandomize_each_iteration": "rerandomize"}
# What TensorFlow stores for the seed 0 where the global seed is 0 too. Two zeros mean no seed.
_ZERO_SEED = (0, 2**31 - 1)


class StageFunction(NamedTuple):
    """Describes a function that a dataset stage runs, such as that of a `map`."""

    graph: tf.Graph
    python_function: Any
    # The structures of specs that it takes and returns.
    takes: Any
    returns: Any
    # What the stage calls it, such as `key_func`.
    role: str


def inputs_of(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Return the datasets that this stage reads from."""
    return list(dataset._inputs())


def functions_of(dataset: tf.data.Dataset) -> list[StageFunction]:
    """Return the stage's functions in the order of their roles, as an op's attributes are."""
    roles = {id(value): name.lstrip("_") for name, value in vars(dataset).items()}
    functions = [
        StageFunction(
            each.function.graph,
            each._func,
            each._input_structure,
            each.output_structure,
            roles.get(id(each), f"f{number}"),
        )
        for number, each in enumerate(dataset._functions())
    ]
    return sorted(functions, key=lambda each: each.role)


def settings_of(dataset: tf.data.Dataset, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the named settings that the stage has, as Python values."""
    kept = vars(dataset)
    found = {name: _value(kept.get(f"_{_STORED_AS.get(name, name)}")) for name in names}
    # The first seed is the global one, and the second is the stage's own.
    seeds = _value(kept.get("_seed")), _value(kept.get("_seed2"))
    found["seed"] = None if seeds == (0, 0) else 0 if seeds == _ZERO_SEED else seeds[1]
    padding = [_value(each) for each in tf.nest.flatten(kept.get("_padding_values"))]
    is_one_number = len(padding) == 1 and type(padding[0]) in (int, float)
    # The default is a zero or an empty string for each part of the element.
    found["padding_values"] = (padding[0] if is_one_number else padding) if any(padding) else None
    return {name: value for name, value in found.items() if value is not None}


def tensor_count(spec: tf.TypeSpec) -> int:
    """Return how many tensors a stage's function takes for one part of an element."""
    return len(spec._flat_tensor_specs)


def is_wrapper(dataset: tf.data.Dataset) -> bool:
    """True for a stage that exists only in Python."""
    return any(each._variant_tensor is dataset._variant_tensor for each in dataset._inputs())


def generator_of(dataset: tf.data.Dataset) -> Any:
    """Return the function that `from_generator` was given, if it made this stage, or else None."""
    for function in (each._func for each in dataset._functions()):
        if getattr(function, "__qualname__", "") == "_from_generator.<locals>.flat_map_fn":
            ending = inspect.getclosurevars(function).nonlocals["finalize_fn"]
            return inspect.getclosurevars(ending).nonlocals["generator_state"]._generator
    return None


def callback_of(token: str) -> Any:
    """Return the function that an op of `tf.numpy_function` or `tf.py_function` calls."""
    from tensorflow.python.ops import script_ops

    function = script_ops._py_funcs._funcs.get(token, object())
    function = function._func if isinstance(function, script_ops.EagerFunc) else function
    # TensorFlow's own wrappers turn AutoGraph off. A decorator of the user's may keep state.
    return inspect.unwrap(function, stop=lambda each: not hasattr(each, "autograph_info__"))


def is_stateful(op_type: str) -> bool:
    """True if TensorFlow marks this type of op as having state. A function's name is no type."""
    from tensorflow.python.framework import op_def_registry

    return bool(getattr(op_def_registry.get(op_type), "is_stateful", False))


def parts_of_iterator(iterator: Any) -> tuple[tf.data.Dataset | None, Any]:
    """Return an iterator's dataset, and the tensor that stands for it in a call of a graph."""
    return getattr(iterator, "_dataset", None), iterator._iterator_resource


def model_of(iterator: Any) -> Any:
    """Return an iterator's counters. None in TensorFlow 2.16, or without autotuning."""
    try:
        return tf.data.experimental.get_model_proto(iterator)
    except (AttributeError, tf.errors.OpError):
        return None


def on_new_stage(listener: Callable[[Any], None]) -> hooks.Undo:
    """Call the listener with each new dataset."""
    from tensorflow.python.data.ops.dataset_ops import DatasetV2

    return hooks.after(DatasetV2, "__init__", lambda _, stage, *_args, **_kwargs: listener(stage))


def _value(setting: Any) -> Any:
    if isinstance(setting, tf.Tensor):
        setting = tf.get_static_value(setting)
    setting = setting.tolist() if hasattr(setting, "tolist") else setting
    if isinstance(setting, bytes):
        return setting.decode(errors="replace")
    return setting if isinstance(setting, int | float | str | list) else None
