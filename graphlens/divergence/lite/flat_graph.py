"""Gives the ops of both sides the roles that the converter's fusing depends on."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, TypeVar

from graphlens.ir import op_categories
from graphlens.ir.model import Program, Ref
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.order import skip_copies
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances, walk_ops

# "moves": keeps the elements and their order. "affine": adds or multiplies by a constant.
# "clamp": an activation that can be fused. "linear": a convolution or a matrix product.
Role = Literal["moves", "affine", "clamp", "linear", "other"]
_T = TypeVar("_T", bound=Hashable)

_MOVES = OpPattern("Reshape|Squeeze|ExpandDims|StopGradient|EnsureShape|Quantize|Dequantize")
# A BatchToSpace ends a dilated convolution, and is fused as a bias is.
_AFFINE = OpPattern(r"BiasAdd|Add(V2)?|Sub|Mul|(Real)?Div|FusedBatchNorm(V\d)?|BatchToSpaceN[Dd]")
_CLAMPS = OpPattern("Relu6?|ReluN1To1|Relu0To1|Maximum|Minimum|ClipByValue")
_LINEAR = OpPattern(r"(Batch)?MatMul(V\d)?|Einsum|.*Conv([23][dD].*)?")
# `tensorflow_op_type` gives these the type of a simpler op.
_COMPOUND = ("HARD_SWISH", "GELU", "PRELU", "LSTM", "RNN")
_LONGEST_LINE = 16


def role_of(op_type: str, varying_inputs: int) -> Role:
    """Return the role of a TensorFlow or TFLite op, of whose inputs so many are not constant."""
    if op_type.endswith(_COMPOUND):
        return "other"
    if op_type in _MOVES:
        return "moves"
    if op_type in _LINEAR:
        return "linear"
    if varying_inputs == 1 and op_type in _AFFINE:
        return "affine"
    return "clamp" if varying_inputs == 1 and op_type in _CLAMPS else "other"


def fusable_after(
    start: _T, readers: Callable[[_T], Sequence[_T]], role: Callable[[_T], Role]
) -> list[Role]:
    """Return the roles of the affine ops and clamps that follow `start` in a line, in order."""
    roles: list[Role] = []
    while len(found := readers(start)) == 1 and len(roles) < _LONGEST_LINE:
        start = found[0]
        if (own := role(start)) in ("linear", "other"):
            break
        roles += [own] * (own != "moves")
    return roles


class FlatGraph:
    """Holds the reference's ops that depend on its arguments, by path, with calls taken away."""

    def __init__(self, program: Program, arguments: int) -> None:
        self._program = program
        self.ops: dict[str, OpInstance] = {}
        # For each op, the path and the port of each input that is not constant, by position.
        self.inputs: dict[str, dict[int, tuple[str, int]]] = {}
        self.readers: dict[str, list[str]] = collections.defaultdict(list)
        main = FunctionInstance(program.main, 0)
        self.arguments = [main.path(index) for index in program.main.parameters[:arguments]]
        for path, index in zip(self.arguments, program.main.parameters, strict=False):
            self.ops[path], self.inputs[path] = OpInstance(main, index, False), {}
        for instance in walk_ops(program):
            node = instance.node
            is_passing = node.is_copy or node.kind == "call"
            if instance.is_dead or is_passing or node.type in op_categories.SHAPE_READS:
                continue
            found = (self._source(instance.call, ref) for ref in node.inputs)
            if inputs := {position: each for position, each in enumerate(found) if each}:
                path = instance.path
                self.ops[path], self.inputs[path] = instance, inputs
                for source, _ in inputs.values():
                    self.readers[source].append(path)
        for ref in program.main.results or ():
            if result := self._source(main, ref):
                # An output is read from outside, so nothing after it is fused into it.
                self.readers[result[0]] += result[0], result[0]

    def role(self, path: str) -> Role:
        """Return the op's role."""
        return role_of(self.ops[path].node.type, len(self.inputs[path]))

    def fusable_after(self, path: str) -> list[Role]:
        """Return the roles of the ops that the converter might fuse into this one."""
        return fusable_after(path, self.readers.__getitem__, self.role)

    def _source(self, call: FunctionInstance, ref: Ref) -> tuple[str, int] | None:
        """Return the op behind a value, or None for a constant. A loop's variable gives ""."""
        ref = skip_copies(call.function.nodes, ref)
        node = call.function.nodes[ref.node]
        if node.kind == "call":
            for inner in body_instances(self._program, OpInstance(call, ref.node, False)):
                return self._source(inner, (inner.function.results or ())[ref.port])
        if call.caller and call.body and node.type == "Placeholder":
            position = call.body.arguments[call.function.parameters.index(ref.node)]
            outer = call.caller
            if position is None:
                return None
            if outer.node.kind != "loop":
                return self._source(outer.call, outer.node.inputs[position])
            # A weight goes round a loop too.
            return None if node.output(0).dtype == "resource" else ("", position)
        path = call.path(ref.node)
        return (path, ref.port) if path in self.ops else None
