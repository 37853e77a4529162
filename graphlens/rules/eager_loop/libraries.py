"""Says what a call of a library's function would do while a function is traced."""

from __future__ import annotations

import builtins
import re
from collections.abc import Sequence
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple

from graphlens.rules.eager_loop import values
from graphlens.rules.eager_loop.values import Array, Live, Made, Value

NEEDS_VALUES = "needs the values of a tensor"
HAS_EFFECT = "would run only once, while tracing"
RANDOM = "draws other random numbers in a graph, also with a seed"

_GRAPH_PACKAGES = ("tensorflow", "keras", "tf_keras", "tensorflow_probability")
_EAGER_ONLY = re.compile(
    r"numpy|item|tolist|fit|evaluate|predict|\w+_on_batch|[gs]et_(weights|value)|(save|load)\w*"
    r"|restore|summary|compile|build|executing_eagerly|convert_to_numpy|to_categorical"
    r"|set_(random_)?seed|add_weight"
)
_EAGER_MODULES = re.compile(r"tensorflow\.python\.(data|checkpoint|lib)\.|.*\.callbacks\b")
_UNSURE = re.compile(r".*(summary|script_ops)")
_HOLDS_VARIABLES = ("Variable", "Layer", "BaseOptimizer", "_BaseOptimizer", "Metric", "Generator")
_GIVES_SEVERAL = re.compile(r"gradient|split|unstack|clip_by_global_norm|flatten|\w*_structure")
_REARRANGES = ("zip", "enumerate", "list", "tuple", "dict", "reversed", "super", "slice", "map")
_ON_NUMBERS = (
    "range",
    "int",
    "float",
    "bool",
    "str",
    "min",
    "max",
    "round",
    "sorted",
    "any",
    "all",
)
_READS = ("items", "keys", "values", "get", "copy", "format", "index", "count")


class Outcome(NamedTuple):
    """Holds a call's result, with why it cannot or may not stay the same in a graph."""

    value: Value
    obstacle: str = ""
    risk: str = ""


def is_for_graphs(value: Any) -> bool:
    """True for a module, a function, a class or an object of TensorFlow or Keras."""
    return values.module_of(value).partition(".")[0] in _GRAPH_PACKAGES


def needs_eager(name: str) -> bool:
    """True for a method of a tensor or of a Keras object that works only outside a graph."""
    return bool(_EAGER_ONLY.fullmatch(name))


def result_of(name: str) -> Made:
    """Return what a function of TensorFlow or Keras gives."""
    return Made.OTHER if _GIVES_SEVERAL.fullmatch(name) else Made.TENSOR


def call(callee: Any, name: str, given: Sequence[Value]) -> Outcome:
    """Return the outcome of a call of anything but the user's own functions."""
    module, is_class = values.module_of(callee), isinstance(callee, type)
    is_constant = all(map(values.is_python, given))
    if is_class and issubclass(callee, tuple):
        return Outcome(Made.PYTHON if is_constant else Made.OTHER)
    if is_class and any(each.__name__ in _HOLDS_VARIABLES for each in callee.__mro__):
        return Outcome(Made.OTHER, "makes a new layer or variable at each call")
    if is_for_graphs(callee) or any(map(is_for_graphs, type(callee).__mro__)):
        if needs_eager(name) or _EAGER_MODULES.match(module):
            return Outcome(Made.OTHER, "works only outside a graph")
        is_random = module.startswith("tensorflow.") and name.startswith(("random_", "dropout"))
        is_random = is_random or module.endswith(".random_ops")
        risk = (
            RANDOM if is_random else "may work differently in a graph" * bool(_UNSURE.match(module))
        )
        return Outcome(Made.OTHER if is_class else result_of(name), risk=risk)
    if getattr(builtins, name, None) is callee:
        return _builtin(name, given, is_constant)
    holder = callee.__self__ if type(callee) in (MethodType, BuiltinMethodType) else None
    if "random" in module or "random" in values.module_of(holder):
        return Outcome(Made.PYTHON, "would draw its numbers only once, while tracing")
    if module.partition(".")[0] in ("numpy", "math"):
        return Outcome(Made.PYTHON, "" if is_constant else NEEDS_VALUES)
    return Outcome(Made.OTHER, HAS_EFFECT)


def method(holder: Live, name: str) -> Outcome | None:
    """Return the outcome of a method of a list, a dict, a string or an array, or None."""
    kinds = {values.module_of(type(each)) for each in holder.objects if not callable(each)}
    has_items = any(map(values.items_of, holder.objects))
    is_plain = all(isinstance(e, list | tuple | dict | str | set) for e in holder.objects)
    if kinds == {"numpy"} and name not in ("fill", "sort", "put", "resize", "tofile"):
        return Outcome(Made.PYTHON)
    if not is_plain:
        return None
    if name not in _READS:
        return Outcome(Made.OTHER, HAS_EFFECT)
    if name == "get" and has_items:
        return Outcome(values.item_of(holder))
    return Outcome(holder if has_items and name == "values" else Made.OTHER)


def _builtin(name: str, given: Sequence[Value], is_constant: bool) -> Outcome:
    if name in ("len", "isinstance", "hasattr"):
        asks_type = name != "len" and isinstance(given[0], Array)
        return Outcome(Made.PYTHON, "would see a tensor in place of an array" * asks_type)
    if name in _REARRANGES:
        return Outcome(Made.OTHER)
    if name in ("sum", "abs"):
        return Outcome(Made.PYTHON if is_constant else Made.TENSOR)
    if name in _ON_NUMBERS:
        return Outcome(Made.PYTHON, "" if is_constant else NEEDS_VALUES)
    return Outcome(Made.OTHER, HAS_EFFECT)
