"""Finds the Keras layers that left no op in a graph, and says why."""

from __future__ import annotations

import re

from graphlens.ir.layer_names import unnumbered
from graphlens.ir.model import Layer, Program

_ONLY_IN_TRAINING = re.compile(
    r"(Spatial|Gaussian|Alpha)?Dropout(\dD)?|GaussianNoise"
    r"|Random(Brightness|Contrast|Flip|Rotation|Translation|Zoom)"
)


def absent_layers(program: Program) -> dict[Layer, str]:
    """Return the reason for each innermost layer that no op is named after or reads from."""
    models = (root for root in program.main.layers if root.sublayers and not root.is_optimizer)
    layers = [each for model in models for each in model.flattened() if not each.sublayers]
    nodes = [node for function in program.functions for node in function.nodes if layers]
    # In the diagram of a Keras config, a layer is itself an op.
    scopes = {node.tensorflow_name.rpartition("/")[0] or node.tensorflow_name for node in nodes}
    names = {name for scope in scopes for name in scope.split("/")}
    # TensorFlow numbers a scope that it has seen before.
    names |= set(map(unnumbered, names))
    read = {node.variable.path for node in nodes if node.variable}
    return {
        layer: _reason(layer)
        for layer in layers
        if layer.class_name != "InputLayer"
        and layer.name not in names
        and not any(weight.path in read for weight in layer.weights)
    }


def _reason(layer: Layer) -> str:
    if not _ONLY_IN_TRAINING.fullmatch(layer.class_name):
        return "It was not called as a layer, or it returned its input unchanged."
    if dict(layer.config).get("rate") == 0:
        return "Its rate is 0."
    return "It acts only in training. To see its ops: graphlens.show(model, training=True)"
