"""Keeps the words on boxes short, and those of neighbours distinct."""

from __future__ import annotations

import collections

from graphlens.picture.diagram import Diagram, Item

_LONGEST = {"title": 36, "label": 32, "detail": 44}
_LONGEST_NOTE = 64


def shortened(diagram: Diagram) -> Diagram:
    title, label, detail = _LONGEST.values()
    too_long = {
        item.parent
        for item in diagram.items
        if len(item.title) > title or len(item.label) > label or len(item.detail) > detail
    }
    siblings: dict[str, list[Item]] = {}
    for item in [item for item in diagram.items if item.parent in too_long]:
        siblings.setdefault(item.parent, []).append(item)
    short = {
        parent: [
            _distinct({getattr(item, name) for item in family}, n) for name, n in _LONGEST.items()
        ]
        for parent, family in siblings.items()
    }

    def cut(item: Item) -> Item:
        if item.notes and max(map(len, item.notes)) > _LONGEST_NOTE:
            item = item._replace(notes=tuple([_cut(note, _LONGEST_NOTE) for note in item.notes]))
        if item.parent not in short:
            return item
        titles, labels, details = short[item.parent]
        return item._replace(
            title=titles[item.title], label=labels[item.label], detail=details[item.detail]
        )

    items = [cut(each) if each.notes or each.parent in short else each for each in diagram.items]
    return Diagram(items, diagram.edges)


def _distinct(texts: set[str], longest: int) -> dict[str, str]:
    """Cuts each text, and less deeply where two would then read the same."""
    short = {text: _cut(text, longest) for text in texts}
    while len(set(short.values())) < len(texts):
        longest += 8
        counts = collections.Counter(short.values())
        short = {t: _cut(t, longest) if counts[cut] > 1 else cut for t, cut in short.items()}
    return short


def _cut(text: str, longest: int) -> str:
    half = (longest - 1) // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"
