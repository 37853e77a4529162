"""Puts parallel calls of one layer, such as a detector's heads, into one box."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from graphlens.diagram.structure.boxes import Box, feeders, group, in_flow

_LEAST_CALLS = 4


def group_parallel_calls(boxes: list[Box]) -> list[Box]:
    """Group parallel calls, and the layers of one class that each read one call's result.

    The boxes must be in the order of the data flow.
    """
    calls = collections.Counter(box.layer for box in boxes if box.layer)
    if max(calls.values(), default=0) < _LEAST_CALLS:
        return boxes
    fed = feeders(boxes)
    # No edge joins two boxes that are equally far from the end, so their group makes no cycle.
    distances = _distances_to_end(fed)
    keys: list[object] = []
    for place, box in enumerate(boxes):
        key: object = place
        if box.layer and calls[box.layer] >= _LEAST_CALLS:
            key = box.layer, distances[place]
        elif box.layer and not box.weights and len(fed[place]) == 1 and fed[place][0] < place:
            key = keys[fed[place][0]], box.layer.class_name, distances[place]
        keys.append(key)
    rows: dict[object, list[Box]] = collections.defaultdict(list)
    for key, box in zip(keys, boxes, strict=True):
        rows[key].append(box)
    if all(len(row) < _LEAST_CALLS for row in rows.values()):
        return boxes
    return in_flow([each for row in rows.values() for each in _group_row(row)])


def _distances_to_end(fed: Sequence[Sequence[int]]) -> list[int]:
    distances = [0] * len(fed)
    for place in reversed(range(len(fed))):
        for each in fed[place]:
            distances[each] = max(distances[each], distances[place] + 1)
    return distances


def _group_row(row: list[Box]) -> list[Box]:
    if len(row) < _LEAST_CALLS:
        return row
    box = group("group", "", row)
    box.is_row = True
    if len({each.layer for each in row}) == 1:
        box.item.title, box.item.label = row[0].item.title, f"(called {len(row)} times)"
    return [box]
