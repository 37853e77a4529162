"""Counts the parameters, FLOPs and bytes of each op from shapes alone. None means unknown."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from graphlens.analysis.flops import elements, flops, size_in_bytes
from graphlens.analysis.run_counts import RunCounts
from graphlens.analysis.training import computes_gradient, is_optimizer_or_metric, is_training_op
from graphlens.ir import op_categories
from graphlens.ir.constants import UNKNOWN_TYPE, TensorType
from graphlens.ir.layer_names import LayerNames
from graphlens.ir.model import Node, Program, Ref, Variable
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.walk import FunctionInstance, OpInstance, walk_ops

LEARNT_DTYPES = ("float", "bfloat", "complex", "q", "int8", "uint8", "int4")

# The diagram folds these into the op that reads the weight.
_READING = OpPattern("ReadVariableOp|Identity|Dequantize|Densify")
# A weight passes through these on its way to the op that works with it.
_PASS_THROUGH = OpPattern(
    "ReadVariableOp|Identity|Dequantize|Densify|Cast|Reshape|ExpandDims|Squeeze|Transpose"
)
_NOT_USING = OpPattern("Assign.*|Save.*|.*IsInitialized.*|IsVariableInitialized|(Variable)?Shape")


class Cost(NamedTuple):
    """The cost of one op.

    An op with bodies costs nothing itself, so a box's cost is the sum over the ops in it.
    """

    # Each weight counts once, at the first op that reads it.
    parameters: int | None
    # How often the op runs in one call of the whole graph.
    runs: int | None
    flops_per_run: int | None
    # The size of its outputs in one run.
    bytes: int | None

    @property
    def flops(self) -> int | None:
        """Return the FLOPs of all the op's runs."""
        return times(self.flops_per_run, self.runs)

    @property
    def total_bytes(self) -> int | None:
        """Return the size of the outputs of all the op's runs."""
        return times(self.bytes, self.runs)


class Total(NamedTuple):
    """A sum of amounts, some of which may be unknown."""

    known: int
    # How many ops would add an unknown amount.
    unknown: int


def total(amounts: Iterable[int | None]) -> Total:
    """Add up the known amounts, and count the unknown ones."""
    listed = list(amounts)
    return Total(sum(filter(None, listed)), listed.count(None))


def _stored_types(call: FunctionInstance) -> list[tuple[TensorType, ...]]:
    return [node.outputs for node in call.function.nodes]


def costs(
    program: Program,
    live: Sequence[OpInstance] = (),
    types_in: Callable[[FunctionInstance], Sequence[tuple[TensorType, ...]]] = _stored_types,
) -> dict[str, Cost]:
    """Return the cost of each op that is not dead, by its path.

    `live` has those ops if they are known already. `types_in` gives each node's output types.
    """
    live = live or [instance for instance in walk_ops(program) if not instance.is_dead]
    runs, parameters = RunCounts(program), _parameters(program, live)
    found: dict[str, Cost] = {}
    types: dict[str, Sequence[tuple[TensorType, ...]]] = {}
    # Most ops have the same settings and types as an earlier one, and so the same cost.
    known: dict[Hashable, Cost] = {}
    for instance in live:
        call, node = instance.call, instance.node
        own = types.get(call.prefix) or types.setdefault(call.prefix, types_in(call))
        count = parameters.get(path := call.prefix + node.name, 0)
        parts = [count, call.prefix, node.type, id(node.attributes), node.kind, node.only_routes]
        for ref in node.inputs:
            parts += id(own[ref[0]]), ref[1]
        if (cost := known.get(key := (*parts, id(own[instance.index])))) is None:
            amounts = work(instance, functools.partial(_type_at, own))
            cost = known[key] = Cost(count, runs.of(call), *amounts)
        found[path] = cost
    return found


def _type_at(types: Sequence[tuple[TensorType, ...]], ref: Ref) -> TensorType:
    outputs = types[ref.node]
    return outputs[ref.port] if ref.port < len(outputs) else UNKNOWN_TYPE


