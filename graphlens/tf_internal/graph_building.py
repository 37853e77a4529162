"""Wraps the private API that is needed to build a graph op by op."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphlens.tf_internal import MOVED, op_stacks

# What TensorFlow adds to a function's name.
_GENERATED = re.compile(r"^(__inference_)+|(_\d+)?(_rewritten)*$")
# TensorFlow works these out for each function that it builds.
_OWN_ATTRIBUTES = ("_construction_context", "_input_shapes", "_original_func_name")


# Reading what was traced


def library_entries(graph: tf.Graph) -> dict[str, Any]:
    """Return the functions that the graph can call, by name."""
    return dict(getattr(graph, "_functions", {}))


def entry_graph(entry: Any) -> Any:
    """Return the graph that a function was built in, or None. It may have been emptied since."""
    return getattr(entry, "_cached_graph", None)


def entry_attributes(entry: Any) -> dict[str, Any]:
    """Return the attributes that a copy of the function may be given."""
    from tensorflow.python.eager.polymorphic_function import attributes

    allowed = attributes.MONOMORPHIC_FUNCTION_ALLOWLIST.difference(_OWN_ATTRIBUTES)
    return {key: value for key, value in entry.cached_definition.attr.items() if key in allowed}


def entry_of(concrete: Any) -> Any:
    """Return the library function that a concrete function runs."""
    return concrete._inference_function


# Building


def new_graph(name: str, kind: str, role: str) -> Any:
    """Return an empty body for an op of the default graph, of the class its gradient expects."""
    from tensorflow.python.framework import func_graph, ops
    from tensorflow.python.ops import control_flow_v2_func_graphs as bodies

    base = _GENERATED.sub("", name)
    if kind == "call":
        return func_graph.FuncGraph(base)
    made = {
        "loop": bodies.WhileBodyFuncGraph if role == "body" else bodies.WhileCondFuncGraph,
        "choice": bodies.CondBranchFuncGraph,
    }.get(kind, func_graph.FuncGraph)
    return made(f"{base}_{ops.uid()}", collections=ops.get_default_graph()._collections)


@contextlib.contextmanager
def building(graph: Any) -> Iterator[None]:
    """Add ops to this graph. As in a `tf.function`, ops with effects run in the order made."""
    from tensorflow.python.framework import auto_control_deps

    with graph.as_default(), auto_control_deps.AutomaticControlDependencies() as effects:
        yield
    graph.control_outputs.extend(effects.ops_which_must_run)
    graph.collective_manager_ids_used = effects.collective_manager_ids_used


def make_op(
    node: Any, inputs: Sequence[tf.Tensor], controls: Sequence[tf.Operation], stack: Any
) -> tf.Operation:
    """Add an op to the default graph with exactly this NodeDef's name, device and attributes."""
    graph = tf.compat.v1.get_default_graph()
    op = graph._create_op_internal(node.op, inputs, name=f"{node.name}/", attrs=dict(node.attr))
    if node.device:
        op._set_device(node.device)
    add_controls(op, controls)
    if stack is not None:
        with contextlib.suppress(*MOVED):
            from tensorflow.python.client import pywrap_tf_session

            pywrap_tf_session.TF_SetOpStackTrace(op._c_op, stack)
            op_stacks.drop_copied_stack(op)
    return op


def add_controls(op: tf.Operation, controls: Sequence[tf.Operation]) -> None:
    """Add control inputs. `tf.control_dependencies` would leave a mark that `diff` shows."""
    if controls:
        op._add_control_inputs(controls)


def copy_handle_data(source: tf.Tensor, target: tf.Tensor) -> None:
    """Copy what a resource or a TensorList holds, which gradients and shape inference need."""
    from tensorflow.python.ops import handle_data_util

    handle_data_util.copy_handle_data(source, target)


def add_entry(entry: Any) -> str:
    """Let the default graph call a function, and return the function's name."""
    tf.compat.v1.get_default_graph()._add_function_recursive(entry)
    return str(tf.compat.as_str(entry.name))


def body_entry(graph: Any, attributes: Mapping[str, Any]) -> Any:
    """Return a library function for a finished graph."""
    from tensorflow.python.eager.polymorphic_function import atomic_function

    return atomic_function.from_func_graph(graph.name, graph, dict(attributes))


def concrete_of(graph: Any, attributes: Mapping[str, Any]) -> Any:
    """Return a concrete function for a finished graph."""
    from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

    return ConcreteFunction.from_func_graph(graph, None, dict(attributes))


def link_call(op: tf.Operation, concrete: Any) -> None:
    """Give a call op the gradient of the function that it calls."""
    op._gradient_function = concrete._get_gradient_function()


def link_bodies(op: tf.Operation, graphs: Mapping[str, Any]) -> None:
    """Attach its bodies to a While, If or Case, where its gradient looks for them."""
    names = {"cond": "_cond", "body": "_body", "then": "_true", "else": "_false"}
    for role, graph in graphs.items():
        number = role.removeprefix("branch ")
        setattr(op, f"{names[role]}_graph" if role in names else f"_branch_graph_{number}", graph)


def read_only_parameters(graph: Any) -> set[int]:
    """Return the positions of the resource inputs that the graph only reads."""
    from tensorflow.python.framework import auto_control_deps_utils

    return set(auto_control_deps_utils.get_read_only_resource_input_indices_graph(graph))


