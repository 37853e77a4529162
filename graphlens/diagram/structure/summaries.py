"""Writes the summary on a closed box: classes, settings, output shape and parameters."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from graphlens.analysis.costs import is_parameter
from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram.captions import CUDNN_NOTE, weights_note
from graphlens.diagram.structure.boxes import Box, block_count
from graphlens.diagram.structure.contents import LONGEST_TITLE, Contents
from graphlens.diagram.structure.kinds import Kinds
from graphlens.diagram.structure.sharing import Sharing
from graphlens.diagram.structure.titles import span
from graphlens.formatting import counted
from graphlens.ir import op_categories
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Layer

_GENERATED_MODEL = re.compile(r"(sequential|functional)(_\d+)?|model_\d+")
_MOST_SHAPES = 2
_WRAPPERS = ("Bidirectional", "TimeDistributed", "RNN", "SpectralNormalization")
_COUNTERS = ("uint32", "int32", "int64", "resource", "string", "bool")


def add_summaries(subgraph: Subgraph, root: Box) -> None:
    """Add a summary to each layer, scope and group in the tree."""
    owned = subgraph.derived(_parameter_paths)
    sharing, kinds = Sharing(subgraph, root), Kinds(subgraph)
    contents = Contents(kinds)
    pending = [(root, False)]
    for around, is_backward in pending:
        for box in around.children:
            item = box.item
            if (item.kind == "op" and not box.layer) or item.role == "optimizer":
                continue
            pending.append((box, is_backward or item.role == "gradients"))
            if item.steps:
                item.notes += tuple(weights_note(box.weights))
            elif item.kind in ("scope", "op") and item.role not in ("gradients", "metrics", "loss"):
                _add_heading(subgraph, box, contents)
                if box.weights or box.layer or box.members:
                    _describe(kinds, box, is_backward, box in sharing.repeats, owned)
                if box.layer and _runs_cudnn(subgraph, box):
                    item.notes += (CUDNN_NOTE,)
    sharing.mark()


def _parameter_paths(subgraph: Subgraph) -> set[str]:
    owned = {each.path for layer in subgraph.layers for each in layer.all_weights()}
    variables = [(row, row.node) for row in subgraph.rows if row.node and row.node.variable]
    return owned | {row.values[0].name for row, node in variables if is_parameter(node)}


def _runs_cudnn(subgraph: Subgraph, box: Box) -> bool:
    """True if the layer, or one that it wraps, is a cuDNN op."""
    near = (each.item for child in box.children for each in (child, *child.children))
    nodes = (subgraph.rows[item.row].node for item in near if item.row is not None)
    return any(node and node.type in op_categories.FUSED_RNNS for node in nodes)


def _add_heading(subgraph: Subgraph, box: Box, contents: Contents) -> None:
    """Write what a group holds into its first line, as its title if it has no other."""
    item = box.item
    if not box.members:
        is_part = len(box.weights) < len(subgraph.weight_names)
        if is_part and not box.layer and _GENERATED_MODEL.fullmatch(item.title):
            item.title = contents.of(box, LONGEST_TITLE) or item.title
        return
    count = 0 if item.role == "block" else block_count(box.children)
    # Without the brackets and the dot, `stage 2`, `3 blocks` and `6 Conv2D` would run together.
    item.label = item.label or f"({count} blocks)" * (count > 1)
    if not item.title:
        item.title = contents.of(box, LONGEST_TITLE) or span(box)
    elif (listed := contents.of(box)) and item.copies:
        item.detail = f"each: {listed}"
    elif listed and box.is_span:
        # Its title is long already, and such groups often stand side by side.
        item.notes = (listed,)
    elif listed and listed != item.title:
        item.detail = f"· {listed}"


def _describe(kinds: Kinds, box: Box, is_backward: bool, is_repeat: bool, owned: set[str]) -> None:
    item = box.item
    if box.layer:
        about = [_describe_layer(box.layer)]
        # In the diagram of a Keras config, an op's type is its layer's class.
        if item.label == box.layer.class_name:
            item.label = about.pop()
        weights = [each.type for each in box.layer.all_weights()]
    else:
        about = [] if box.members or is_backward else _describe_scope(kinds, box)
        weights = _counted(box, owned)
    shapes = _shapes(box) if (box.layer or box.members or weights) and not is_backward else ""
    size = "" if is_backward or is_repeat else parameters(weights)
    if size and item.copies:
        each = parameters(_counted(box.children[0], owned))
        size = f"{each} each, {size.removesuffix(' params')} in all"
    if item.copy_numbers:
        about = ["numbered {} to {}".format(*item.copy_numbers)]
    note = " · ".join(filter(None, (*about, shapes, size)))
    item.notes = tuple(filter(None, (note,) if box.layer and box.weights else (note, *item.notes)))
    item.shows_shape = bool(shapes)


def _describe_scope(kinds: Kinds, box: Box) -> list[str]:
    """Say what a scope with no known layer computes, or else which weights it reads."""
    return [kind] if (kind := kinds.of(box)) else weights_note(box.weights)


def _counted(box: Box, owned: set[str]) -> list[TensorType]:
    """Return the box's variables that are parameters. A random layer's seed is a variable too."""
    return [e for path, e in box.weights.items() if e.dtype not in _COUNTERS or path in owned]


def parameters(weights: Iterable[TensorType]) -> str:
    """Return the number of parameters as text, or "" if a size is unknown."""
    sizes = list(map(_size, weights))
    return "" if not sizes or -1 in sizes else _in_words(sum(sizes))


@functools.lru_cache(maxsize=4096)
def _size(weight: TensorType) -> int:
    shape = weight.shape
    return -1 if shape is None or None in shape else math.prod(filter(None, shape))


@functools.lru_cache(maxsize=4096)
def _in_words(count: int) -> str:
    for least, unit in ((999_500_000, "B"), (999_500, "M"), (1000, "k")):
        if count >= least:
            amount = count / 10 ** round(math.log10(least))
            return f"{amount:.{int(amount < 9.95)}f} {unit} params"
    return counted(count, "param")


def _shapes(box: Box) -> str:
    results = () if box.is_row else box.originals[-1].results
    types = [each[2] for each in reversed(results)]
    if len(types) > 1:
        # A mask or a penalty leaves a layer beside its output.
        types = [each for each in types if each.dtype != "bool" and each.shape] or types
    if box.layer and all(each.shape == () for each in types):
        # ActivityRegularization passes its input on, and computes only its penalty.
        return ""
    if len(types) == 1:
        return "" if types[0].shape is None else types[0].brief
    shapes = dict.fromkeys(each.brief for each in types if each.shape is not None)
    return ", ".join([*filter(None, shapes)][: 1 if box.members else _MOST_SHAPES])


def _describe_layer(layer: Layer) -> str:
    if layer.class_name in _WRAPPERS and layer.sublayers:
        return f"{layer.class_name} {_describe_layer(layer.sublayers[0])}"
    return " ".join([layer.class_name, ", ".join(_settings(dict(layer.config)))]).strip()


def _settings(config: dict[str, Any]) -> Iterator[str]:
    """Yield the settings of a layer that a figure in a paper would show."""

    def sizes(name: str) -> tuple[Any, ...]:
        value = config.get(name, ())
        return value if isinstance(value, tuple) else (value,)

    if "input_dim" in config and "output_dim" in config:
        yield f"{config['input_dim']} → {config['output_dim']}"
    yield from (str(config[name]) for name in ("units", "filters", "rate") if name in config)
    if "num_heads" in config:
        yield f"{config['num_heads']} heads"
    for name in ("kernel_size", "pool_size", "size"):
        if name in config:
            yield "×".join(map(str, sizes(name)))
    for name, word in (("strides", "stride"), ("dilation_rate", "dilation")):
        if set(sizes(name)) - {1} and sizes(name) != sizes("pool_size"):
            yield f"{word} {'×'.join(map(str, dict.fromkeys(sizes(name))))}"
    if config.get("activation", "linear") != "linear" and "return_sequences" not in config:
        yield str(config["activation"])
    if config.get("go_backwards"):
        yield "backwards"
