"""From name scopes to the figure that a model's paper would print."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram.items import TRAINING_PARTS, Diagram
from graphlens.diagram.structure import layers, summaries
from graphlens.diagram.structure.blocks import MOST_RANKS, Blocks, as_one, may_fold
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
from graphlens.diagram.structure.parallel import calls_as_one
from graphlens.diagram.structure.structural_hash import StructuralHasher
from graphlens.diagram.structure.titles import give_titles

# The loss, the gradients and the optimizer take the other ranks of a training step.
_MOST_FORWARD_RANKS = MOST_RANKS - 4
_LEAST_IN_A_STATEMENT = 3


def arranged(level: Subgraph, diagram: Diagram, scopes: Mapping[str, Scoped]) -> Diagram:
    if not (level.weight_names or level.layers or any(item.role for item in diagram.items)):
        return diagram
    root = tree_of(level, diagram, scopes)
    if level.layers:
        layers.name_layers(root, layers.index_of(tuple(level.layers)))
    has_parts = any(item.role in TRAINING_PARTS for item in diagram.items)
    _Arrangement(level, has_parts).arrange(root)
    summaries.sum_up(level, root)
    return Diagram(items_of(root, []), diagram.edges)


class _Arrangement:
    def __init__(self, level: Subgraph, has_parts: bool) -> None:
        self._level, self._has_parts = level, has_parts
        self._likenesses = (
            StructuralHasher(level, is_exact=True),
            StructuralHasher(level, is_exact=False),
        )
        # For each forward scope or op, the groups that it was put into, outermost first.
        self._homes: dict[str, tuple[Box, ...]] = {}

    def arrange(self, box: Box) -> None:
        for child in box.children:
            if child.children and child.item.role not in ("gradients", "optimizer"):
                self.arrange(child)
        is_small = len(box.children) <= MOST_RANKS and not may_fold(box.children, is_needed=False)
        if is_small and not self._has_parts:
            return
        parts = [child for child in box.children if child.item.role in TRAINING_PARTS]
        work = [child for child in box.children if not child.is_end and child not in parts]
        if box.item.steps or (len(work) < 2 and not parts):
            return
        units = self._by_statement(work, is_needed=bool(parts))
        flow = in_flow(units)
        found = Blocks(*self._likenesses).arranged(calls_as_one(flow))
        units = units if found == flow else found
        give_titles(units)
        if self._has_parts:
            self._remember(units, ())
        if parts and units and max(ranks(units)) > _MOST_FORWARD_RANKS:
            units = [group("model", "model", units)]
        if units != work or parts:
            before = [each for each in box.children if each.item.kind in ("input", "section")]
            after = [each for each in box.children if each.item.kind == "output"]
            box.children = [*before, *units, *sorted(parts, key=_position), *after]
        for part in parts:
            if part.item.role == "gradients":
                self._mirror(part)
                _open_up(part)
            elif part.item.role == "optimizer":
                _fold_updates(part)

    def _by_statement(self, boxes: list[Box], is_needed: bool) -> list[Box]:
        """Among layers, the loose ops of one line of the user's are one box."""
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
                node = None if last.row is None else self._level.rows[last.row].node
                own = node.name.rpartition("/")[2] if node else ""
                found.append(group("statement", last.title or own, run))
        return found

    def _line(self, box: Box) -> object:
        first = box
        while first.children:
            first = first.children[0]
        if first.item.kind != "op" or first.item.row is None or box.layer or box.weights:
            return None
        node = self._level.rows[first.item.row].node
        return node and not node.library_source and node.user_source

    def _remember(self, units: Sequence[Box], around: tuple[Box, ...]) -> None:
        for box in units:
            if box.members:
                self._remember(box.children, (*around, box))
            else:
                self._homes[box.scope.path if box.scope else box.item.id] = (*around, box)

    def _mirror(self, box: Box) -> None:
        """Gives the gradients the groups of the layers that they belong to, in reverse."""
        for child in box.children:
            self._mirror(child)
        homes = []
        latest: tuple[Box, ...] = ()
        for child in box.children:
            key = child.scope.path if child.scope else child.item.partner
            latest = self._homes.get(key) or (() if child.scope else latest)
            homes.append((child, latest))
        if not box.item.steps:
            box.children = _in_groups(homes, 0)


def _in_groups(homes: Sequence[tuple[Box, tuple[Box, ...]]], depth: int) -> list[Box]:
    """Each box comes with the way to its forward box: the groups around that, and itself."""
    families: dict[Box, list[tuple[Box, tuple[Box, ...]]]] = {}
    for box, way in homes:
        families.setdefault(way[depth] if len(way) > depth + 1 else box, []).append((box, way))
    found = []
    for model, family in families.items():
        children = _in_groups(family, depth + 1) if model.members else [model]
        if len(children) == 1:
            found += children
        elif model.item.copies == len(children):
            found.append(as_one(model.item.title, children[::-1]))
            found[-1].item = found[-1].item._replace(copy_numbers=model.item.copy_numbers)
        else:
            role = "group" if model.item.copies else model.item.role
            found.append(group(role, model.item.title, children))
    return without_cycles(found) if any(box.members for box in found) else found


def _open_up(gradients: Box) -> None:
    """The gradient of one whole model needs no box of its own around its layers."""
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
        optimizer.children = [as_one("each weight", updates), *shared]


def _position(part: Box) -> int:
    return TRAINING_PARTS.index(part.item.role)
