"""Describes Keras layers and optimizers as plain data, without running any of the user's code."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from graphlens.graphdef.attributes import tensor_type
from graphlens.ir import layer_names
from graphlens.ir.model import Layer, Operation, Variable
from graphlens.source import layer_lines, literals, user_code
from graphlens.tf_internal.wrappers import (
    is_keras_class,
    keras_base,
    keras_operations,
    keras_regularized_weights,
    keras_setting,
    keras_sublayers,
    keras_weights,
    unwrapped,
)

_LONGEST_SETTING = 80
_MOST_ITEMS = 8
_EQUATION = re.compile(r"[a-zA-Z.]+,[a-zA-Z.]+->[a-zA-Z.]+")
_CONTAINERS = ("Sequential", "Functional")
_IMPLICIT = ("InputLayer", "TFOpLambda", "SlicingOpLambda", "InstanceMethod", "InstanceProperty")


class LayerDescription:
    """Describes layers and optimizers, and gives each of their variables a unique path.

    `roots` has the outermost layers and optimizers, each with the Python name that holds it.
    """

    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        # By the id of the TensorFlow variable.
        self.paths: dict[int, str] = {}
        self._taken: set[str] = set()
        self._layers: dict[int, Layer] = {}
        self._open: set[int] = set()
        self.layers = tuple([self._describe(root, holder, "") for holder, root in roots])

    def _describe(self, layer: Any, holder: str, around: str) -> Layer:
        if id(layer) not in self._layers:
            self._open.add(id(layer))
            kind, name = type(layer), str(keras_setting(layer, "name") or "")
            is_generated = layer_names.is_generated(name, kind.__name__)
            title = holder if holder and is_generated else name
            parameters, keywords = _parameters(kind)
            has_user_call = _has_user_call(kind)
            holders = {} if is_keras_class(kind) else dict(_holders(layer))
            path = f"{around}{title}/"
            self._layers[id(layer)] = Layer(
                name,
                title,
                kind.__name__,
                tuple(_config(layer, (*parameters, *keywords))),
                tuple([self._weight(*each, path) for each in keras_weights(layer)]),
                tuple(
                    self._describe(each, holders.get(id(each), ""), path)
                    for each in keras_sublayers(layer)
                    if id(each) not in self._open
                ),
                keras_base(kind) == "optimizer",
                source=layer_lines.of(layer),
                parameters=parameters,
                has_generated_name=is_generated,
                has_user_call=has_user_call,
                is_container=not has_user_call and _derives_from(kind, _CONTAINERS),
                is_implicit=_derives_from(kind, _IMPLICIT),
                operations=tuple(_operations(layer)),
                regularized=tuple(
                    self.paths.get(id(unwrapped(each)), "")
                    for each in keras_regularized_weights(layer)
                ),
            )
            self._open.discard(id(layer))
        return self._layers[id(layer)]

    def _weight(self, path: str, variable: Any, around: str) -> Variable:
        if id(variable) not in self.paths:
            # Two models can use the same names for their layers.
            own = candidate = around + path.rpartition("/")[2] if path in self._taken else path
            number = 1
            while candidate in self._taken:
                number += 1
                candidate = f"{own} ({number})"
            self._taken.add(candidate)
            self.paths[id(variable)] = candidate
        return Variable(self.paths[id(variable)], tensor_type(variable.dtype, variable.shape))


def _holders(layer: Any) -> Iterator[tuple[int, str]]:
    for name, wrapped in vars(layer).items():
        if name.startswith("_"):
            continue
        value = unwrapped(wrapped)
        if issubclass(type(value), list):
            yield from ((id(each), f"{name}[{i}]") for i, each in enumerate(list.__iter__(value)))
        elif issubclass(type(value), dict):
            items = ((k, v) for k, v in dict.items(value) if type(k) is str and keras_base(type(v)))
            yield from ((id(each), literals.shown_name(key)) for key, each in items)
        else:
            yield id(value), name


def _derives_from(kind: type, names: tuple[str, ...]) -> bool:
    return any(base.__name__ in names and is_keras_class(base) for base in kind.__mro__)


def _code(kind: type, method: str) -> CodeType | None:
    found = inspect.unwrap(inspect.getattr_static(kind, method, None))
    return found.__code__ if type(found) is FunctionType else None


def _operations(model: Any) -> Iterator[Operation]:
    for each in keras_operations(model):
        if code := _code(type(each), "call"):
            last = max(line or 0 for _, _, line in code.co_lines())
            lines = range(code.co_firstlineno, last + 1)
            yield Operation(type(each).__name__, code.co_filename, lines, layer_lines.of(each))


def _has_user_call(kind: type) -> bool:
    code = _code(kind, "call")
    return code is not None and user_code.is_users(code.co_filename)


def _parameters(kind: type) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of the constructor's positional and keyword-only parameters."""
    if (code := _code(kind, "__init__")) is None:
        return (), ()
    names, count = code.co_varnames, code.co_argcount
    return names[1:count], names[count : count + code.co_kwonlyargcount]


def _config(layer: Any, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """Yield the arguments that the layer kept. Calling `get_config` could run user code."""
    for name in names:
        if name != "name" and (value := _plain(keras_setting(layer, name))) is not None:
            yield name, value


def _plain(wrapped: Any, may_nest: bool = True) -> Any:
    value = unwrapped(wrapped)
    kind = type(value)
    if kind in (bool, int, float):
        return value
    if kind is str:
        is_keras_own = _keras_source().has_string(value) or _EQUATION.fullmatch(value)
        is_shown = is_keras_own or literals.is_literal(value)
        return value[:_LONGEST_SETTING] if is_shown else literals.HIDDEN_STRING
    if kind is FunctionType:
        return value.__name__
    if may_nest and kind in (list, tuple) and 0 < len(value) <= _MOST_ITEMS:
        items = tuple(_plain(each, may_nest=False) for each in value)
        if all(type(each) is float for each in items):
            # Such a list may have been computed from data, as a mean or a bin's boundaries are.
            # Keras turns a factor into the range from its negative.
            written = items[-1:] if len(items) == 2 and not sum(items) else items
            is_shown = literals.is_in_a_model_file() or literals.users_source().has_numbers(written)
            return items if is_shown else "<values>"
        return None if None in items else items
    return kind.__name__ if keras_base(kind) == "setting" else None


@functools.cache
def _keras_source() -> literals.SourceText:
    """Return the source of Keras's layers, which spells out their options, such as "same"."""
    modules = (module for name, module in list(sys.modules.items()) if "keras.src.layers." in name)
    return literals.SourceText.of_libraries(vars(each).get("__file__") or "" for each in modules)
