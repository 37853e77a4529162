"""What a closed box says of its inside: classes, settings, output shape and parameters."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from graphlens.levels.level import Level
from graphlens.measures.costs import is_parameter
from graphlens.picture.captions import CUDNN_NOTE, weights_note
from graphlens.picture.sharing import Sharing
from graphlens.picture.structure.boxes import Box, block_count
from graphlens.program import families
from graphlens.program.constants import TensorType
from graphlens.program.model import Layer
from graphlens.wording import counted

_LONGEST_CONTENTS = 42
_MOST_SHAPES = 2
_WRAPPERS = ("Bidirectional", "TimeDistributed", "RNN", "SpectralNormalization")
_COUNTERS = ("uint32", "int32", "int64", "resource", "string", "bool")


# For each kind of layer, how many there are and their size.
_Tally = dict[str, tuple[int, int]]


def sum_up(level: Level, root: Box) -> None:
    owned = {each.path for layer in level.layers for each in layer.all_weights()}
    owned |= {row.values[0].name for row in level.rows if row.node and is_parameter(row.node)}
    sharing = Sharing(level, root)
    known: dict[Box, _Tally] = {}
    pending = [(root, False)]
    for around, is_backward in pending:
        for box in around.children:
            item = box.item
            if item.role == "optimizer" or (item.kind == "op" and not box.layer):
                continue
            pending.append((box, is_backward or item.role == "gradients"))
            if item.steps:
                box.item = item._replace(notes=(*item.notes, *weights_note(box.weights)))
            elif item.kind in ("scope", "op") and item.role not in ("gradients", "metrics", "loss"):
                _describe(box, is_backward, box in sharing.repeats, owned, known)
                if box.layer and _runs_cudnn(level, box):
                    box.item = box.item._replace(notes=(*box.item.notes, CUDNN_NOTE))
    sharing.mark()


def _runs_cudnn(level: Level, box: Box) -> bool:
    """Return True if the layer, or one that it wraps, is a cuDNN op."""
    near = (each.item for child in box.children for each in (child, *child.children))
    nodes = (level.rows[item.row].node for item in near if item.row is not None)
    return any(node and node.type in families.FUSED_RNNS for node in nodes)


def _describe(
    box: Box, is_backward: bool, is_repeat: bool, owned: set[str], known: dict[Box, _Tally]
) -> None:
    item = box.item
    label, detail, notes = item.label, item.detail, item.notes
    if box.members:
        label, contents = label or _blocks(box), _contents(box, known)
        if item.role == "group" and box.is_span:
            # Its title is long already, and such groups often stand side by side.
            notes, contents = (contents,), ""
            label = label and f"({label})"
        # Or `stage 1` and `2 Conv2D` would run together.
        detail = "· " * bool(contents and not item.copies) + contents
    if box.layer:
        about = [_layer(box.layer)]
        # In a config's picture an op's type is its layer's class.
        if label == box.layer.class_name:
            label = about.pop()
        weights = [each.type for each in box.layer.all_weights()]
    else:
        about = [] if box.members or is_backward else weights_note(box.weights)
        # A random layer's seed is a variable too.
        weights = [e for p, e in box.weights.items() if p in owned or e.dtype not in _COUNTERS]
    shapes = _shapes(box) if (box.layer or box.members or weights) and not is_backward else ""
    size = "" if is_backward or is_repeat else parameters(weights)
    note = " · ".join(filter(None, (*about, shapes, size)))
    notes = tuple(filter(None, (note,) if box.layer and box.weights else (note, *notes)))
    box.item = item._replace(label=label, detail=detail, notes=notes, shows_shape=bool(shapes))


def parameters(weights: Iterable[TensorType]) -> str:
    """Nothing where a size is unknown."""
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
    results = box.originals[-1].results
    if len(results) == 1:
        (only,) = results.values()
        return "" if only.shape is None else only.brief
    known = (results[ref] for ref in sorted(results, reverse=True))
    shapes = dict.fromkeys(each.brief for each in known if each.shape is not None)
    return ", ".join([*filter(None, shapes)][: 1 if box.members else _MOST_SHAPES])


def _blocks(box: Box) -> str:
    count = 0 if box.item.role == "block" else block_count(box.children)
    return counted(count, "block") if count > 1 else ""


def _contents(box: Box, known: dict[Box, _Tally]) -> str:
    """The classes of the layers in it, those with most parameters first. Of one copy, if folded."""
    counts: dict[str, int] = {}
    sizes: dict[str, int] = {}
    unit = box.children[0] if box.item.copies else box
    is_nested = any(child.layer for child in unit.children)
    for part in unit.children if is_nested else [unit]:
        for name, (count, size) in _layers_in(part, known).items():
            counts[name] = counts.get(name, 0) + count
            sizes[name] = sizes.get(name, 0) + size
    names = [
        name if counts[name] == 1 else f"{counts[name]} {name}"
        for name in sorted(sizes, key=sizes.__getitem__, reverse=True)
    ]
    text = "each: " * bool(box.item.copies and names) + "".join(names[:1])
    for name in names[1:]:
        if len(text) + len(name) + 2 > _LONGEST_CONTENTS - 3:
            return f"{text}, …"
        text += f", {name}"
    return text


def _layers_in(box: Box, known: dict[Box, _Tally]) -> _Tally:
    """Without Keras's own account, the ops that do a layer's work."""
    item = box.item
    is_work = item.category in ("layer", "activation") and item.label != "BiasAdd"
    kind = box.layer.class_name if box.layer else box.scope and _kind(box)
    if box.layer or kind or (item.kind == "op" and is_work):
        size = sum([math.prod(filter(None, each.shape or ())) for each in box.weights.values()])
        return {kind or item.label: (1, size + (item.category == "layer"))}
    if not box.children:
        return {}
    if box not in known:
        tally = known[box] = {}
        for child in box.children:
            for name, (count, size) in _layers_in(child, known).items():
                before = tally.get(name, (0, 0))
                tally[name] = before[0] + count, before[1] + size
    return known[box]


def _kind(box: Box) -> str:
    """`lstm` for a file's scope `lstm_3`, whose class is not known."""
    found = re.fullmatch(r"([a-z_]+?(\dd)?)(_\d+)?", box.name) if box.weights else None
    return found[1] if found else ""


def _layer(layer: Layer) -> str:
    if layer.class_name in _WRAPPERS and layer.sublayers:
        return f"{layer.class_name} {_layer(layer.sublayers[0])}"
    return " ".join([layer.class_name, ", ".join(_settings(dict(layer.config)))]).strip()


def _settings(config: dict[str, Any]) -> Iterator[str]:
    """Those that a figure in a paper would give."""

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
