"""Works out the shapes for one example, where the inputs leave only the batch size unknown."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence

from graphlens.analysis.flops import elements
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Node, Program, Ref
from graphlens.ir.op_categories import OpPattern, tensorflow_op_type
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances

# The one unknown size of a tensor, for one example. A shape or a list has the size of its tensor.
_Size = int | None
# The value does not depend on the batch size.
_UNRELATED = -1

_SIZED_BY_VALUES = OpPattern(
    "Where|Unique.*|NonMax.*|.*Segment.*|Dynamic.*|Range|.*(SpaceToBatch|BatchToSpace).*|Sparse.*"
    "|Ragged.*|.*PyFunc.*|.*Bincount|TopK.*|ListDiff|Repeat.*|String.*|Decode.*|TensorListConcat.*"
)
# If one of these changes no known size, it must change the unknown one.
_RESIZING = OpPattern("Concat.*|.*Pad(V2)?|Tile|(Strided)?Slice|Split.*|Gather.*")
_PASS_THROUGH = OpPattern(
    "Shape.*|StridedSlice|Slice|Pack|Unpack|Concat.*|Cast|Identity.*|Gather.*|Tensor(List|Array).*"
)


class ExampleShapes:
    """Follows a batch size of 1 through a program. `applies` is False if that cannot be done."""

    def __init__(self, program: Program, live: Sequence[OpInstance]) -> None:
        self._program = program
        self._sizes: dict[tuple[str, Ref], _Size] = {}
        wanted = [instance for instance in live if instance.node.type in ("Placeholder", "MatMul")]
        inputs = [v for v in wanted if not v.call.caller and _is_input(v.node)]
        shapes = [instance.node.output(0).shape for instance in inputs]
        is_known = all(shape is not None and None not in shape[1:] for shape in shapes)
        self.applies = is_known and any(None in (shape or ()) for shape in shapes)
        products = [instance for instance in wanted if instance.node.type == "MatMul"]
        self._flattened: dict[Hashable, TensorType] = dict(
            e for v in products for e in _flattened(v)
        )
        for instance in live if self.applies else ():
            for port in range(0 if instance.node.bodies else len(instance.node.outputs)):
                ref = Ref(instance.index, port)
                self._sizes[instance.call.prefix, ref] = self._output_size(
                    instance, self._stored_type(instance.call, ref)
                )

    def types_in(self, call: FunctionInstance) -> list[tuple[TensorType, ...]]:
        """Return the output types of each of a function's nodes. Equal ones are one object."""
        stored = [node.outputs for node in call.function.nodes]
        known: dict[Hashable, tuple[TensorType, ...]] = {}
        for index, outputs in enumerate(stored):
            if self.applies or self._flattened:
                outputs = tuple([self.type_of(call, (index, e)) for e in range(len(outputs))])
            stored[index] = known.setdefault(outputs, outputs)
        return stored

    def type_of(self, call: FunctionInstance, ref: tuple[int, int]) -> TensorType:
        """Return the tensor's type, with its unknown size filled in where possible."""
        tensor_type = self._stored_type(call, ref)
        if not self.applies or tensor_type.shape is None or tensor_type.shape.count(None) != 1:
            return tensor_type
        size = self._size(call, Ref(*ref))
        if size is None or size == _UNRELATED:
            return tensor_type
        return tensor_type._replace(
            shape=tuple(size if each is None else each for each in tensor_type.shape)
        )

    def _stored_type(self, call: FunctionInstance, ref: tuple[int, int]) -> TensorType:
        stored = call.function.nodes[ref[0]].output(ref[1])
        return self._flattened.get((call.prefix, ref), stored) if self._flattened else stored

    def _size(self, call: FunctionInstance, ref: Ref) -> _Size:
        key = call.prefix, ref
        if key not in self._sizes:
            self._sizes[key] = None
            self._sizes[key] = self._size_across_call(call, ref)
        return self._sizes[key]

    def _size_across_call(self, call: FunctionInstance, ref: Ref) -> _Size:
        """Return the size of a value that enters or leaves a body."""
        parameters = call.function.parameters
        if call.caller and call.body and ref.node in parameters:
            fed_by = call.body.arguments[parameters.index(ref.node)]
            caller = call.caller
            return None if fed_by is None else self._size(caller.call, caller.node.inputs[fed_by])
        instance = OpInstance(call, ref.node, False)
        bodies = list(body_instances(self._program, instance))[
            -1 if instance.node.kind == "loop" else 0 :
        ]
        results = [(each, each.function.results or ()) for each in bodies]
        sizes = {
            self._size(e, own[ref.port]) if ref.port < len(own) else None for e, own in results
        }
        return sizes.pop() if len(sizes) == 1 else None

    def _output_size(self, instance: OpInstance, tensor_type: TensorType) -> _Size:
        node, call = instance.node, instance.call
        kind, is_unknown = (
            tensorflow_op_type(node.type),
            tensor_type.shape is None or None in tensor_type.shape,
        )
        if _is_input(node):
            return 1 if is_unknown else _UNRELATED
        if not tensor_type.is_handle and (
            tensor_type.shape is None or tensor_type.shape.count(None) > 1
        ):
            return None
        sizes = [self._size(call, ref) for ref in node.inputs]
        related = set(sizes) - {_UNRELATED}
        if not related:
            return None if is_unknown and not tensor_type.is_handle else _UNRELATED
        if not is_unknown and not tensor_type.is_handle:
            if not tensor_type.dtype.startswith("int"):
                return _UNRELATED
            if kind not in _PASS_THROUGH:
                return None
        if kind == "Reshape" and is_unknown:
            count = elements(self.type_of(call, node.inputs[0]))
            known = math.prod(each for each in tensor_type.shape or () if each is not None)
            return count // known if count and known and not count % known else None
        shapes = (call.function.nodes[each.node].output(each.port).shape for each in node.inputs)
        if is_unknown and (
            kind in _SIZED_BY_VALUES or (kind in _RESIZING and tensor_type.shape in shapes)
        ):
            return None
        return related.pop() if len(related) == 1 else None


def _flattened(instance: OpInstance) -> Iterator[tuple[tuple[str, Ref], TensorType]]:
    """Yield a better type for the left input of a MatMul.

    `tensordot` leaves both sizes of that matrix unknown, but the other matrix gives one of them.
    """
    node, nodes = instance.node, instance.call.function.nodes
    if len(node.inputs) == 2 and not node.attribute("transpose_a"):
        left, right = (nodes[ref.node].output(ref.port) for ref in node.inputs)
        if left.shape == (None, None) and right.shape:
            inner = right.shape[-1 if node.attribute("transpose_b") else 0]
            yield (instance.call.prefix, node.inputs[0]), left._replace(shape=(None, inner))


def _is_input(node: Node) -> bool:
    return node.type == "Placeholder" and not node.is_weight
