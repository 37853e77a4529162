"""What differs between two programs, as lists of ops and as one program with both in it."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field, replace

from graphlens.compare.matching import match
from graphlens.program.graph import Op
from graphlens.program.model import PATH_SEPARATOR, Body, Change, Function, Node, Program, Ref
from graphlens.program.order import Liveness, producers_first
from graphlens.wording import counted

# These follow from the op's types or inputs, whose changes are reported as such.
_DERIVED = ("shape", "output_shapes", "_user_specified_name", "_num_original_outputs")
# What an op passes to its bodies and back, where a difference shows on the op that makes it.
_PASSED = ("T", "Tin", "Tout")
_CUSTOM_GRADIENT = "CustomGradient-"


@dataclass(slots=True)
class Comparison:
    added: list[Op] = field(default_factory=list)
    removed: list[Op] = field(default_factory=list)
    changed: list[Op] = field(default_factory=list)
    # For each changed op: what changed in it, and its node.
    changes: list[tuple[Change, Node]] = field(default_factory=list)
    functions: tuple[Function, ...] = ()

    def program(self, before: str, after: str) -> Program:
        """Both programs in one, with each difference marked, under these two titles."""
        return Program(self.functions, (before, after, self.summary))

    @property
    def is_empty(self) -> bool:
        return not (self.added or self.removed or self.changed)

    @property
    def is_only_constants(self) -> bool:
        return self._has_only("constant")

    @property
    def changed_constant_dtypes(self) -> set[str]:
        return {node.output(0).dtype for _, node in self.changes if node.type == "Const"}

    def _has_only(self, *aspects: str) -> bool:
        is_same_ops = bool(self.changes) and not self.added and not self.removed
        return is_same_ops and all(change.aspect in aspects for change, _ in self.changes)

    @property
    def summary(self) -> str:
        if self.is_empty:
            return "Same graph."
        if self.is_only_constants:
            if len(self.changes) == 1:
                return f"Same graph, only the constant differs: {self.changes[0][0]}."
            return f"Same graph, only {len(self.changes)} constants differ."
        if self._has_only("constant", "shape", "dtype", "weight"):
            aspects = dict.fromkeys(f"{change.aspect}s" for change, _ in self.changes)
            ops = counted(len(self.changes), "op")
            return f"Same graph, only {' and '.join(aspects)} differ, in {ops}."
        return (
            f"{counted(len(self.added), 'op')} added, {len(self.removed)} removed, "
            f"{len(self.changed)} changed."
        )


def compare(before: Program, after: Program) -> Comparison:
    return _Comparer(before, after).run()


@dataclass(frozen=True, slots=True)
class _Side:
    """One function at one call. Absent on a side where the calling op has no counterpart."""

    number: int
    prefix: str
    is_live: bool


class _Comparer:
    def __init__(self, before: Program, after: Program) -> None:
        self._before, self._after = before, after
        self._live = Liveness(before), Liveness(after)
        self._result = Comparison()
        self._functions: dict[int, Function] = {}
        self._count = 0
        self._running: set[tuple[int | None, int | None]] = set()

    def run(self) -> Comparison:
        old, new = self._before.main, self._after.main
        names = [{f.nodes[i].name: i for i in _arguments(f)} for f in (old, new)]
        pairs = [(names[0][name], index) for name, index in names[1].items() if name in names[0]]
        pairs += zip(_arguments(old), _arguments(new), strict=False)
        results = list(zip(old.results or (), new.results or (), strict=False))
        self._merge(_Side(0, "", True), _Side(0, "", True), match(old, new, pairs, results))
        self._result.functions = tuple(self._functions[n] for n in range(self._count))
        return self._result

    def _merge(self, old: _Side | None, new: _Side | None, old_of: dict[int, int]) -> int:
        """Returns the number of the merged function: `new`, and the nodes that `old` alone has."""
        number, self._count = self._count, self._count + 1
        key = (old.number if old else None, new.number if new else None)
        self._running.add(key)
        before = self._before.functions[old.number] if old else None
        after = self._after.functions[new.number] if new else None
        nodes = []
        position = {counterpart: index for index, counterpart in old_of.items()}
        for index, node in enumerate(after.nodes if after else ()):
            counterpart = old_of.get(index)
            one = before.nodes[counterpart] if before and counterpart is not None else None
            change = _change(one, node, old_of, position) if one else Change("added")
            nodes.append(self._marked(change, (old, counterpart), (new, index), old_of))
        gone = [i for i in range(len(before.nodes) if before else 0) if i not in position]
        position |= {index: len(nodes) + offset for offset, index in enumerate(gone)}
        taken = {node.name for node in nodes}
        for index in gone:
            node = self._marked(Change("removed"), (old, index), (None, None), old_of)
            nodes.append(
                replace(
                    node,
                    name=f"{node.name} (removed)" if node.name in taken else node.name,
                    inputs=tuple(Ref(position[ref.node], ref.port) for ref in node.inputs),
                    controls=tuple(position[each] for each in node.controls),
                )
            )
        self._running.discard(key)
        shape = after or before
        assert shape is not None
        self._functions[number] = producers_first(replace(shape, nodes=tuple(nodes)))
        return number

    def _marked(
        self,
        change: Change | None,
        old: tuple[_Side | None, int | None],
        new: tuple[_Side | None, int | None],
        old_of: dict[int, int],
    ) -> Node:
        found = [self._find(side, *place) for side, place in enumerate((old, new))]
        shown = found[1] or found[0]
        assert shown is not None
        node, path, is_live, is_op = shown
        if not is_live or not is_op:
            change = None
        if change:
            op = Op(path, node.name, node.type, node.source)
            getattr(self._result, change.kind).append(op)
            if change.kind == "changed":
                self._result.changes.append((change, node))
        bodies = [self._body(body, found[0], found[1], old_of) for body in node.bodies]
        if None in bodies:
            return replace(node, change=change, kind=None, bodies=())
        return replace(node, change=change, bodies=tuple(filter(None, bodies)))

    def _find(self, which: int, side: _Side | None, index: int | None) -> _Found | None:
        if side is None or index is None:
            return None
        function = (self._before, self._after)[which].functions[side.number]
        node = function.nodes[index]
        is_live = side.is_live and index in self._live[which].live_nodes(side.number)
        is_parameter = bool(side.prefix) and node.type == "Placeholder"
        return node, side.prefix + node.name, is_live, not is_parameter

    def _body(
        self, body: Body, old: _Found | None, new: _Found | None, old_of: dict[int, int]
    ) -> Body | None:
        """None for a function that calls itself."""
        sides: list[_Side | None] = []
        bodies = []
        for found in (old, new):
            own = next((b for b in found[0].bodies if b.role == body.role), None) if found else None
            prefix = PATH_SEPARATOR.join((found[1], body.role, "")) if found else ""
            sides.append(_Side(own.function, prefix, found[2]) if own and found else None)
            bodies.append(own)
        if tuple(side and side.number for side in sides) in self._running:
            return None
        inner: dict[int, int] = {}
        if old and new and bodies[0] and bodies[1]:
            inner = self._match_bodies(old[0], bodies[0], new[0], bodies[1], old_of)
        return body._replace(function=self._merge(sides[0], sides[1], inner))

    def _match_bodies(
        self, one: Node, old: Body, other: Node, new: Body, old_of: dict[int, int]
    ) -> dict[int, int]:
        before, after = self._before.functions[old.function], self._after.functions[new.function]
        fed = {
            one.inputs[port]: position
            for position, port in enumerate(old.arguments)
            if port is not None
        }
        positions = {}
        for position, port in enumerate(new.arguments):
            ref = None if port is None else other.inputs[port]
            wanted = Ref(old_of.get(ref.node, -1), ref.port) if ref else None
            is_in_place = position < len(old.arguments) and (
                len(old.arguments) == len(new.arguments)
                or (port is not None and one.inputs[port : port + 1] == (wanted,))
            )
            if is_in_place or wanted in fed:
                positions[position] = position if is_in_place or wanted is None else fed[wanted]
        parameters = [(before.parameters[a], after.parameters[b]) for b, a in positions.items()]
        ends = before.results or (), after.results or ()
        results = list(zip(*ends, strict=False))
        if other.kind == one.kind == "loop" and new.role == "body":
            results = [(ends[0][a], ends[1][b]) for b, a in positions.items()]
        return match(before, after, parameters, results)


# A node, its path, whether it is alive, and whether it is an op rather than a body's parameter.
_Found = tuple[Node, str, bool, bool]


def _arguments(function: Function) -> list[int]:
    """The main function's own inputs, without what it captured."""
    nodes = function.nodes
    return [
        index
        for index, node in enumerate(nodes)
        if node.type == "Placeholder" and not node.variable and node.constant is None
    ]


