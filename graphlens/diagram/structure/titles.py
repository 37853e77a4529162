"""Numbers the blocks and stages that graphlens found, and titles the other groups."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from graphlens.diagram.structure.boxes import Box

# The text before the last number, the number, and the text after it.
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")
_LONGEST_SPAN = 32


def give_titles(boxes: Sequence[Box]) -> None:
    """Title each unnamed group among these siblings and in them, in the order of the flow."""
    _give(boxes, {"block": itertools.count(1), "stage": itertools.count(1)})


def _give(boxes: Sequence[Box], numbers: Mapping[str, Iterator[int]]) -> None:
    for box in (each for each in boxes if each.members):
        role = box.item.role
        if not box.item.title and role in numbers:
            box.item.title = f"{role} {next(numbers[role])}"
        _give(box.children, numbers)
        if box.item.title:
            continue
        if box.item.copies:
            _title_copies(box)
        elif not any(_is_generated(_end(box, side)) for side in (0, -1)):
            box.item.title, box.is_span = span(box), True


def _title_copies(box: Box) -> None:
    """Title identical blocks by what their names share, as `conv4_block` for `conv4_block2`."""
    titles = [each.item.title for each in box.children]
    first = box.children[0]
    # Keras gives the first layer of a class no number.
    is_bare = bool(first.layer and first.layer.has_generated_name) and titles[1] == f"{titles[0]}_1"
    found = [_NUMBERED.fullmatch(each) for each in (titles[0] + "_0" * is_bare, *titles[1:])]
    parts = [(each[1], int(each[2]), each[3]) for each in found if each]
    stem, start, rest = parts[0] if parts else ("", 0, "")
    if parts == [(stem, start + n, rest) for n in range(len(titles))] and stem.strip("_ ["):
        title = stem.rstrip("_ -.[") + rest.lstrip("]")
        box.item.title, box.item.copy_numbers = title, (start, parts[-1][1])
    elif not _is_generated(first):
        box.item.title = span(box)


def _is_generated(box: Box) -> bool:
    """True if the box has no name that a person gave it."""
    if box.members:
        return not box.item.title
    if box.layer:
        return box.layer.has_generated_name and box.layer.title == box.layer.name
    return not box.scope


def _end(box: Box, side: int) -> Box:
    box = box.children[side]
    while box.members and (box.is_span or box.item.copies or not box.item.title):
        box = box.children[side]
    return box


def span(box: Box) -> str:
    """Return the first name and the last. Long ones lose the words that they both start with."""
    first, last = (each.item.title or each.item.label for each in (_end(box, 0), _end(box, -1)))
    if len(first + last) > _LONGEST_SPAN:
        cut = os.path.commonprefix([first, last]).rfind("_") + 1
        # The word before a number stays with it.
        cut = first.rfind("_", 0, cut - 1) + 1 if first[cut : cut + 1].isdigit() else cut
        first, last = first[cut:], last[cut:]
    return f"{first} … {last}"
