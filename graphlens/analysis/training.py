"""Recognises a training step: its gradient ops, and the variable updates that they feed."""

from __future__ import annotations

import re
from collections.abc import Collection

from graphlens.ir.model import Node, Program, Ref
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances

# The ops that write to a variable.
WRITES = OpPattern(
    "Assign(Add|Sub)?VariableOp|Resource((Sparse)?Apply|Scatter|StridedSliceAssign).*"
)
# The name scope that a `GradientTape` or `tf.gradients` opens for its ops.
GRADIENT_SCOPE = re.compile(r"(gradient_tape|gradients(_\d+)?)/")
# Differentiation adds these to the forward pass, to save its values for the gradient.
_ADDED_TO_FORWARD = OpPattern(
    "TensorList.*|EmptyTensorList|Optional.*|FakeParam|Identity|Const|Placeholder|Shape.*|Size|Rank"
    "|VariableShape|BroadcastGradientArgs|ZerosLike|Fill"
)


def computes_gradient(node: Node) -> bool:
    """True if the op belongs to the backward pass, and does more than save a forward value."""
    return node.is_gradient and node.type not in _ADDED_TO_FORWARD


def is_training_op(node: Node | None) -> bool:
    """True if the op was made by differentiation, or by a Keras loss, optimizer or metric."""
    return node is not None and (node.is_gradient or node.training_role != "")


def is_optimizer_or_metric(node: Node) -> bool:
    """True if a Keras optimizer or metric made the op. Their variables are not the model's."""
    return node.training_role in ("optimizer", "metrics")


class GradientFlow:
    """Follows the gradients of a program through all its calls, to the variables they update."""

    def __init__(self, program: Program) -> None:
        self._program = program
        # The main function and every body, except those inside a gradient op.
        self.calls: list[FunctionInstance] = []
        # The paths of the ops that write a value that comes from a gradient.
        self.updates: set[str] = set()
        self._follow(FunctionInstance(program.main, 0), set())

    def _follow(self, call: FunctionInstance, derived: set[Ref]) -> set[int]:
        """Return the positions of the results that come from a gradient.

        `derived` starts with the parameters that come from one.
        """
        self.calls.append(call)
        for index, node in enumerate(call.function.nodes):
            ports: Collection[int] = ()
            is_fed = not derived.isdisjoint(node.inputs)
            if node.bodies and not node.is_gradient:
                ports = set(range(len(node.outputs)) if is_fed and node.kind != "call" else ())
                for inner in body_instances(self._program, OpInstance(call, index, False)):
                    assert inner.body
                    fed = zip(inner.function.parameters, inner.body.arguments, strict=False)
                    given = {
                        Ref(parameter, 0)
                        for parameter, position in fed
                        if position is not None and node.inputs[position] in derived
                    }
                    ports |= self._follow(inner, given)
            elif is_fed or computes_gradient(node):
                ports = range(len(node.outputs))
                if is_fed and node.type in WRITES:
                    self.updates.add(call.path(index))
            derived.update(Ref(index, p) for p in ports if node.output(p).dtype != "resource")
        return {port for port, ref in enumerate(call.function.results or ()) if ref in derived}