def is_stateful(graph: Any) -> bool:
    """True if any op of the graph is stateful."""
    return any(op._is_stateful for op in graph.get_operations())


def watch(variable: tf.Variable) -> None:
    """Tell the tapes, and the function being traced, that the variable is used."""
    from tensorflow.python.ops import resource_variable_ops

    resource_variable_ops.variable_accessed(variable)


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function converted by AutoGraph, even where AutoGraph is off."""
    autograph = tf.__internal__.autograph
    from tensorflow.python.autograph.core import ag_ctx

    enabled = ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED)
    converted: Callable[..., Any] = autograph.tf_convert(function, enabled)
    return converted


# Custom gradients


def registered_gradient(name: str) -> Callable[..., Any] | None:
    """Return the gradient function with this name, or None."""
    from tensorflow.python.framework import ops

    try:
        found: Callable[..., Any] = ops.gradient_registry.lookup(name)
    except LookupError:
        return None
    return found


def register_gradient(function: Callable[..., Any]) -> str:
    """Register a gradient function under a new name, and return the name."""
    from tensorflow.python.ops import custom_gradient

    name = str(custom_gradient.generate_name())
    tf.RegisterGradient(name)(function)
    return name


@contextlib.contextmanager
def substituting(substitute: Callable[[Any], Any]) -> Iterator[None]:
    """Pass each tensor that the default graph captures through `substitute` first."""
    graph = tf.compat.v1.get_default_graph()
    capture = graph.capture
    graph.capture = lambda tensor, *args, **kwargs: capture(substitute(tensor), *args, **kwargs)
    try:
        yield
    finally:
        graph.capture = capture


# Calling


def share_parameters(function: Any, copy: Any) -> None:
    """Give the copy of a loaded function its parameters' names and defaults.

    A loaded function's Python takes only `*args`, so they are stored beside it.
    """
    if type(function).__name__ == "RestoredFunction":
        copy._function_type = function._function_type
        copy._default_values = function._default_values


def cast(trace_type: Any, value: Any) -> Any:
    """Convert an argument to a traced type, as a call does."""
    from tensorflow.core.function import trace_type as trace_types

    return trace_type.cast(value, trace_types.InternalCastContext())


def flat_inputs(concrete: Any, arguments: Mapping[str, Any]) -> list[tf.Tensor]:
    """Return the tensors that the function's graph takes for these arguments."""
    bound = inspect.BoundArguments(concrete.function_type, dict(arguments))
    return list(concrete.function_type.unpack_inputs(bound))


def described(trace_type: Any) -> Any:
    """Return an argument's type as a value: Python values as they were, and specs for tensors."""
    from tensorflow.core.function import trace_type as trace_types

    return trace_type.placeholder_value(trace_types.InternalPlaceholderContext(unnest_only=True))


def note_variable(context: Any, spec: Any) -> None:
    """Give a trace a stand-in variable for this spec, if it is a variable's.

    Without one, TensorFlow makes a placeholder for the argument in the default graph.
    """
    from tensorflow.python.ops import resource_variable_ops

    if isinstance(spec, resource_variable_ops.VariableSpec):
        with tf.Graph().as_default():
            handle = tf.compat.v1.placeholder(tf.resource, ())
        context.add_placeholder(spec.alias_id, spec._from_components([handle]))


def is_variable(handle: tf.Tensor) -> bool:
    """True if an eager handle belongs to a variable, and not to a table or an iterator."""
    return len(_contents(handle)) == 1 or bool(tf.raw_ops.VarIsInitializedOp(resource=handle))


def _contents(handle: tf.Tensor) -> Sequence[Any]:
    contents: Sequence[Any] = getattr(getattr(handle, "_handle_data", None), "shape_and_type", ())
    return contents


def variable_dtype(handle: tf.Tensor) -> tf.DType | None:
    """Return the dtype of a variable's handle, or None for a table or an iterator."""
    return tf.as_dtype(_contents(handle)[0].dtype) if len(_contents(handle)) == 1 else None


def copy_of_variable(handle: tf.Tensor, value: tf.Tensor | None = None) -> tf.Variable:
    """Return a copy that shares its memory with the original until one of them is assigned.

    Unlike a `tf.Variable` it may have no value yet, and a strategy's scope does not mirror it.
    """
    from tensorflow.python.ops import resource_variable_ops

    held = _contents(handle)[0]
    dtype = tf.as_dtype(held.dtype)
    with tf.device(handle.device):
        copy = resource_variable_ops.UninitializedVariable(
            False, shape=tf.TensorShape(held.shape), dtype=dtype
        )
        if value is None and tf.raw_ops.VarIsInitializedOp(resource=handle):
            value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
        if value is not None:
            tf.raw_ops.AssignVariableOp(resource=copy.handle, value=value)
    return copy


def holds_handle(candidate: Any, handle: tf.Tensor) -> bool:
    """True if this is the variable or the table that owns the handle, which saving needs."""
    from tensorflow.python.trackable import resource

    if issubclass(type(candidate), tf.Variable):
        return vars(candidate).get("_handle") is handle
    if issubclass(type(candidate), resource.CapturableResource):
        return any(value is handle for value in vars(candidate).values())
    return False
