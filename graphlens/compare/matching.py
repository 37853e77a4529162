"""Pairs the nodes of two functions by their place in the graph. Names only break ties."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence

from graphlens.ir.model import Function, Node, Ref

# If a value has more unpaired readers than this, only the first ones are tried.
_MOST_CANDIDATES = 32


def match(
    before: Function,
    after: Function,
    parameters: Iterable[tuple[int, int]],
    results: Iterable[tuple[Ref, Ref]],
) -> dict[int, int]:
    """Return, for each paired node of `after`, its node in `before`."""
    matcher = _Matcher(before, after)
    for old, new in parameters:
        matcher.pair(old, new)
    if _has_same_wiring(before, after) and all(a == b for b, a in matcher.old_of.items()):
        return {index: index for index in range(len(after.nodes))}
    if _has_only_insertions(before, after) or _has_only_insertions(after, before):
        numbers = {node.name: index for index, node in enumerate(before.nodes)}
        for new, node in enumerate(after.nodes):
            if node.name in numbers:
                matcher.pair(numbers[node.name], new)
    matcher.forwards(is_strict=True, same_constants=True)
    matcher.forwards(is_strict=True)
    for old_result, new_result in results:
        matcher.pair(old_result.node, new_result.node)
    matcher.propagate()
    matcher.forwards(is_strict=False)
    matcher.propagate()
    for by_name in (True, False):
        matcher.pair_sources(by_name)
        matcher.propagate()
    return matcher.old_of


def _has_same_wiring(before: Function, after: Function) -> bool:
    """True if both list the same op types in the same order, with the same inputs."""
    return len(before.nodes) == len(after.nodes) and all(
        (_base_type(one), one.inputs) == (_base_type(other), other.inputs)
        for one, other in zip(before.nodes, after.nodes, strict=True)
    )


def _has_only_insertions(plain: Function, edited: Function) -> bool:
    """True if the nodes that share a name differ only in reading from nodes with new names.

    `edit` makes such graphs. With an edit after each op, no node has a paired neighbour.
    """
    known = {node.name: node for node in plain.nodes}
    for node in edited.nodes:
        other = known.get(node.name)
        if other is None:
            continue
        if (_base_type(node), node.checksum) != (_base_type(other), other.checksum):
            return False
        for old, new in zip(other.inputs, node.inputs, strict=False):
            name = edited.nodes[new.node].name
            if name in known and (name, new.port) != (plain.nodes[old.node].name, old.port):
                return False
    return True


def _base_type(node: Node) -> str:
    """Return the op type without its `Stateless` or `Stateful` prefix.

    A StatelessWhile becomes a While when its body reads a variable, but it is the same loop.
    """
    return node.type.removeprefix("Stateless").removeprefix("Stateful") if node.kind else node.type


def _kinds(nodes: Sequence[Node], node: Node) -> tuple[str, int]:
    """Return the node's type, and a hash of that type with the constants that the node reads."""
    kind = _base_type(node)
    return kind, hash((kind, *[nodes[ref.node].checksum for ref in node.inputs]))


