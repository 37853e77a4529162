"""Splits a function into an outer part and the bodies of its loops and branches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from graphlens.ir import order
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Function, Node, Ref
from graphlens.ir.order import producers_first


class FunctionBuilder:
    """A function that is being split. Its nodes keep their numbers until `finished`."""

    def __init__(self, function: Function, functions: list[Function]) -> None:
        self.nodes = list(function.nodes)
        self._function = function
        self._functions = functions
        self._names = {node.name for node in function.nodes}

    def add(self, node: Node) -> int:
        """Add a node, and return its number."""
        self.nodes.append(node)
        return len(self.nodes) - 1

    def free_name(self, wanted: str) -> str:
        """Reserve and return this name, with a number after it if it is taken."""
        name, attempt = wanted, 0
        while name in self._names:
            attempt += 1
            name = f"{wanted}_{attempt}"
        self._names.add(name)
        return name

    def type_of(self, ref: Ref) -> TensorType:
        """Return the type of a tensor."""
        return self.nodes[ref.node].output(ref.port)

    def route(self, index: int, *inputs: Ref) -> None:
        """Turn a control flow op, such as a Switch, into a plain copy of these inputs."""
        node = self.nodes[index]
        self.nodes[index] = node.replaced(inputs=inputs, only_routes=True, has_effect=False)

    def origin(self, ref: Ref) -> Ref:
        """Return the tensor that this one is a copy of."""
        return order.skip_copies(self.nodes, ref)

    def body(
        self,
        owner: str,
        members: Iterable[int],
        types: Sequence[TensorType],
        parameter_of: Mapping[Ref, int],
        results: Sequence[Ref],
    ) -> int:
        """Make a function of some nodes, and return its number. Other control edges are cut."""
        position = {old: len(types) + new for new, old in enumerate(members)}

        def moved(ref: Ref) -> Ref:
            is_own = ref.node in position
            return Ref(position[ref.node], ref.port) if is_own else Ref(parameter_of[ref], 0)

        nodes = [Node(f"#{i}", "", "Placeholder", outputs=(t,)) for i, t in enumerate(types)]
        taken = {self.nodes[old].name for old in position}
        for old in position:
            node = self.nodes[old]
            short = node.name.removeprefix(f"{owner.removesuffix('_grad')}/")
            nodes.append(
                node.replaced(
                    name=node.name if short in taken else short,
                    inputs=tuple(map(moved, node.inputs)),
                    controls=tuple(position[each] for each in node.controls if each in position),
                )
            )
        function = Function(
            owner, tuple(nodes), tuple(range(len(types))), tuple(map(moved, results))
        )
        self._functions.append(producers_first(function))
        return len(self._functions) - 1

    def finished(
        self, members: Iterable[int], outputs: Mapping[Ref, Ref], owners: Mapping[int, int]
    ) -> Function:
        """Return the outer function, which has only `members`.

        `outputs` and `owners` lead from a node that moved into a body to the op that runs that
        body.
        """
        position = {old: new for new, old in enumerate(members)}

        def moved(ref: Ref) -> Ref:
            index, port = outputs.get(ref, ref)
            return Ref(position[index], port)

        def waits(index: int) -> tuple[int, ...]:
            found = (owners.get(each, each) for each in self.nodes[index].controls)
            return tuple({position[e]: None for e in found if e in position and e != index})

        nodes = (
            self.nodes[i].replaced(
                inputs=tuple(map(moved, self.nodes[i].inputs)), controls=waits(i)
            )
            for i in position
        )
        results = self._function.results
        return producers_first(
            replace(
                self._function,
                nodes=tuple(nodes),
                parameters=tuple(position[each] for each in self._function.parameters),
                results=None if results is None else tuple(map(moved, results)),
            )
        )
