"""Infers the shapes that a GraphDef does not state, by importing it into a scratch graph.

TensorFlow's shape functions can abort on a damaged op, so they run in a child process.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphlens import isolation
from graphlens.graphdef import op_types
from graphlens.graphdef.attributes import dtype_name
from graphlens.graphdef.names import tensor_name
from graphlens.ir.constants import TensorType
from graphlens.ir.order import reachable_from
from graphlens.tf_internal import native
from graphlens.tf_internal.generated import proto

Types = dict[str, tuple[TensorType, ...]]

# Beyond this, inference would take longer than all the rest of opening the graph.
MOST_OPS_INFERRED = 30_000
_SECONDS = 20
# A larger constant holds weights, not sizes or axes.
_LARGEST_SHAPE_CONSTANT = 256
# Without a recent version, shape functions keep to the rules of TF 1.0.
_GRAPH_VERSION = 1700


def inferred(
    nodes: Sequence[Any], definitions: Mapping[str, Any]
) -> tuple[Types, dict[str, Types]]:
    """Infer the output types in the graph, and in each function.

    There are none for a graph or function that states its own shapes, or where inference fails.
    """
    wanted = nodes if _lacks_shapes(nodes) else ()
    bodies = [n for n in _reached(nodes, definitions) if _lacks_shapes(definitions[n].node_def)]
    count = len(wanted) + sum(len(definitions[name].node_def) for name in bodies)
    if not 0 < count <= MOST_OPS_INFERRED:
        return {}, {}
    try:
        main, inner = isolation.run_isolated(lambda: _infer(wanted, bodies, definitions), _SECONDS)
    except isolation.IsolatedWorkFailed:
        return {}, {}
    typed = functools.cache(lambda ports: tuple(TensorType(dtype_name(d), s) for d, s in ports))
    return {name: typed(outputs) for name, outputs in main.items()}, {
        function: {name: typed(outputs) for name, outputs in types.items()}
        for function, types in inner.items()
    }


def _reached(nodes: Sequence[Any], definitions: Mapping[str, Any]) -> list[str]:
    def called(ops: Sequence[Any]) -> set[str]:
        callers = [node for node in ops if op_types.can_run_functions(node.op)]
        names = {name for node in callers for _, _, name in op_types.functions_of(node)}
        return (names | {node.op for node in callers}) & definitions.keys()

    pending = list(found := called(nodes) if definitions else set())
    for name in pending:
        pending += (new := called(definitions[name].node_def) - found)
        found |= new
    return sorted(found)


def _lacks_shapes(nodes: Sequence[Any]) -> bool:
    sample = [node for node in nodes[:: len(nodes) // 20 + 1] if _has_outputs(node.op)]
    return 2 * sum("_output_shapes" in node.attr for node in sample) < len(sample)


def _has_outputs(op_type: str) -> bool:
    return bool(getattr(op_types.definition(op_type), "output_arg", True))


def _infer(nodes: Sequence[Any], bodies: Sequence[str], definitions: Mapping[str, Any]) -> Any:
    def outputs(ops: Sequence[Any]) -> native.Outputs:
        graph_def = proto("GraphDef")(versions={"producer": _GRAPH_VERSION})
        graph_def.node.extend(map(_without_weights, _importable(ops, definitions)))
        # Old graphs call a function by using its name as the op type.
        called = {node.op for node in ops if op_types.definition(node.op) is None}
        graph_def.library.function.extend(definitions[n] for n in called if n in definitions)
        return _through_loops(graph_def)

    inner = {name: outputs(list(_as_graph(definitions[name], definitions))) for name in bodies}
    return outputs(nodes), inner


def _as_graph(function: Any, definitions: Mapping[str, Any]) -> Iterator[Any]:
    """Yield a Placeholder for each parameter, then the ops with their inputs as `op:port`."""
    shapes = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else ()
    for index, argument in enumerate(function.signature.input_arg):
        node = proto("NodeDef")(name=argument.name, op="Placeholder")
        node.attr["dtype"].type = argument.type
        own = function.arg_attr[index].attr if index in function.arg_attr else {}
        stated = own["_output_shapes"].list.shape if "_output_shapes" in own else ()
        for shape in stated[:1] or (() if argument.handle_data else shapes[index : index + 1]):
            node.attr["shape"].shape.CopyFrom(shape)
        yield node
    first_ports: dict[tuple[str, str], int] = {}
    for node in function.node_def:
        signature = getattr(definitions.get(node.op), "signature", None)
        declared = getattr(op_types.definition(node.op) or signature, "output_arg", ())
        for port, (argument, _) in enumerate(op_types.ports(declared, node)):
            first_ports.setdefault((node.name, argument), port)
    for node in map(_without_weights, function.node_def):
        for position, (op, port, argument, _) in enumerate(map(tensor_name, node.input[:])):
            if argument:
                node.input[position] = f"{op}:{first_ports.get((op, argument), 0) + port}"
        yield node


def _through_loops(graph_def: Any) -> native.Outputs:
    """Infer shapes also inside TF1 loops, whose variables an import knows nothing about.

    Each variable starts with its initial shape. Sizes that an iteration changes become unknown,
    until no more change.
    """
    nodes = {node.name: node for node in graph_def.node}
    updates = {}
    for merge in (node for node in graph_def.node if node.op == "Merge" and len(node.input) == 2):
        start, update = sorted((nodes.get(n, merge) for n in merge.input), key=lambda n: n.op)
        if (start.op, update.op) == ("Enter", "NextIteration"):
            updates[merge.name] = update.name
            merge.input[:] = [start.input[0]] * 2
    while True:
        found = native.outputs_in(graph_def.SerializeToString())
        is_settled = True
        for name, update_name in updates.items() if found else ():
            (dtype, given), (_, got) = found[name][0], found[update_name][0]
            if (loosened := _common_shape(given, got)) != given:
                is_settled = False
                stand_in = graph_def.node.add(
                    name=f"loosened_{len(graph_def.node)}", op="Placeholder"
                )
                stand_in.attr["dtype"].type = dtype
                shape = stand_in.attr["shape"].shape
                shape.unknown_rank = loosened is None
                for size in loosened or ():
                    shape.dim.add(size=-1 if size is None else size)
                nodes[name].input[:] = [stand_in.name] * 2
        if is_settled:
            return found


def _common_shape(one: native.Shape, other: native.Shape) -> native.Shape:
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))


def _importable(nodes: Sequence[Any], definitions: Mapping[str, Any]) -> list[Any]:
    """Leave out what would fail an import: unknown ops, broken edges and all that follows them."""
    numbers = {node.name: number for number, node in enumerate(nodes)}
    readers: dict[int, list[int]] = {-1: []}
    for number, node in enumerate(nodes):
        if op_types.definition(node.op) is None and node.op not in definitions:
            readers[-1].append(number)
        for name in node.input:
            producer = numbers.get(tensor_name(name).op, -1)
            readers.setdefault(producer, []).append(number)
    broken = reachable_from([-1], lambda number: readers.get(number, ()))
    return [node for number, node in enumerate(nodes) if number not in broken]


def _without_weights(node: Any) -> Any:
    copy = proto("NodeDef")(name=node.name, op=node.op, input=node.input)
    tensor = node.attr["value"].tensor if node.op == "Const" else None
    if tensor and math.prod(d.size for d in tensor.tensor_shape.dim) > _LARGEST_SHAPE_CONSTANT:
        copy.op = "Placeholder"
        copy.attr["dtype"].type = tensor.dtype
        copy.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
        return copy
    for name in node.attr:
        if name not in ("_class", "_output_shapes"):
            copy.attr[name].CopyFrom(node.attr[name])
    return copy
