"""Makes an input_signature from an example, and reads the keys of a traced one."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.errors import InputError
from graphlens.formatting import kind_of
from graphlens.lite import keys
from graphlens.source import literals
from graphlens.tf_internal.graphs import is_imported
from graphlens.tf_internal.wrappers import unwrapped


def spec_like(value: Any) -> Any:
    """Return the same structure with a `TensorSpec` for each tensor, named after its key."""
    __tracebackhide__ = True
    found = list(keys.leaves(value))
    paths = [path for path, _ in found]
    # Without keys, TensorFlow's own names say more: the argument's, and a number.
    names = keys.names(paths) if keys.has_keys(paths) else [None] * len(paths)
    specs = iter([_spec(path, leaf, name) for (path, leaf), name in zip(found, names, strict=True)])
    return _packed(value, specs)


def input_keys(graph: tf.Graph) -> dict[str, str]:
    """Map each placeholder that came in a dict to its key, as the user wrote it."""
    positional, by_keyword = getattr(graph, "structured_input_signature", None) or ((), {})
    labels, is_from_file = [], functools.cache(lambda: is_imported(graph))
    for argument in (*positional, *(by_keyword[name] for name in sorted(by_keyword))):
        for path, leaf in keys.leaves(argument):
            parts = tf.nest.flatten(leaf, expand_composites=True)
            count = sum(isinstance(part, tf.TypeSpec) for part in parts)
            with literals.from_a_model_file(keys.has_keys([path]) and is_from_file()):
                labels += [keys.label(path) if count == 1 else ""] * count
    captured = {id(inner) for _, inner in getattr(graph, "captures", ())}
    inputs = [tensor for tensor in getattr(graph, "inputs", ()) if id(tensor) not in captured]
    # A variable that is passed twice is one input, and then the two no longer line up.
    pairs = zip(inputs, labels, strict=False) if len(inputs) >= len(labels) else ()
    return {tensor.op.name: label for tensor, label in pairs if label}


def _packed(value: Any, specs: Iterator[Any]) -> Any:
    """Return the specs in the structure of `value`, in plain containers.

    A `tf.Module` wraps the containers that are set on it, and would track the specs in them.
    """
    if isinstance(value, Mapping):
        parts = {key: _packed(value[key], specs) for key in sorted(value)}
        return {key: parts[key] for key in value}
    if not isinstance(value, list | tuple):
        return next(specs)
    items = [_packed(part, specs) for part in value]
    if hasattr(value, "_fields"):
        return type(unwrapped(value))(*items)
    return items if isinstance(value, list) else tuple(items)


def _spec(path: keys.Path, leaf: Any, name: str | None) -> tf.TypeSpec:
    if isinstance(leaf, tf.TypeSpec) and not isinstance(leaf, tf.TensorSpec):
        return leaf
    if isinstance(leaf, tf.RaggedTensor | tf.SparseTensor | tf.experimental.ExtensionType):
        return tf.type_spec_from_value(leaf)
    try:
        if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            leaf = tf.convert_to_tensor(leaf)
        is_text = isinstance(leaf.dtype, np.dtype) and leaf.dtype.kind in "OSU"
        return tf.TensorSpec(leaf.shape, tf.string if is_text else leaf.dtype, name)
    except (TypeError, ValueError):
        raise InputError(
            f"{keys.written('value', path)} is {kind_of(leaf)}, which has no TensorSpec. "
            "spec_like() takes tensors, variables, arrays and numbers, in any dicts, lists and "
            "tuples."
        ) from None
