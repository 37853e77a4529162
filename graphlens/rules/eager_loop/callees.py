"""Finds the user's function that a call runs, and the values of its parameters."""

from __future__ import annotations

import ast
import inspect
from types import FunctionType, MethodType
from typing import Any

import tensorflow as tf

from graphlens.rules.eager_loop import values
from graphlens.rules.eager_loop.values import Made, Value
from graphlens.source import syntax, user_code
from graphlens.tf_internal.functions import function_class


def users_function(callee: Any) -> FunctionType | MethodType | None:
    """Return the user's function or method that this call runs at once, if there is one."""
    owner, function = (
        (callee.__self__, callee.__func__) if type(callee) is MethodType else (None, callee)
    )
    if is_compiled(function):
        if not tf.config.functions_run_eagerly():
            return None
        function = function.python_function  # type: ignore[union-attr]
    elif not (inspect.isroutine(function) or isinstance(function, type)):
        owner, function = function, inspect.getattr_static(type(function), "__call__", None)
    if type(function) is not FunctionType or not user_code.is_users(function.__code__.co_filename):
        return None
    return function if owner is None else MethodType(function, owner)


def is_compiled(value: Any) -> bool:
    """True for a `tf.function`."""
    return type(value) is function_class()


def bound(
    function: Any, node: syntax.Definition, args: list[Value], rest: Value | None
) -> dict[str, Value]:
    """Return each parameter's value, from the positional arguments, `rest` or its default."""
    names = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
    defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
    defaults |= function.__kwdefaults__ or {}
    given = {each.arg: rest or Made.OTHER for each in syntax.every(node.args, ast.arg)}
    given |= {} if rest else {k: values.live(v) for k, v in defaults.items()}
    given |= zip(names, args, strict=False)
    return given
