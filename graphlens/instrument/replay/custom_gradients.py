"""Keeps `tf.custom_gradient`s, whose functions close over the tensors of the original graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import tensorflow as tf

from graphlens.errors import InputError
from graphlens.tf_internal import graph_building as private

if TYPE_CHECKING:
    from graphlens.instrument.replay.copying import Copy

_ATTRIBUTE = "_gradient_op_type"


def keep(node: Any, copy: Copy) -> None:
    """Points the NodeDef at a gradient that reads the copy's tensors in place of the original's."""
    if node.op != "IdentityN" or _ATTRIBUTE not in node.attr or not copy.replay.has_gradients:
        return
    original = private.registered_gradient(node.attr[_ATTRIBUTE].s.decode())
    if original is None:
        return
    name = node.name
    copies = [(each.original.graph, each.outputs) for each in copy.chain()]
    traced = copy.replay.library.graphs()

    def substitute(tensor: Any) -> Any:
        if not tf.is_symbolic_tensor(tensor):
            return tensor
        for graph, outputs in copies:
            if tensor.graph is graph and tensor.op.name in outputs:
                return outputs[tensor.op.name][tensor.value_index]
        if any(tensor.graph is graph for graph in traced):
            raise InputError(
                f"The custom gradient at '{name}' reads '{tensor.name}', which is out of its reach "
                "in the edited graph. Pass that value to the tf.custom_gradient as an argument."
            )
        return tensor

    def gradient(op: tf.Operation, *upstream: Any) -> Any:
        with private.substituting(substitute):
            return tf.nest.map_structure(substitute, original(op, *upstream))

    node.attr[_ATTRIBUTE].s = private.register_gradient(gradient).encode()
