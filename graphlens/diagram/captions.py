"""Writes the text on each box of the diagram."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from graphlens.analysis.subgraphs.expressions import Expression, infix
from graphlens.analysis.subgraphs.subgraph import Row, Subgraph, shortest_suffixes
from graphlens.analysis.subgraphs.tensors import SAVED, WEIGHT, Kind, Value, subscript
from graphlens.diagram.items import Item
from graphlens.formatting import and_more, named
from graphlens.ir import datasets, op_categories
from graphlens.ir.constants import format_value
from graphlens.ir.model import Node

CUDNN_NOTE = "one cuDNN op; for its loop: graphlens.show(model)"

_MOST_NOTES = 3
_MOST_ELEMENTS = 4
_LONGEST_END = 22
_MOST_WEIGHTS_NAMED = 4
_LONGEST_LIST = 34
_LONGEST_STAGE_LINE = 48
# `tf.data` puts the method's name ahead of the user's function's.
_GIVEN_PREFIX = re.compile(r"^Dataset_((flat_)?map_|filter_|interleave_)?(classabc.ABCMeta$)?")
_INLINE_KINDS = (Kind.CONSTANT, Kind.SHAPE)
_DETAILED = {"StridedSlice", "TensorListGetItem", "Fill", "Cast", "Maximum", "Minimum"}


def hint_for(node: Node, is_openable: bool) -> str:
    """Return the explanation that an unusual op gets in the side panel, or ""."""
    if node.type in op_categories.FUSED_RNNS:
        return (
            "On a GPU this recurrent layer runs as one cuDNN op, with no loop to open. To see its "
            "loop, show the Keras model itself: graphlens.show(model). For a function that still "
            "exists, you can also choose “Loop form” in the list of graphs."
        )
    if node.replaces_cudnn:
        return (
            "On a GPU this layer runs as one cuDNN op. This is its loop form: the same steps on "
            "the same weights, as Keras builds them on a CPU. Your model still uses cuDNN."
        )
    if node.has_guessed_dtype:
        return (
            "Keras keeps the shape that this model was called with, but not the dtype. "
            "Pass example inputs to see the real one: graphlens.show(model, x)."
        )
    if node.is_rebuilt:
        ops = "Enter, Merge, Switch and Exit" if node.kind == "loop" else "Switch and Merge"
        return f"Rebuilt from TF1's {ops} ops. All ops shows them as they are stored."
    if node.missing_functions:
        return (
            "This runs code that the file does not hold, or that graphlens does not run: "
            f"{node.missing_functions}."
        )
    if node.bodies and not is_openable:
        return "This op runs a function that is already open around it."
    if node.type == "Missing":
        return "An op names this as its input, but the graph has no op of this name."
    return ""


def op_box(subgraph: Subgraph, index: int, node: Node, name: str, with_notes: bool = True) -> Item:
    """Return the box for an op. `name` is the Python variable that took the op's value."""
    row = subgraph.rows[index]
    if row.inner:
        return _container(Item(row.id, node.kind or "function", row=index), node, row, row.inner)
    if node.type == "Placeholder" and row.values and row.values[0].kind == Kind.DATA:
        value, guess = row.values[0], ("dtype is a guess",) * node.has_guessed_dtype
        return Item(row.id, "input", value.name, detail=str(value.type), notes=guess, row=index)
    notes: tuple[str, ...] = ()
    category, has_detail, is_stage, is_fused = _traits(node.type)
    if node.variable:
        detail, category = _weight(subgraph, row.values[0]), "variable"
    else:
        detail = _detail(node, row.incoming) if has_detail else str(node.constant or "")
        notes = _folded_inputs(subgraph, row.incoming) if with_notes else ()
    if node.missing_functions:
        detail = "inside unknown"
    if with_notes and is_stage:
        notes += _stage_notes(node)
    if with_notes and is_fused:
        notes += (CUDNN_NOTE,)
    item = Item(row.id, "op", name, node.type, detail, notes, category)
    item.assigned, item.row = name != "", index
    return item


