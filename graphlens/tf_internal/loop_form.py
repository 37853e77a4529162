"""Traces a function again with Keras's recurrent layers as loops, and changes no cache."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from graphlens.tf_internal.calls import wrapping
from graphlens.tf_internal.functions import traces_in

Arguments = tuple[Sequence[Any], Mapping[str, Any]]


def tracing_options(function: Any, concrete: Any) -> Any:
    """Return the options with which a `tf.function` made this trace, or None if it did not."""
    for owner in (function, *getattr(function, "_descriptor_cache", {}).values()):
        cache = getattr(owner, "_function_cache", None)
        if cache is not None and any(each is concrete for each in traces_in(cache)):
            return owner._variable_creation_config
    return None


@contextlib.contextmanager
def argument_specs(concrete: Any) -> Iterator[Arguments]:
    """Yield arguments with which to trace a concrete function again, inside this block."""
    from tensorflow.core.function import trace_type
    from tensorflow.python.framework.func_graph import FuncGraph

    specs = trace_type.InternalPlaceholderContext(unnest_only=True)
    bound = concrete.function_type.placeholder_arguments(specs)
    # A variable's spec leaves a placeholder in the graph around the trace.
    with FuncGraph("outer").as_default():
        yield bound.args, bound.kwargs


def trace_again(
    options: Any, arguments: Arguments, is_reusable: Callable[[Any], bool], use_loops: bool
) -> Any:
    """Return a new trace of the function with these options. With `use_loops`, no layer uses cuDNN.

    Each `tf.function` that this thread calls meanwhile gets a temporary cache, which starts with
    those of its traces that are reusable. A loop in its own cache would cost it cuDNN for good.
    """
    import keras
    from tensorflow.python.eager.polymorphic_function import tracing_compilation

    thread = threading.get_ident()
    caches: dict[Any, Any] = {}

    def run_loop(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        is_loop = use_loops and threading.get_ident() == thread
        return (keras.layers.RNN.inner_loop if is_loop else method)(*args, **kwargs)

    def look_up(method: Callable[..., Any], args: Any, kwargs: Any, tracing_options: Any) -> Any:
        own = tracing_options.function_cache
        if own is not None and threading.get_ident() == thread:
            if own not in caches:
                caches[own] = type(own)()
                for (context, _), each in list(own._primary.items()):
                    if is_reusable(each):
                        caches[own].add(each, context)
            tracing_options = dataclasses.replace(tracing_options, function_cache=caches[own])
        return method(args, kwargs, tracing_options)

    with (
        wrapping(keras.layers.LSTM, "inner_loop", run_loop),
        wrapping(keras.layers.GRU, "inner_loop", run_loop),
        wrapping(tracing_compilation, "_maybe_define_function", look_up),
    ):
        traced = tracing_compilation.trace_function(*arguments, options)
    # TensorFlow empties the graph of a nested function once no cache holds it.
    traced._graphlens_caches = list(caches.values())
    return traced
