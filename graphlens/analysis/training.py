"""Recognises a training step: its losses, their forward ops, and the weights that it updates."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from graphlens.analysis.dataflow import Dataflow, Tensor
from graphlens.analysis.subgraphs.subgraph import Row, Subgraph
from graphlens.analysis.subgraphs.tensors import Kind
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
            for each in self.values_read(tensor):
                pending += [] if each in self.readers else [each]
                self.readers.setdefault(each, []).append(tensor)

    def values_read(self, tensor: Tensor) -> list[Tensor]:
        """Return the inputs of a tensor's op, unless it reads only their shapes."""
        return [] if tensor.node.type in op_categories.SHAPE_READS else self.inputs(tensor)

    @functools.cached_property
    def differentiated(self) -> set[Tensor]:
        """Return the tensors that the gradient can reach from the loss."""
        return reachable_from(
            self.values, lambda each: self.values_read(each) if _passes_gradient(each) else ()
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

    @property
    def differentiates(self) -> bool:
        """True if the program computes a gradient, in any of its functions."""
        return any(node.is_gradient for each in self.program.functions for node in each.nodes)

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

    def noted_targets(self, call: FunctionInstance, ops: Collection[int]) -> list[Ref]:
        """Return what was differentiated by the recorded call of a tape that made these ops."""
        for note in (each for each in call.function.notes if isinstance(each, GradientCall)):
            if any(ref.node in ops for ref in self.flow.refs(call, note.gradients)):
                return self.flow.refs(call, note.targets)
        return []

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


def weights_read(row: Row) -> list[str]:
    """Return the names of the weights that an op reads."""
    return [each.name for each in row.incoming if each.kind is Kind.WEIGHT]


def _has_training_ops(subgraph: Subgraph) -> bool:
    return any(map(is_training_op, [row.node for row in subgraph.rows]))


class StepOps:
    """Sorts the rows of one subgraph into the parts of a training step.

    It is empty for a subgraph that has no gradient, loss, optimizer or metric.
    """

    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph, self._rows = subgraph, subgraph.rows
        self.nodes: dict[int, Node] = {}
        # The ops up to the last layer.
        self.model: set[int] = set()
        # The body of a gradient op or of an optimizer's op is inside one part already.
        if is_training_op(subgraph.caller) or not subgraph.derived(_has_training_ops):
            return
        nodes = {index: row.node for index, row in enumerate(self._rows) if row.node}
        self.forward = [index for index, node in nodes.items() if not is_training_op(node)]
        if all(self._rows[i].is_plumbing or not self._rows[i].inputs for i in self.forward):
            return
        self.nodes = nodes
        self._readers: dict[int, list[int]] = {}
        for index in nodes:
            for ref in self._rows[index].inputs:
                self._readers.setdefault(ref.node, []).append(index)
        self.gradients = [index for index, node in nodes.items() if node.is_gradient]
        if not any(computes_gradient(nodes[index]) for index in self.gradients):
            # A tape also adds ops to a forward loop, branch or call. They only save values.
            self.gradients = []
        self.after_gradients = reachable_from(
            # A tape gives a forward loop empty lists, in which to save values.
            (index for index in self.gradients if not self._rows[index].is_plumbing),
            self.consumers,
        )
        layers = self._layers([i for i in self.forward if i not in self.after_gradients])
        self.model = reachable_from(layers, subgraph.producers)
        self._differentiable = reachable_from(
            layers, lambda index: [*filter(self._is_float, self.consumers(index))]
        )
        asked = (note for note in subgraph.notes if isinstance(note, GradientCall))
        names = {name.rpartition(":")[0] for note in asked for name in note.targets}
        self._targets = {i for i, node in nodes.items() if node.tensorflow_name in names}
        # The losses, and the terms that they are made of.
        self.losses = [i for i in self.forward if i not in self.model and self.may_be_loss(i)]

    def consumers(self, index: int) -> list[int]:
        """Return the ops that read a row."""
        return self._readers.get(index, [])

    def may_be_loss(self, index: int) -> bool:
        """True for what a recording saw differentiated, or a scalar from before the gradients."""
        is_early = bool(self.gradients) and index < self.gradients[-1]
        is_scalar = is_early and index in self._differentiable and self._is_scalar(index)
        return is_scalar or index in self._targets

    def trained(self, losses: Iterable[int]) -> set[str]:
        """Return the weights behind the model and these ops, without an optimizer's own state."""
        behind = reachable_from([*self.model, *losses, *self.gradients], self._subgraph.producers)
        optimizers = (layer for layer in self._subgraph.layers if layer.is_optimizer)
        state = {each.path for layer in optimizers for each in layer.weights}
        return {name for index in behind for name in weights_read(self._rows[index])} - state

    def _layers(self, forward: list[int]) -> list[int]:
        """Return the ops that read both a weight and data.

        A weight may be cast or reshaped on its way there. A penalty reduces it to a scalar instead.
        """
        from_weights: set[int] = set()
        found = []
        for index in forward:
            row = self._rows[index]
            has_weight = bool(weights_read(row))
            data = [ref for ref in row.inputs if self._subgraph.value(ref).kind is Kind.DATA]
            prepared = [ref for ref in data if ref.node in from_weights]
            if len(prepared) == len(data):
                from_weights.update([index] if has_weight or prepared else [])
            elif row.values and (
                has_weight or any(self._subgraph.value(ref).type.shape != () for ref in prepared)
            ):
                found.append(index)
        return found

    def _is_scalar(self, index: int) -> bool:
        types = [each.type for each in self._rows[index].values[:1]]
        return any(each.shape == () and not each.is_handle for each in types)

    def _is_float(self, index: int) -> bool:
        values = self._rows[index].values
        return any("float" in each.type.dtype or each.type.is_handle for each in values)
