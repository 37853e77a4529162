"""Checks arguments against a traced function's signature, and turns them into its flat inputs."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.capture import trace_types
from graphlens.errors import InputError
from graphlens.graphdef.attributes import tensor_type
from graphlens.ir.graph_entry import RuntimeHandle
from graphlens.tf_internal import graph_building as private

_Parameter = inspect.Parameter


class Signature:
    """Describes a traced function's arguments. Those without tensors are fixed, and optional."""

    def __init__(self, live: RuntimeHandle, name: str) -> None:
        self._concrete = concrete = live.concrete
        self._name = name
        declared = concrete.function_type.parameters
        self._types = {key: parameter.type_constraint for key, parameter in declared.items()}
        self._options = dict(live.options)
        self._described = {key: private.described(kind) for key, kind in self._types.items()}
        self._described |= self._options
        self._fixed = {k: v for k, v in self._described.items() if not _specs_in(v)}
        by_keyword = [k for k, each in declared.items() if each.kind is each.KEYWORD_ONLY]
        # An input_signature covers only the first arguments, and none that is keyword-only.
        order = [key for key in self._types if key not in by_keyword or key not in self._fixed]
        order += [key for key in self._described if key not in order]
        last = max((i for i, key in enumerate(order) if key not in self._fixed), default=-1)
        self._required = order[: last + 1]
        self.python = inspect.Signature(
            [
                _Parameter(
                    key,
                    _Parameter.POSITIONAL_OR_KEYWORD,
                    default=_Parameter.empty if key in self._required else self._fixed[key],
                )
                for key in order
            ]
        )

    @property
    def input_signature(self) -> list[Any] | None:
        """Return the `input_signature`, or None if one cannot describe these arguments."""
        specs = [self._described[key] for key in self._required]
        leaves = tf.nest.flatten(specs)
        parts = tf.nest.flatten(specs, expand_composites=True)
        is_plain = all(isinstance(leaf, tf.TypeSpec) for leaf in leaves) and all(
            isinstance(part, tf.TensorSpec) and part.dtype != tf.resource for part in parts
        )
        return specs if is_plain else None

    @property
    def examples(self) -> list[Any]:
        """Return arguments for `get_concrete_function` that give exactly the traced types."""
        return [_OfType(self._types[key]) for key in self._required]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        """Match arguments to parameters. As Keras does, cast a model's inputs to its own dtypes."""
        try:
            bound = self.python.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise self._mismatch(str(error)) from None
        for key, value in bound.arguments.items() if self._options else ():
            specs, leaves = tf.nest.flatten(self._described[key]), tf.nest.flatten(value)
            if key in self._types and len(specs) == len(leaves):
                cast = list(map(_cast_to_spec, specs, leaves))
                bound.arguments[key] = tf.nest.pack_sequence_as(value, cast)
        return bound

    def flat_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[tf.Tensor]:
        """Return the arguments as flat tensors, or raise an error if they do not fit."""
        given = self._fixed | self.bind(args, kwargs).arguments
        if missing := [key for key in self._types if key not in given]:
            raise self._mismatch(f"no value is given for `{missing[0]}`")
        for key, value in self._options.items():
            if given[key] is not value and not np.array_equal(given[key], value):
                raise self._mismatch(f"`{key}` was {value!r} in the trace, and cannot change")
        arguments = {key: self._cast(key, given[key]) for key in self._types}
        return private.flat_inputs(self._concrete, arguments)

    def _cast(self, key: str, value: Any) -> Any:
        wanted = self._described[key]
        if _specs_in(value):
            raise InputError(f"`{key}` is a spec, which holds no values. Pass tensors or arrays.")
        try:
            _refuse_lossy(wanted, value)
            return private.cast(self._types[key], value)
        except (TypeError, ValueError, AssertionError, AttributeError, tf.errors.OpError):
            raise self._mismatch(
                f"`{key}` was {_describe(wanted)} in the trace, and is {_describe(value)} here"
            ) from None

    def _mismatch(self, problem: str) -> InputError:
        return InputError(
            f"The inputs do not fit the graph of '{self._name}': {problem}. Pass inputs like those "
            "it was traced with, or trace it with these: graphlens.trace(model, *inputs)."
        )


class _OfType:
    def __init__(self, trace_type: Any) -> None:
        self._type = trace_type

    def __tf_tracing_type__(self, context: Any) -> Any:
        for spec in _specs_in(private.described(self._type)):
            private.note_variable(context, spec)
        return self._type


def _specs_in(value: Any) -> list[tf.TypeSpec]:
    return [leaf for leaf in tf.nest.flatten(value) if isinstance(leaf, tf.TypeSpec)]


def _cast_to_spec(spec: Any, value: Any) -> Any:
    """Cast a tensor whose dtype differs from the spec's only in size, such as int64 for int32."""
    if not isinstance(spec, tf.TensorSpec) or not isinstance(value, tf.Tensor):
        return value
    kinds = [(each.dtype.is_integer, each.dtype.is_floating) for each in (spec, value)]
    is_other_width = spec.dtype != value.dtype and kinds[0] == kinds[1] and any(kinds[0])
    return tf.cast(value, spec.dtype) if is_other_width else value


def _refuse_lossy(wanted: Any, value: Any) -> None:
    """Raise TypeError for NumPy floats given as integers. TensorFlow would silently cut them."""
    for spec, leaf in zip(tf.nest.flatten(wanted), tf.nest.flatten(value), strict=False):
        is_integer = isinstance(spec, tf.TensorSpec) and spec.dtype.is_integer
        if is_integer and isinstance(leaf, np.ndarray) and leaf.dtype.kind in "fc":
            raise TypeError


def _describe(value: Any) -> str:
    if isinstance(value, Mapping):
        parts = [f"{key!r}: {_describe(each)}" for key, each in value.items()]
    elif isinstance(value, list | tuple):
        parts = [_describe(each) for each in value[:9]]
    elif hasattr(value, "dtype") and hasattr(value, "shape"):
        shape = tf.TensorShape(value.shape)
        is_numpy = isinstance(value.dtype, np.dtype)
        held = tensor_type(tf.float32 if is_numpy else tf.as_dtype(value.dtype), shape)
        return str(held._replace(dtype=value.dtype.name) if is_numpy else held)
    else:
        return str(trace_types.of_python(value))
    inside = ", ".join(parts[:8] + ["…"] * (len(parts) > 8))
    return f"{{{inside}}}" if isinstance(value, Mapping) else f"[{inside}]"
