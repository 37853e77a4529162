"""Splits a run of layers where little data passes, and where the resolution changes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from graphlens.diagram.structure.boxes import Box, feeders

_SHORT = 12
# Padding and unpadded convolutions change a size by less than this.
_LEAST_RESIZING = 1.45


def _passing(boxes: Sequence[Box]) -> list[int]:
    """Count the earlier boxes that are still to be read, before each box and after the last."""
    places: dict[Box, int] = {}
    for place, box in enumerate(boxes):
        for each in box.members or (box,):
            places[each] = place
    last_reader: dict[int, int] = {}
    # A skip connection around the first block starts outside these boxes.
    readers: dict[Box, list[int]] = {}
    for place, box in enumerate(boxes):
        for source in box.sources:
            if (made := places.get(source)) is None:
                readers.setdefault(source, []).append(place)
            elif made < place:
                last_reader[made] = place
    longest = min(_SHORT, len(boxes) // 3)
    shortcuts = [(each[0], each[-1]) for each in readers.values() if each[-1] - each[0] < longest]
    changes = [0] * (len(boxes) + 1)
    for first, reader in (*last_reader.items(), *shortcuts):
        changes[first + 1] += 1
        changes[reader + 1] -= 1
    return list(itertools.accumulate(changes))


def cuts(boxes: Sequence[Box], most: int = 1) -> list[int]:
    """Return the positions that the outputs of `most` boxes or fewer cross, ends included."""
    return [place for place, count in enumerate(_passing(boxes)) if count <= most]


def split_at_bottlenecks(boxes: Sequence[Box]) -> list[list[Box]]:
    """Split the boxes at the positions that all data passes through."""
    return _pieces(boxes, cuts(boxes))


def segments(pieces: list[list[Box]]) -> list[list[Box]]:
    """Split each long piece again, where the least data passes.

    A piece is long if a mask or an encoder's output runs beside most of the model.
    """
    found, pending, whole = [], pieces[::-1], sum(map(len, pieces))
    while pending:
        piece = pending.pop()
        if len(piece) > max(_SHORT, whole / 4):
            quarter = len(piece) // 4
            least = min(_passing(piece)[quarter:-quarter])
            pending += _pieces(piece, cuts(piece, max(1, least)))[::-1]
        else:
            found.append(piece)
    return found


def has_long_shortcuts(pieces: list[list[Box]]) -> bool:
    """True if one piece holds more than half of the boxes, because of skip connections."""
    return 2 * max(map(len, pieces)) > sum(map(len, pieces))


def has_shortcut(before: Sequence[Box], after: Sequence[Box]) -> bool:
    """True if an edge from the first run of boxes to the second goes past a box."""
    fed = feeders([*before, *after])
    return any(
        each < min(len(before), place - 1)
        for place in range(len(before), len(fed))
        for each in fed[place]
    )


def is_u_shaped(stages: Sequence[Sequence[Box]]) -> bool:
    """True if the resolution falls twice or more and then rises as often, as in a U-Net."""
    sizes = [next(filter(None, map(_resolution, stage)), 0) for stage in stages]
    steps = "".join("d" if after < size else "u" for size, after in itertools.pairwise(sizes))
    return bool(re.fullmatch("u?dd+uu+d?", steps))


def _pieces(boxes: Sequence[Box], places: Sequence[int]) -> list[list[Box]]:
    return [list(boxes[start:stop]) for start, stop in itertools.pairwise(places)]


def by_resolution(boxes: Sequence[Box]) -> list[list[Box]]:
    """Split the boxes into runs whose outputs have about the same spatial size.

    Where that size is unknown, the number of channels is used.
    """
    stages: list[list[Box]] = []
    current = None
    waiting: list[Box] = []
    for box in boxes:
        if box.weights and not box.sources and box is not boxes[-1]:
            # It only prepares a weight, as DEQUANTIZE does, for a box that follows.
            waiting.append(box)
            continue
        size = _resolution(box) or current
        is_new = size and current and max(size / current, current / size) >= _LEAST_RESIZING
        if is_new or not stages:
            stages.append([])
        current = size if is_new or not current else current
        stages[-1] += (*waiting, box)
        waiting.clear()
    return stages


def _resolution(box: Box) -> int | None:
    shape = box.shape
    if not shape or len(shape) < 2:
        return None
    if len(shape) == 2:
        return 1
    return shape[-2] or (shape[-1] if box.has_matrix and len(shape) > 3 else None)
