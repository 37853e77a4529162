"""Finds the boxes that read the same weights, such as the two uses of one tower."""

from __future__ import annotations

import collections
from collections.abc import Hashable

from graphlens.analysis.costs import LEARNT_DTYPES
from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram.items import TRAINING_PARTS
from graphlens.diagram.structure.boxes import Box
from graphlens.formatting import named

_MOST_NAMED = 2


class Sharing:
    """Finds the weights that several boxes of one subgraph's forward pass read."""

    def __init__(self, subgraph: Subgraph, root: Box) -> None:
        # The boxes whose weights are all counted in an earlier box.
        self.repeats: set[Box] = set()
        self._notes: dict[Box, str] = {}
        self._parents: dict[Box, Box] = {}
        # For each weight, the ops that read it.
        self._readers: dict[str, list[Box]] = collections.defaultdict(list)
        boxes = [] if subgraph.caller and subgraph.caller.is_gradient else [root]
        for box in boxes:
            inner = [e for e in box.children if e.weights and e.item.role not in TRAINING_PARTS]
            self._parents |= dict.fromkeys(inner, box)
            # An unrolled loop reads its weights in every step, as any loop does.
            boxes += [] if box.item.steps else inner
            if box is not root and (box.item.steps or not box.children):
                for path in _learnt_weights(box):
                    self._readers[path].append(box)
        if any(len(readers) > 1 for readers in self._readers.values()):
            self._find_repeats(boxes[1:])
            self._number_uses(boxes[1:])
            self._find_ties()

    def mark(self) -> None:
        """Add a note to each box that shares weights."""
        for box, note in self._notes.items():
            box.item = box.item._replace(notes=(*box.item.notes, note))

    def _around(self, box: Box) -> list[Box]:
        """Return the box and those around it, innermost first, without the root."""
        found = [box]
        while (parent := self._parents[found[-1]]) in self._parents:
            found.append(parent)
        return found

    def _find_repeats(self, boxes: list[Box]) -> None:
        firsts = {min(readers, key=_first_row) for readers in self._readers.values()}
        counting = {box for first in firsts for box in self._around(first)}
        self.repeats = {box for box in boxes if box not in counting and _learnt_weights(box)}
        self._notes = {box: "shared weights" for box in self.repeats if box.layer or box.members}

    def _number_uses(self, boxes: list[Box]) -> None:
        """Number the uses of one layer, or of boxes that run the same ops on the same weights."""
        work: dict[Box, set[tuple[str, str]]] = collections.defaultdict(set)
        for path, readers in self._readers.items():
            for reader in readers:
                for box in self._around(reader):
                    work[box].add((path, reader.item.label))
        uses: dict[Hashable, set[Box]] = collections.defaultdict(set)
        for box in boxes:
            if box in work and (box.scope or box.item.kind == "call"):
                own = uses[box.layer or frozenset(work[box])]
                if not any(each in own for each in self._around(box)):
                    own.add(box)
        for own in uses.values():
            for number, box in enumerate(sorted(own, key=_first_row) if len(own) > 1 else (), 1):
                self._notes[box] = f"shared weights: use {number:,} of {len(own):,}"

    def _find_ties(self) -> None:
        """Mark different layers that have a weight in common, as an embedding and a head may."""
        tied: dict[Box, list[str]] = collections.defaultdict(list)
        for path, readers in self._readers.items():
            layers = [next((e for e in self._around(op) if e.layer), None) for op in readers]
            if len({box.layer for box in layers if box}) > 1:
                for box in filter(None, layers):
                    tied[box].append("/".join(path.split("/")[-2:]))
        self._notes |= {box: f"shares {named(each, _MOST_NAMED)}" for box, each in tied.items()}


def _learnt_weights(box: Box) -> list[str]:
    """Return the paths of the box's weights, without seeds, counters and tables."""
    return [path for path, held in box.weights.items() if held.dtype.startswith(LEARNT_DTYPES)]


def _first_row(box: Box) -> int:
    while box.item.row is None and (inner := [each for each in box.children if each.weights]):
        box = inner[0]
    return box.item.row or 0
