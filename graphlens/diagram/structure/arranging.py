"""Rearranges name scopes into layers, blocks and stages, like the figure in a model's paper."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram.items import TRAINING_PARTS, Diagram
from graphlens.diagram.structure import layers, summaries
from graphlens.diagram.structure.blocks import MOST_RANKS, Blocks, fold_copies, may_group
from graphlens.diagram.structure.boxes import (
    Box,
    Scoped,
    group,
    in_flow,
    items_of,
    ranks,
    tree_of,
    without_cycles,
)
from graphlens.diagram.structure.parallel import group_parallel_calls
from graphlens.diagram.structure.structural_hash import StructuralHasher
from graphlens.diagram.structure.titles import give_titles

# The loss, the gradients and the optimizer take the other ranks of a training step.
_MOST_FORWARD_RANKS = MOST_RANKS - 4
_LEAST_IN_A_STATEMENT = 3


def arrange(subgraph: Subgraph, diagram: Diagram, scopes: Mapping[str, Scoped]) -> Diagram:
    """Name the layers of a diagram, group them into blocks, and summarise each box."""
    roles = {item.role for item in diagram.items if item.role}
    if not (subgraph.weight_names or subgraph.layers or roles):
        return diagram
    root = tree_of(subgraph, diagram, scopes)
    if subgraph.layers:
        layers.name_layers(root, layers.index_of(tuple(subgraph.layers)))
    _Arrangement(subgraph, has_parts=not roles.isdisjoint(TRAINING_PARTS)).arrange(root)
    summaries.add_summaries(subgraph, root)
    return Diagram(items_of(root, []), diagram.edges)


class _Arrangement:
    def __init__(self, subgraph: Subgraph, has_parts: bool) -> None:
        self._subgraph, self._has_parts = subgraph, has_parts
        exact = StructuralHasher(subgraph)
        self._hashers = exact, StructuralHasher(subgraph, exact)
        # For each forward scope or op, the groups that it was put into, outermost first.
        self._forward_groups: dict[str, tuple[Box, ...]] = {}

    def arrange(self, box: Box) -> None:
        """Group the children of a box, and of every box in it."""
        for child in box.children:
            if child.children and child.item.role not in ("gradients", "optimizer"):
                self.arrange(child)
        if not self._has_parts and not may_group(box.children):
            return
        parts = [child for child in box.children if child.item.role in TRAINING_PARTS]
        work = [child for child in box.children if not child.is_end and child not in parts]
        if box.item.steps or (len(work) < 2 and not parts):
            return
        units = self._by_statement(work, is_needed=bool(parts))
        flow = in_flow(units)
        found = Blocks(*self._hashers).arrange(group_parallel_calls(flow))
        units = units if found == flow else found
        give_titles(units)
        if self._has_parts:
            self._record_groups(units, ())
        if parts and units and max(ranks(units)) > _MOST_FORWARD_RANKS:
            units = [group("model", "model", units)]
        if units != work or parts:
            before = [each for each in box.children if each.item.kind in ("input", "section")]
            after = [each for each in box.children if each.item.kind == "output"]
            box.children = [*before, *units, *sorted(parts, key=_position), *after]
        for part in parts:
            if part.item.role == "gradients":
                self._mirror(part)
                _unwrap_model(part)
            elif part.item.role == "optimizer":
                _fold_updates(part)

    def _by_statement(self, boxes: list[Box], is_needed: bool) -> list[Box]:
        """Put the ops between layers that come from one line of the user's into one box."""
        if sum(bool(box.scope and box.weights) for box in boxes) < 2 - is_needed:
            return boxes
        if not is_needed and (len(boxes) <= MOST_RANKS or max(ranks(boxes)) <= MOST_RANKS):
            return boxes
        runs: list[tuple[object, list[Box]]] = []
        for box in boxes:
            line = self._line(box)
            if line and runs and runs[-1][0] == line:
                runs[-1][1].append(box)
            else:
                runs.append((line, [box]))
        found = []
        for _, run in runs:
            if len(run) < _LEAST_IN_A_STATEMENT:
                found += run
            else:
                last = run[-1].item
                node = None if last.row is None else self._subgraph.rows[last.row].node
                own = node.name.rpartition("/")[2] if node else ""
                found.append(group("statement", last.title or own, run))
        return found

    def _line(self, box: Box) -> object:
        first = box
        while first.children:
            first = first.children[0]
        if first.item.kind != "op" or first.item.row is None or box.layer or box.weights:
            return None
        node = self._subgraph.rows[first.item.row].node
        return node and not node.library_source and node.user_source

    def _record_groups(self, units: Sequence[Box], around: tuple[Box, ...]) -> None:
        for box in units:
            if box.members:
                self._record_groups(box.children, (*around, box))
            else:
                self._forward_groups[box.scope.path if box.scope else box.item.id] = (*around, box)

    def _mirror(self, box: Box) -> None:
        """Group the gradients in the same way as their forward layers, in reverse."""
        for child in box.children:
            self._mirror(child)
        placed = []
        latest: tuple[Box, ...] = ()
        for child in box.children:
            key = child.scope.path if child.scope else child.item.partner
            latest = self._forward_groups.get(key) or (() if child.scope else latest)
            placed.append((child, latest))
        if not box.item.steps:
            box.children = _in_groups(placed, 0)


def _in_groups(placed: Sequence[tuple[Box, tuple[Box, ...]]], depth: int) -> list[Box]:
    """Nest gradient boxes in copies of their forward groups.

    Each box comes with a chain: the groups around its forward box, and then that box.
    """
    by_group: dict[Box, list[tuple[Box, tuple[Box, ...]]]] = {}
    for box, chain in placed:
        by_group.setdefault(chain[depth] if len(chain) > depth + 1 else box, []).append(
            (box, chain)
        )
    found = []
    for model, members in by_group.items():
        children = _in_groups(members, depth + 1) if model.members else [model]
        if len(children) == 1:
            found += children
        elif model.item.copies == len(children):
            found.append(fold_copies(model.item.title, children[::-1]))
            found[-1].item.copy_numbers = model.item.copy_numbers
        else:
            role = "group" if model.item.copies else model.item.role
            found.append(group(role, model.item.title, children))
    return without_cycles(found) if any(box.members for box in found) else found


def _unwrap_model(gradients: Box) -> None:
    """Remove the box around the gradient of a whole model, if there is only one model."""
    models = [box for box in gradients.children if box.children and box.name != "loss"]
    if len(models) == 1 and models[0].layer and len(gradients.children) <= 2:
        at = gradients.children.index(models[0])
        gradients.children[at : at + 1] = models[0].children


def _fold_updates(optimizer: Box) -> None:
    updates = [child for child in optimizer.children if child.scope]
    if len(updates) > 2:
        shared = [child for child in optimizer.children if not child.scope]
        if len(shared) > MOST_RANKS:
            shared = [group("group", "for all weights", shared)]
        optimizer.children = [fold_copies("each weight", updates), *shared]


def _position(part: Box) -> int:
    return TRAINING_PARTS.index(part.item.role)