class _Matcher:
    def __init__(self, before: Function, after: Function) -> None:
        self._old, self._new = before.nodes, after.nodes
        self.old_of: dict[int, int] = {}
        self._taken: set[int] = set()
        # A plain dict would step over all of its removed entries to reach the first one.
        self._readers: dict[tuple[Ref, object], dict[int, None]] = collections.defaultdict(
            collections.OrderedDict
        )
        for index, node in enumerate(self._old):
            for key in itertools.product(node.inputs, _kinds(self._old, node)):
                self._readers[key][index] = None
        self._old_is_leaf, self._new_is_leaf = _leaves(before), _leaves(after)

    def pair(self, old: int, new: int) -> bool:
        """Pair two nodes if both are free and have the same type. Return True if it did."""
        is_free = new not in self.old_of and old not in self._taken
        if not is_free or _base_type(self._old[old]) != _base_type(self._new[new]):
            return False
        self.old_of[new] = old
        self._taken.add(old)
        for key in itertools.product(self._old[old].inputs, _kinds(self._old, self._old[old])):
            self._readers[key].pop(old, None)
        return True

    def propagate(self) -> None:
        """Pair the neighbours of paired nodes, in both directions, until nothing changes."""
        count = -1
        while count < len(self.old_of):
            count = len(self.old_of)
            self._backwards()
            self.forwards(is_strict=True)

    def forwards(self, is_strict: bool, same_constants: bool = False) -> None:
        """Pair nodes that read paired values: in all inputs if strict, or else in the most.

        With `same_constants`, they must also read the same constants.
        """
        for new, node in enumerate(self._new):
            if new in self.old_of:
                continue
            kind = _kinds(self._new, node)[same_constants]
            refs = (Ref(self.old_of[n], port) for n, port in node.inputs if n in self.old_of)
            # A set, because an op with many inputs is found through each of them.
            candidates = {
                old
                for ref in refs
                for old in itertools.islice(self._readers.get((ref, kind), ()), _MOST_CANDIDATES)
            }
            if candidates:
                score, best = max((self._similarity(old, new), old) for old in candidates)
                if not is_strict or (score[0] == 0 and (score[1] or not same_constants)):
                    self.pair(best, new)

    def _similarity(self, old: int, new: int) -> tuple[int, bool, bool, bool, int]:
        """Return a score to maximise. Its first item is minus the number of unequal inputs."""
        one, other = self._old[old], self._new[new]
        pairs = list(zip(one.inputs, other.inputs, strict=False))
        wrong = abs(len(one.inputs) - len(other.inputs)) + sum(not self._agree(*p) for p in pairs)
        same_leaves = all(
            self._old[a.node].checksum == self._new[b.node].checksum for a, b in pairs
        )
        same_name = one.name.rpartition("/")[2] == other.name.rpartition("/")[2]
        return -wrong, one.attributes == other.attributes, same_leaves, same_name, -old

    def _agree(self, old: Ref, new: Ref) -> bool:
        if new.node in self.old_of or old.node in self._taken:
            return self.old_of.get(new.node) == old.node and old.port == new.port
        # Constants and weights have no place of their own; they are paired through their readers.
        are_leaves = self._old_is_leaf[old.node] and self._new_is_leaf[new.node]
        return are_leaves and self._old[old.node].type == self._new[new.node].type

    def _backwards(self) -> None:
        for new in reversed(range(len(self._new))):
            if new in self.old_of:
                one, other = self._old[self.old_of[new]], self._new[new]
                for a, b in zip(one.inputs, other.inputs, strict=False):
                    self.pair(a.node, b.node)
                    self.pair(as_stored(self._old, a.node), as_stored(self._new, b.node))
                for old, each in zip(one.controls, other.controls, strict=False):
                    if self._old[old].type == "NoOp":
                        self.pair(old, each)

    def pair_sources(self, by_name: bool) -> None:
        """Pair the remaining nodes that have no inputs, by attributes and optionally by name."""
        waiting: dict[object, list[int]] = {}
        for index in reversed(range(len(self._old))):
            node = self._old[index]
            if index not in self._taken and not node.inputs:
                key = node.type, node.attributes, node.name if by_name else None
                waiting.setdefault(key, []).append(index)
        for new, node in enumerate(self._new):
            key = node.type, node.attributes, node.name if by_name else None
            if new not in self.old_of and not node.inputs and waiting.get(key):
                self.pair(waiting[key].pop(), new)


def as_stored(nodes: Sequence[Node], index: int) -> int:
    """Return the node itself, or what it reads if it is TFLite's op that dequantises a weight."""
    node = nodes[index]
    return node.inputs[0].node if node.type == "DEQUANTIZE" and node.inputs else index


def _leaves(function: Function) -> list[bool]:
    """Return, for each node, whether it is computed from constants and weights alone."""
    found: list[bool] = []
    for node in function.nodes:
        is_source = node.constant is not None or node.variable is not None or not node.inputs
        found.append(is_source or all(r.node < len(found) and found[r.node] for r in node.inputs))
    return found
