"""Writes the line of text above a chart, for the step that the slider is at."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlens.viewer import protocol

_MOST_LISTED = 6
_MOST_DIGITS = 17


def digits_for(low: float, high: float, least: int) -> int:
    """Return enough significant digits to tell apart the values between these two."""
    if low == high:
        return max(least, 7)
    shared = math.log10(max(abs(low), abs(high))) - math.log10(min(high - low, 1e308))
    return min(least + max(math.floor(shared), 0), _MOST_DIGITS)


def statistics(numbers: Any, spread: Sequence[float], is_whole: bool) -> str:
    """Describe the numbers by their range and mean, and count the NaNs and Infs."""
    low, mean, high = spread
    counts = {"NaN": int(np.isnan(numbers).sum()), "Inf": int(np.isinf(numbers).sum())}
    if numbers.size == 1 and not np.isfinite(low):
        return "NaN" if counts["NaN"] else "Inf" if numbers[0] > 0 else "-Inf"
    parts = [f"{count:,} {name}" for name, count in counts.items() if count]
    if np.isfinite(low):
        digits = digits_for(low, high, 3)
        first, last = (f"{each:.0f}" if is_whole else f"{each:.{digits}g}" for each in (low, high))
        middle = f"{mean:.1f}" if is_whole else f"{mean:.{digits}g}"
        same = first if numbers.size == 1 else f"all {first}"
        parts.append(same if low == high else f"{first} to {last}, mean {middle}")
    return ", ".join(parts) or "empty"


def reading(noun: str, step: range, text: str) -> protocol.ChartStep:
    """Return one position of the slider, with its label and text."""
    span = f"{step.start}–{step[-1]}" if len(step) > 1 else str(step.start)
    label = f"{noun} = {span}" if noun.startswith("axis") else f"{noun} {span}"
    return {"start": step.start, "label": label, "text": text}


def listing(noun: str, step: range, rows: Sequence[Any]) -> protocol.ChartStep:
    """Return a position of the slider that lists the values, for those that have no chart."""
    row = np.asarray(rows[step.start])
    items = itertools.islice(row.flat, _MOST_LISTED)
    texts = [
        repr(item[:200].decode(errors="replace")) if isinstance(item, bytes) else str(item)
        for item in items
    ]
    return reading(noun, step[:1], ", ".join(texts + ["…"] * (row.size > _MOST_LISTED)))
