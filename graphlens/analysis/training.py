"""Recognises a training step: its losses, their forward ops, and the weights that it updates."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterator
from typing import TypeVar

from graphlens.analysis.dataflow import Dataflow, Tensor
from graphlens.ir import op_categories
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.model import Node, Program, Ref
from graphlens.ir.notes import GradientCall
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.order import reachable_from
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances

_Note = TypeVar("_Note")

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
_STOPS_GRADIENT = OpPattern("StopGradient|PreventGradient|ZerosLike|OnesLike")
# A gradient that has gone through these can still be applied.
_SCALING = OpPattern("IdentityN?|Cast|Add(N|V2)?|Sub|Neg|Mul|RealDiv|Minimum|Maximum|Select(V2)?")


def computes_gradient(node: Node) -> bool:
    """True if the op belongs to the backward pass, and does more than save a forward value."""
    return node.is_gradient and node.type not in _ADDED_TO_FORWARD


def is_training_op(node: Node | None) -> bool:
    """True if the op was made by differentiation, or by a Keras loss, optimizer or metric."""
    return node is not None and (node.is_gradient or node.training_role != "")


def is_optimizer_or_metric(node: Node) -> bool:
    """True if a Keras optimizer or metric made the op. Their variables are not the model's."""
    return node.training_role in ("optimizer", "metrics")


class Loss:
    """Holds what one recorded call of `tape.gradient` differentiates, and for which weights."""

    def __init__(self, flow: Dataflow, call: FunctionInstance, asked: GradientCall) -> None:
        self.asked, self.inputs = asked, flow.inputs
        self.values = flow.named(call, asked.targets)
        self.weights = set(flow.named(call, asked.handles))
        # All that the loss is computed from, nearest first, each with the tensors that read it.
        self.readers: dict[Tensor, list[Tensor]] = {each: [] for each in self.values}
        for tensor in (pending := list(self.readers)):
            for each in self._values_read(tensor):
                pending += [] if each in self.readers else [each]
                self.readers.setdefault(each, []).append(tensor)

    def _values_read(self, tensor: Tensor) -> list[Tensor]:
        return [] if tensor.node.type in op_categories.SHAPE_READS else self.inputs(tensor)

    @functools.cached_property
    def differentiated(self) -> set[Tensor]:
        """Return the tensors that the gradient can reach from the loss."""
        return reachable_from(
            self.values, lambda each: self._values_read(each) if _passes_gradient(each) else ()
        )

    @functools.cached_property
    def learned(self) -> set[Tensor]:
        """Return the tensors through which the gradient goes from the loss to a weight."""
        passing = set(filter(_passes_gradient, self.differentiated))
        return reachable_from(
            self.weights & passing, lambda each: passing.intersection(self.readers[each])
        )

    def forward(self, types: OpPattern) -> Iterator[Tensor]:
        """Yield the outputs of the forward ops of these types that lead to the loss."""
        return (e for e in self.readers if e.node.type in types and not e.node.is_gradient)


def _passes_gradient(tensor: Tensor) -> bool:
    is_discrete = tensor.dtype.startswith(("int", "uint", "bool", "string"))
    return not is_discrete and tensor.node.type not in _STOPS_GRADIENT


class TrainingStep:
    """Follows the gradients of a program through all its calls, to the variables they update."""

    def __init__(self, program: Program) -> None:
        self.program, self.flow = program, Dataflow(program)
        # The main function and every body, except those inside a gradient op.
        self.calls: list[FunctionInstance] = []
        # The paths of the ops that write a value that comes from a gradient.
        self.updates: set[str] = set()
        # The variables that any op writes. A gradient may reach a weight through a momentum.
        self.written: set[Tensor] = set()
        self._follow(FunctionInstance(program.main, 0), set())

    @functools.cached_property
    def losses(self) -> list[Loss]:
        """Return the losses that train weights. Only a recording sees what a tape was asked for.

        A gradient may be applied outside the step, but not one that is only measured, as by its
        square.
        """
        return [
            Loss(self.flow, call, asked)
            for call, asked in self.notes(GradientCall)
            if not self.written.isdisjoint(self.flow.named(call, asked.handles))
            or self._hands_on(call, asked)
        ]

    def notes(self, kind: type[_Note]) -> Iterator[tuple[FunctionInstance, _Note]]:
        """Yield the recording's notes of one class, each with its function."""
        return ((c, note) for c in self.calls for note in c.function.notes if type(note) is kind)

    def _hands_on(self, call: FunctionInstance, asked: GradientCall) -> bool:
        """True if the function returns or stores a gradient, which it may have scaled or added."""
        names = {each.rpartition(":")[0] for each in asked.gradients}
        held: set[int] = set()
        for index, node in enumerate(call.function.nodes):
            fed = sum(ref.node in held for ref in node.inputs)
            if fed and node.type in WRITES:
                return True
            is_product = node.type == "Mul" and fed > 1
            if node.tensorflow_name in names or (fed and node.type in _SCALING and not is_product):
                held.add(index)
        return any(ref.node in held for ref in call.function.results or ())

    def _follow(self, call: FunctionInstance, derived: set[Ref]) -> set[int]:
        """Return the positions of the results that come from a gradient.

        `derived` starts with the parameters that come from one.
        """
        self.calls.append(call)
        for index, node in enumerate(call.function.nodes):
            ports: Collection[int] = ()
            is_fed = not derived.isdisjoint(node.inputs)
            if node.type in WRITES and node.inputs:
                self.written.add(self.flow.at(call, node.inputs[0]))
            if node.bodies and not node.is_gradient:
                ports = set(range(len(node.outputs)) if is_fed and node.kind != "call" else ())
                for inner in body_instances(self.program, OpInstance(call, index, False)):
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


def recorded_step(graph: StoredGraph) -> TrainingStep | None:
    """Return the graph's training step, or None if no recording saw a gradient in it."""
    program = graph.program()
    notes = (note for function in program.functions for note in function.notes)
    return TrainingStep(program) if any(type(each) is GradientCall for each in notes) else None
