"""Follows tensors through copies, calls, branches and loops, as if a program were one graph."""

from __future__ import annotations

from dataclasses import dataclass

from graphlens.ir.model import Node, Program, Ref
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances


@dataclass(eq=False, slots=True)
class Tensor:
    """Identifies a computed output, as reached by one chain of calls. Each exists once."""

    call: FunctionInstance
    ref: Ref
    node: Node

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """Return the shape, or None if the rank is unknown."""
        return self.node.output(self.ref.port).shape

    @property
    def dtype(self) -> str:
        """Return the name of the dtype."""
        return self.node.output(self.ref.port).dtype

    @property
    def path(self) -> str:
        """Return the full path of the op that computes it."""
        return self.call.path(self.ref.node)


class Dataflow:
    """Finds the tensors of one program and their inputs, each when it is first asked for."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._tensors: dict[tuple[str, Ref], Tensor] = {}
        self._inputs: dict[Tensor, list[Tensor]] = {}
        self._bodies: dict[tuple[str, int], list[FunctionInstance]] = {}
        self._parameters: dict[int, dict[int, int]] = {}
        self._names: dict[int, dict[str, int]] = {}

    def named(self, call: FunctionInstance, names: tuple[str, ...]) -> list[Tensor]:
        """Return the tensors behind the outputs that have these TensorFlow names."""
        return [self.at(call, ref) for ref in self.refs(call, names)]

    def refs(self, call: FunctionInstance, names: tuple[str, ...]) -> list[Ref]:
        """Return the outputs of a function that have these TensorFlow names, `op:port`."""
        if call.number not in self._names:
            nodes = enumerate(call.function.nodes)
            self._names[call.number] = {node.tensorflow_name: index for index, node in nodes}
        known, parts = self._names[call.number], (name.rpartition(":") for name in names)
        return [Ref(known[op], int(port)) for op, _, port in parts if op in known]

    def at(self, call: FunctionInstance, ref: Ref) -> Tensor:
        """Return the tensor behind an output, which may only pass on another."""
        passed = []
        while (key := (call.prefix, ref)) not in self._tensors:
            passed.append(key)
            if earlier := self._passed_on(call, ref):
                call, ref = earlier
            else:
                self._tensors[key] = Tensor(call, ref, call.function.nodes[ref.node])
        found = self._tensors[key]
        self._tensors.update(dict.fromkeys(passed, found))
        return found

    def inputs(self, tensor: Tensor) -> list[Tensor]:
        """Return what a tensor is computed from. A loop's variables form cycles."""
        if tensor not in self._inputs:
            self._inputs[tensor] = [self.at(*each) for each in self._sources(tensor)]
        return self._inputs[tensor]

    def _sources(self, tensor: Tensor) -> list[tuple[FunctionInstance, Ref]]:
        call, node = tensor.call, tensor.node
        if node.kind in ("loop", "choice"):
            bodies = self._bodies_of(call, tensor.ref.node)[-1 if node.kind == "loop" else 0 :]
            return [each for body in bodies for each in _result(body, tensor.ref.port)]
        if (position := self._position(call, tensor.ref)) is None:
            return [(call, ref) for ref in node.inputs]
        is_carried = call.caller and call.caller.node.kind == "loop"
        return _argument(call, position) + (_result(call, position) if is_carried else [])

    def _passed_on(self, call: FunctionInstance, ref: Ref) -> tuple[FunctionInstance, Ref] | None:
        node = call.function.nodes[ref.node]
        found = []
        if node.is_copy:
            found = [(call, each) for each in node.inputs[ref.port : ref.port + 1]]
        elif node.kind == "call":
            found = [e for body in self._bodies_of(call, ref.node) for e in _result(body, ref.port)]
        elif call.caller and (position := self._position(call, ref)) is not None:
            is_carried = call.caller.node.kind == "loop" and not node.is_weight
            found = [] if is_carried else _argument(call, position)
        return found[0] if found else None

    def _position(self, call: FunctionInstance, ref: Ref) -> int | None:
        """Return which parameter of a body this is, if it is one."""
        if call.number not in self._parameters:
            parameters = call.function.parameters if call.caller else ()
            self._parameters[call.number] = {index: p for p, index in enumerate(parameters)}
        return self._parameters[call.number].get(ref.node)

    def _bodies_of(self, call: FunctionInstance, index: int) -> list[FunctionInstance]:
        if (call.prefix, index) not in self._bodies:
            instance = OpInstance(call, index, False)
            self._bodies[call.prefix, index] = list(body_instances(self._program, instance))
        return self._bodies[call.prefix, index]


def _result(body: FunctionInstance, port: int) -> list[tuple[FunctionInstance, Ref]]:
    return [(body, ref) for ref in (body.function.results or ())[port : port + 1]]


def _argument(body: FunctionInstance, position: int) -> list[tuple[FunctionInstance, Ref]]:
    assert body.caller and body.body
    fed = body.body.arguments[position : position + 1]
    return [(body.caller.call, body.caller.node.inputs[each]) for each in fed if each is not None]
