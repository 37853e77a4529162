"""The parameters, FLOPs and bytes of each op, from shapes alone. None stands for unknown."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from graphlens.measures.flops import elements, flops, size_in_bytes
from graphlens.measures.runs import Runs
from graphlens.program import families
from graphlens.program.constants import TensorType
from graphlens.program.families import Family
from graphlens.program.model import Node, Program, Ref, Variable
from graphlens.program.walk import Call, Visit, visits

# A weight passes through these on its way to the op that works with it.
_HANDING_ON = Family("ReadVariableOp|Identity|Cast|Dequantize|Reshape|ExpandDims|Transpose")
_NOT_USING = Family("Assign.*|Save.*|.*IsInitialized.*|IsVariableInitialized|(Variable)?Shape")
# Differentiating adds these to the forward pass, to keep its values for the gradient.
_ADDED_TO_FORWARD = Family(
    "TensorList.*|EmptyTensorList|Optional.*|FakeParam|Identity|Const|Placeholder|Shape.*|Size|Rank"
    "|VariableShape|BroadcastGradientArgs|ZerosLike|Fill"
)


class Cost(NamedTuple):
    """An op with bodies costs nothing itself, so a box's cost is the sum over what it holds."""

    # Each weight counts once, at the first op that works with it.
    parameters: int | None
    # In one call of the whole graph.
    runs: int | None
    flops_per_run: int | None
    # Its outputs, in one run.
    bytes: int | None

    @property
    def flops(self) -> int | None:
        return times(self.flops_per_run, self.runs)

    @property
    def total_bytes(self) -> int | None:
        return times(self.bytes, self.runs)


class Total(NamedTuple):
    known: int
    # How many ops would add an unknown amount.
    unknown: int


def total(amounts: Iterable[int | None]) -> Total:
    listed = list(amounts)
    return Total(sum(filter(None, listed)), listed.count(None))


def _stored_type(call: Call, ref: Ref) -> TensorType:
    return call.function.nodes[ref.node].output(ref.port)


def costs(
    program: Program, type_of: Callable[[Call, Ref], TensorType] = _stored_type
) -> dict[str, Cost]:
    """By path, for each op that is not dead."""
    live = [visit for visit in visits(program) if not visit.is_dead]
    runs, parameters = Runs(program), _parameters(live)
    return {
        visit.path: Cost(
            parameters.get(visit.path, 0),
            runs.of(visit.call),
            *work(visit, functools.partial(type_of, visit.call)),
        )
        for visit in live
    }


def work(visit: Visit, type_of: Callable[[Ref], TensorType]) -> tuple[int | None, int | None]:
    """The FLOPs and the bytes of one run."""
    node = visit.node
    outputs = [type_of(Ref(visit.index, port)) for port in range(len(node.outputs))]
    sizes = total(() if node.bodies else map(size_in_bytes, outputs))
    count = flops(node, [type_of(each) for each in node.inputs], outputs)
    return count, None if sizes.unknown else sizes.known


def times(amount: int | None, runs: int | None) -> int | None:
    if 0 in (amount, runs):
        return 0
    return None if amount is None or runs is None else amount * runs


def _parameters(live: Sequence[Visit]) -> dict[str, int | None]:
    """In a training step, the optimizer's and the metrics' variables are no parameters."""
    first: dict[tuple[str, int], tuple[str, Variable]] = {}
    counters = set()
    is_training = any(visit.node.is_gradient for visit in live)
    for visit in live:
        node = visit.node
        if computes_gradient(node):
            break
        if node.bodies or node.only_routes or node.type in _HANDING_ON:
            continue
        for ref in node.inputs:
            for key, variable in variable_behind(visit.call, ref):
                if node.type not in _NOT_USING:
                    first.setdefault(key, (visit.path, variable))
                elif node.type in families.ASSIGNMENTS and variable.type.shape == ():
                    counters.add(key)
    sizes = collections.defaultdict(list)
    for key, (path, variable) in first.items():
        if _is_learnt(variable.type) and not (is_training and key in counters):
            sizes[path].append(elements(variable.type))
    return {path: None if None in each else total(each).known for path, each in sizes.items()}


def computes_gradient(node: Node) -> bool:
    return node.is_gradient and node.type not in _ADDED_TO_FORWARD


def _is_learnt(held: TensorType) -> bool:
    """Wide integers are counters and seeds, except for a quantised layer's bias."""
    if held.dtype == "int32":
        return bool(held.shape)
    return held.dtype.startswith(("float", "bfloat", "complex", "q", "int8", "uint8", "int4"))


def variable_behind(call: Call, ref: Ref) -> Iterator[tuple[tuple[str, int], Variable]]:
    """The variable that a handle or a value stands for, if any, and a key that identifies it."""
    while True:
        node: Node = call.function.nodes[ref.node]
        if call.caller and call.body and not node.inputs and ref.node in call.function.parameters:
            fed_by = call.body.arguments[call.function.parameters.index(ref.node)]
            if fed_by is None:
                return
            ref = call.caller.node.inputs[fed_by]
            call = call.caller.call
        elif node.variable:
            yield (call.prefix, ref.node), node.variable
            return
        elif (node.type in _HANDING_ON or node.only_routes) and node.inputs:
            if node.inputs[0].node >= ref.node:
                return  # A cycle, in a damaged graph.
            ref = node.inputs[0]
        else:
            return