def _change(old: Node, new: Node, old_of: dict[int, int], kept: Container[int]) -> Change | None:
    if old.checksum != new.checksum:
        return Change(
            "changed", "constant", old.constant or old.output(0), new.constant or new.output(0)
        )
    types = [(a, b) for a, b in zip(old.outputs, new.outputs, strict=False) if a != b]
    if retyped := [(a, b) for a, b in types if a.dtype != b.dtype]:
        return Change("changed", "dtype", *retyped[0])
    before, after = ({each.name: each for each in node.attributes} for node in (old, new))
    for name in before | after:
        if before.get(name) == after.get(name) or name in _DERIVED + _PASSED * bool(new.bodies):
            continue
        # Each trace registers its custom gradients under new numbers.
        if not all(node.text_attribute(name).startswith(_CUSTOM_GRADIENT) for node in (old, new)):
            # An attribute that lists the inputs' dtypes changes along with them.
            is_typing = name.startswith(("T", "Src", "Dst")) or name.endswith("type")
            values = before.get(name), after.get(name)
            return Change("changed", "dtype" if is_typing else "attribute", *values, name)
    for position, (a, b) in enumerate(zip(old.inputs, new.inputs, strict=False)):
        # An op after an added or a removed one is itself the same.
        if b.node in old_of and (old_of[b.node], b.port) != a and a.node in kept:
            return Change("changed", "input", subject=str(position))
    if old.variable and new.variable and old.variable.type != new.variable.type:
        return Change("changed", "weight", old.variable.type, new.variable.type)
    return Change("changed", "shape", *types[0]) if types else None
