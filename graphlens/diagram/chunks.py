"""Splits a box with too many children to lay out into chunks, where few edges cross."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Sequence

from graphlens.diagram.items import Diagram, Item

MOST_CHILDREN = 400
_BOXES_IN_A_CHUNK = 40
_CHUNKS_IN_A_BOX = 9
_TYPES_NAMED = 3

_Siblings = tuple[str, int | None]


def split_large_boxes(diagram: Diagram) -> Diagram:
    """Put the children of each box that has more than `MOST_CHILDREN` into chunks."""
    counts = collections.Counter([item.parent for item in diagram.items])
    if max(counts.values(), default=0) <= MOST_CHILDREN:
        return diagram
    siblings: dict[_Siblings, list[Item]] = {}
    for item in diagram.items:
        # Edges meet a box at its inputs and outputs, so those stay its own children.
        if not (item.kind in ("input", "output") and (item.ports or item.row is None)):
            siblings.setdefault((item.parent, item.step), []).append(item)
    large = {key: children for key, children in siblings.items() if len(children) > MOST_CHILDREN}
    if not large:
        return diagram
    # For each child, the chunks that start at it, and then itself.
    placed: dict[str, list[Item]] = {}
    for (parent, step), crossings in _crossings(diagram, large).items():
        children = large[parent, step]
        for start, item in _cut(
            children, crossings, range(len(children)), parent, f"{parent}#{step}"
        ):
            item.step = step if item.parent == parent else None
            placed.setdefault(children[start].id, []).append(item)
    items = [each for item in diagram.items for each in placed.get(item.id, [item])]
    return Diagram(items, diagram.edges)


def _crossings(diagram: Diagram, large: dict[_Siblings, list[Item]]) -> dict[_Siblings, list[int]]:
    """Return, for each child, how many edges would cross a split just before it."""
    own = {item.id: (key, i) for key, children in large.items() for i, item in enumerate(children)}
    places: dict[str, tuple[tuple[_Siblings, int], ...]] = {"": ()}
    for item in diagram.items:
        around = places[item.parent]
        places[item.id] = (*around, own[item.id]) if item.id in own else around
    changes = {key: [0] * (len(children) + 1) for key, children in large.items()}
    for edge in diagram.edges:
        for (key, one), (other_key, other) in zip(
            places[edge.source], places[edge.target], strict=False
        ):
            if key == other_key:
                changes[key][min(one, other) + 1] += 1
                changes[key][max(one, other) + 1] -= 1
    return {key: list(itertools.accumulate(each)) for key, each in changes.items()}


def _cut(
    children: Sequence[Item], crossings: Sequence[int], span: range, parent: str, name: str
) -> Iterator[tuple[int, Item]]:
    """Yield each chunk and then its contents, each with the position of its first box."""
    if len(span) <= 1.5 * _BOXES_IN_A_CHUNK:
        yield from ((position, children[position].put_in(parent)) for position in span)
        return
    leaves = len(span) / _BOXES_IN_A_CHUNK
    depth = math.ceil(math.log(leaves, _CHUNKS_IN_A_BOX))
    count = max(2, round(leaves ** (1 / depth)))
    size = len(span) // count
    cuts = [span.start]
    for number in range(1, count):
        even = span.start + number * len(span) // count
        near = range(even - size // 4, even + size // 4 + 1)
        cuts.append(min(near, key=lambda cut, even=even: (crossings[cut], abs(cut - even))))  # type: ignore[misc]
    for start, stop in itertools.pairwise((*cuts, span.stop)):
        title, notes = f"{start + 1:,} to {stop:,}", (_contents(children[start:stop]),)
        chunk = Item(f"{name}:{start}-{stop}", "scope", title, "", f"of {len(children):,}", notes)
        yield start, chunk.put_in(parent)
        yield from _cut(children, crossings, range(start, stop), chunk.id, name)


def _contents(items: Sequence[Item]) -> str:
    """Return a chunk's first and last names if it holds layers, else its commonest op types."""
    types = collections.Counter(item.label for item in items if item.kind == "op")
    if 2 * types.total() < len(items) and items[0].title and items[-1].title:
        return f"{items[0].title} … {items[-1].title}"
    named = ", ".join(name for name, _ in types.most_common(_TYPES_NAMED))
    return named + (", …" if len(types) > _TYPES_NAMED else "")
