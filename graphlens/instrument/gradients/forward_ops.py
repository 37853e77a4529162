"""Finds the op whose gradient an op helps to compute. TensorFlow keeps no link between them."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Iterator, Sequence

from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.ir.model import Ref
from graphlens.ir.order import skip_copies
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances
from graphlens.tf_internal import graph_building as private
from graphlens.tf_internal.gradients import gradient_function_in

_TAPE = "gradient_tape/"
_GRADIENTS_SCOPE = re.compile(r"(?:^|/)gradients(?:_\d+)?/")
_GRADIENT_OF = re.compile(r"_grad(?:_\d+)?/")

# A name scope, and the name of the Python function that differentiates an op type.
_Key = tuple[str, str]


class ForwardOps:
    """Matches gradient ops to forward ops, by their names and Python stacks."""

    def __init__(self, library: SourceLibrary) -> None:
        self._library = library
        self._keyed: dict[int, dict[_Key, tuple[int, ...]]] = {}
        self._named: dict[int, dict[str, int]] = {}

    def of(self, instance: OpInstance) -> OpInstance | None:
        """Return the forward op of a gradient op at any depth, or None if it is not found."""
        caller = instance.call.caller
        if caller and caller.node.is_gradient:
            forward = self.of(caller)
            for call in body_instances(self._library.program, forward) if forward else ():
                if found := self._by_name(call, instance):
                    return OpInstance(call, found[0], False)
            return None
        candidates = self.candidates(instance)
        for read in self._read_forward(instance) if len(candidates) > 1 else ():
            candidates = [i for i in candidates if _touches(instance.call, i, read)] or candidates
        return OpInstance(instance.call, candidates[-1], False) if candidates else None

    def candidates(self, instance: OpInstance) -> Sequence[int]:
        """Return the ops of the same function that match the gradient op's name and stack."""
        call, node = instance.call, instance.node
        nodes = call.function.nodes
        function = gradient_function_in(self._library.frames(instance))
        if not function:
            return self._by_name(call, instance)
        if node.kind == "call":
            return tuple(i for i in range(instance.index) if _is_forward_call(call, i))
        # A tape names a gradient after the op, or only after the scope that the op is in.
        scope, keyed = node.tensorflow_name.partition(_TAPE)[2], self._by_key(call)
        while scope:
            scope = scope.rpartition("/")[0]
            if found := keyed.get((scope, function)):
                return tuple(i for i in found if i < instance.index and nodes[i].outputs)
        return ()

    def _by_name(self, call: FunctionInstance, instance: OpInstance) -> Sequence[int]:
        """Match the name `gradients/<op>_grad/...`, given by `tf.gradients` and inside bodies."""
        if call.number not in self._named:
            nodes = enumerate(call.function.nodes)
            self._named[call.number] = {node.tensorflow_name: index for index, node in nodes}
        name, named = instance.node.tensorflow_name, self._named[call.number]
        for start in _GRADIENTS_SCOPE.finditer(name):
            for end in _GRADIENT_OF.finditer(f"{name}/", start.end()):
                if (index := named.get(name[start.end() : end.start()])) is not None:
                    return (index,)
        return ()

    def _by_key(self, call: FunctionInstance) -> dict[_Key, tuple[int, ...]]:
        if call.number not in self._keyed:
            keyed = collections.defaultdict(list)
            for index, node in enumerate(call.function.nodes):
                name, function = node.tensorflow_name, _gradient_function(node.type)
                for scope in (name, name.rpartition("/")[0]) if function else ():
                    keyed[scope, function].append(index)
            self._keyed[call.number] = {key: tuple(each) for key, each in keyed.items()}
        return self._keyed[call.number]

    def _read_forward(self, instance: OpInstance) -> Iterator[Ref]:
        """Yield the forward values that the op's gradient function reads, nearest first."""
        nodes = instance.call.function.nodes
        function = gradient_function_in(self._library.frames(instance))
        pending, seen = [instance.index], {instance.index}
        for index in pending:
            for ref in nodes[index].inputs:
                frames = self._library.frames(OpInstance(instance.call, ref.node, False))
                if not nodes[ref.node].is_gradient:
                    yield skip_copies(nodes, ref)
                elif ref.node not in seen and gradient_function_in(frames) == function:
                    seen.add(ref.node)
                    pending.append(ref.node)


@functools.cache
def _gradient_function(op_type: str) -> str:
    return getattr(private.registered_gradient(op_type), "__name__", "")


def _is_forward_call(call: FunctionInstance, index: int) -> bool:
    node = call.function.nodes[index]
    return node.kind == "call" and not node.is_gradient


def _touches(call: FunctionInstance, index: int, value: Ref) -> bool:
    nodes = call.function.nodes
    return value.node == index or any(
        skip_copies(nodes, ref) == value for ref in nodes[index].inputs
    )
