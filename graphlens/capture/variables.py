"""Names the variables that a trace captured or was passed."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import tensorflow as tf

from graphlens.capture import python_objects
from graphlens.capture.layers import LayerDescription
from graphlens.graphdef.attributes import dtype_name, shape_of, tensor_type
from graphlens.graphdef.raw import Captures
from graphlens.graphdef.resources import DEFAULT_NAME
from graphlens.ir.constants import UNKNOWN_TYPE, TensorType
from graphlens.ir.layer_names import unnumbered
from graphlens.ir.model import Variable
from graphlens.source import literals
from graphlens.tf_internal.graphs import (
    handle_contents,
    handle_name,
    live_variables,
    variable_handles,
)
from graphlens.tf_internal.wrappers import keras_base, keras_setting, unwrapped

# The search runs while the user waits for a trace.
_MOST_OBJECTS = 500
_MOST_PARTS = 64
_START_NAMES = "_graphlens_names"


def captured(
    graph: tf.Graph, python_function: Any = None, arguments: Mapping[str, Any] | None = None
) -> Captures:
    """Describe what a graph takes from outside, by the name of each placeholder.

    A variable is called by its Keras path, its own name or its Python name.
    """
    variables = live_variables(graph)
    by_handle = {id(h): each for each in variables for h in variable_handles(each)}
    unnamed = {id(each) for each in variables if DEFAULT_NAME.fullmatch(_path(each.name))}
    names = _python_names(unnamed, python_function, arguments or {}) if unnamed else {}
    found = Captures()
    roots = _keras_objects(python_function, arguments or {})
    if roots and not variables and _START_NAMES not in getattr(python_function, "__dict__", ()):
        roots = _called(roots, graph)
    description = LayerDescription(roots)
    found.layers, names = description.layers, description.paths | names
    for outer, inner in getattr(graph, "captures", ()):
        if inner.op.type != "Placeholder":
            continue
        variable = by_handle.get(id(outer))
        if variable is not None:
            path = names.get(id(variable), _path(variable.name))
            found[inner.op.name] = Variable(path, tensor_type(variable.dtype, variable.shape))
        elif outer.dtype == tf.resource and (name := handle_name(outer)):
            found[inner.op.name] = Variable(_path(name), _held_type(inner) or UNKNOWN_TYPE)
        else:
            found[inner.op.name] = None
    for argument in getattr(graph, "inputs", ()):
        is_passed = argument.dtype == tf.resource and argument.op.name not in found
        if is_passed and (held := _held_type(argument)):
            found[argument.op.name] = Variable(argument.op.name, held)
    return found


def _held_type(handle: tf.Tensor) -> TensorType | None:
    held = handle_contents(handle)
    return TensorType(dtype_name(held.dtype), shape_of(held.shape)) if held else None


def introduce(function: Any, names: Sequence[tuple[str, Any]]) -> None:
    """Set the names from which the search for variables starts, for a wrapper of our own."""
    vars(function)[_START_NAMES] = names


def _path(name: str) -> str:
    return name.removesuffix(":0")


def _keras_objects(function: Any, arguments: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return the outermost layers and optimizers that the function can reach, with their names."""
    pending = collections.deque(itertools.chain(arguments.items(), _visible_names(function)))
    found = []
    seen: set[int] = set()
    while pending and len(seen) < _MOST_OBJECTS:
        name, wrapped = pending.popleft()
        value = unwrapped(wrapped)
        if id(value) in seen:
            continue
        seen.add(id(value))
        if keras_base(type(value)) in ("layer", "optimizer"):
            found.append(("model" if name == "self" else name.rpartition(".")[2], value))
            own = vars(value).items()
            pending.extend(each for each in own if keras_base(type(each[1])) == "optimizer")
        elif issubclass(type(value), tf.types.experimental.GenericFunction):
            pending.extend(_visible_names(value.python_function))
        else:
            pending.extend(itertools.islice(_parts(name, value), _MOST_PARTS))
    return found


def _called(roots: list[tuple[str, Any]], graph: tf.Graph) -> list[tuple[str, Any]]:
    """Return the layers that left a name scope in the graph, or may have in one that it calls."""
    ops = graph.get_operations()
    if any(op.type.endswith("PartitionedCall") for op in ops):
        return roots
    scopes = {scope for op in ops for scope in op.name.split("/")[:-1]}
    scopes |= set(map(unnumbered, scopes))
    return [each for each in roots if keras_setting(each[1], "name") in scopes]


def _python_names(wanted: set[int], function: Any, arguments: Mapping[str, Any]) -> dict[int, str]:
    """Find a Python name for each wanted object, from the function's names through attributes."""
    pending = collections.deque(itertools.chain(arguments.items(), _visible_names(function)))
    names: dict[int, str] = {}
    seen: set[int] = set()
    while pending and len(names) < len(wanted) and len(seen) < _MOST_OBJECTS:
        name, wrapped = pending.popleft()
        value = unwrapped(wrapped)
        if id(value) not in seen:
            seen.add(id(value))
            if id(value) in wanted:
                names[id(value)] = name.removeprefix("self.")
            else:
                pending.extend(itertools.islice(_parts(name, value), _MOST_PARTS))
    return names


def _visible_names(callable_object: Any) -> Iterator[tuple[str, Any]]:
    function, owner, _ = python_objects.unwrap(callable_object)
    yield "self", owner
    if function is not None and _START_NAMES in vars(function):
        yield from vars(function)[_START_NAMES]
    elif function is not None:
        yield from python_objects.closure(function).items()
        names = function.__globals__
        yield from ((name, names[name]) for name in _used(function.__code__) if name in names)


def _used(code: CodeType) -> Iterator[str]:
    """Yield the global names of a function, and of the functions and comprehensions in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _used(constant)


def _may_hold(value: Any) -> bool:
    return type(value) not in (bool, int, float, str, bytes)


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, (list, tuple)):
        items = list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value)
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(items))
    elif issubclass(kind, dict):
        items = ((k, v) for k, v in dict.items(value) if type(k) is str)
        yield from ((f"{name}.{literals.shown_name(k)}", v) for k, v in items if _may_hold(v))
    elif kind is FunctionType:
        yield from _visible_names(value)
    elif not issubclass(kind, (ModuleType, type, tf.Tensor, tf.Variable)):
        try:
            attributes = object.__getattribute__(value, "__dict__")
        except (AttributeError, TypeError):
            return
        yield from ((f"{name}.{k}", v) for k, v in attributes.items() if not k.startswith("_"))
