"""Finds the Keras layer for each name scope, and gives its box the layer's name."""

from __future__ import annotations

import functools

from graphlens.diagram.structure import contents
from graphlens.diagram.structure.boxes import Box
from graphlens.ir.layer_names import unnumbered
from graphlens.ir.model import Layer


class LayerIndex:
    """Looks up a program's Keras layers by name and by the weights that they read."""

    def __init__(self, roots: tuple[Layer, ...]) -> None:
        every = dict.fromkeys(layer for root in roots for layer in root.flattened())
        self.numbers = {layer: number for number, layer in enumerate(every, 1)}
        self._weights = {e: frozenset(w.path for w in e.all_weights()) for e in every}
        self._all_weights = frozenset().union(*self._weights.values())
        self._named: dict[str, list[Layer]] = {}
        for layer in every:
            if not layer.is_optimizer:
                self._named.setdefault(layer.name, []).append(layer)

    def find(self, label: str, box: Box, around: Layer | None) -> Layer | None:
        """Return the layer that a scope stands for, if any. `around` is the layer outside it.

        TensorFlow numbers a layer's second call, so `dense_1` can be either of two layers.
        """
        read = box.weights.keys() & self._all_weights
        names = dict.fromkeys((label, unnumbered(label)))
        matches = [
            layer
            for name in names
            for layer in self._named.get(name, ())
            if layer is not around
            and (read & self._weights[layer] if read else name == label or not self._weights[layer])
        ]
        inside = [layer for layer in matches if around and layer in around.sublayers]
        return next(iter(inside or matches), None)


@functools.lru_cache(maxsize=4)
def index_of(roots: tuple[Layer, ...]) -> LayerIndex:
    """Return the index of these layers and all the layers in them."""
    return LayerIndex(roots)


def name_layers(root: Box, index: LayerIndex) -> None:
    """Give each box in the tree its Keras layer and that layer's title."""
    known: dict[str, list[Layer | None]] = {}
    # The gradients come last, and take the layers of the scopes that they mirror.
    tops = sorted(root.children, key=lambda box: box.item.role != "gradients")
    pending: list[tuple[Box, Layer | None, bool]] = [(box, None, False) for box in tops]
    while pending:
        box, around, is_gradient = pending.pop()
        if box.scope:
            path = box.scope.path.removesuffix(f"{box.name}/")
            found: list[Layer | None] = []
            for label in box.scope.labels:
                path += f"{label}/"
                if not is_gradient:
                    known[path] = [index.find(label, box, around)]
                found += known.get(path, [None])
                around = found[-1] or around
            _name(box, found, index)
        if box.item.role != "optimizer":
            is_gradient |= box.item.role == "gradients"
            pending += ((child, around, is_gradient) for child in reversed(box.children))


def _is_unnamed(layer: Layer) -> bool:
    """True if it is a model with only a name such as `sequential_1`."""
    return contents.is_plain_model(layer) and layer.has_generated_name and layer.title == layer.name


def _name(box: Box, found: list[Layer | None], index: LayerIndex) -> None:
    layers = [each for each in found if each]
    if not layers or not box.scope:
        return
    box.layer = layers[-1]
    labels = box.scope.labels[: found.index(box.layer) + 1]
    names = [e.title if e else label for label, e in zip(labels, found, strict=False)]
    # A model that nobody named is left out, or else titled by what it holds.
    title = "/".join(n for n, e in zip(names, found, strict=False) if not (e and _is_unnamed(e)))
    title = title or contents.of_model(box.layer) or box.layer.name
    if box.item.kind in ("op", "scope"):
        box.item.title = title
    box.item.layer = index.numbers[box.layer]
