"""A diagram's items as a tree, with the flow between each box's children."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphlens.levels.level import Level
from graphlens.levels.tensors import Kind
from graphlens.picture.diagram import Diagram, Item, Role
from graphlens.program.constants import TensorType
from graphlens.program.model import Layer, Ref
from graphlens.program.order import in_order

_LONGEST_SPAN = 32


class Scoped(NamedTuple):
    """The name scopes that an item stands for: one, or several that hold nothing else."""

    labels: tuple[str, ...]
    # Of the outermost. A gradient has that of its forward scope.
    path: str


@dataclass(eq=False, slots=True)
class Box:
    item: Item
    children: list[Box] = field(default_factory=list)
    scope: Scoped | None = None
    layer: Layer | None = None
    # All the weights that are read in it, by path.
    weights: dict[str, TensorType] = field(default_factory=dict)
    # The siblings that feed it, before any were grouped, and ops outside. A group has none.
    sources: dict[Box, None] = field(default_factory=dict)
    # What leaves it, by row and output.
    results: dict[Ref, TensorType] = field(default_factory=dict)
    # For a group: the boxes that it was made of, through any groups in it.
    members: Sequence[Box] = ()
    # A group with no name, which goes by those of its first and last boxes.
    is_span: bool = False

    @property
    def name(self) -> str:
        return self.scope.labels[0] if self.scope else ""

    @property
    def originals(self) -> Sequence[Box]:
        return self.members or (self,)

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """Of the last tensor that leaves it."""
        results = self.originals[-1].results
        return results[max(results)].shape if results else None

    @property
    def has_matrix(self) -> bool:
        return any(len(each.shape or ()) > 1 for each in self.weights.values())

    @property
    def is_end(self) -> bool:
        return self.item.kind in ("input", "output", "section")

    def descendants(self) -> Iterator[Box]:
        """Parents first."""
        pending = self.children[::-1]
        while pending:
            yield (box := pending.pop())
            pending += box.children[::-1]


def tree_of(level: Level, diagram: Diagram, scopes: Mapping[str, Scoped]) -> Box:
    boxes = {"": Box(Item("", "scope"))}
    depths = {"": 0}
    for item in diagram.items:
        boxes[item.id] = Box(item, scope=scopes.get(item.id))
        boxes[item.parent].children.append(boxes[item.id])
        depths[item.id] = depths[item.parent] + 1
    for item in reversed(diagram.items):
        box = boxes[item.id]
        if item.row is not None and (incoming := level.rows[item.row].incoming):
            box.weights = {each.name: each.type for each in incoming if each.kind is Kind.WEIGHT}
        for child in box.children:
            box.weights |= child.weights
    for edge in (each for each in diagram.edges if each.kind == "data"):
        source, target = boxes[edge.source], boxes[edge.target]
        made, read = source.item.row, target.item.row
        reader = None if read is None else level.rows[read].node
        ref = None if made is None or (reader and reader.is_gradient) else Ref(made, edge.output)
        while source is not target:
            one, other = source.item, target.item
            if depths[one.id] < depths[other.id]:
                target.sources[boxes[edge.source]] = None
                target = boxes[other.parent]
                continue
            if ref and not (value := level.value(ref)).is_plumbing:
                source.results[ref] = value.type
            if one.parent == other.parent:
                target.sources[source] = None
                break
            source = boxes[one.parent]
    return boxes[""]


def items_of(root: Box) -> list[Item]:
    items = []
    pending = [(child, root, step) for step, child in enumerate(root.children)][::-1]
    while pending:
        box, parent, step = pending.pop()
        items.append(box.item.moved(parent.item.id, step if parent.item.copies else box.item.step))
        pending += [(child, box, step) for step, child in enumerate(box.children)][::-1]
    return items


def group(role: Role, title: str | None, children: Sequence[Box]) -> Box:
    members = [each for child in children for each in child.originals]
    item = Item(
        f"{children[0].item.id}#{role}{len(members)}",
        "scope",
        title or _span_title(children),
        role=role,
    )
    if any(child.item.category == "layer" for child in children):
        item = item._replace(category="layer")
    weights = {path: each for child in children for path, each in child.weights.items()}
    return Box(item, list(children), weights=weights, members=members, is_span=not title)


def _span_title(boxes: Sequence[Box]) -> str:
    """From the first name to the last."""

    def end(box: Box, side: int) -> str:
        while box.is_span:
            box = box.children[side]
        return box.item.title or box.item.label

    first, last = end(boxes[0], 0), end(boxes[-1], -1)
    if len(first + last) > _LONGEST_SPAN:
        cut = os.path.commonprefix([first, last]).rfind("_") + 1
        # The word before a number stays with it.
        cut = first.rfind("_", 0, cut - 1) + 1 if first[cut : cut + 1].isdigit() else cut
        first, last = first[cut:], last[cut:]
    room = max(_LONGEST_SPAN // 3, _LONGEST_SPAN - len(last))
    return f"{first[:room]}{' ' * (len(first) <= room)}… {last}"


def block_count(boxes: Sequence[Box]) -> int:
    return sum(
        1 if box.item.role == "block" else block_count(box.children) for box in boxes if box.members
    )


def feeders(boxes: Sequence[Box]) -> list[list[int]]:
    """For each of these siblings, the positions of those that feed it."""
    places = {each: place for place, box in enumerate(boxes) for each in box.originals}
    found = []
    for place, box in enumerate(boxes):
        sources = (places.get(source, place) for each in box.originals for source in each.sources)
        found.append([each for each in dict.fromkeys(sources) if each != place])
    return found


def ranks(boxes: Sequence[Box]) -> list[int]:
    """The length of the longest way to each, itself included."""
    fed, found = feeders(boxes), [0] * len(boxes)
    for place in in_order(range(len(boxes)), fed.__getitem__):
        found[place] = 1 + max((found[each] for each in fed[place]), default=0)
    return found


def in_flow(boxes: Sequence[Box]) -> list[Box]:
    """Each branch in one piece, the longest first: an encoder, then the decoder that reads it."""
    fed, depth = feeders(boxes), ranks(boxes)
    read = {each for sources in fed for each in sources}
    ends = [place for place in range(len(boxes)) if place not in read]
    order = in_order([*ends, *read], lambda place: sorted(fed[place], key=lambda e: -depth[e]))
    return [boxes[place] for place in order]
