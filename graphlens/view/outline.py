"""The explorer as text, for places where widgets do not run."""

from __future__ import annotations

import html
import itertools
import textwrap
from collections.abc import Iterator
from typing import Any, get_args

from graphlens.model import BodyKind
from graphlens.view import file_summary
from graphlens.view.catalog import Catalog
from graphlens.view.payload import pack
from graphlens.view.summary import summary

_MOST_LINES = 120
# Calls of calls can multiply without bound.
_MOST_ENTRIES = 50_000


def as_text(catalog: Catalog) -> str:
    first = catalog.first()
    lines = []
    if first:
        lines.append(f"{first.name}{first.signature}  {first.note}".rstrip())
        lines += _graph_lines(pack(first.graph).unpacked()["levels"])
        lines.append("")
    if catalog.file:
        return "\n".join([*lines, file_summary.as_text(catalog.file)])
    sites = [catalog.message, summary(catalog.recording) if catalog.recording else ""]
    return "\n".join([*lines, "Call sites", textwrap.indent("\n".join(filter(None, sites)), "  ")])


def as_html(text: str) -> str:
    return f'<pre class="graphlens-outline">{html.escape(text)}</pre>'


def _graph_lines(levels: list[dict[str, Any]]) -> list[str]:
    """As many levels deep as fit."""
    entries = list(itertools.islice(_walk(levels, levels[0], 1), _MOST_ENTRIES))
    deepest = max((depth for depth, _ in entries), default=1)
    while deepest > 1 and sum(depth <= deepest for depth, _ in entries) > _MOST_LINES:
        deepest -= 1
    lines = ["  " * depth + _line(item) for depth, item in entries if depth <= deepest]
    left_out = len(lines) - _MOST_LINES
    return lines if left_out <= 0 else [*lines[:_MOST_LINES], f"  … and {left_out} more"]


def _walk(levels: list[dict[str, Any]], level: Any, depth: int) -> Iterator[tuple[int, Any]]:
    depths = {"": depth - 1}
    for item in level["folded"]["items"]:
        own = depths[item["id"]] = depths[item.get("parent", "")] + 1
        yield own, item
        if item["kind"] in get_args(BodyKind):
            inner = level
            for row in (item["row"], *item.get("through", ())):
                inner = levels[inner["rows"][row]["op"]["level"]]
            yield from _walk(levels, inner, own + 1)


def _line(item: dict[str, Any]) -> str:
    parts = (item.get("title"), item.get("assigned") and "=", item.get("label"), item.get("detail"))
    words = " ".join(filter(None, parts))
    return f"{words}  ({'; '.join(item['notes'])})" if "notes" in item else words
