"""Finds boxes that have the same structure, and sequences of them that repeat."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count, groupby
from typing import NamedTuple

from graphlens.analysis.subgraphs.subgraph import Row, Subgraph
from graphlens.diagram.structure.boxes import Box
from graphlens.ir.model import Node

_LONGEST_PERIOD = 16
_UNIQUE_ATTRIBUTES = ("_", "seed", "shared_name")
_TYPE = operator.attrgetter("type")


class StructuralHasher:
    """Gives identical boxes the same number."""

    def __init__(self, subgraph: Subgraph, exact: StructuralHasher | None = None) -> None:
        """Given an `exact` hasher, make a loose one, for which sizes and settings may differ."""
        self._subgraph, self._is_exact = subgraph, exact is None
        # Boxes that are exactly the same are loosely the same too, so one of them is enough.
        self._exact_numbers = exact._known if exact else {}  # noqa: SLF001
        self._by_exact_number: dict[int, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Box | Subgraph, int] = {}
        self._plain_ops: dict[Hashable, int] = {}

    def of(self, boxes: Sequence[Box]) -> int:
        """Return the number for these siblings and the edges between them."""
        if len(boxes) > 1:
            return self._wired([each for box in boxes for each in box.members or (box,)])
        return self.one(boxes[0]) if boxes else -1

    def one(self, box: Box) -> int:
        """Return the number for one box."""
        if (number := self._known.get(box)) is None:
            if (row := box.item.row) is not None and not box.layer:
                number = self._row(self._subgraph.rows[row])
            elif not (number := self._by_exact_number.get(self._exact_numbers.get(box, -1))):
                number = self.of(box.members) if box.members else self._box(box)
                self._by_exact_number[self._exact_numbers.get(box, 0)] = number
            self._known[box] = number
        return number

    def _wired(self, originals: Sequence[Box]) -> int:
        """Return the number for these boxes, each followed by the positions of its sources."""
        places = dict(zip(originals, count(-1, -1)))
        key = []
        for box in originals:
            key.append(self._known.get(box) or self.one(box))
            for source in box.sources:
                if source in places:
                    key.append(places[source])
        return self._number(tuple(key))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers) + 1)

    def _box(self, box: Box) -> int:
        if box.layer and not self._is_exact:
            return self._number(("layer", box.layer.class_name))
        row = box.item.row
        own = self.of(box.children) if row is None else self._row(self._subgraph.rows[row])
        return self._number(("box", row is None, own, box.layer and box.layer.class_name))

    def _row(self, row: Row) -> int:
        node = row.node
        if node is None or not self._is_exact:
            return self._number(node and node.type)
        if node.bodies or node.change:
            return self._op(row, node)
        # Identical ops share their attributes and outputs, so most are found by identity.
        weights = tuple(map(_TYPE, row.weights)) if row.weights else ()
        key = node.type, id(node.attributes), id(node.outputs), not node.constant, weights
        return self._plain_ops.get(key) or self._plain_ops.setdefault(key, self._op(row, node))

    def _op(self, row: Row, node: Node) -> int:
        if row.inner and row.inner not in self._known:
            self._known[row.inner] = self._number(("rows", *map(self._row, row.inner.rows)))
        attributes = () if node.bodies or node.constant else node.attributes
        key = (
            "op",
            node.type,
            node.outputs,
            node.change and node.change.kind,
            row.inner and self._known[row.inner],
            tuple([each for each in attributes if not each.name.startswith(_UNIQUE_ATTRIBUTES)]),
            tuple(map(_TYPE, row.weights)),
        )
        return self._number(key)


class Repeat(NamedTuple):
    """A sequence of `period` boxes that occurs several times in a row."""

    start: int
    period: int
    times: int

    @property
    def stop(self) -> int:
        """Return the position after the last copy."""
        return self.start + self.period * self.times

    def spans(self) -> Iterator[slice]:
        """Return the positions of each copy."""
        return (slice(at, at + self.period) for at in range(self.start, self.stop, self.period))


def repeats(
    tokens: Sequence[int], may_start: Callable[[int], bool], is_wanted: Callable[[Repeat], bool]
) -> list[Repeat]:
    """Return repeats that do not overlap, in order.

    The repeat that covers most is chosen first, and then the one with the shortest period.
    """
    regions, coverage = _regions(tuple(tokens))
    chosen, taken = [], [False] * len(tokens)
    for region, period in regions:
        gaps = [[*each] for is_taken, each in groupby(region, taken.__getitem__) if not is_taken]
        free = max(gaps, key=len, default=[])
        times, slack = divmod(len(free), period)
        if times < 2:
            continue
        # If the start can move, begin where a block can, and overlap other regions least.
        first = min(
            free[: slack + 1],
            key=lambda at: (not may_start(at), sum(coverage[at : at + times * period])),
        )
        if is_wanted(repeat := Repeat(first, period, times)):
            chosen.append(repeat)
            taken[first : repeat.stop] = [True] * (times * period)
    return sorted(chosen)


@functools.lru_cache(maxsize=32)
def _regions(tokens: tuple[int, ...]) -> tuple[Sequence[tuple[range, int]], Sequence[int]]:
    """Return the periodic regions, best first, and how many of them cover each position.

    It is cached, because a model's blocks ask this for the same few sequences.
    """
    regions = sorted(_periodic(tokens), key=lambda each: (each[1] - len(each[0]), each[1]))
    coverage = [0] * len(tokens)
    for region, period in regions:
        for place in region if len(region) >= 3 * period else ():
            coverage[place] += 1
    return regions, coverage


def _periodic(tokens: Sequence[int]) -> Iterator[tuple[range, int]]:
    """Yield each longest region that holds its period at least twice, with that period."""
    for period in range(1, min(_LONGEST_PERIOD, len(tokens) // 2) + 1):
        matches = bytes(map(operator.eq, tokens, tokens[period:])) + b"\0"
        stop = 0
        while (start := matches.find(b"\1" * period, stop)) >= 0:
            stop = matches.index(0, start)
            yield range(start, stop + period), period
