"""Holds a diagram's items as a tree, with the data flow between each box's children."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.analysis.subgraphs.tensors import Kind
from graphlens.diagram.items import Diagram, Item, Role
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Layer, Ref
from graphlens.ir.order import dependency_order


class Scoped(NamedTuple):
    """The name scopes that an item stands for: one, or several that hold nothing else."""

    labels: tuple[str, ...]
    # The path of the outermost scope. A gradient has the path of its forward scope.
    path: str


@dataclass(eq=False, slots=True)
class Box:
    """One item in the tree, with what it holds, reads and returns."""

    item: Item
    children: list[Box] = field(default_factory=list)
    scope: Scoped | None = None
    layer: Layer | None = None
    # All the weights that are read in it, by path.
    weights: dict[str, TensorType] = field(default_factory=dict)
    has_matrix: bool = False
    # The siblings that feed it, before any were grouped, and ops outside.
    sources: dict[Box, None] = field(default_factory=dict)
    # The tensors that leave it, by row and output.
    results: dict[Ref, TensorType] = field(default_factory=dict)
    # For a group: the boxes that it was made of, through any groups in it.
    members: Sequence[Box] = ()
    # A group that is titled by the names of its first and last boxes.
    is_span: bool = False
    # A group of boxes that stand side by side, and so have no single output.
    is_row: bool = False
    # A U-Net's stage, which must leave space for the skip connections beside it.
    is_narrow: bool = False

    @property
    def name(self) -> str:
        """Return the name of its outermost scope, or ""."""
        return self.scope.labels[0] if self.scope else ""

    @property
    def originals(self) -> Sequence[Box]:
        """Return the boxes that a group was made of, or else the box itself."""
        return self.members or (self,)

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """Return the shape of the last tensor that leaves it."""
        results = self.originals[-1].results
        return results[max(results)].shape if results else None

    @property
    def is_end(self) -> bool:
        """True if it is an input, an output or a section, which are never grouped."""
        return self.item.kind in ("input", "output", "section")


_Place = tuple[Box, int, Any]


def tree_of(subgraph: Subgraph, diagram: Diagram, scopes: Mapping[str, Scoped]) -> Box:
    """Build the tree of a diagram's items, and return its root."""
    root, rows = Box(Item("", "scope")), subgraph.rows
    # Each box with its depth and its parent's entry.
    places: dict[str, _Place] = {"": (root, 0, None)}
    backward: set[str] = set()
    for item in diagram.items:
        if item.role in ("gradients", "optimizer") or item.parent in backward:
            backward.add(item.id)
        box, around = (
            Box(item, [], scopes.get(item.id), None, {}, False, {}, {}),
            places[item.parent],
        )
        around[0].children.append(box)
        places[item.id] = box, around[1] + 1, around
    for box, depth, _ in reversed(places.values()):
        if (row := box.item.row) is not None:
            for each in rows[row].incoming:
                if each.kind is Kind.WEIGHT:
                    box.weights[each.name] = each.type
                    box.has_matrix |= len(each.type.shape or ()) > 1
        for child in box.children if depth else ():
            if child.weights:
                box.weights |= child.weights
                box.has_matrix |= child.has_matrix
    edges = [each for each in diagram.edges if each.kind == "data"]
    feeding = {each.target: each for each in edges}
    for edge in edges:
        # An output of an unrolled loop is not an op, and passes on what feeds it.
        last = feeding.get(edge.source, edge) if places[edge.source][0].item.row is None else edge
        made, read = (places[each][0].item.row for each in (last.source, edge.target))
        reader = None if read is None else rows[read].node
        is_saved = edge.target in backward or bool(reader and reader.is_gradient)
        ref = None if made is None or is_saved else Ref(made, last.output)
        _connect(subgraph, places[edge.source], ref, places[edge.target])
    return root


