"""Holds a diagram's items as a tree, with the data flow between each box's children."""

from __future__ import annotations

import collections
import functools
from collections.abc import Container, Mapping, Sequence

from msgspec import Struct

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.analysis.subgraphs.tensors import Value
from graphlens.diagram.items import Diagram, Edge, Item, Role
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Layer
from graphlens.ir.order import dependency_order

_NO_WEIGHTS: Mapping[str, TensorType] = {}
# Most boxes hold nothing and share this list, which is never changed.
_NO_BOXES: list[Box] = []
_FEW_SOURCES = 8


class Scoped(Struct, frozen=True):
    """The name scopes that an item stands for: one, or several that hold nothing else."""

    labels: tuple[str, ...]
    # The path of the outermost scope. A gradient has the path of its forward scope.
    path: str


class Box(Struct, eq=False):
    """One item in the tree, with what it holds, reads and returns."""

    item: Item
    children: list[Box]
    scope: Scoped | None
    # All the weights that are read in it, by path. Boxes may share this, so it is never changed.
    weights: Mapping[str, TensorType]
    # The siblings that feed it, before any were grouped, and ops outside.
    sources: tuple[Box, ...]
    has_matrix: bool = False
    layer: Layer | None = None
    # The tensors that leave it, in order, each after its row and output.
    results: tuple[tuple[int, int, TensorType], ...] = ()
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
        results = (self.members[-1] if self.members else self).results
        return results[-1][2].shape if results else None

    @property
    def is_end(self) -> bool:
        """True if it is an input, an output or a section, which are never grouped."""
        return self.item.kind in ("input", "output", "section")


def tree_of(subgraph: Subgraph, diagram: Diagram, scopes: Mapping[str, Scoped]) -> Box:
    """Build the tree of a diagram's items, and return its root."""
    root, rows = Box(Item("", "scope"), [], None, _NO_WEIGHTS, ()), subgraph.rows
    boxes, backward = {"": root}, set()
    # A value that is saved for a gradient is not a result of the boxes that it leaves.
    saving = set()
    # In the diagram of all ops, a weight's read and the op that uses it are close together.
    weights_of = functools.lru_cache(maxsize=64)(_weights_read)
    for item in diagram.items:
        if item.role in ("gradients", "optimizer") or item.parent in backward:
            backward.add(item.id)
        box = boxes[item.id] = Box(item, _NO_BOXES, scopes.get(item.id), _NO_WEIGHTS, ())
        if (parent := boxes[item.parent]).children:
            parent.children.append(box)
        else:
            parent.children = [box]
        if item.row is not None:
            row = rows[item.row]
            if row.node and row.node.is_gradient:
                saving.add(item.id)
            if row.weights:
                box.weights, box.has_matrix = weights_of(row.weights)
    for box in reversed(boxes.values()):
        if box.children and box is not root:
            box.weights, box.has_matrix = _weights_in([box, *box.children])
    edges = [each for each in diagram.edges if each.kind == "data"]
    _connect(subgraph, edges, boxes, backward | saving)
    return root


def _weights_read(read: Sequence[Value]) -> tuple[Mapping[str, TensorType], bool]:
    weights = {each.name: each.type for each in read}
    return weights, max([len(each.type.shape or ()) for each in read]) > 1


def _weights_in(boxes: Sequence[Box]) -> tuple[Mapping[str, TensorType], bool]:
    """Return the weights of all these boxes, and whether any of them is a matrix."""
    weights: dict[str, TensorType] = {}
    has_matrix = False
    for box in boxes:
        if box.weights:
            weights.update(box.weights)
            has_matrix |= box.has_matrix
    return weights, has_matrix


def _connect(
    subgraph: Subgraph, edges: Sequence[Edge], boxes: Mapping[str, Box], backward: Container[str]
) -> None:
    """Record each edge on the boxes around both its ends, up to the box that holds both."""
    depths, rows = {"": 0}, subgraph.rows
    for own, box in boxes.items():
        if box.children and own:
            depths[own] = depths[box.item.parent] + 1
    feeding = {each.target: each for each in edges} if subgraph.runs else {}
    results: dict[Box, set[tuple[int, int, TensorType]]] = collections.defaultdict(set)
    many: dict[Box, dict[Box, None]] = {}
    for edge in edges:
        first = source = boxes[edge.source]
        target = boxes[edge.target]
        made, port = source.item.row, edge.output
        if made is None and (last := feeding.get(edge.source)):
            # An output of an unrolled loop is not an op, and passes on what feeds it.
            made, port = boxes[last.source].item.row, last.output
        result = None
        if made is not None and not rows[made].is_plumbing and edge.target not in backward:
            value = subgraph.value((made, port))
            result = None if value.is_plumbing else (made, port, value.type)
        while source is not target:
            above_source, above_target = source.item.parent, target.item.parent
            if above_source != above_target and depths[above_source] < depths[above_target]:
                _add_source(target, first, many)
                target = boxes[above_target]
                continue
            if result and not source.results:
                source.results = (result,)
            elif result and result != source.results[0]:
                results[source].add(result)
            if above_source == above_target:
                _add_source(target, source, many)
                break
            source = boxes[above_source]
    for box, others in results.items():
        box.results = tuple(sorted((*box.results, *others)))
    for box, sources in many.items():
        box.sources = tuple(sources)


def _add_source(box: Box, source: Box, many: dict[Box, dict[Box, None]]) -> None:
    """Add a source to the box. One with many collects them in `many`, where adding is quick."""
    if len(box.sources) >= _FEW_SOURCES:
        (many.get(box) or many.setdefault(box, dict.fromkeys(box.sources)))[source] = None
    elif source not in box.sources:
        box.sources += (source,)


def items_of(parent: Box, items: list[Item]) -> list[Item]:
    """Append the items of all the boxes inside `parent` to `items`, and return that list."""
    own, copies = parent.item.id, parent.item.copies
    for step, box in enumerate(parent.children):
        item = box.item
        item.parent = own
        if copies:
            item.step = step
        items.append(item)
        if box.children:
            items_of(box, items)
    return items


def group(role: Role, title: str, children: Sequence[Box]) -> Box:
    """Return a box around the children. With an empty title, it gets one later."""
    members: list[Box] = []
    sources: list[Box] = []
    category = ""
    for child in children:
        members += child.members or (child,)
        sources += child.sources
        if child.item.category == "layer":
            category = "layer"
    inside = set(members)
    outside = tuple(dict.fromkeys([source for source in sources if source not in inside]))
    item = Item(f"{children[0].item.id}#{role}{len(members)}", "scope", title)
    item.category, item.role = category, role
    weights, has_matrix = _weights_in(children)
    return Box(item, [*children], None, weights, outside, has_matrix, members=members)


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
