"""Attaches new bodies to the While, If, Case or call that runs them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.graphdef import op_types
from graphlens.ir import op_categories
from graphlens.tf_internal import graph_building as private

_STATEFUL = {
    "StatelessWhile": "While",
    "StatelessIf": "If",
    "StatelessCase": "Case",
    "PartitionedCall": "StatefulPartitionedCall",
}


class PendingWiring(NamedTuple):
    """Holds what is still needed to create an op whose NodeDef has been given its functions."""

    inputs: Sequence[tf.Tensor]
    # The tensors of a called function that become the op's outputs.
    results: Sequence[tf.Tensor] = ()
    link: Callable[[tf.Operation], None] = lambda op: None


def kind_of(node: Any) -> str:
    """Return "loop", "choice" or "call" for the usual ops with bodies, and else "function".

    The loops and calls of XLA and the TPU count as "function": they have other attributes, and no
    gradients.
    """
    is_usual = node.op in _STATEFUL or node.op in _STATEFUL.values()
    return op_categories.body_kind(node.op) if is_usual else "function"


def set_function(node: Any, role: str, attribute: str, name: str) -> None:
    """Set the name of the function that the NodeDef runs in this role."""
    if attribute and node.attr[attribute].HasField("func"):
        node.attr[attribute].func.name = name
    elif attribute:
        node.attr[attribute].list.func[int(role.rpartition(" ")[2])].name = name


def wire(
    node: Any, kind: str, graphs: Mapping[str, Any], inputs: Sequence[tf.Tensor]
) -> PendingWiring:
    """Attach new bodies to a loop, an If or a Case.

    If an edit makes one body capture a tensor from outside, all the op's bodies must take it.
    """
    extra = list({id(t): t for graph in graphs.values() for t in graph.external_captures}.values())
    first = 1 if kind == "choice" else 0
    for role, attribute, _ in op_types.functions_of(node):
        graph = graphs[role]
        with graph.as_default():
            taken = [graph.capture(tensor) for tensor in extra]
        graph.inputs = [*graph.inputs[: len(inputs) - first], *taken]
        if kind == "loop" and role == "body":
            graph.outputs += taken
        set_function(node, role, attribute, private.add_entry(private.body_entry(graph, {})))
    _append_types(node, "T" if kind == "loop" else "Tin", extra)
    if kind == "loop" and extra:
        if node.attr["output_shapes"].list.shape:
            node.attr["output_shapes"].list.shape.extend(each.shape.as_proto() for each in extra)
        node.attr["_num_original_outputs"].i = len(inputs) + len(extra)
    _declare_effects(node, list(graphs.values()), first)

    def link(op: tf.Operation) -> None:
        private.link_bodies(op, graphs)
        for role, graph in graphs.items():
            if role != "cond":
                _copy_handles(graph.outputs, op.outputs)

    return PendingWiring([*inputs, *extra], link=link)


def wire_call(node: Any, concrete: Any, inputs: Sequence[tf.Tensor], count: int) -> PendingWiring:
    """Attach a new function to a call op that was traced with `count` outputs."""
    graph = concrete.graph
    node.attr["f"].func.name = private.add_entry(private.entry_of(concrete))
    _append_types(node, "Tin", graph.external_captures)
    # A tape may have given the function more results than this call was traced with.
    _append_types(node, "Tout", graph.outputs[count:])
    _declare_effects(node, [graph], 0)

    def link(op: tf.Operation) -> None:
        private.link_call(op, concrete)
        _copy_handles(graph.outputs, op.outputs)
        for result, output in zip(graph.outputs, op.outputs, strict=True):
            output.set_shape(result.shape)

    return PendingWiring([*inputs, *graph.external_captures], graph.outputs, link)


def _append_types(node: Any, attribute: str, tensors: Sequence[tf.Tensor]) -> None:
    node.attr[attribute].list.type.extend(tensor.dtype.as_datatype_enum for tensor in tensors)


def _declare_effects(node: Any, graphs: Sequence[Any], first: int) -> None:
    """Record the bodies' side effects on the op. TensorFlow orders and prunes it by those."""
    if any(map(private.is_stateful, graphs)):
        node.op = _STATEFUL.get(node.op, node.op)
    read_only = set.intersection(*map(private.read_only_parameters, graphs))
    listed = node.attr["_read_only_resource_inputs"].list
    listed.SetInParent()
    listed.i[:] = [first + index for index in sorted(read_only)]


def _copy_handles(results: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> None:
    for result, output in zip(results, outputs, strict=True):
        # An If's gradient fails if one branch's Optional is known to hold integers.
        if result.op.type != "OptionalFromValue":
            private.copy_handle_data(result, output)
