"""Finds the boxes that read the same weights, such as the two uses of one tower."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable

from graphlens.analysis.costs import LEARNT_DTYPES
from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram.items import TRAINING_PARTS
from graphlens.diagram.structure.boxes import Box
from graphlens.formatting import named
from graphlens.ir.order import reachable_from

_MOST_NAMED = 2


class Sharing:
    """Finds the weights that several boxes of one subgraph's forward pass read."""

    def __init__(self, subgraph: Subgraph, root: Box) -> None:
        # The boxes whose weights are all counted in an earlier box.
        self.repeats: set[Box] = set()
        self._notes: dict[Box, str] = {}
        self._parents: dict[Box, Box] = {}
        # For each weight, the ops that read it.
        readers: dict[str, list[Box]] = collections.defaultdict(list)
        reread = subgraph.derived(_reread_weights)
        is_gradient = subgraph.caller and subgraph.caller.is_gradient
        boxes = [root] if reread and not is_gradient else []
        # The boxes that read weights and share none. They need not be searched.
        alone = []
        for box in boxes:
            if box is not root and box.weights.keys().isdisjoint(reread):
                alone.append(box)
            elif _has_parts(box):
                self._parents |= dict.fromkeys(parts := _parts(box), box)
                boxes += parts
            elif box is not root and not _only_fetches(subgraph, box):
                for path in _learnt_weights(box):
                    readers[path].append(box)
        self._shared = {path: ops for path, ops in readers.items() if len(ops) > 1}
        if self._shared:
            self._find_repeats([*readers.values(), *([e] for e in alone if _learns(subgraph, e))])
            self._number_uses(boxes[1:])
            self._find_ties()

    def mark(self) -> None:
        """Add a note to each box that shares weights."""
        for box, note in self._notes.items():
            box.item.notes += (note,)

    def _around(self, box: Box) -> list[Box]:
        """Return the box and those around it, innermost first, without the root."""
        found = [box]
        while (parent := self._parents[found[-1]]) in self._parents:
            found.append(parent)
        return found

    def _find_repeats(self, readers: Iterable[list[Box]]) -> None:
        def with_parents(ops: Iterable[Box]) -> set[Box]:
            return reachable_from(ops, lambda box: [self._parents.get(box, box)])

        counting = with_parents(min(ops, key=_first_row) for ops in readers)
        self.repeats = with_parents(op for ops in self._shared.values() for op in ops) - counting
        self._notes = {box: "shared weights" for box in self.repeats if box.layer or box.members}

    def _number_uses(self, boxes: list[Box]) -> None:
        """Number the uses of one layer, or of boxes that run the same ops on the same weights."""
        work: dict[Box, set[tuple[str, str]]] = collections.defaultdict(set)
        for path, readers in self._shared.items():
            for reader in readers:
                for box in self._around(reader):
                    work[box].add((path, reader.item.label))
        uses: dict[Hashable, set[Box]] = collections.defaultdict(set)
        for box in boxes:
            if box not in work or not (box.scope or box.item.kind == "call"):
                continue
            if box.layer or all(path in self._shared for path in _learnt_weights(box)):
                own = uses[box.layer or frozenset(work[box])]
                if not any(each in own for each in self._around(box)):
                    own.add(box)
        for own in uses.values():
            for number, box in enumerate(sorted(own, key=_first_row) if len(own) > 1 else (), 1):
                self._notes[box] = f"shared weights: use {number:,} of {len(own):,}"

    def _find_ties(self) -> None:
        """Mark different layers that have a weight in common, as an embedding and a head may."""
        tied: dict[Box, list[str]] = collections.defaultdict(list)
        for path, readers in self._shared.items():
            layers = [next((e for e in self._around(op) if e.layer), None) for op in readers]
            if len({box.layer for box in layers if box}) > 1:
                for box in filter(None, layers):
                    tied[box].append("/".join(path.split("/")[-2:]))
        self._notes |= {box: f"shares {named(each, _MOST_NAMED)}" for box, each in tied.items()}


def _reread_weights(subgraph: Subgraph) -> set[str]:
    """Return the paths of the weights that more than one op works with."""
    work = [row for row in subgraph.rows if row.weights and (row.position or not row.is_plumbing)]
    counts = collections.Counter([each.name for row in work for each in row.weights])
    return {path for path, count in counts.items() if count > 1}


def _has_parts(box: Box) -> bool:
    # An unrolled loop reads its weights in every step, as any loop does.
    return bool(box.children) and not box.item.steps


def _parts(box: Box) -> list[Box]:
    return [e for e in box.children if e.weights and e.item.role not in TRAINING_PARTS]


def _learns(subgraph: Subgraph, box: Box) -> bool:
    """True if an op in the box works with a learnt weight."""
    if _has_parts(box):
        return any(_learns(subgraph, each) for each in _parts(box))
    return not _only_fetches(subgraph, box) and bool(_learnt_weights(box))


def _only_fetches(subgraph: Subgraph, box: Box) -> bool:
    """True for an op such as ReadVariableOp, which hands a weight to the op that uses it."""
    return box.item.row is not None and subgraph.rows[box.item.row].is_plumbing


def _learnt_weights(box: Box) -> list[str]:
    """Return the paths of the box's weights, without seeds, counters and tables."""
    return [path for path, held in box.weights.items() if held.dtype.startswith(LEARNT_DTYPES)]


def _first_row(box: Box) -> int:
    while box.item.row is None and (inner := [each for each in box.children if each.weights]):
        box = inner[0]
    return box.item.row or 0
