"""Reads a GraphDef and its FunctionDefs into the same form as a live graph."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphlens.graphdef import inference, op_types
from graphlens.graphdef.attributes import (
    dtype_name,
    is_weight,
    settings_of,
    shape_of,
    without_tensor_data,
)
from graphlens.graphdef.names import tensor_name
from graphlens.graphdef.raw import RawFunction, RawOp, Snapshot
from graphlens.graphdef.stored_ops import StoredOp, stored_ops
from graphlens.ir.constants import UNKNOWN_TYPE, TensorType
from graphlens.ir.model import Variable
from graphlens.tf_internal import generated

_Types = Mapping[str, tuple[TensorType, ...]]
_RESOURCE = generated.proto("DataType").Value("DT_RESOURCE")
# What freezing leaves of a variable's read, in TF2.
_FROZEN_READ = re.compile(r"/(Read/)?ReadVariableOp(_\d+)?(/resource)?$")


class _Ports(NamedTuple):
    arguments: tuple[str, ...]
    types: tuple[TensorType, ...]


def definitions_of(graph_def: Any) -> dict[str, Any]:
    """Return a GraphDef's FunctionDefs by name."""
    return {each.signature.name: each for each in graph_def.library.function}


def read_graph(graph_def: Any) -> Snapshot:
    """Read a whole GraphDef."""
    return read_nodes(stored_ops(map(_whole_copy, graph_def.node)), definitions_of(graph_def))


def read_nodes(nodes: Sequence[StoredOp], definitions: Mapping[str, Any]) -> Snapshot:
    """Read a graph's nodes, with the functions that they can call.

    A function that states its shapes stays a FunctionDef until it is needed.
    """
    main_types, body_types = inference.inferred(nodes, definitions)
    reader = OpReader(definitions)
    distinct = {id(node.settings): node.settings for node in nodes}
    trimmed = {key: reader.op(_copy(each), {}) for key, each in distinct.items()}
    ops = []
    for node in nodes:
        same = trimmed[id(node.settings)]
        outputs = main_types.get(node.name, same.outputs) if main_types else same.outputs
        ops.append(RawOp(same.node_def, outputs, node.name, node.input))
    library = dict(definitions)
    for name, types in body_types.items():
        library[name] = read_function(definitions[name], reader, types)
    weights = _weights(ops, {each.node_def for each in trimmed.values()})
    return Snapshot(RawFunction("graph", tuple(ops), captures=weights), library)


def read_function(function: Any, reader: OpReader, inferred: _Types) -> RawFunction:
    """Read a FunctionDef. Each of its parameters becomes a Placeholder."""
    nodes = {node.name: node for node in function.node_def}

    def by_port(name: str) -> str:
        """Turn `node:argument:index` into `node:port`."""
        op, index, argument, _ = tensor_name(name)
        if not argument or op not in nodes:
            return name
        declared = op_types.definition(nodes[op].op)
        if declared is not None and len(declared.output_arg) == 1:
            return f"{op}:{index}"
        names = reader.ports(_copy(nodes[op])).arguments
        return f"{op}:{index + (names.index(argument) if argument in names else 0)}"

    ops = []
    for index, argument in enumerate(function.signature.input_arg):
        node = generated.proto("NodeDef")(name=argument.name, op="Placeholder")
        node.attr["dtype"].type = argument.type
        if argument.type == _RESOURCE:
            node.attr["shape"].shape.SetInParent()
        for key, value in (
            function.arg_attr[index].attr.items() if index in function.arg_attr else ()
        ):
            node.attr[key].CopyFrom(value)
        ops.append(reader.op(node, inferred))
    for original in function.node_def:
        node = _copy(original)
        node.input[:] = [by_port(name) for name in original.input]
        ops.append(reader.op(node, inferred))
    returned = [each.name for each in function.signature.output_arg if each.name in function.ret]
    return RawFunction(
        function.signature.name,
        tuple(ops),
        parameters=tuple(argument.name for argument in function.signature.input_arg),
        results=tuple(by_port(function.ret[name]) for name in returned),
    )