def _connect(subgraph: Subgraph, tail: _Place, ref: Ref | None, head: _Place) -> None:
    """Record an edge on the boxes around both its ends, up to the box that holds both.

    `ref` is the value on the edge, or None if that is not a result of the boxes it leaves.
    """
    source, source_depth, above_source = tail
    target, target_depth, above_target = head
    first = source
    data_type = value.type if ref and not (value := subgraph.value(ref)).is_plumbing else None
    while source is not target:
        if source_depth < target_depth:
            target.sources[first] = None
            target, target_depth, above_target = above_target
            continue
        if ref and data_type:
            source.results[ref] = data_type
        if above_source is above_target:
            target.sources[source] = None
            return
        source, source_depth, above_source = above_source


def items_of(parent: Box, items: list[Item]) -> list[Item]:
    """Append the items of all the boxes inside `parent` to `items`, and return that list."""
    own, copies = parent.item.id, parent.item.copies
    for step, box in enumerate(parent.children):
        item = box.item
        is_in_place = item.parent == own and not copies
        items.append(item if is_in_place else item.moved(own, step if copies else item.step))
        if box.children:
            items_of(box, items)
    return items


def group(role: Role, title: str, children: Sequence[Box]) -> Box:
    """Return a box around the children. With an empty title, it gets one later."""
    members: list[Box] = []
    weights: dict[str, TensorType] = {}
    sources: dict[Box, None] = {}
    category, has_matrix = "", False
    for child in children:
        members += child.members or (child,)
        sources |= child.sources
        if child.weights:
            weights |= child.weights
            has_matrix |= child.has_matrix
        if child.item.category == "layer":
            category = "layer"
    inside = set(members)
    sources = {source: None for source in sources if source not in inside}
    own = f"{children[0].item.id}#{role}{len(members)}"
    item = Item(own, "scope", title, category=category, role=role)
    return Box(item, [*children], None, None, weights, has_matrix, sources, {}, members)


def block_count(boxes: Sequence[Box]) -> int:
    """Return the number of blocks among these boxes and in their groups."""
    return sum(
        1 if box.item.role == "block" else block_count(box.children) for box in boxes if box.members
    )


def feeders(boxes: Sequence[Box]) -> list[list[int]]:
    """Return, for each of these siblings, the positions of those that feed it."""
    places: dict[Box, int] = {}
    for place, box in enumerate(boxes):
        if box.members:
            places |= dict.fromkeys(box.members, place)
        else:
            places[box] = place
    found = []
    for place, box in enumerate(boxes):
        own = []
        for source in box.sources:
            if (other := places.get(source, place)) != place:
                own.append(other)
        found.append(list(dict.fromkeys(own)) if len(own) > 1 else own)
    return found


def ranks(boxes: Sequence[Box]) -> list[int]:
    """Return the length of the longest path to each box, the box included."""
    return _ranks(feeders(boxes))


def _ranks(fed: Sequence[Sequence[int]]) -> list[int]:
    found = [0] * len(fed)
    is_sorted = all(not own or max(own) < place for place, own in enumerate(fed))
    for place in (
        range(len(fed)) if is_sorted else dependency_order(range(len(fed)), fed.__getitem__)
    ):
        longest = 0
        for each in fed[place]:
            if found[each] > longest:
                longest = found[each]
        found[place] = longest + 1
    return found


def without_cycles(boxes: list[Box]) -> list[Box]:
    """Ungroup those groups among these siblings that would feed each other."""
    while True:
        fed = feeders(boxes)
        order = list(dependency_order(range(len(boxes)), fed.__getitem__))
        places = {each: place for place, each in enumerate(order)}
        spans = (
            order[places[n] : places[each] + 1]
            for n, own in enumerate(fed)
            for each in own
            if places[each] > places[n]
        )
        groups = {boxes[each] for span in spans for each in span if boxes[each].members}
        if not groups:
            return boxes
        boxes = [each for box in boxes for each in (box.children if box in groups else [box])]


def in_flow(boxes: Sequence[Box]) -> list[Box]:
    """Sort boxes by data flow, with each branch in one piece and the longest first.

    So an encoder comes before the decoder that reads it.
    """
    fed = feeders(boxes)
    depth = _ranks(fed)
    read = {each for sources in fed for each in sources}
    ends = [place for place in range(len(boxes)) if place not in read]
    for sources in fed:
        if len(sources) > 1:
            sources.sort(key=depth.__getitem__, reverse=True)
    return [boxes[place] for place in dependency_order([*ends, *read], fed.__getitem__)]
