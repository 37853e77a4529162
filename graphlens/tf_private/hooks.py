"""The methods of TensorFlow's that a recording listens at."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

Undo = Callable[[], None]


def wrap(owner: Any, name: str, make: Callable[[Any], Callable[..., Any]]) -> Undo:
    """`make` takes the method and gives what stands in for it."""
    return _replace(owner, name, lambda original: functools.wraps(original)(make(original)))


def _replace(owner: Any, name: str, make: Callable[[Any], Any]) -> Undo:
    original, was_own = getattr(owner, name), name in vars(owner)
    wrapper = make(original)
    setattr(owner, name, wrapper)

    def undo() -> None:
        # If another tool has wrapped ours since, ours has to stay.
        if vars(owner).get(name) is wrapper:
            setattr(owner, name, original) if was_own else delattr(owner, name)

    return undo


def hear_ops(listener: Callable[[Any], None]) -> Undo:
    """Calls it with each new op of a function. The op has its stack by then, without us in it."""
    from tensorflow.python.framework.func_graph import FuncGraph

    def make(finish: Any) -> Callable[..., Any]:
        def finish_and_tell(graph: Any, op: Any, *args: Any, **kwargs: Any) -> None:
            finish(graph, op, *args, **kwargs)
            listener(op)

        return finish_and_tell

    return wrap(FuncGraph, "_create_op_helper", make)


def hear_eager_calls(listener: Callable[[], None]) -> Undo:
    """Calls it when `run_functions_eagerly` keeps a function from being traced."""
    from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

    def make(original: property) -> Any:
        def is_eager(function: Any) -> Any:
            if answer := original.__get__(function):
                listener()
            return answer

        return property(is_eager)

    return _replace(Function, "_run_functions_eagerly", make)


def wrap_calls(make: Callable[[Any], Callable[..., Any]]) -> Undo:
    """Every call of a graph goes through this method of its concrete function."""
    from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

    return wrap(ConcreteFunction, "_call_flat", make)


def wrap_elements(make: Callable[[Any], Callable[..., Any]]) -> Undo:
    """Every element of a dataset comes from this method of its iterator."""
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator

    return wrap(OwnedIterator, "_next_internal", make)


def wrap_new_variables(make: Callable[[Any], Callable[..., Any]]) -> Undo:
    from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable

    return wrap(BaseResourceVariable, "__init__", make)
