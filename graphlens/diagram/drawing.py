"""Draws the diagrams of a program, by running the stages of this package in order."""

from __future__ import annotations

from typing import NamedTuple

from graphlens.analysis.subgraphs.flattening import build_subgraphs
from graphlens.analysis.subgraphs.shared import SharedSubgraphs
from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram import folding
from graphlens.diagram.backward import Backward, simplify_gradient_edges
from graphlens.diagram.bundles import bundle_similar, stack_types
from graphlens.diagram.chunks import split_large_boxes
from graphlens.diagram.diff_marks import mark_changes
from graphlens.diagram.items import Diagram, Mode
from graphlens.diagram.scopes import group_by_scope
from graphlens.diagram.shortening import shortened
from graphlens.diagram.structure.arranging import arrange
from graphlens.diagram.structure.layers import index_of
from graphlens.diagram.training import TrainingParts
from graphlens.diagram.unrolled_steps import fold_steps
from graphlens.ir.model import Layer, Program

# Up to this many ops, the whole graph is sent at the start, so no click waits for the kernel.
MOST_OPS_AT_ONCE = 4_000
_LARGEST_BODY_AT_START = 1_500


def draw(subgraph: Subgraph, mode: Mode) -> Diagram:
    """Return the boxes and edges of one subgraph."""
    training = TrainingParts(subgraph)
    backward = Backward(subgraph, training)
    if mode == "folded":
        boxes = stack_types(
            subgraph, bundle_similar(subgraph, folding.folded(subgraph, training.unread_losses))
        )
    else:
        boxes = folding.every_op(subgraph)
    boxes, runs = fold_steps(subgraph, backward.with_partners(boxes))
    boxes = arrange(subgraph, *group_by_scope(subgraph, boxes, runs, training, backward))
    if mode == "folded" and training.parts:
        boxes = simplify_gradient_edges(subgraph, boxes)
    return mark_changes(subgraph, split_large_boxes(shortened(boxes)))


def layer_numbers(roots: tuple[Layer, ...]) -> dict[Layer, int]:
    """Return the number that stands for each layer in `Item.layer`."""
    return index_of(roots).numbers


class Picture(NamedTuple):
    """The subgraphs for each mode, the main one first.

    The two lists differ only where TF1 control flow was rebuilt.
    """

    folded: list[Subgraph]
    full: list[Subgraph]

    @property
    def size(self) -> int:
        """Return the number of rows in all the subgraphs."""
        return sum(len(subgraph.rows) for subgraph in self.full)

    @property
    def is_small(self) -> bool:
        """True if the whole graph can be sent to the viewer at once."""
        return self.size <= MOST_OPS_AT_ONCE

    def first_subgraphs(self) -> list[Subgraph]:
        """Return the subgraphs that the viewer gets before it asks for any."""
        return self.folded if self.is_small else _first_subgraphs(self.folded[0])


def picture_of(program: Program, shared: SharedSubgraphs | None = None) -> Picture:
    """Build the subgraphs of a program for both modes."""
    subgraphs = build_subgraphs(program, shared)
    return Picture(subgraphs, build_subgraphs(program.raw) if program.raw else subgraphs)


def _first_subgraphs(main: Subgraph) -> list[Subgraph]:
    """Return the main subgraph, any body that is its only content, and nearby small ones."""
    chosen, budget = {main: None}, MOST_OPS_AT_ONCE
    pending = [(main, True)]
    for subgraph, is_all in pending:
        bodies = list(dict.fromkeys(row.inner for row in subgraph.rows if row.inner))
        is_only = is_all and len(bodies) == 1 and _does_little_else(subgraph)
        for body in bodies:
            size = len(body.rows)
            if body not in chosen and (is_only or size <= min(budget, _LARGEST_BODY_AT_START)):
                chosen[body] = None
                budget -= 0 if is_only else size
                pending.append((body, is_only))
    return list(chosen)


def _does_little_else(subgraph: Subgraph) -> bool:
    work = [row for row in subgraph.rows if row.inputs and row.node]
    return len(work) < 10 or subgraph.sole_call() is not None
