"""Reads what a `tf.data.Dataset` object keeps of the last stage of its pipeline."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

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


def _value(setting: Any) -> Any:
    if isinstance(setting, tf.Tensor):
        setting = tf.get_static_value(setting)
    setting = setting.tolist() if hasattr(setting, "tolist") else setting
    if isinstance(setting, bytes):
        return setting.decode(errors="replace")
    return setting if isinstance(setting, int | float | str | list) else None
