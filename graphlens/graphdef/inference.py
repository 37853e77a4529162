"""Infers the shapes that a GraphDef does not state, by importing it into a scratch graph.

TensorFlow's shape functions can abort on a damaged op, so they run in a child process.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphlens import isolation
from graphlens.graphdef import op_types
from graphlens.graphdef.attributes import tensor_type
from graphlens.graphdef.names import tensor_name
from graphlens.program.constants import TensorType
from graphlens.program.order import reach
from graphlens.tf_private.graphs import function_graph

Types = dict[str, tuple[TensorType, ...]]

# Beyond this, inference would take longer than all the rest of opening the graph.
MOST_OPS_INFERRED = 30_000
_SECONDS = 20
# A larger constant holds weights, not sizes or axes.
_LARGEST_TELLING_CONSTANT = 256


def inferred(
    nodes: Sequence[Any], definitions: Mapping[str, Any]
) -> tuple[Types, dict[str, Types]]:
    """The types in the graph, and in each function. Empty for what states its own, or fails."""
    wanted = nodes if _lacks_shapes(nodes) else ()
    bodies = [name for name, each in definitions.items() if _lacks_shapes(each.node_def)]
    count = len(wanted) + sum(len(definitions[name].node_def) for name in bodies)
    if not 0 < count <= MOST_OPS_INFERRED:
        return {}, {}
    try:
        main, inner = isolation.isolated(lambda: _infer(wanted, bodies, definitions), _SECONDS)
    except isolation.Failed:
        return {}, {}
    typed = functools.cache(lambda outputs: tuple(TensorType(*each) for each in outputs))
    return {name: typed(outputs) for name, outputs in main.items()}, {
        function: {name: typed(outputs) for name, outputs in types.items()}
        for function, types in inner.items()
    }


def _lacks_shapes(nodes: Sequence[Any]) -> bool:
    sample = [node for node in nodes[:: len(nodes) // 20 + 1] if node.op != "NoOp"]
    return 2 * sum("_output_shapes" in node.attr for node in sample) < len(sample)


def _infer(nodes: Sequence[Any], bodies: Sequence[str], definitions: Mapping[str, Any]) -> Any:
    main, inner = {}, {}
    graph_def = tf.compat.v1.GraphDef()
    graph_def.versions.producer = tf.version.GRAPH_DEF_VERSION
    graph_def.library.function.extend(definitions.values())
    graph_def.node.extend(map(_without_weights, _importable(nodes, definitions)))
    with contextlib.suppress(Exception):
        main = _through_loops(graph_def)
    with contextlib.suppress(Exception), tf.Graph().as_default():
        tf.graph_util.import_graph_def(tf.compat.v1.GraphDef(library=graph_def.library))
        for name in bodies:
            with contextlib.suppress(Exception):
                inner[name] = _types_in(function_graph(definitions[name]))
    return main, inner


def _through_loops(graph_def: Any) -> dict[str, Any]:
    """An import knows nothing of a TF1 loop's variables.

    So each is given its starting shape, and loses the sizes that a step changes until none does.
    """
    nodes = {node.name: node for node in graph_def.node}
    updates = {}
    for merge in (node for node in graph_def.node if node.op == "Merge" and len(node.input) == 2):
        start, update = sorted((nodes.get(n, merge) for n in merge.input), key=lambda n: n.op)
        if (start.op, update.op) == ("Enter", "NextIteration"):
            updates[merge.name] = update.name
            merge.input[:] = [start.input[0]] * 2
    while True:
        with tf.Graph().as_default() as scratch:
            tf.graph_util.import_graph_def(graph_def, name="")
        is_settled = True
        for name, update_name in updates.items():
            given, got = (scratch.get_tensor_by_name(f"{n}:0") for n in (name, update_name))
            loosened = given.shape.most_specific_compatible_shape(got.shape)
            if loosened != given.shape:
                is_settled = False
                stand_in = graph_def.node.add(
                    name=f"loosened_{len(graph_def.node)}", op="Placeholder"
                )
                stand_in.attr["dtype"].type = given.dtype.as_datatype_enum
                stand_in.attr["shape"].shape.CopyFrom(loosened.as_proto())
                nodes[name].input[:] = [stand_in.name] * 2
        if is_settled:
            return _types_in(scratch)


def _importable(nodes: Sequence[Any], definitions: Mapping[str, Any]) -> list[Any]:
    """One unknown op or broken edge fails an import, so leave out all that follows from it."""
    numbers = {node.name: number for number, node in enumerate(nodes)}
    readers: dict[int, list[int]] = {-1: []}
    for number, node in enumerate(nodes):
        if op_types.definition(node.op) is None and node.op not in definitions:
            readers[-1].append(number)
        for name in node.input:
            producer = numbers.get(tensor_name(name).op, -1)
            readers.setdefault(producer, []).append(number)
    broken = reach([-1], lambda number: readers.get(number, ()))
    return [node for number, node in enumerate(nodes) if number not in broken]


def _without_weights(node: Any) -> Any:
    copy = type(node)(name=node.name, op=node.op, input=node.input)
    tensor = node.attr["value"].tensor if node.op == "Const" else None
    if tensor and math.prod(d.size for d in tensor.tensor_shape.dim) > _LARGEST_TELLING_CONSTANT:
        copy.op = "Placeholder"
        copy.attr["dtype"].type = tensor.dtype
        copy.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
        return copy
    for name in node.attr:
        if name not in ("_class", "_output_shapes"):
            copy.attr[name].CopyFrom(node.attr[name])
    return copy


def _types_in(graph: tf.Graph) -> dict[str, Any]:
    return {
        op.name: tuple(tuple(tensor_type(tensor.dtype, tensor.shape)) for tensor in op.outputs)
        for op in graph.get_operations()
    }
