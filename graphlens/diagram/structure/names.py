"""Groups a run of layers by what their names share, as in `conv3_block2_1_bn`."""

from __future__ import annotations

import collections
import re
from collections.abc import Container, Sequence

from graphlens.diagram.structure.boxes import Box
from graphlens.diagram.structure.wiring import cuts

_DIMENSIONS = r"(?<=conv|ling|ding|ping|pout|lstm)\dd"
# Up to the first number, which the `2d` of `conv2d` is not; else the first word.
_KEY = re.compile(r"[_.-]*(?:(?:\D|KIND)*(?!KIND)\d+|[^_.-]+)".replace("KIND", _DIMENSIONS), re.I)
_LEAST_SHARE = 0.6
# Layers with generated names can lie between the named layers of a block.
_LONGEST_GAP = 8


def named_spans(boxes: Sequence[Box], prefix: str) -> list[tuple[str, list[Box]]]:
    """Split the boxes into runs with a shared name, or "" for none.

    Return [] if too few of the boxes share a name.
    """
    if not any(box.scope for box in boxes):
        return []
    keys = [_key(box, prefix) for box in boxes]
    spans = _spans(keys)
    counts = collections.Counter(key for key, _ in spans)
    # A name that comes back later, such as `left1`, names a part of each block, not a block.
    spans = [(key, span) for key, span in spans if counts[key] == 1]
    named = sum(keys[place] == key for key, span in spans for place in span)
    if named < _LEAST_SHARE * sum(bool(box.name) for box in boxes) or not spans:
        return []
    free, found, done = set(cuts(boxes)), [], 0
    for (key, span), limit in zip(
        spans, [*(s.start for _, s in spans[1:]), len(boxes)], strict=True
    ):
        # A skip connection and its sum belong to the block that they skip.
        ends = (p for p in range(span.stop, limit + 1) if p in free and not _joins(boxes, p, limit))
        stop = next(ends, span.stop)
        found += [("", [box]) for box in boxes[done : span.start]]
        found.append((key, list(boxes[span.start : stop])))
        done = stop
    return found + [("", [box]) for box in boxes[done:]]


def _joins(boxes: Sequence[Box], place: int, limit: int) -> bool:
    """True if the box joins two branches, even if one comes from outside these boxes."""
    if place >= limit or boxes[place].members:
        return False
    return len(boxes[place].sources) > 1 and not boxes[place].weights


def _key(box: Box, prefix: str) -> str:
    found = _KEY.match(box.name, len(prefix)) if box.name.startswith(prefix) else None
    return box.name[: found.end()] if found else ""


def _spans(keys: Sequence[str]) -> list[tuple[str, range]]:
    counts = collections.Counter(keys)
    spans = _runs(keys, {key for key in counts if key and counts[key] > 1})
    # A key that is always alone, such as that of a sum between blocks, must not split a run.
    return _runs(keys, {key for key, _ in spans})


def _runs(keys: Sequence[str], wanted: Container[str]) -> list[tuple[str, range]]:
    runs: list[tuple[str, list[int]]] = []
    for place, key in enumerate(keys):
        if key in wanted:
            if runs and runs[-1][0] == key and place - runs[-1][1][-1] <= _LONGEST_GAP:
                runs[-1][1].append(place)
            else:
                runs.append((key, [place]))
    return [(key, range(own[0], own[-1] + 1)) for key, own in runs if len(own) > 1]
