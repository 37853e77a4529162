"""Draws similar inputs or outputs, such as a cache for each block, as one box."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable

from msgspec.structs import replace

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram.items import Diagram, Item

_LEAST_BUNDLED = 3
# Values that differ only in a generated number may be unrelated, so a bundle needs more of them.
_LEAST_UNNAMED = 5
_MOST_WIDE_ENDS = 4


def bundle_similar(subgraph: Subgraph, diagram: Diagram) -> Diagram:
    """Merge the inputs or outputs that have the same type and nearly the same name."""
    similar: dict[Hashable, list[Item]] = {}
    for item in diagram.items:
        if item.kind in ("input", "output") and item.row is not None and not item.small:
            row = subgraph.rows[item.row]
            role = (
                subgraph.loop_vars[row.port].role
                if subgraph.loop_vars and row.port is not None
                else ""
            )
            stem = re.sub(r" \(\d+\)$|_\d+$|\d+", "", row.values[0].name)
            key = item.kind, row.section, role, stem, row.values[0].type, row.values[0].element
            similar.setdefault(key, []).append(item)
    bundles: dict[str, Item] = {}
    for members in similar.values():
        names = [subgraph.rows[item.row or 0].values[0].name for item in members]
        is_keyed = all("." in name or "[" in name for name in names)
        if len(members) >= (_LEAST_BUNDLED if is_keyed else _LEAST_UNNAMED):
            bundles |= dict.fromkeys((item.id for item in members), _bundle(members, names))
    if not bundles:
        return diagram
    # A bundle has one colour, and the colours that it frees go to the other values.
    kept = {old.hue: bundles.get(old.id, old).hue for old in diagram.items if old.hue}
    order = sorted(set(kept.values()))
    hues = {old: order.index(new) + 1 for old, new in kept.items()}
    edges = [
        replace(
            edge,
            source=bundles[edge.source].id if edge.source in bundles else edge.source,
            target=bundles[edge.target].id if edge.target in bundles else edge.target,
            hue=hues.get(edge.hue, edge.hue),
        )
        for edge in diagram.edges
    ]
    items = {(each := bundles.get(item.id, item)).id: each for item in diagram.items}
    for item in items.values():
        item.hue = hues.get(item.hue, 0)
    return Diagram(list(items.values()), list(dict.fromkeys(edges)))


def stack_types(subgraph: Subgraph, diagram: Diagram) -> Diagram:
    """Move the types of many graph inputs or outputs below their names, to fit in one row."""
    if subgraph.caller:
        return diagram
    for kind in ("input", "output"):
        ends = [item for item in diagram.items if item.kind == kind]
        if sum(item.row is not None for item in ends) > _MOST_WIDE_ENDS:
            for item in (each for each in ends if each.detail):
                item.detail, item.notes = "", (item.detail, *item.notes)
    return diagram


def _bundle(members: list[Item], names: list[str]) -> Item:
    first = members[0]
    shared = os.path.commonprefix(names)
    cut = max(shared.rfind("."), shared.rfind("["))
    stem = shared[:cut] if cut > 0 else shared.rstrip("_ (")
    keys = sorted(names, key=lambda name: (len(name), name))
    span = " … ".join(each.removeprefix(stem).lstrip(".") for each in (keys[0], keys[-1]))
    return replace(
        first,
        title=first.title.replace(names[0], stem or "values"),
        label=f"× {len(members)}",
        notes=(span, *first.notes) if cut > 0 else first.notes,
        ports=tuple(port for item in members for port in item.ports),
    )
