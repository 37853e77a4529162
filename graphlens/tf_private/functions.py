"""The only module that touches TensorFlow's and Keras's private API.

Private modules are imported inside the functions, so that one moved name costs one feature.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import re
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import tensorflow as tf

MOVED = (ImportError, AttributeError, TypeError, KeyError)

_TRACING = "tensorflow.python.eager.polymorphic_function.tracing_compilation"
_HOUSEKEEPING = re.compile(r"tensorflow.python.(saved_model.save|checkpoint.|distribute.)")
_TRACE_PARAMETERS = ["function_type", "type_context", "func_graph", "tracing_options"]


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class TraceRequest(NamedTuple):
    name: str
    # The types that are traced, which `reduce_retracing` may have relaxed, and those of the call.
    function_type: Any
    called_type: Any
    python_function: Any
    arguments: dict[str, Any]
    reduces_retracing: bool
    # An object that lives exactly as long as the `tf.function`; None for TensorFlow's helpers.
    owner: Any
    options: Any
    context: Any


# Seeing traces


def trace_builder() -> Callable[..., Any]:
    """The function that TensorFlow calls on a cache miss. Raises if it is not as we know it."""
    module = importlib.import_module(_TRACING)
    builder: Callable[..., Any] = module._create_concrete_function
    if list(inspect.signature(builder).parameters) != _TRACE_PARAMETERS:
        raise TypeError("_create_concrete_function has other parameters")
    return builder


def set_trace_builder(builder: Callable[..., Any]) -> None:
    vars(importlib.import_module(_TRACING))["_create_concrete_function"] = builder


def trace_request(args: Sequence[Any], kwargs: dict[str, Any], caller: FrameType) -> TraceRequest:
    """Reads the arguments of a call to the trace builder."""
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
        owner=options.function_captures,
        options=options,
        context=names.get("current_func_context"),
    )


def latest_traces(request: TraceRequest) -> Iterator[Any]:
    """The concrete functions in the function's cache, newest first."""
    cache = request.options.function_cache
    # An OrderedDict's own iterator hashes each key again, and these keys hash slowly.
    return reversed(dict.values(cache._primary)) if cache is not None else iter(())


def has_one_context(request: TraceRequest) -> bool:
    """If so, TensorFlow has tried every earlier trace for this call, and none of them fits."""
    tables = request.options.function_cache._dispatch_dict
    return len(tables) == 1 and request.context in tables


def is_second_pass(request: TraceRequest) -> bool:
    """Whether this is the function's first trace in which it may not make variables."""
    scope = request.options.scope_type
    earlier = (context.scope_type for context in request.options.function_cache._dispatch_dict)
    return scope.name == "NO_VARIABLE_CREATION" and scope not in earlier


def is_replica_thread() -> bool:
    """A strategy runs each replica on a thread, while the thread that called it waits."""
    return type(threading.current_thread()).__name__ == "_MirroredReplicaThread"


# Stacks


def current_stack() -> Iterator[Frame]:
    """Innermost first, with AutoGraph's generated files mapped back to their source."""
    from tensorflow.python.util import tf_stack

    mappers = getattr(tf_stack, "_source_mapper_stacks", {})
    if len(mappers.get(threading.get_ident(), ())) == 1:
        # With nothing to map, Python's frames do, and those further out need never be read.
        running: FrameType | None = sys._getframe(1)
        while running:
            yield Frame(running.f_code.co_filename, running.f_lineno, running.f_code.co_name)
            running = running.f_back
        return
    stack = tf_stack.extract_stack()
    for index in reversed(range(len(stack))):
        frame = stack[index]
        yield Frame(frame.filename, frame.lineno, frame.name)


def pack_stacks(ops: Sequence[tf.Operation]) -> bytes:
    """The stack of each op. Interning them in C++ is far faster than reading each frame.

    `op.traceback` must not be kept: it points into the graph without owning it, and once the graph
    is freed it makes a later, unrelated trace fail. A function's `graph_debug_info` is quicker, but
    leaves out TensorFlow's own frames, which tell apart the ops that one line makes.
    """
    from tensorflow.python.util import _tf_stack

    # Its Python subclass would parse the bytes, only for us to serialize them again.
    builder = _tf_stack.GraphDebugInfoBuilder()
    for index, op in enumerate(ops):
        if (stack := op.traceback) is not None:
            builder.AccumulateStackTrace("", str(index), stack)
    return bytes(builder.Build())


