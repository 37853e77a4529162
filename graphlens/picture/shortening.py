"""Keeps the words on boxes short, and those of neighbours distinct."""

from __future__ import annotations

import collections

from graphlens.picture.diagram import Diagram, Item

_LONGEST = {"title": 36, "label": 32, "detail": 44}
_LONGEST_NOTE = 64


def shortened(diagram: Diagram) -> Diagram:
    least = min(_LONGEST.values())
    too_long = {
        item.parent
        for item in diagram.items
        if max(len(item.title), len(item.label), len(item.detail), *map(len, item.notes)) > least
    }
    siblings: dict[str, list[Item]] = {}
    for item in (item for item in diagram.items if item.parent in too_long):
        siblings.setdefault(item.parent, []).append(item)
    short = {
        parent: [
            _distinct({getattr(item, name) for item in family}, n) for name, n in _LONGEST.items()
        ]
        for parent, family in siblings.items()
    }

    def cut(item: Item) -> Item:
        titles, labels, details = short[item.parent]
        notes = tuple([_cut(note, _LONGEST_NOTE) for note in item.notes])
        return item._replace(
            title=titles[item.title],
            label=labels[item.label],
            detail=details[item.detail],
            notes=notes,
        )

    return Diagram([cut(i) if i.parent in short else i for i in diagram.items], diagram.edges)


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
