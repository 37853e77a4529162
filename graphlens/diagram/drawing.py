"""From a program to its diagrams: the one way into this room."""

from __future__ import annotations

from typing import NamedTuple

from graphlens.analysis.subgraphs.flattening import build_subgraphs
from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram import folding
from graphlens.diagram.backward import Backward, untangled
from graphlens.diagram.bundles import bundled, narrowed
from graphlens.diagram.chunks import chunked
from graphlens.diagram.diff_marks import marked
from graphlens.diagram.items import Diagram, Mode
from graphlens.diagram.scopes import grouped
from graphlens.diagram.shortening import shortened
from graphlens.diagram.structure.arranging import arranged
from graphlens.diagram.structure.layers import index_of
from graphlens.diagram.training import TrainingParts
from graphlens.diagram.unrolled_steps import fold_steps
from graphlens.ir.model import Layer, Program

# Up to this many ops, all of a graph is sent unasked, and no click waits for the kernel.
MOST_OPS_AT_ONCE = 4_000
_LARGEST_BODY_AT_START = 1_500


def draw(level: Subgraph, mode: Mode) -> Diagram:
    training = TrainingParts(level)
    backward = Backward(level, training)
    if mode == "folded":
        boxes = narrowed(level, bundled(level, folding.folded(level, training.unread_losses)))
    else:
        boxes = folding.every_op(level)
    boxes, runs = fold_steps(level, backward.linked(boxes))
    boxes = arranged(level, *grouped(level, boxes, runs, training, backward))
    if mode == "folded":
        boxes = untangled(level, boxes)
    return marked(level, chunked(shortened(boxes)))


def layer_numbers(roots: tuple[Layer, ...]) -> dict[Layer, int]:
    """What `Item.layer` is for each layer."""
    return index_of(roots).numbers


class Picture(NamedTuple):
    """The levels of each mode, main one first. They differ where TF1 control flow was rebuilt."""

    folded: list[Subgraph]
    full: list[Subgraph]

    @property
    def size(self) -> int:
        return sum(len(level.rows) for level in self.full)

    @property
    def is_small(self) -> bool:
        return self.size <= MOST_OPS_AT_ONCE

    def first_levels(self) -> list[Subgraph]:
        return self.folded if self.is_small else _first_levels(self.folded[0])


def picture_of(program: Program) -> Picture:
    levels = build_subgraphs(program)
    return Picture(levels, build_subgraphs(program.raw) if program.raw else levels)


def _first_levels(main: Subgraph) -> list[Subgraph]:
    """The main level, any body that is all there is to see in it, and the nearest small ones."""
    chosen, room = {main: None}, MOST_OPS_AT_ONCE
    pending = [(main, True)]
    for level, is_all in pending:
        bodies = list(dict.fromkeys(row.inner for row in level.rows if row.inner))
        work = sum(bool(row.node and row.inputs) for row in level.rows)
        for body in bodies:
            size = len(body.rows)
            is_only = is_all and len(bodies) == 1 and (work < 10 or level.sole_call() is not None)
            if body not in chosen and (is_only or size <= min(room, _LARGEST_BODY_AT_START)):
                chosen[body] = None
                room -= 0 if is_only else size
                pending.append((body, is_only))
    return list(chosen)
