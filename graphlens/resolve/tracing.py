"""Traces a function on request, without adding to the function's own cache of traces."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.capture.registry import function_registry
from graphlens.errors import InputError, optional
from graphlens.ir.graph_entry import RuntimeHandle, StoredGraph
from graphlens.recording.trace_hook import our_traces
from graphlens.resolve import loop_form
from graphlens.tf_internal import MOVED
from graphlens.tf_internal.functions import (
    cached_traces,
    concrete_function,
    copy_of_function,
    hand_over_variables,
    matching_trace,
)
from graphlens.tf_internal.graph_building import share_parameters
from graphlens.tf_internal.graphs import live_variables
from graphlens.tf_internal.loop_form import tracing_options


class TraceResult(NamedTuple):
    """Holds a traced graph, and the objects that are needed to run it."""

    runtime: RuntimeHandle
    graph: StoredGraph


def from_concrete(concrete: Any, python_function: Any = None) -> TraceResult:
    """Return the result for a trace that exists already, without tracing again."""
    graph = function_registry.store_trace(concrete.graph, python_function)
    live = RuntimeHandle(concrete, live_variables(concrete.graph), python=python_function)
    return TraceResult(live, graph)


def is_tf_function(candidate: Any) -> bool:
    """True for a function that `tf.function` made."""
    return issubclass(type(candidate), tf.types.experimental.GenericFunction)


def is_concrete(candidate: Any) -> bool:
    """True for a concrete function, which is one trace of a `tf.function`."""
    return issubclass(type(candidate), tf.types.experimental.ConcreteFunction)


def existing_traces(function: Any) -> list[Any]:
    """Return the concrete functions that the function already has, oldest first."""
    if is_concrete(function):
        return [function]
    try:
        return cached_traces(function) if is_tf_function(function) else []
    except MOVED:
        return []


def needs_no_examples(function: Any) -> bool:
    """True if the function has an input_signature or can be called with no arguments."""
    if is_tf_function(function) and function.input_signature is not None:
        return True
    return _mismatch(function, (), {}) is None


def trace(
    function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any], use_xla: bool = False
) -> TraceResult:
    """Return the function's own trace for these examples, or else a new one in loop form.

    An error in the user's code is raised unchanged. `use_xla` applies to a plain function.
    """
    __tracebackhide__ = True
    if not (args or kwargs):
        if not needs_no_examples(function):
            raise InputError(
                f"'{name}' has no traces and no input_signature. "
                f"{'Call it once, or pass' if is_tf_function(function) else 'Pass'} "
                f"example inputs: graphlens.show({name}, x)."
            )
    elif problem := _mismatch(function, args, kwargs):
        raise InputError(
            f"The example inputs do not fit '{name}': {problem}. Pass them as you would in a "
            f"call: graphlens.show({name}, x, y) for {name}(x, y)."
        )
    if is_tf_function(function):
        existing = matching_trace(function, args, kwargs)
        if existing is not None:
            return from_concrete(existing, function.python_function)
        clone = copy_of_function(function)
        share_parameters(function, clone)
    else:
        clone = tf.function(_wrapped(function), jit_compile=use_xla or None)
    with our_traces():
        concrete = concrete_function(clone, args, kwargs)
    if is_tf_function(function):
        hand_over_variables(clone, function)
    named = clone.python_function, _bound(function, args, kwargs)
    function_registry.store_trace(concrete.graph, *named)
    with optional("The loop form of the cuDNN op"):
        if loops := loop_form.traced(
            concrete, tracing_options(clone, concrete), (args, kwargs), *named
        ):
            return TraceResult(loops[0]._replace(python=named[0]), loops[1])
    return from_concrete(concrete, named[0])


def _wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a decorated function, because `tf.function` would modify its chain of decorators."""
    if not hasattr(function, "_tf_decorator"):
        return function
    return functools.partial(function)


def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function.python_function if is_tf_function(function) else function)
    except (TypeError, ValueError):
        return None


def _mismatch(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> str | None:
    signature = _signature(function)
    if is_tf_function(function) and hasattr(function.python_function, "_tf_decorator"):
        # A decorated method's wrapper hides the fact that `self` is bound.
        signature = getattr(function, "function_type", signature)
    try:
        if signature is not None:
            signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def _bound(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    signature = _signature(function)
    return dict(zip(signature.parameters if signature else (), args, strict=False), **kwargs)