@functools.lru_cache(maxsize=4096)
def _traits(op_type: str) -> tuple[str, bool, bool, bool]:
    has_detail = (
        op_categories.tensorflow_op_type(op_type) in _DETAILED
        or op_categories.operator_of(op_type) != ""
    )
    kinds = op_type in op_categories.DATASETS, op_type in op_categories.FUSED_RNNS
    return op_categories.category_of(op_type), has_detail, *kinds


def end_box(subgraph: Subgraph, index: int) -> Item:
    """Return the box for an input or an output of the subgraph."""
    row, caller = subgraph.rows[index], subgraph.caller
    value = row.values[0]
    title = subgraph.weight_names.get(value.name, value.label) or "value"
    if caller is None:
        source = subgraph.rows[subgraph.origin(row.inputs[0]).node].node
        detail = "" if source and source.type in op_categories.DATASETS else value.full_type
        return Item(row.id, row.kind, title, detail=detail, row=index)
    is_scalar = value.type.shape == () and not value.type.is_handle
    detail = value.type.dtype if is_scalar else value.brief_type
    ports = (0,) * (caller.kind == "function") if row.port is None else (row.port,)
    item = Item(row.id, row.kind, title, detail=detail, ports=ports, row=index)
    if not subgraph.loop_vars or row.port is None:
        return item
    loop_var = subgraph.loop_vars[row.port]
    if loop_var.role == "counter" or (is_scalar and loop_var.role == "read-only"):
        item.small, item.detail = True, ""
    is_changing = loop_var.role in ("carried", "counter")
    if row.kind == "output" and is_changing:
        return replace(item, title=f"next {title}")
    # A constant start has no edge to show it.
    start = (
        "zeros" if loop_var.start.is_zeros and loop_var.start.type.shape else loop_var.start.text
    )
    start = f" from {start}" if is_changing and loop_var.start.kind == Kind.CONSTANT else ""
    note = f"{loop_var.role}{start}{loop_var.step and ', ' + loop_var.step}"
    if item.detail and len(title + item.detail) > _LONGEST_END:
        # A loop's inputs stand in one row, which sets its width.
        return replace(item, detail="", notes=(item.detail, note))
    return replace(item, notes=(note,))


def _container(item: Item, node: Node, row: Row, inner: Subgraph) -> Item:
    """Add the title and the notes to the box of an op that has bodies."""
    carried = [loop_var.value.label for loop_var in inner.loop_vars if loop_var.role == "carried"]
    weights = weights_note(each.name for each in row.weights)
    item.notes = (*carried_note(carried), *weights, *_stage_notes(node))
    if node.replaces_cudnn:
        item.notes += ("loop form of one cuDNN op",)
    if node.kind == "call":
        return replace(item, title=inner.caption, detail="call")
    if node.kind == "function":
        return replace(item, title=node.type, detail=_GIVEN_PREFIX.sub("", inner.caption))
    own_name = node.name.rpartition("/")[2]
    is_generated = re.fullmatch(r"(while|cond|indexed_case|\w*(If|Case|While))(_\d+)?", own_name)
    label = "(gradient)" if node.is_gradient else "" if is_generated else f"({own_name})"
    title = re.sub("^(Stateless|Xla)", "", node.type).capitalize()
    return replace(item, title=title, label=label, detail=inner.caption)


def _stage_notes(node: Node) -> tuple[str, ...]:
    """Return the settings of one stage of a `tf.data` pipeline, and its element types."""
    if node.type not in op_categories.DATASETS:
        return ()
    settings = []
    for name, default in datasets.SETTINGS.items():
        value = node.text_attribute(name) or node.attribute(name)
        if value not in (None, b"", default):
            settings.append(name if value is True else f"{name} {format_value(value)}")
    elements = list(map(str, datasets.elements_of(node)))
    more = and_more(len(elements) - _MOST_ELEMENTS)
    return (*_in_lines(settings), *_in_lines(elements[:_MOST_ELEMENTS] + more))


