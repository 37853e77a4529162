"""Removes the cycles that boxes would make where the flow leaves a name scope and enters it again.

The ops themselves have no cycle, so a closed box with an edge back into it would show a loop that
does not exist.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Mapping, Sequence

from graphlens.diagram.items import Edge, Item
from graphlens.ir import op_categories
from graphlens.ir.order import dependency_order, reachable_from

# The scopes around an item, outermost first. Each has its name, and the number of its piece.
ScopePath = tuple[tuple[str, int], ...]


def remove_cycles(
    placed: Sequence[Item],
    paths: list[ScopePath],
    edges: Sequence[Edge],
    run_ends: Mapping[str, str],
) -> None:
    """Change the paths of the items, so that their boxes make no cycle.

    `run_ends` gives the box of each input and output of an unrolled loop.
    """
    if _is_contiguous(paths):
        return
    places = {item.id: place for place, item in enumerate(placed)}
    places |= {end: places[box] for end, box in run_ends.items() if box in places}
    sources: list[list[int]] = [[] for _ in placed]
    for edge in edges:
        source, target = places.get(edge.source), places.get(edge.target)
        if source is not None and target is not None and source != target:
            sources[target].append(source)
    # The TFLite converter gives no scope to the ops that it adds, such as QUANTIZE.
    unscoped = {
        place
        for place, (item, path) in enumerate(zip(placed, paths, strict=True))
        if not path and op_categories.tensorflow_op_type(item.label) != item.label
    }
    pending = [(dependency_order(range(len(placed)), sources.__getitem__), 0)]
    for members, depth in pending:
        siblings = _Siblings(members, depth, paths, sources)
        siblings.move_into_scopes(unscoped)
        siblings.split()
        pending += ((inner, depth + 1) for inner in siblings.scopes() if len(inner) > 2)


def _is_contiguous(paths: Sequence[ScopePath]) -> bool:
    """True if each scope's items follow one another. Producers come first, so there is no cycle."""
    entered: set[ScopePath] = set()
    for before, path in itertools.pairwise([(), *(each for each, _ in itertools.groupby(paths))]):
        for length in range(len(path), 0, -1):
            if (scope := path[:length]) == before[:length]:
                break
            if scope in entered:
                return False
            entered.add(scope)
    return True


class _Siblings:
    """The items in one scope, producers first. Its methods change their entries in `paths`."""

    def __init__(
        self, members: list[int], depth: int, paths: list[ScopePath], sources: Sequence[list[int]]
    ) -> None:
        self._members, self._depth, self._paths = members, depth, paths
        inside = set(members)
        self._edges = [(a, b) for b in members for a in sources[b] if a in inside]

    def _box(self, place: int) -> Hashable:
        """Return the child scope that holds the item, or the item's own place."""
        path = self._paths[place]
        return path[self._depth] if len(path) > self._depth else place

    def scopes(self) -> list[list[int]]:
        """Return the items of each child scope."""
        found = collections.defaultdict(list)
        for place in self._members:
            if len(self._paths[place]) > self._depth:
                found[self._box(place)].append(place)
        return list(found.values())

    def move_into_scopes(self, unscoped: set[int]) -> None:
        """Move each unscoped op that lies between two ops of one child scope into that scope."""
        loose = {e for e in self._members if e in unscoped and len(self._paths[e]) == self._depth}
        before: dict[int, set[ScopePath]] = {each: set() for each in loose}
        after: dict[int, set[ScopePath]] = {each: set() for each in loose}
        backwards = [(target, source) for source, target in reversed(self._edges)]
        for found, edges in ((before, self._edges), (after, backwards)):
            for source, target in edges:
                if target in loose:
                    found[target] |= found.get(source, {self._paths[source][: self._depth + 1]})
        for place in loose:
            if both := [e for e in before[place] & after[place] if len(e) > self._depth]:
                self._paths[place] = min(both)

    def split(self) -> None:
        """Start a new piece of a child scope wherever the flow comes back to it."""
        cycle_of = self._cycles()
        order = {box: n for n, box in enumerate(dict.fromkeys(map(self._box, self._members)))}
        rounds: dict[int, int] = collections.defaultdict(int)
        for source, target in self._edges if cycle_of else ():
            tail, head = self._box(source), self._box(target)
            if head in cycle_of and cycle_of.get(tail) == cycle_of[head]:
                rounds[target] = max(rounds[target], rounds[source] + (order[tail] > order[head]))
        depth = self._depth
        for places in self.scopes() if rounds else ():
            first = min(rounds[place] for place in places)
            for place in places:
                path = self._paths[place]
                piece = path[depth][0], rounds[place] - first
                self._paths[place] = (*path[:depth], piece, *path[depth + 1 :])

    def _cycles(self) -> dict[Hashable, int]:
        """Number the sets of children that all reach each other, with Kosaraju's algorithm."""
        numbers = {box: n for n, box in enumerate(dict.fromkeys(map(self._box, self._members)))}
        sources: list[list[int]] = [[] for _ in numbers]
        targets: list[list[int]] = [[] for _ in numbers]
        for source, target in self._edges:
            tail, head = numbers[self._box(source)], numbers[self._box(target)]
            sources[head].append(tail)
            targets[tail].append(head)
        cycles: dict[int, int] = {}
        for first in reversed(dependency_order(range(len(numbers)), sources.__getitem__)):
            if first not in cycles:
                members = reachable_from(
                    [first], lambda n: [e for e in targets[n] if e not in cycles]
                )
                cycles.update(dict.fromkeys(members, first))
        sizes = collections.Counter(cycles.values())
        return {box: cycles[n] for box, n in numbers.items() if sizes[cycles[n]] > 1}
