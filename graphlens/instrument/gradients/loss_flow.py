"""Finds the outputs and variables in which a training step's loss can be seen from outside."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from graphlens.instrument.replay import effects
from graphlens.ir import op_categories
from graphlens.ir.model import Node, Program, Ref
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.order import skip_copies
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances

# A NaN or an Inf in an input of these is still one in the output.
_KEEPING = OpPattern(
    "Cast|Reshape|Squeeze|ExpandDims|Sum|Mean|Add(N|V2)?|Mul|StopGradient"
    "|(Collective|NcclAll)Reduce.*"
)
_DIVISIONS = OpPattern("(Real)?Div")


class LossSinks(NamedTuple):
    """Lists where the loss ends up, as positions among the function's flat outputs and inputs."""

    outputs: frozenset[int] = frozenset()
    variables: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return any(self)

    def __or__(self, other: LossSinks) -> LossSinks:
        return LossSinks(self.outputs | other.outputs, self.variables | other.variables)


def sinks_of(program: Program, call: FunctionInstance, loss: Ref) -> LossSinks:
    """Return the outputs and variables that are sure to be NaN or Inf if this loss is."""
    variables: set[int] = set()
    ports = _follow(program, call, [_unscaled(call, loss)], variables)
    # A loop returns only its last step's values.
    while call.caller and call.caller.node.kind in ("call", "choice"):
        given = [Ref(call.caller.index, port) for port in ports]
        call = call.caller.call
        ports = _follow(program, call, given, variables)
    return LossSinks(frozenset(() if call.caller else ports), frozenset(variables))


def _unscaled(call: FunctionInstance, loss: Ref) -> Ref:
    """Return the loss before scaling. With loss scaling, a step differentiates a multiple of it."""
    nodes = call.function.nodes
    loss = skip_copies(nodes, loss)
    node = nodes[loss.node]
    if (node.type == "Mul" or node.type in _DIVISIONS) and _is_factor(call, node.inputs[1]):
        return _unscaled(call, node.inputs[0])
    return loss


def _is_factor(call: FunctionInstance, ref: Ref) -> bool:
    node = call.function.nodes[skip_copies(call.function.nodes, ref).node]
    if node.type == "Cast":
        return _is_factor(call, node.inputs[0])
    return node.type == "Const" or (node.type in op_categories.READS and node.output(0).shape == ())


def _follow(
    program: Program, call: FunctionInstance, given: Collection[Ref], variables: set[int]
) -> list[int]:
    """Return the results that hold one of the given values, and add to `variables`."""
    held, nodes = set(given), call.function.nodes
    for index, node in enumerate(nodes):
        fed = [position for position, ref in enumerate(node.inputs) if ref in held]
        if not fed:
            continue
        instance = OpInstance(call, index, False)
        if node.type in op_categories.ASSIGNMENTS:
            adds = node.type != "AssignVariableOp" or _is_sum(call, node.inputs[1])
            position = effects.input_position(instance)
            if position is not None and (adds or not call.in_loop):
                variables.add(position)
        elif node.kind == "call":
            for inner in body_instances(program, instance):
                passed = [Ref(inner.function.parameters[each], 0) for each in fed]
                held.update(Ref(index, p) for p in _follow(program, inner, passed, variables))
        else:
            held.update(Ref(index, port) for port in _kept(call, node, fed))
    return [port for port, ref in enumerate(call.function.results or ()) if ref in held]


def _kept(call: FunctionInstance, node: Node, fed: list[int]) -> Iterator[int]:
    """Yield the op's outputs that are NaN or Inf whenever one of the `fed` inputs is."""
    if node.is_copy:
        yield from fed
    elif node.is_gradient or "float" not in node.output(0).dtype:
        return
    elif node.type in _KEEPING or (node.type in _DIVISIONS and _is_factor(call, node.inputs[1])):
        yield 0


def _is_sum(call: FunctionInstance, ref: Ref) -> bool:
    nodes = call.function.nodes
    return nodes[skip_copies(nodes, ref).node].type in op_categories.SUMS
