"""Reads the details of a trace, and reads and copies the cache of a `tf.function`."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.tf_internal import MOVED

_TRACING = "tensorflow.python.eager.polymorphic_function.tracing_compilation"
_TRACE_PARAMETERS = ["function_type", "type_context", "func_graph", "tracing_options"]


class TraceRequest(NamedTuple):
    """Describes what TensorFlow was asked to trace."""

    name: str
    # The types that are traced, which `reduce_retracing` may have relaxed, and those of the call.
    function_type: Any
    called_type: Any
    python_function: Any
    arguments: dict[str, Any]
    reduces_retracing: bool
    is_compiled: bool
    uses_autograph: bool
    # An object that lives exactly as long as the `tf.function`; None for TensorFlow's helpers.
    owner: Any
    options: Any
    graph: Any
    context: Any


def function_class() -> type:
    """Return the class of a `tf.function`."""
    from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

    return Function  # type: ignore[no-any-return]


def tracing_module() -> ModuleType:
    """Return the module whose function makes each trace. Raise if that function has changed."""
    module = importlib.import_module(_TRACING)
    if list(inspect.signature(module._create_concrete_function).parameters) != _TRACE_PARAMETERS:
        raise TypeError("_create_concrete_function has other parameters")
    return module


def trace_request(args: Sequence[Any], kwargs: dict[str, Any], caller: FrameType) -> TraceRequest:
    """Read the arguments of a call to TensorFlow's function that makes a trace."""
    given = dict(zip(_TRACE_PARAMETERS, args, strict=False), **kwargs)
    options = given["tracing_options"]
    names = caller.f_locals
    return TraceRequest(
        name=options.name,
        function_type=given["function_type"],
        called_type=names.get("lookup_func_type", given["function_type"]),
        python_function=options.python_function,
        arguments=getattr(names.get("bound_args"), "arguments", {}),
        reduces_retracing=bool(options.reduce_retracing),
        is_compiled=bool((options.attributes or {}).get("_XlaMustCompile")),
        uses_autograph=bool(options.autograph),
        owner=options.function_captures,
        options=options,
        graph=given["func_graph"],
        context=names.get("current_func_context"),
    )


def latest_traces(request: TraceRequest) -> Iterator[Any]:
    """Return the concrete functions in the function's cache, newest first."""
    cache = request.options.function_cache
    # An OrderedDict's own iterator hashes each key again, and these keys hash slowly.
    return reversed(dict.values(cache._primary)) if cache is not None else iter(())


def has_one_context(request: TraceRequest) -> bool:
    """True if all traces share this call's context, so that TensorFlow has tried each of them."""
    tables = request.options.function_cache._dispatch_dict
    return len(tables) == 1 and request.context in tables


def fits_another_context(request: TraceRequest) -> bool:
    """True if a trace under another replica, device scope or save context would take this call."""
    cache = request.options.function_cache
    tables = cache._dispatch_dict.items() if cache is not None else ()
    others = (table for context, table in tables if context != request.context)
    return any(request.called_type.is_supertype_of(each) for t in others for each in t.targets)


def unfit_parameters(request: TraceRequest, concrete: Any) -> list[str]:
    """Return the names of the arguments that this trace does not take, as TensorFlow judges it."""
    traced = concrete.function_type.parameters
    return [
        name
        for name, each in request.called_type.parameters.items()
        if name not in traced or not each.is_subtype_of(traced[name])
    ]


def is_second_pass(request: TraceRequest) -> bool:
    """True for the function's first trace in which it may not make variables."""
    scope = request.options.scope_type
    earlier = (context.scope_type for context in request.options.function_cache._dispatch_dict)
    return scope.name == "NO_VARIABLE_CREATION" and scope not in earlier


def is_replica_thread() -> bool:
    """True on a thread that runs one replica, while the thread that called the strategy waits."""
    return type(threading.current_thread()).__name__ == "_MirroredReplicaThread"


def cached_traces(function: Any) -> list[Any]:
    """Return a `tf.function`'s concrete functions, oldest first, without tracing."""
    restored = vars(function).get("concrete_functions")
    if restored:
        return list(restored)
    instances = list(getattr(function, "_descriptor_cache", {}).values())
    return [each for owner in (function, *instances) for each in traces_in(owner._function_cache)]


def traces_in(cache: Any) -> list[Any]:
    """Return a `FunctionCache`'s traces. Its own `values` hashes every variable of every trace."""
    return list(dict.values(cache._primary))


def owner_of(function: Any) -> Any:
    """Return what `TraceRequest.owner` is for a `tf.function`, or None for any other object."""
    is_function = isinstance(function, tf.types.experimental.GenericFunction)
    return vars(function).get("_function_captures") if is_function else None


def is_compiled_whole(concrete: Any) -> bool:
    """True if the function itself has `jit_compile=True`."""
    return _must_compile(concrete._attrs)


def runs_compiled(concrete: Any) -> bool:
    """True if XLA compiles the function, or a function that it calls."""
    called = (each.cached_definition.attr for each in concrete.graph._functions.values())
    return is_compiled_whole(concrete) or any(map(_must_compile, called))


def _must_compile(attributes: Any) -> bool:
    return "_XlaMustCompile" in attributes and bool(attributes["_XlaMustCompile"].b)


def function_name(function: Any) -> str:
    """Return TensorFlow's name for a `tf.function`."""
    return str(getattr(function, "_name", "") or getattr(function, "__name__", "function"))


def matching_trace(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return the trace that was made for exactly these argument types, or None."""
    with contextlib.suppress(*MOVED, ValueError):
        from tensorflow.python.eager.polymorphic_function import function_type_utils as types

        declared = function._function_type
        bound = types.canonicalize_function_inputs(args, kwargs, declared, function._default_values)
        wanted, _ = types.make_canonicalized_monomorphic_type(
            bound.args, bound.kwargs, {}, declared
        )
        for concrete in reversed(traces_in(function._function_cache)):
            if concrete.function_type.parameters == wanted.parameters:
                return concrete
    return None


def copy_of_function(function: Any) -> Any:
    """Return a `tf.function` with the same code and options, and a cache of its own."""
    try:
        return function._clone(function.python_function)
    except MOVED:
        return tf.function(function.python_function, input_signature=function.input_signature)


def concrete_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call `get_concrete_function`, but also allow a new variable that starts from an argument."""
    try:
        return function.get_concrete_function(*args, **kwargs)
    except Exception as error:
        if type(error).__name__ != "UnliftableError":
            raise
    # The first trace sets such variables when it runs, so calls must keep going to that one.
    function._initialises_on_call = True
    function._created_variables = []
    return function._concrete_variable_creation_fn


def hand_over_variables(traced_copy: Any, function: Any) -> None:
    """Make the copy's trace the function's own first trace, if it created variables."""
    state = vars(traced_copy)
    made_variables = state.get("_created_variables") or state.get("_initialises_on_call")
    if not made_variables or getattr(function, "_variable_creation_config", True) is not None:
        return
    for name in (
        "_function_cache",
        "_function_captures",
        "_created_variables",
        "_concrete_variable_creation_fn",
        "_no_variable_creation_config",
        "_variable_creation_config",
    ):
        setattr(function, name, state[name])


def skip_autograph(function: Callable[..., Any]) -> None:
    """Keep AutoGraph from converting this function.

    Unlike `do_not_convert`, this leaves AutoGraph on for the layers that the function calls.
    """
    vars(function)["autograph_info__"] = None
