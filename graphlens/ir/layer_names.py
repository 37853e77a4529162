"""Gives name scopes the names of their Keras layers.

TensorFlow numbers a scope that it has seen before. Keras 3.12 opens each scope twice, so there the
ops of the layer `dense` are in `dense_1`, which may be the name of another layer.
"""

from __future__ import annotations

from graphlens.ir.model import Program


def unnumbered(scope: str) -> str:
    """Return a name without the number that TensorFlow or Keras added: `dense_1` gives `dense`."""
    stem, underscore, number = scope.rpartition("_")
    return stem if underscore and number.isdecimal() else scope


def is_generated(name: str, class_name: str) -> bool:
    """True if Keras generated the name, which it does from the class name and a number."""
    plain = unnumbered(name).replace("_", "").lower()
    return plain in (class_name.replace("_", "").lower(), "model")


class LayerNames:
    """Translates the name scopes of one program to the names of its layers."""

    def __init__(self, program: Program) -> None:
        layers = [each for root in program.main.layers for each in root.flattened()]
        nodes = [node for function in program.functions for node in function.nodes if layers]
        read = {node.variable.path for node in nodes if node.variable}
        scopes = {scope for node in nodes for scope in node.tensorflow_name.split("/")[:-1]}
        self._names = {layer.name for layer in layers}
        called = (e.name for e in layers if any(w.path in read for w in e.all_weights()))
        self._without_own_scope = set(called) - scopes

    def of(self, path: str) -> str:
        """Return a path of scopes, joined by slashes, with each layer's scope under its name."""
        return "/".join(map(self._name, path.split("/")))

    def _name(self, scope: str) -> str:
        stem = unnumbered(scope)
        is_numbered = stem in self._without_own_scope or (
            stem in self._names and scope not in self._names
        )
        return stem if is_numbered else scope
