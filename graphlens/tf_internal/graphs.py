"""Reads a live graph, and the registry of op types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphlens.tf_internal import MOVED

if TYPE_CHECKING:
    import tensorflow as tf


def serialized_node(op: tf.Operation) -> bytes:
    """Return the op's NodeDef as bytes, without parsing it."""
    serialized = getattr(op, "_node_def", None)
    return serialized if isinstance(serialized, bytes) else op.node_def.SerializeToString()


def output_types(op: tf.Operation) -> tuple[tuple[int, tuple[int | None, ...] | None], ...]:
    """Return the dtype's number and the sizes of each output, without making a `TensorShape`."""
    found = []
    for each in op.outputs:
        if (shape := each._shape_val) is not None:
            sizes = shape._dims
        else:
            listed, is_unknown = each._shape
            sizes = None if is_unknown else tuple(listed)
        found.append((each._dtype._type_enum, sizes))
    return tuple(found)


def functions_in_reach(graph: tf.Graph) -> dict[str, Any]:
    """Return each function that the graph can call: its live graph, or else its FunctionDef."""
    found = {}
    for name, function in list(graph._functions.items()):
        body = getattr(function, "_cached_graph", None)
        # TensorFlow empties the graph of a concrete function that has been collected.
        is_whole = body is not None and body.num_operations() > 0
        found[name] = body if is_whole else function.definition
    return found


def live_variables(graph: tf.Graph) -> tuple[Any, ...]:
    """Return the graph's variables that still exist. `graph.variables` raises if any is gone."""
    found = (reference() for reference in getattr(graph, "_weak_variables", ()))
    return tuple(each for each in found if each is not None)


def is_imported(graph: tf.Graph) -> bool:
    """True for a graph that was read from a file, whose ops have no Python stack."""
    return not any(op.traceback for op in graph.get_operations()[:1])


def op_definition(op_type: str) -> Any:
    """Return the OpDef of a registered op type, or None."""
    try:
        from tensorflow.python.framework import op_def_registry

        return op_def_registry.get(op_type)
    except MOVED:
        return None


def handle_name(handle: tf.Tensor) -> str:
    """Return the name of an eager resource handle, or ""."""
    return str(getattr(handle, "_name", "") or "")


def handle_contents(handle: tf.Tensor) -> Any:
    """Return the dtype and shape behind a variable's handle, or None for any other resource."""
    try:
        from tensorflow.python.ops import handle_data_util

        contents = handle_data_util.get_resource_handle_data(handle).shape_and_type
    except MOVED:
        return None
    return contents[0] if len(contents) == 1 else None


def variable_handles(variable: Any) -> list[Any]:
    """Return a variable's handles. A distributed variable has one on each device."""
    parts = getattr(variable, "_values", None) or [variable]
    return [handle for part in parts if (handle := getattr(part, "_handle", None)) is not None]