def work(
    instance: OpInstance, type_of: Callable[[Ref], TensorType]
) -> tuple[int | None, int | None]:
    """Return the FLOPs and the output bytes of one run of the op."""
    node = instance.node
    outputs = [type_of(Ref(instance.index, port)) for port in range(len(node.outputs))]
    sizes = total(() if node.bodies else map(size_in_bytes, outputs))
    count = flops(node, [type_of(each) for each in node.inputs], outputs)
    return count, None if sizes.unknown else sizes.known


def times(amount: int | None, runs: int | None) -> int | None:
    """Multiply two amounts that may be unknown. Zero times an unknown amount is zero."""
    if 0 in (amount, runs):
        return 0
    return None if amount is None or runs is None else amount * runs


def _parameters(program: Program, live: Sequence[OpInstance]) -> dict[str, int | None]:
    """Return how many parameters each op is the first to read, by its path.

    In a training step, the variables of the optimizer and the metrics are not parameters.
    """
    first: dict[tuple[str, int], tuple[str, Variable]] = {}
    counters = set()
    is_training = any(instance.node.is_gradient for instance in live)
    for instance in live:
        node = instance.node
        if is_training and computes_gradient(node):
            break
        if not node.inputs or is_optimizer_or_metric(node):
            continue
        if node.bodies or node.only_routes or node.type in _READING:
            continue
        for ref in node.inputs:
            for key, variable in variable_behind(instance.call, ref):
                if node.type not in _NOT_USING:
                    first.setdefault(key, (instance.path, variable))
                elif node.type in op_categories.ASSIGNMENTS and variable.type.shape == ():
                    counters.add(key)
    models = (layer for layer in program.main.layers if not layer.is_optimizer)
    learnt = {weight for layer in models for weight in layer.all_weights()}
    nodes = (node for function in program.functions for node in function.nodes)
    learnt.update(node.variable for node in nodes if node.variable and is_parameter(node))
    sizes = collections.defaultdict(list)
    for key, (path, variable) in first.items():
        if variable in learnt and not (is_training and key in counters):
            sizes[path].append(elements(variable.type))
    for path, variable in _unread_weights(program, live, first.values()):
        sizes[path].append(elements(variable.type))
    return {path: None if None in each else total(each).known for path, each in sizes.items()}


def _unread_weights(
    program: Program, live: Sequence[OpInstance], read: Iterable[tuple[str, Variable]]
) -> Iterator[tuple[str, Variable]]:
    """Yield each weight that a layer holds and does not read, with the layer's first op.

    Keras counts these too: `Normalization` copies its weights into constants.
    """
    readers = {variable: path for path, variable in read}
    layers = (e for root in program.main.layers if not root.is_optimizer for e in root.flattened())
    holders = {layer.name: layer for layer in layers if set(layer.weights) - readers.keys()}
    if not holders:
        return
    names, ops = LayerNames(program), collections.defaultdict(list)
    for instance in live:
        node = instance.node
        if node.inputs and not is_training_op(node):
            for name in holders.keys() & names.of(node.tensorflow_name).split("/")[:-1]:
                ops[name].append(instance.path)
    for name, paths in ops.items():
        layer = holders[name]
        others = {readers[each] for each in readers.keys() - layer.all_weights()}
        # Otherwise the scope is another layer's, which has the same name.
        if others.isdisjoint(paths):
            yield from ((paths[0], each) for each in layer.weights if each not in readers)


def is_parameter(node: Node) -> bool:
    """True if the op is a variable or a stored weight that holds learnt numbers.

    Wide integers are counters, seeds and indexes, unless they are quantised, as a bias is.
    """
    if node.variable is None:
        return False
    return node.variable.type.dtype.startswith(LEARNT_DTYPES) or bool(node.attribute("scale"))


def variable_behind(call: FunctionInstance, ref: Ref) -> Iterator[tuple[tuple[str, int], Variable]]:
    """Yield the variable that a handle or a value comes from, if any, with a key for it."""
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
        elif (node.type in _PASS_THROUGH or node.only_routes) and node.inputs:
            if node.inputs[0].node >= ref.node:
                return  # A cycle, in a damaged graph.
            ref = node.inputs[0]
        else:
            return