def _in_lines(parts: Sequence[str]) -> list[str]:
    """Join the parts with commas, and start a new line where one would grow too long."""
    lines = list(parts[:1])
    for part in parts[1:]:
        if len(lines[-1] + part) > _LONGEST_STAGE_LINE:
            lines.append(part)
        else:
            lines[-1] += f", {part}"
    return lines


def _folded_inputs(subgraph: Subgraph, inputs: Sequence[Value]) -> tuple[str, ...]:
    """Return a note for each weight and each saved value that an op reads."""
    found = []
    for each in inputs:
        if each.kind is WEIGHT:
            found.append(_weight(subgraph, each))
        elif each.kind is SAVED and "int" not in each.type.dtype:
            found.append(each.label)
    notes = tuple(dict.fromkeys(found) if len(found) > 1 else found)
    if len(notes) > _MOST_NOTES:
        return (*notes[: _MOST_NOTES - 1], *and_more(len(notes) - _MOST_NOTES + 1))
    return notes


def _weight(subgraph: Subgraph, value: Value) -> str:
    shape = value.type.brief if value.type.shape else ""
    return f"{subgraph.weight_names[value.name]} {shape}".strip()


def carried_note(names: Sequence[str]) -> list[str]:
    """Return the line that says which values a loop carries, if it carries any."""
    return [f"carries {_listed(tuple(names))}"] if names else []


def weights_note(paths: Iterable[str]) -> list[str]:
    """Return the line that says which weights a closed box reads, if it reads any."""
    distinct = dict.fromkeys(paths)
    if len(distinct) > _MOST_WEIGHTS_NAMED:
        return [f"reads {len(distinct)} variables"]
    # Use only the ends of the paths, so that the cache hits for each layer of a deep model.
    ends = tuple([path.rpartition("/")[2] for path in distinct])
    if len(set(ends)) < len(ends):
        ends = tuple(map(shortest_suffixes(set(distinct)).__getitem__, distinct))
    return [f"reads {_weights_listed(ends)}"] if ends else []


@functools.lru_cache(maxsize=256)
def _weights_listed(names: tuple[str, ...]) -> str:
    """List the weights, or count them if they differ only in a number and that is shorter."""
    stems = {name.rstrip("0123456789_ ") for name in names}
    if len(names) > 1 and len(stems) == 1:
        return min(_listed(names), f"{len(names)} variables", key=len)
    return _listed(names)


@functools.lru_cache(maxsize=256)
def _listed(distinct: tuple[str, ...]) -> str:
    texts = (named(distinct, most) for most in range(min(len(distinct), _LONGEST_LIST), 1, -1))
    return next((text for text in texts if len(text) <= _LONGEST_LIST), named(distinct, 1))


def _detail(node: Node, inputs: Sequence[Value]) -> str:
    """Describe what the op does with the constants and sizes that are folded into it."""
    folded = [each for each in inputs if each.kind in _INLINE_KINDS]
    if not folded and op_categories.operator_of(node.type):
        return ""
    op_type = op_categories.tensorflow_op_type(node.type)
    if folded and len(inputs) == 2 and (operator := op_categories.operator_of(op_type)):
        left, right = (
            each.operand if each in folded else Expression(each.name.rpartition("/")[2])
            for each in inputs
        )
        return infix(operator, left, right if right.text else Expression("·")).text.strip()
    if op_type == "StridedSlice":
        return subscript(node, inputs)
    if op_type == "TensorListGetItem" and len(inputs) > 1:
        return f"{inputs[0].label}[{inputs[1].label}]"
    if op_type == "Fill" and len(inputs) == 2 and (fill := inputs[1]) in folded:
        is_one = fill.constant and fill.constant.value == 1 and fill.type.dtype != "bool"
        return "zeros" if fill.is_zeros else "ones" if is_one else f"with {fill.label}"
    if op_type == "Cast" and node.outputs:
        return f"to {node.outputs[0].dtype}"
    return folded[0].label if folded and op_type in ("Maximum", "Minimum") else ""
