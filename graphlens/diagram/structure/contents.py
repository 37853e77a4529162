"""Lists the layers that a box holds, such as `2 Conv2D, MaxPooling2D`."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from graphlens.diagram.structure.boxes import Box
from graphlens.diagram.structure.kinds import KINDS, Kinds
from graphlens.formatting import counted
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Layer

LONGEST_TITLE = 36
_WORK = ("layer", "activation")
_LONGEST_LIST, _LONGEST_NARROW_LIST = 42, 26

# Each kind of layer, how many there are and their size.
_Counts = tuple[tuple[str, int, int], ...]


def is_plain_model(layer: Layer) -> bool:
    """True for a Sequential or Functional model, whose class does not say what it does."""
    return layer.is_container and layer.class_name in ("Sequential", "Functional", "Model")


def of_model(model: Layer) -> str:
    """List the layers of a Sequential or Functional model, short enough for a title."""

    def count(layer: Layer) -> _Counts:
        if is_plain_model(layer):
            return _sum(*(count(each) for each in layer.sublayers if not each.is_implicit))
        return ((layer.class_name, 1, _size(each.type for each in layer.all_weights())),)

    return _listed(count(model), LONGEST_TITLE)


class Contents:
    """Lists the layers in the boxes of one subgraph, and caches the counts."""

    def __init__(self, kinds: Kinds) -> None:
        self._kinds = kinds
        self._known: dict[Box, _Counts] = {}

    def of(self, box: Box, longest: int = _LONGEST_LIST) -> str:
        """List the layers in the box, or in one part if its parts are copies or calls."""
        longest = _LONGEST_NARROW_LIST if box.is_narrow else longest
        are_copies = box.item.copies or (box.is_row and len({e.layer for e in box.children}) == 1)
        return _listed(self._count(box.children[0] if are_copies else box), longest)

    def _count(self, box: Box) -> _Counts:
        if box not in self._known:
            item, layer = box.item, box.layer
            is_model = bool(layer and is_plain_model(layer))
            name = layer.class_name if layer else self._kinds.of(box)
            # Where no layer is known, an op that does a layer's work counts as one.
            is_work = item.category in _WORK and item.label != "BiasAdd"
            name = name or (item.label if item.kind == "op" and is_work else "")
            if name and not is_model:
                size = _size(box.weights.values()) + (item.category == "layer")
                self._known[box] = ((name, 1, size),)
            else:
                self._known[box] = _sum(
                    *[
                        self._count(e)
                        for e in box.children
                        if e.scope or e.item.category in _WORK or e.children
                    ]
                )
        return self._known[box]


def _size(weights: Iterable[TensorType]) -> int:
    return sum(map(_elements, weights))


@functools.lru_cache(maxsize=4096)
def _elements(weight: TensorType) -> int:
    return math.prod(filter(None, weight.shape or ()))


# It is cached, because a model's blocks hold the same few sets of layers.
@functools.lru_cache(maxsize=256)
def _sum(*parts: _Counts) -> _Counts:
    total: dict[str, tuple[str, int, int]] = {}
    for counts in parts:
        for name, count, size in counts:
            _, count_before, size_before = total.get(name, (name, 0, 0))
            total[name] = name, count_before + count, size_before + size
    return tuple(total.values())


@functools.lru_cache(maxsize=256)
def _listed(counts: _Counts, longest: int) -> str:
    """Put the kinds with most parameters first, and leave out those that do not fit."""
    names = [
        name if count == 1 else counted(count, name) if name in KINDS else f"{count} {name}"
        for name, count, _ in sorted(counts, key=lambda each: -each[2])
    ]
    for kept in range(len(names), 0, -1):
        text = ", ".join([*names[:kept], *["…"] * (kept < len(names))])
        if len(text) <= longest or kept == 1:
            return text
    return ""
