"""Summarises a model file, as text and as JSON."""

from __future__ import annotations

from typing import Any

from graphlens.formatting import counted, first_lines
from graphlens.ir.model_file import Counts, ModelFile

_MOST_ROWS = 30
_WIDEST_NAME = 48


def as_json(file: ModelFile) -> dict[str, Any]:
    """Return the file's format, op counts and listings as JSON data."""
    return {
        "format": file.format,
        **file.counts()._asdict(),
        "description": file.description,
        "contents": {listing.title: dict(listing.rows) for listing in file.listings},
    }


def as_text(file: ModelFile, with_counts: bool = True) -> str:
    """Return the file's description, op counts and listings as text."""
    lines = [f"{file.name}: {file.description}"]
    lines += _count_lines(file.counts()) if with_counts else []
    for title, rows, _ in file.listings:
        width = min(_WIDEST_NAME, max(len(name) for name, _ in rows[:_MOST_ROWS]))
        listed = [f"  {name:{width}}  {text}".rstrip() for name, text in rows]
        lines += [title, *first_lines(listed, _MOST_ROWS, "  ")]
    return "\n".join(lines)


def _count_lines(counts: Counts) -> list[str]:
    if counts.total_ops is None:
        return []
    line = counted(counts.total_ops, "op")
    if counts.functions:
        line += f", {counts.top_ops:,} at the top and the rest in "
        line += counted(counts.functions, "function")
    flow = (
        (counts.functional_loops, "While op"),
        (counts.functional_branches, "If or Case op"),
        (counts.v1_loops, "TF1 loop"),
    )
    return ["; ".join([line, *(counted(count, noun) for count, noun in flow if count)])]
