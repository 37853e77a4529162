"""Compares two programs. The result lists the ops that differ, and merges both into one program."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from graphlens.compare.changes import (
    CapturedByPlaceholder,
    Pairing,
    has_custom_gradient,
    pair_bodies,
    pair_mains,
)
from graphlens.compare.interfaces import Interface
from graphlens.formatting import counted, named
from graphlens.ir.graph import Op
from graphlens.ir.model import PATH_SEPARATOR, Body, Change, Function, Node, Program, Ref
from graphlens.ir.order import Liveness, producers_first

_WEIGHTS = "the values of weights"
_FUNCTIONS = "functions that the file does not hold"
TABLES = "the contents of tables"


@dataclass(slots=True)
class Comparison:
    """Holds the added, removed and changed ops between two programs."""

    before: Program
    after: Program
    added: list[Op] = field(default_factory=list)
    removed: list[Op] = field(default_factory=list)
    changed: list[Op] = field(default_factory=list)
    # What changed in each of `changed`.
    changes: list[Change] = field(default_factory=list)
    # What the results depend on and the graphs do not hold, such as "the values of weights".
    not_compared: dict[str, None] = field(default_factory=dict)
    # The ops that run functions that the file does not hold.
    unknown: dict[str, None] = field(default_factory=dict)
    # The weights that have the same place in both.
    weights: list[tuple[Node, Node]] = field(default_factory=list)
    functions: tuple[Function, ...] = ()

    def program(self, before: str, after: str, summary: str = "") -> Program:
        """Return both programs in one, with each difference marked, under these two titles."""
        old, new = (Interface.of(each.main).outputs_text for each in (self.before, self.after))
        return Program(self.functions, (before + old, after + new, summary or self.described()))

    @property
    def has_variables(self) -> bool:
        """True if the results depend on weights whose values the graphs do not hold."""
        return _WEIGHTS in self.not_compared

    def described(self, has_read_weights: bool = False) -> str:
        """Return one sentence that says what differs, and what was not compared."""
        aspects = dict.fromkeys(f"{change.aspect}s" for change in self.changes)
        is_in_values = aspects.keys() <= {"constants", "shapes", "dtypes", "weights"}
        if self.added or self.removed or not is_in_values:
            return (
                f"{counted(len(self.added), 'op')} added, {len(self.removed)} removed, "
                f"{len(self.changed)} changed."
            )
        if not aspects:
            text = "Same graph"
        elif list(aspects) != ["constants"]:
            ops = counted(len(self.changes), "op")
            text = f"Same graph, only {' and '.join(aspects)} differ, in {ops}"
        elif len(self.changes) == 1:
            text = f"Same graph, only the constant differs: {self.changes[0]}"
        else:
            text = f"Same graph, only {len(self.changes)} constants differ"
        left = " and ".join(
            f"{each} (in {named(self.unknown)})" if each == _FUNCTIONS else each
            for each in self.not_compared
            if each != _WEIGHTS or not has_read_weights
        )
        return f"{text}; {left} were not compared." if left else f"{text}."


def compare(
    before: Program,
    after: Program,
    captured: tuple[CapturedByPlaceholder, CapturedByPlaceholder] = ({}, {}),
    layouts: tuple[str, str] = ("", ""),
) -> Comparison:
    """Compare two programs.

    `captured` tells which live objects both of them read. `layouts` tells how each one nests its
    outputs, where that is known.
    """
    pairing = pair_mains(before.main, after.main, captured)
    old, new = before.main.results or (), after.main.results or ()
    if all(layouts) and layouts[0] != layouts[1] and len(old) == len(new) > 0:
        change = Change("changed", "position", *layouts, "outputs")
        pairing.at_boundary.setdefault(new[0].node, change)
    return _Comparer(before, after).run(pairing)


def _holds_weight(node: Node) -> bool:
    return node.variable is not None and node.variable.type.dtype != "resource"


def _outside_dependency(node: Node) -> str:
    """Name what the node depends on that is not in the graph, or return ""."""
    if node.variable and not node.checksum:
        is_table = node.variable.type.dtype == "resource"
        return TABLES if is_table else _WEIGHTS
    if node.type == "Placeholder" and node.constant:
        return "the values of captured tensors"
    if node.missing_functions:
        return _FUNCTIONS
    return "custom gradients" if node.type == "IdentityN" and has_custom_gradient(node) else ""


class _Side(NamedTuple):
    """Identifies one function at one call, in one of the two programs."""

    number: int
    prefix: str
    is_live: bool


class _LocatedNode(NamedTuple):
    node: Node
    path: str
    is_live: bool
    # False for a body's parameter.
    is_op: bool


class _BodyPair(NamedTuple):
    """Pairs one body of an op in both programs. A side is None if that program lacks the body."""

    old: _Side | None
    new: _Side | None
    pairing: Pairing | None

    @property
    def key(self) -> tuple[int | None, int | None]:
        return self.old.number if self.old else None, self.new.number if self.new else None


class _Comparer:
    def __init__(self, before: Program, after: Program) -> None:
        self._programs = before, after
        self._live = Liveness(before), Liveness(after)
        self._result = Comparison(before, after)
        self._functions: dict[int, Function] = {}
        self._count = 0
        self._running: set[tuple[int | None, int | None]] = set()

    def run(self, pairing: Pairing) -> Comparison:
        main = _Side(0, "", True)
        self._merge(_BodyPair(main, main, pairing))
        self._result.functions = tuple(self._functions[n] for n in range(self._count))
        return self._result

    def _merge(self, call: _BodyPair) -> int:
        """Add the new function with the nodes that only the old one has, and return its number."""
        old, new, pairing = call
        number, self._count = self._count, self._count + 1
        self._running.add(call.key)
        before = self._programs[0].functions[old.number] if old else None
        after = self._programs[1].functions[new.number] if new else None
        old_of = pairing.old_of if pairing else {}
        nodes = []
        for index in range(len(after.nodes) if after else 0):
            change = pairing.change(index) if pairing else Change("added")
            found = self._find(0, old, old_of.get(index)), self._find(1, new, index)
            nodes.append(self._marked(change, *found, pairing))
        position = {counterpart: index for index, counterpart in old_of.items()}
        gone = [i for i in range(len(before.nodes) if before else 0) if i not in position]
        position |= {index: len(nodes) + offset for offset, index in enumerate(gone)}
        taken = {node.name for node in nodes}
        for index in gone:
            node = self._marked(Change("removed"), self._find(0, old, index), None, None)
            nodes.append(
                node.replaced(
                    name=f"{node.name} (removed)" if node.name in taken else node.name,
                    inputs=tuple(Ref(position[ref.node], ref.port) for ref in node.inputs),
                    controls=tuple(position[each] for each in node.controls),
                )
            )
        self._running.discard(call.key)
        shape = after or before
        assert shape is not None
        self._functions[number] = producers_first(replace(shape, nodes=tuple(nodes)))
        return number

    def _marked(
        self,
        change: Change | None,
        old: _LocatedNode | None,
        new: _LocatedNode | None,
        outer: Pairing | None,
    ) -> Node:
        shown = new or old
        assert shown is not None
        node = shown.node
        calls = [self._call(body, old, new, outer) for body in node.bodies]
        for call in calls:
            change = (call.pairing and call.pairing.change_of_caller()) or change
        # An output that is no longer returned may be dead in the new program.
        was_output = change and change.aspect == "position" and old and old.is_live
        if not shown.is_op or not (shown.is_live or was_output):
            change = None
        elif hidden := _outside_dependency(node):
            self._result.not_compared[hidden] = None
            if hidden == _FUNCTIONS:
                self._result.unknown[node.tensorflow_name] = None
        if old and new and new.is_live and _holds_weight(old.node) and _holds_weight(new.node):
            self._result.weights.append((old.node, new.node))
        if change:
            op = Op(shown.path, node.name, node.type, node.user_source or node.source)
            getattr(self._result, change.kind).append(op)
            if change.kind == "changed":
                self._result.changes.append(change)
        if any(call.key in self._running for call in calls):
            # A function calls itself.
            return node.replaced(change=change, kind=None, bodies=())
        bodies = (
            body._replace(function=self._merge(call))
            for body, call in zip(node.bodies, calls, strict=True)
        )
        return node.replaced(change=change, bodies=tuple(bodies)) if change or calls else node

    def _find(self, which: int, side: _Side | None, index: int | None) -> _LocatedNode | None:
        if side is None or index is None:
            return None
        node = self._programs[which].functions[side.number].nodes[index]
        is_live = side.is_live and index in self._live[which].live_nodes(side.number)
        is_parameter = bool(side.prefix) and node.type == "Placeholder"
        return _LocatedNode(node, side.prefix + node.name, is_live, not is_parameter)

    def _call(
        self, body: Body, old: _LocatedNode | None, new: _LocatedNode | None, outer: Pairing | None
    ) -> _BodyPair:
        sides: list[_Side | None] = [None, None]
        parts = []
        for which, found in enumerate((old, new)):
            bodies = found.node.bodies if found else ()
            if found and (own := next((b for b in bodies if b.role == body.role), None)):
                prefix = PATH_SEPARATOR.join((found.path, body.role, ""))
                sides[which] = _Side(own.function, prefix, found.is_live)
                parts.append((found.node, own, self._programs[which].functions[own.function]))
        pairing = pair_bodies(parts[0], parts[1], outer) if outer and len(parts) == 2 else None
        return _BodyPair(sides[0], sides[1], pairing)
