"""Finds boxes that are built alike, and stretches of them that repeat."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from graphlens.analysis.subgraphs.subgraph import Row, Subgraph
from graphlens.analysis.subgraphs.tensors import Kind
from graphlens.diagram.structure.boxes import Box, feeders

_LONGEST_PERIOD = 16
_UNIQUE_ATTRIBUTES = ("_", "seed", "shared_name")


class StructuralHasher:
    """Gives like boxes the same number. `is_exact=False` lets sizes and settings differ."""

    def __init__(self, level: Subgraph, is_exact: bool) -> None:
        self._level, self._is_exact = level, is_exact
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Box | Subgraph, int] = {}
        self._attributes: dict[int, int] = {}

    def of(self, boxes: Sequence[Box]) -> int:
        """Of siblings, with the wiring between them."""
        if len(boxes) > 1:
            return self._wired([each for box in boxes for each in box.members or (box,)])
        if not boxes or not (box := boxes[0]).members:
            return self._box(box) if boxes else -1
        if box not in self._known:
            self._known[box] = self.of(box.members)
        return self._known[box]

    def _wired(self, originals: Sequence[Box]) -> int:
        return self._number((*map(self._box, originals), *map(tuple, feeders(originals))))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _box(self, box: Box) -> int:
        if (number := self._known.get(box)) is None:
            own: Hashable
            if box.layer and not self._is_exact:
                own = box.layer.class_name
            elif box.item.row is None:
                own = self.of(box.children)
            else:
                own = self._row(self._level.rows[box.item.row])
            key = "box", own, box.layer and box.layer.class_name
            number = self._known[box] = self._numbers.setdefault(key, len(self._numbers))
        return number

    def _row(self, row: Row) -> Hashable:
        node = row.node
        if node is None or not self._is_exact:
            return node and node.type
        if row.inner and row.inner not in self._known:
            self._known[row.inner] = self._number(tuple(map(self._row, row.inner.rows)))
        # Like ops hold the very same attributes.
        attributes = () if node.bodies or node.constant else node.attributes
        if id(attributes) not in self._attributes:
            kept = (each for each in attributes if not each.name.startswith(_UNIQUE_ATTRIBUTES))
            self._attributes[id(attributes)] = self._number(("attributes", *kept))
        return (
            node.type,
            node.outputs,
            node.change and node.change.kind,
            row.inner and self._known[row.inner],
            self._attributes[id(attributes)],
            *[each.type for each in row.incoming if each.kind is Kind.WEIGHT],
        )


class Repeat(NamedTuple):
    start: int
    period: int
    times: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.times

    def spans(self) -> Iterator[slice]:
        return (slice(at, at + self.period) for at in range(self.start, self.stop, self.period))


def repeats(
    tokens: Sequence[int], may_start: Callable[[int], bool], is_wanted: Callable[[Repeat], bool]
) -> list[Repeat]:
    """Stretches that do not overlap, in order. Those that cover most win, then the finest."""
    regions = sorted(_periodic(tokens), key=lambda each: (each[1] - len(each[0]), each[1]))
    # How many regions have a claim on each place.
    claims = [0] * len(tokens)
    for region, period in regions:
        for place in region if len(region) >= 3 * period else ():
            claims[place] += 1
    chosen, taken = [], [False] * len(tokens)
    for region, period in regions:
        gaps = [[*each] for is_taken, each in groupby(region, taken.__getitem__) if not is_taken]
        free = max(gaps, key=len, default=[])
        times, slack = divmod(len(free), period)
        if times < 2:
            continue
        # With room to spare, begin where a block can, and leave most to the neighbours.
        first = min(
            free[: slack + 1],
            key=lambda at: (not may_start(at), sum(claims[at : at + times * period])),
        )
        if is_wanted(repeat := Repeat(first, period, times)):
            chosen.append(repeat)
            taken[first : repeat.stop] = [True] * (times * period)
    return sorted(chosen)


def _periodic(tokens: Sequence[int]) -> Iterator[tuple[range, int]]:
    """Each longest region that holds its period at least twice."""
    for period in range(1, min(_LONGEST_PERIOD, len(tokens) // 2) + 1):
        matches = bytes(map(operator.eq, tokens, tokens[period:])) + b"\0"
        stop = 0
        while (start := matches.find(b"\1" * period, stop)) >= 0:
            stop = matches.index(0, start)
            yield range(start, stop + period), period
