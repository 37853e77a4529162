"""The line that made each Keras layer. A built-in layer's ops have no line of the user's."""

from __future__ import annotations

import re

from graphlens.location import Source

_MOST_LAYERS = 20_000

_lines: dict[str, Source] = {}


def note(name: str, line: Source) -> None:
    _lines.pop(name, None)
    _lines[name] = line
    if len(_lines) > _MOST_LAYERS:
        del _lines[next(iter(_lines))]


def layer_around(op_name: str) -> tuple[str, Source] | None:
    """The innermost layer among an op's scopes; of a layer and its own parts, the layer."""
    found = None
    for scope in reversed(op_name.split("/")[:-1]):
        # TensorFlow numbers a scope that it has seen before.
        name = next((each for each in (scope, re.sub(r"_\d+$", "", scope)) if each in _lines), None)
        if name and found and _lines[name] != found[1]:
            break
        if name and not (found and re.match("sequential|functional|model", name)):
            found = name, _lines[name]
    return found
