"""Looks at the user's Python objects without running any of their code."""

from __future__ import annotations

import ast
import contextlib
import inspect
import operator
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

from graphlens.source.reads import Access
from graphlens.tf_internal.wrappers import dataset_function, method_owner, unwrapped

UNKNOWN: Any = object()

_MOST_WRAPPERS = 32
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class UnwrappedCallable(NamedTuple):
    """The Python function behind a callable, and the object that it is bound to."""

    # A plain Python function, or None.
    function: Any
    # The instance, for a method or a callable object.
    owner: Any = None
    # Whether `tf.function` decorates the method in its class.
    is_decorated_method: bool = False


def unwrap(function: Any) -> UnwrappedCallable:
    """Find the Python function behind decorators, bound methods and callable objects."""
    owner, is_decorated = None, False
    for _ in range(_MOST_WRAPPERS):
        kind = type(function)
        own = vars(function) if kind is FunctionType else {}
        if kind is MethodType:
            owner = method_owner(function.__self__)
            is_decorated, function = owner is not function.__self__, function.__func__
        elif (inner := own.get("__original_wrapped__", own.get("__wrapped__"))) is not None:
            function = inner
        elif kind is FunctionType:
            return UnwrappedCallable(function, owner, is_decorated)
        else:
            # A Keras layer's own code is in `call`.
            methods = (inspect.getattr_static(kind, name, None) for name in ("call", "__call__"))
            owner, function = function, next((m for m in methods if type(m) is FunctionType), None)
            if function is None:
                break
    return UnwrappedCallable(None, owner)


def users_callable(python_function: Any) -> UnwrappedCallable:
    """Return what TensorFlow is tracing, without its own wrappers or those of `tf.data`."""
    target = unwrap(python_function)
    function = target.function
    mapped = dataset_function(closure(function)) if function else None
    return target if mapped is None else unwrap(mapped)


def runs_later(function: Any) -> bool:
    """True for a `@tf.py_function` or `@tf.numpy_function`, which runs with the graph."""
    return type(function) is FunctionType and function.__code__.co_filename.endswith(
        "script_ops.py"
    )


def closure(function: FunctionType) -> dict[str, Any]:
    """Return the variables that a function takes from the functions around it, by name."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # The enclosing function may not have set the name yet.
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def compared(how: ast.cmpop, left: Any, right: Any) -> bool | None:
    """Evaluate a comparison. Return None if that could run the user's code."""
    if left is UNKNOWN or right is UNKNOWN:
        return None
    if isinstance(how, ast.Is | ast.IsNot):
        return (left is right) == isinstance(how, ast.Is)
    kinds = {type(left), type(right)}
    is_plain = kinds <= {bool, int, float} or kinds == {str}
    return _COMPARISONS[type(how)](left, right) if is_plain and type(how) in _COMPARISONS else None


def take(value: Any, step: Access) -> Any:
    """Return one attribute or item, or UNKNOWN if getting it would run the user's code."""
    try:
        if step.is_item:
            value = unwrapped(value)
            container: Any = next(
                kind for kind in (dict, list, tuple) if issubclass(type(value), kind)
            )
            return container.__getitem__(value, step.key)
        name = str(step.key)
        found = inspect.getattr_static(value, name)
        if issubclass(type(value), tuple) and name in getattr(type(value), "_fields", ()):
            return found.__get__(value)
        if type(found) is MemberDescriptorType:
            return found.__get__(value)
    except (AttributeError, LookupError, StopIteration, TypeError):
        return UNKNOWN
    if type(found) is staticmethod:
        return found.__func__
    if type(found) is FunctionType and found is inspect.getattr_static(type(value), name, None):
        return MethodType(found, value)
    return UNKNOWN if isinstance(found, property) else found
