"""The explorer as text, for places where widgets do not run."""

from __future__ import annotations

import html
from collections.abc import Iterator

from graphlens.analysis import folding
from graphlens.analysis.diagram import Item
from graphlens.analysis.levels import Level, levels_of
from graphlens.view.catalog import Catalog

_MOST_LINES = 120
_MOST_SITES = 20


def as_text(catalog: Catalog) -> str:
    first = catalog.first()
    lines = []
    if first:
        lines.append(f"{first.name}{first.signature}  {first.note}".rstrip())
        lines += _graph_lines(levels_of(first.graph.program())[0])
        lines.append("")
    return "\n".join([*lines, "Call sites", *_site_lines(catalog)])


def as_html(text: str) -> str:
    return f'<pre class="graphlens-outline">{html.escape(text)}</pre>'


def _graph_lines(main: Level) -> list[str]:
    """As many levels deep as fit."""
    entries = [
        (depth, item) for _, (depth, item) in zip(range(50_000), _walk(main, 1), strict=False)
    ]
    deepest = max((depth for depth, _ in entries), default=1)
    while deepest > 1 and sum(depth <= deepest for depth, _ in entries) > _MOST_LINES:
        deepest -= 1
    lines = ["  " * depth + _line(item) for depth, item in entries if depth <= deepest]
    left_out = len(lines) - _MOST_LINES
    return lines if left_out <= 0 else [*lines[:_MOST_LINES], f"  … and {left_out} more"]


def _walk(level: Level, depth: int) -> Iterator[tuple[int, Item]]:
    depths = {"": depth - 1}
    for item in folding.folded(level).items:
        depths[item.id] = depths[item.parent] + 1
        yield depths[item.id], item
        inner = level.rows[item.row].inner if item.row is not None else None
        if inner:
            yield from _walk(inner, depths[item.id] + 1)


def _line(item: Item) -> str:
    title = f"{item.title} =" if item.assigned else item.title
    words = " ".join(part for part in (title, item.label, item.detail) if part)
    return f"{words}  ({'; '.join(item.notes)})" if item.notes else words


def _site_lines(catalog: Catalog) -> Iterator[str]:
    if catalog.message:
        yield f"  {catalog.message}"
    sites = [site for site in catalog.sites if not site._is_helper]
    for site in sites[:_MOST_SITES]:
        failed = f", {site.failed} failed" if site.failed else ""
        count = f"{_traces(site.traces)}{failed}"
        yield f"  {site.function}  {site._place}  {count}  {site.seconds:.2f} s"
        if site.text:
            yield f"    {site.text}"
    if len(sites) > _MOST_SITES:
        yield f"  … and {len(sites) - _MOST_SITES} more sites"
    if helpers := sum(site.traces for site in catalog.sites if site._is_helper):
        yield f"  Keras's and TensorFlow's own helpers: {_traces(helpers)}"


def _traces(count: int) -> str:
    return f"{count} trace{'' if count == 1 else 's'}"
