"""Reads a GraphDef and its FunctionDefs into the same form as a live graph."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from graphlens.model import TensorType
from graphlens.tf import _private, op_types
from graphlens.tf.attributes import dtype_name, shape_of, without_tensor_data
from graphlens.tf.signatures import tensor_type
from graphlens.tf.snapshot import RawFunction, RawOp, Snapshot

_Types = Mapping[str, tuple[TensorType, ...]]


def read_graph(graph_def: Any) -> Snapshot:
    definitions = {each.signature.name: each for each in graph_def.library.function}
    main_types, body_types = _infer_types(graph_def, definitions)
    ops = tuple(_op(_copy(node), definitions, main_types) for node in graph_def.node)
    library = {
        name: read_function(each, definitions, body_types.get(name, {}))
        for name, each in definitions.items()
    }
    return Snapshot(RawFunction("graph", ops), library)


def read_function(function: Any, library: Mapping[str, Any], inferred: _Types) -> RawFunction:
    nodes = {node.name: node for node in function.node_def}

    def tensor_name(name: str) -> str:
        """`node:argument:index` becomes `node:port`."""
        parts = name.rsplit(":", 2)
        if len(parts) != 3 or parts[0] not in nodes or not parts[2].isdigit():
            return name
        names = [each for each, _ in _output_ports(nodes[parts[0]], library)]
        first = names.index(parts[1]) if parts[1] in names else 0
        return f"{parts[0]}:{first + int(parts[2])}"

    ops = []
    for index, argument in enumerate(function.signature.input_arg):
        node = tf.compat.v1.NodeDef(name=argument.name, op="Placeholder")
        node.attr["dtype"].type = argument.type
        for key, value in (
            function.arg_attr[index].attr.items() if index in function.arg_attr else ()
        ):
            node.attr[key].CopyFrom(value)
        ops.append(_op(node, library, inferred))
    for original in function.node_def:
        node = _copy(original)
        node.input[:] = [tensor_name(name) for name in original.input]
        ops.append(_op(node, library, inferred))
    returned = [each.name for each in function.signature.output_arg if each.name in function.ret]
    return RawFunction(
        function.signature.name,
        tuple(ops),
        parameters=tuple(argument.name for argument in function.signature.input_arg),
        results=tuple(tensor_name(function.ret[name]) for name in returned),
    )


def _copy(node: Any) -> Any:
    copy = tf.compat.v1.NodeDef()
    copy.CopyFrom(node)
    return without_tensor_data(copy)


def _output_ports(node: Any, library: Mapping[str, Any]) -> list[tuple[str, int]]:
    op = op_types.definition(node.op) or getattr(library.get(node.op), "signature", None)
    return op_types.ports(op.output_arg, node) if op else []


def _op(node: Any, library: Mapping[str, Any], inferred: _Types) -> RawOp:
    outputs = inferred.get(node.name)
    if outputs is None:
        stated = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else ()
        outputs = tuple(
            TensorType(dtype_name(dtype), shape_of(stated[port]) if port < len(stated) else None)
            for port, (_, dtype) in enumerate(_output_ports(node, library))
        )
    return RawOp(node.SerializeToString(), outputs)


def _infer_types(
    graph_def: Any, definitions: Mapping[str, Any]
) -> tuple[_Types, dict[str, _Types]]:
    """Most GraphDefs state no shapes. Importing into a scratch graph infers them, and runs nothing.

    It fails on an unknown op or a broken edge, and such a graph shows without inferred shapes.
    """
    main: _Types = {}
    bodies: dict[str, _Types] = {}
    with contextlib.suppress(Exception), tf.Graph().as_default() as scratch:
        tf.graph_util.import_graph_def(graph_def, name="")
        main = _types_in(scratch)
        for name, function in definitions.items():
            with contextlib.suppress(Exception):
                bodies[name] = _types_in(_private.function_graph(function))
    return main, bodies


def _types_in(graph: tf.Graph) -> _Types:
    return {
        op.name: tuple(tensor_type(tensor.dtype, tensor.shape) for tensor in op.outputs)
        for op in graph.get_operations()
    }
