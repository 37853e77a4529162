"""Copies a graph without XLA, which cannot report values, and keeps the results that XLA gives."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import tensorflow as tf

from graphlens.instrument.replay import bodies
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.copying import Copy
from graphlens.instrument.replay.effects import Isolated, skip
from graphlens.instrument.replay.source_graph import SourceLibrary, SourceOp
from graphlens.ir.op_categories import OpPattern
from graphlens.tf_internal import graph_building as private

COMPILING = ("_XlaMustCompile", "_XlaCompile", "_XlaScope")
_MUST_COMPILE = COMPILING[0]
# XLA gives other random numbers for the same seed, and NaN for a label that a CPU kernel refuses.
_DIFFERENT_UNDER_XLA = OpPattern(
    "Stateless(Random(?!GetAlg)|Truncated|Parameterized|Multinomial|Shuffle).*|RngReadAndSkip"
    "|SparseSoftmaxCrossEntropyWithLogits"
)


def asks_for_xla(attributes: Any) -> bool:
    """True if these attributes of a function make XLA compile it."""
    return any(attributes[name].b for name in COMPILING if name in attributes)


class Uncompiled(Isolated):
    """Takes the entered bodies out of XLA. An op that would then differ is compiled by itself."""

    def __init__(self, library: SourceLibrary, entered: Collection[Address] = ()) -> None:
        super().__init__(library, entered)
        self.was_compiled = False
        self._compiled: dict[Hashable, Any] = {}
        self.adjust_attributes(dict(library.main.attributes), ())

    def adjust_attributes(self, attributes: Any, address: Address) -> None:
        """Remove the attributes that ask for XLA."""
        for name in COMPILING:
            if name in attributes:
                self.was_compiled |= attributes[name].b
                del attributes[name]

    def make(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Copy the op so that it gives the result that it would give under XLA."""
        if old.node.op in _DIFFERENT_UNDER_XLA and _is_compiled(copy):
            return self._compiled_alone(copy, old, inputs)
        if old.node.op == "Assert" and _is_compiled(copy):
            return skip(copy, old)  # As XLA does.
        return super().make(copy, old, inputs)

    def _compiled_alone(
        self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]
    ) -> Sequence[tf.Tensor]:
        node = old.node
        attributes = {name: value for name, value in node.attr.items() if name[0] != "_"}
        key = (node.op, str(sorted(attributes.items())), *(str(each.shape) for each in inputs))
        if key not in self._compiled:
            alone = type(node)(name=node.op, op=node.op, attr=attributes)
            self._compiled[key] = _compiled_function(alone, inputs)
        call = type(node)(name=node.name, op="PartitionedCall", device=node.device)
        call.attr[_MUST_COMPILE].b = True
        call.attr["Tin"].list.type.extend(each.dtype.as_datatype_enum for each in inputs)
        built = bodies.wire_call(call, self._compiled[key], inputs, 0)
        op = private.make_op(call, built.inputs, copy.controls_of(old), old.stack)
        built.link(op)
        copy.ops[node.name] = [op]
        outputs: list[tf.Tensor] = op.outputs[: len(old.outputs)]
        for tensor, traced in zip(outputs, old.outputs, strict=True):
            tensor.set_shape(traced.shape)
        return outputs


def _is_compiled(copy: Copy) -> bool:
    flags = (each.original.attributes.get(_MUST_COMPILE) for each in copy.chain())
    return any(flag and flag.b for flag in flags)


def _compiled_function(node: Any, inputs: Sequence[tf.Tensor]) -> Any:
    graph = private.new_graph("graphlens_op", "call", "body")
    with private.building(graph):
        graph.inputs = [tf.compat.v1.placeholder(each.dtype, each.shape) for each in inputs]
        for outer, parameter in zip(inputs, graph.inputs, strict=True):
            private.copy_handle_data(outer, parameter)
        graph.outputs = list(private.make_op(node, graph.inputs, [], None).outputs)
    return private.concrete_of(graph, {_MUST_COMPILE: True})
