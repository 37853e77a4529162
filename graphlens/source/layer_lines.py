"""Remembers the line that made each Keras layer while graphlens was recording."""

from __future__ import annotations

import weakref

from graphlens.location import Source

# By the id of a live layer.
_lines: dict[int, Source] = {}


def note(layer: object, line: Source) -> None:
    """Record the line that made a layer. The layer is neither changed nor kept alive."""
    weakref.finalize(layer, _lines.pop, id(layer), None)
    _lines[id(layer)] = line


def of(layer: object) -> Source | None:
    """Return the line that made this layer, if it was recorded."""
    return _lines.get(id(layer))