def _whole_copy(node: Any) -> Any:
    copy = type(node)()
    copy.CopyFrom(node)
    return copy


def _copy(node: Any) -> Any:
    return without_tensor_data(_whole_copy(node))


def _weights(ops: Sequence[RawOp], distinct: set[bytes]) -> dict[str, Variable | None]:
    """Find the variables that were frozen, and those that a traced function takes as inputs."""
    found: dict[str, Variable | None] = {}
    parsed = {each: generated.proto("NodeDef").FromString(each) for each in distinct}
    types = {settings: node.op for settings, node in parsed.items()}
    reads = {op.name for op in ops if types[op.node_def] == "Identity"}
    counts: collections.Counter[str] = collections.Counter()

    def add(node_name: str, own_type: TensorType) -> None:
        name = _FROZEN_READ.sub("", node_name)
        scope, slash, own = name.rpartition("/")
        # It may be named after the first op that read it, which says nothing of it.
        if name != node_name and op_types.definition(re.sub(r"_\d+$", "", own)):
            counts[scope] += 1
            name = f"{scope}{slash}weight {counts[scope]}"
        found[node_name] = Variable(name, own_type)

    inputs = {
        settings
        for settings, node in parsed.items()
        if node.op == "Placeholder" and "dtype" in node.attr
        if node.attr["dtype"].type == _RESOURCE
    }
    constants = {
        e: node for e, node in parsed.items() if node.op == "Const" if "value" in node.attr
    }
    sure = {settings for settings, node in constants.items() if is_weight(node)}
    # Only its reads tell what such an input holds.
    held = {
        op.inputs[0]: op.outputs[0]
        for op in (ops if inputs else ())
        if types[op.node_def] == "ReadVariableOp" and op.inputs and op.outputs
    }
    wanted = inputs | constants.keys()
    for settings, name in [(op.node_def, op.name) for op in ops if op.node_def in wanted]:
        assert name is not None
        if settings in inputs:
            add(name, held.get(name, UNKNOWN_TYPE))
        elif settings in sure or f"{name}/read" in reads or _FROZEN_READ.search(name):
            tensor = constants[settings].attr["value"].tensor
            add(name, TensorType(dtype_name(tensor.dtype), shape_of(tensor.tensor_shape)))
    return found


class OpReader:
    """Turns NodeDefs into raw ops, and reads the output types of similar ops only once."""

    def __init__(self, library: Mapping[str, Any]) -> None:
        self._library = library
        self._known: dict[bytes, _Ports] = {}

    def op(self, node: Any, inferred: _Types) -> RawOp:
        """Return the op with its whole NodeDef. This may clear the name and inputs of `node`."""
        serialized, types = node.SerializeToString(deterministic=True), inferred.get(node.name)
        return RawOp(serialized, self.ports(node).types if types is None else types)

    def ports(self, node: Any) -> _Ports:
        """Return the op's output names and types. This clears the name and inputs of `node`."""
        key = settings_of(node)
        if key not in self._known:
            self._known[key] = self._read_ports(node)
        return self._known[key]

    def _read_ports(self, node: Any) -> _Ports:
        declared = op_types.definition(node.op) or getattr(
            self._library.get(node.op), "signature", None
        )
        stated = [shape_of(each) for each in _stated_shapes(node)]
        if declared is None:
            return _Ports((), tuple(TensorType("unknown", s) for s in stated) or (UNKNOWN_TYPE,))
        ports = op_types.ports(declared.output_arg, node)
        known = stated if len(stated) == len(ports) else [None] * len(ports)
        types = (TensorType(dtype_name(d), s) for (_, d), s in zip(ports, known, strict=True))
        return _Ports(tuple(name for name, _ in ports), tuple(types))


def _stated_shapes(node: Any) -> Sequence[Any]:
    if node.op == "Const" and "value" in node.attr:
        return [node.attr["value"].tensor.tensor_shape]
    if "_output_shapes" in node.attr:
        return list(node.attr["_output_shapes"].list.shape)
    has_own = node.op in ("Placeholder", "VariableV2") and "shape" in node.attr
    return [node.attr["shape"].shape] if has_own else []
