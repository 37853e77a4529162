"""The shapes for one example, in a graph whose inputs leave only the batch size open."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from graphlens.analysis.flops import elements
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Node, Program, Ref
from graphlens.ir.op_categories import OpPattern, in_tensorflow
from graphlens.ir.walk import Call, Visit, calls

# A tensor's one open size, for one example. A shape or a list hands on that of its tensor.
_Size = int | None
_UNRELATED = -1

_BY_VALUES = OpPattern(
    "Where|Unique.*|NonMax.*|.*Segment.*|Dynamic.*|Range|.*(SpaceToBatch|BatchToSpace).*|Sparse.*"
    "|Ragged.*|.*PyFunc.*|.*Bincount|TopK.*|ListDiff|Repeat.*|String.*|Decode.*|TensorListConcat.*"
)
# Where these change no known size, they change the open one.
_RESIZING = OpPattern("Concat.*|.*Pad(V2)?|Tile|(Strided)?Slice|Split.*|Gather.*")
_HANDING_ON = OpPattern(
    "Shape.*|StridedSlice|Slice|Pack|Unpack|Concat.*|Cast|Identity.*|Gather.*|Tensor(List|Array).*"
)


class ExampleShapes:
    def __init__(self, program: Program, live: Sequence[Visit]) -> None:
        self._program = program
        self._sizes: dict[tuple[str, Ref], _Size] = {}
        inputs = [v for v in live if not v.call.caller and _is_input(v.node)]
        shapes = [visit.node.output(0).shape for visit in inputs]
        is_known = all(shape is not None and None not in shape[1:] for shape in shapes)
        self.applies = is_known and any(None in (shape or ()) for shape in shapes)
        self._flattened = dict(each for visit in live for each in _flattened(visit))
        for visit in live if self.applies else ():
            for port in range(0 if visit.node.bodies else len(visit.node.outputs)):
                ref = Ref(visit.index, port)
                self._sizes[visit.call.prefix, ref] = self._made(visit, self._held(visit.call, ref))

    def type_of(self, call: Call, ref: Ref) -> TensorType:
        held = self._held(call, ref)
        if not self.applies or held.shape is None or held.shape.count(None) != 1:
            return held
        size = self._size(call, ref)
        if size is None or size == _UNRELATED:
            return held
        return held._replace(shape=tuple(size if each is None else each for each in held.shape))

    def _held(self, call: Call, ref: Ref) -> TensorType:
        stored = call.function.nodes[ref.node].output(ref.port)
        return self._flattened.get((call.prefix, ref), stored)

    def _size(self, call: Call, ref: Ref) -> _Size:
        key = call.prefix, ref
        if key not in self._sizes:
            self._sizes[key] = None
            self._sizes[key] = self._passed(call, ref)
        return self._sizes[key]

    def _passed(self, call: Call, ref: Ref) -> _Size:
        """Of a value that enters a body, or leaves one."""
        parameters = call.function.parameters
        if call.caller and call.body and ref.node in parameters:
            fed_by = call.body.arguments[parameters.index(ref.node)]
            caller = call.caller
            return None if fed_by is None else self._size(caller.call, caller.node.inputs[fed_by])
        visit = Visit(call, ref.node, False)
        bodies = list(calls(self._program, visit))[-1 if visit.node.kind == "loop" else 0 :]
        results = [(each, each.function.results or ()) for each in bodies]
        sizes = {
            self._size(e, own[ref.port]) if ref.port < len(own) else None for e, own in results
        }
        return sizes.pop() if len(sizes) == 1 else None

    def _made(self, visit: Visit, held: TensorType) -> _Size:
        node, call = visit.node, visit.call
        kind, is_open = in_tensorflow(node.type), held.shape is None or None in held.shape
        if _is_input(node):
            return 1 if is_open else _UNRELATED
        if not held.is_handle and (held.shape is None or held.shape.count(None) > 1):
            return None
        sizes = [self._size(call, ref) for ref in node.inputs]
        related = set(sizes) - {_UNRELATED}
        if not related:
            return None if is_open and not held.is_handle else _UNRELATED
        if not is_open and not held.is_handle:
            if not held.dtype.startswith("int"):
                return _UNRELATED
            if kind not in _HANDING_ON:
                return None
        if kind == "Reshape" and is_open:
            count = elements(self.type_of(call, node.inputs[0]))
            known = math.prod(each for each in held.shape or () if each is not None)
            return count // known if count and known and not count % known else None
        shapes = (call.function.nodes[each.node].output(each.port).shape for each in node.inputs)
        if is_open and (kind in _BY_VALUES or (kind in _RESIZING and held.shape in shapes)):
            return None
        return related.pop() if len(related) == 1 else None


def _flattened(visit: Visit) -> Iterator[tuple[tuple[str, Ref], TensorType]]:
    """`tensordot` leaves both sizes of its matrix open, but the other matrix tells one."""
    node, nodes = visit.node, visit.call.function.nodes
    if node.type == "MatMul" and len(node.inputs) == 2 and not node.attribute("transpose_a"):
        left, right = (nodes[ref.node].output(ref.port) for ref in node.inputs)
        if left.shape == (None, None) and right.shape:
            inner = right.shape[-1 if node.attribute("transpose_b") else 0]
            yield (visit.call.prefix, node.inputs[0]), left._replace(shape=(None, inner))


def _is_input(node: Node) -> bool:
    return node.type == "Placeholder" and not node.is_weight