def unpack_stacks(packed: bytes, count: int) -> list[tuple[Frame, ...]]:
    """Outermost frame first."""
    from tensorflow.core.framework import graph_debug_info_pb2

    info = graph_debug_info_pb2.GraphDebugInfo.FromString(packed)
    files = list(info.files)
    frames = {k: Frame(files[f.file_index], f.line, f.func) for k, f in info.frames_by_id.items()}
    traces = {k: tuple(map(frames.__getitem__, t.frame_id)) for k, t in info.traces_by_id.items()}
    expanded: list[tuple[Frame, ...]] = [()] * count
    for name, key in info.name_to_trace_id.items():
        expanded[int(name.partition("@")[0])] = traces[key]
    return expanded


def starts_function(frame: Frame) -> bool:
    """Frames inside this one ran while a function or a body was being built."""
    return frame.function == "func_graph_from_py_func"


def builds_dataset_function(frame: Frame) -> bool:
    return frame.file.endswith("structured_function.py")


def does_housekeeping(frame: Frame) -> bool:
    """Saving and distributing trace small functions of TensorFlow's, which no user can avoid."""
    return bool(_HOUSEKEEPING.search(frame.file))


def calls_function(frame: Frame) -> bool:
    return frame.file.endswith("polymorphic_function.py")


def autograph_frames(error: BaseException) -> list[tuple[str, int]]:
    """Where an error was raised in converted code, innermost first."""
    frames = getattr(getattr(error, "ag_error_metadata", None), "translated_stack", ())
    return [(frame.filename, frame.lineno) for frame in frames]


# Graphs


def serialized_node(op: tf.Operation) -> bytes:
    serialized = getattr(op, "_node_def", None)
    return serialized if isinstance(serialized, bytes) else op.node_def.SerializeToString()


def type_key(tensors: Sequence[tf.Tensor]) -> Hashable:
    """Equal for tensors of the same dtypes and shapes, and quicker to get than those."""
    try:
        return tuple([(each._dtype._type_enum, each.shape._dims) for each in tensors])
    except MOVED:
        return object()


def library(graph: tf.Graph) -> dict[str, Any]:
    """Each function in reach: its live graph if it has one, else its FunctionDef."""
    found = {}
    for name, function in list(graph._functions.items()):
        body = getattr(function, "_cached_graph", None)
        # TensorFlow empties the graph of a concrete function that has been collected.
        is_whole = body is not None and body.num_operations() > 0
        found[name] = body if is_whole else function.definition
    return found


def op_definition(op_type: str) -> Any:
    """The OpDef of a registered op type, or None."""
    try:
        from tensorflow.python.framework import op_def_registry

        return op_def_registry.get(op_type)
    except MOVED:
        return None


def function_graph(definition: Any) -> tf.Graph:
    from tensorflow.python.framework import function_def_to_graph

    return function_def_to_graph.function_def_to_graph(definition)


def handle_name(handle: tf.Tensor) -> str:
    return str(getattr(handle, "_name", "") or "")


def handle_contents(handle: tf.Tensor) -> Any:
    """The dtype and shape behind a variable's handle, or None for any other resource."""
    try:
        from tensorflow.python.ops import handle_data_util

        contents = handle_data_util.get_resource_handle_data(handle).shape_and_type
    except MOVED:
        return None
    return contents[0] if len(contents) == 1 else None


def element_spec(spec: tf.TypeSpec) -> Any:
    """What a dataset, an iterator or an optional yields."""
    return getattr(spec, "_element_spec", None)


def component_specs(spec: tf.TypeSpec) -> list[Any]:
    return list(tf.nest.flatten(spec._component_specs))


def variable_handles(variable: Any) -> list[Any]:
    """A distributed variable has a handle on each device."""
    parts = getattr(variable, "_values", None) or [variable]
    return [handle for part in parts if (handle := getattr(part, "_handle", None)) is not None]


# Functions


def cached_traces(function: Any) -> list[Any]:
    """A `tf.function`'s concrete functions, oldest first. Never traces."""
    restored = vars(function).get("concrete_functions")
    if restored:
        return list(restored)
    instances = list(getattr(function, "_descriptor_cache", {}).values())
    return [each for owner in (function, *instances) for each in owner._function_cache.values()]


def function_name(function: Any) -> str:
    return str(getattr(function, "_name", "") or getattr(function, "__name__", "function"))


def matching_trace(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The trace that was made for exactly these argument types, or None."""
    with contextlib.suppress(*MOVED, ValueError):
        from tensorflow.python.eager.polymorphic_function import function_type_utils as types

        declared = function._function_type
        bound = types.canonicalize_function_inputs(args, kwargs, declared, function._default_values)
        wanted, _ = types.make_canonicalized_monomorphic_type(
            bound.args, bound.kwargs, {}, declared
        )
        for concrete in reversed(function._function_cache.values()):
            if concrete.function_type.parameters == wanted.parameters:
                return concrete
    return None


def twin(function: Any) -> Any:
    """A `tf.function` with the same code and options, and a cache of its own."""
    try:
        return function._clone(function.python_function)
    except MOVED:
        return tf.function(function.python_function, input_signature=function.input_signature)


def concrete_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Like `get_concrete_function`, but also where a new variable starts from an argument."""
    try:
        return function.get_concrete_function(*args, **kwargs)
    except Exception as error:
        if type(error).__name__ != "UnliftableError":
            raise
    # The first trace sets such variables when it runs, so calls must keep going to that one.
    function._initialises_on_call = True
    function._created_variables = []
    return function._concrete_variable_creation_fn


def hand_over_variables(traced_twin: Any, function: Any) -> None:
    """If the twin's trace made variables, it becomes the first trace of the function itself."""
    state = vars(traced_twin)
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
    """Unlike `do_not_convert`, leaves AutoGraph on for the layers that the function calls."""
    vars(function)["autograph_info__"] = None


def dataset_function(closure: dict[str, Any]) -> Any:
    """The user's function, if this is the closure of `tf.data`'s wrapper around one."""
    wrapper: Any = closure.get("self")
    return wrapper._func if type(wrapper).__name__ == "StructuredFunctionWrapper" else None


def method_owner(target: Any) -> Any:
    """A decorated method is bound to a weak stand-in for its instance."""
    return target.target if type(target).__name__ == "TfMethodTarget" else target


def unwrapped(value: Any) -> Any:
    """A `tf.Module` wraps the containers that are set on it, and Keras 3 wraps its variables."""
    if type(value).__name__ == "Variable" and type(value).__module__.startswith("keras."):
        return value._value
    if type(value).__name__ == "ListWrapper":
        return value._storage
    return value.__wrapped__ if type(value).__name__ in ("_DictWrapper", "_TupleWrapper") else value


# Keras


def keras_build_shapes(layer: Any) -> dict[str, Any]:
    """The shapes that a Keras 3 layer was built with, by `<argument>_shape`."""
    return dict(getattr(layer, "_build_shapes_dict", None) or {})


def keras_input_structure(model: Any) -> Any:
    """The symbolic inputs of a Functional or Sequential model, nested as it takes them."""
    model = getattr(model, "_functional", None) or model
    for name in ("_inputs_struct", "_nested_inputs"):
        if (inputs := getattr(model, name, None)) is not None:
            return inputs
    return None


def keras_input_name(tensor: Any) -> str:
    history = getattr(tensor, "_keras_history", None)
    return str(history[0].name if history else tensor.name)


def tf_keras_call_spec(layer: Any) -> Any:
    """The `(args, kwargs)` specs of a tf_keras layer's first call, or None."""
    return layer._get_save_spec(dynamic_batch=True, inputs_only=False)
