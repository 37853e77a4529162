"""The words on each box of the picture."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence

from graphlens.levels.level import Level, Row
from graphlens.levels.tensors import OPERATORS, Kind, Value, infix, subscript
from graphlens.picture.diagram import Item
from graphlens.program.families import category_of
from graphlens.program.model import MISSING_FUNCTION, Node

_MOST_NOTES = 3
_LONGEST_END = 22
_MOST_WEIGHTS_NAMED = 4
_LONGEST_LIST = 34
_DETAILED = {*OPERATORS, "StridedSlice", "TensorListGetItem", "Fill", "Cast", "Maximum", "Minimum"}
_FUSED_RNN = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")


def hint_for(node: Node, is_openable: bool) -> str:
    if node.type in _FUSED_RNN:
        return (
            "On a GPU this recurrent layer is one cuDNN op, with no loop to open. "
            "Build the layer with use_cudnn=False to get the loop."
        )
    if node.is_rebuilt:
        ops = "Enter, Merge, Switch and Exit" if node.kind == "loop" else "Switch and Merge"
        return f"Rebuilt from TF1's {ops} ops. All ops shows them as they are stored."
    if node.attribute(MISSING_FUNCTION):
        return "This op runs a function that the file does not hold, so it cannot be opened."
    if node.bodies and not is_openable:
        return "This op runs a function that is already open around it."
    if node.type == "Missing":
        return "An op names this as its input, but the graph has no op of this name."
    return ""


class Captions:
    def __init__(self, level: Level) -> None:
        self._level = level
        if level.weight_names is None:
            weights = {v.name for row in level.rows for v in row.values if v.kind is Kind.WEIGHT}
            level.weight_names = _shortest_suffixes(weights)
        self._weight_names = level.weight_names

    def op(self, index: int, row: Row, node: Node, name: str) -> Item:
        """`name` is the Python variable that took the op's value."""
        inputs = row.incoming
        item = Item(row.id, "op", name, node.type, category=category_of(node.type), row=index)
        if row.inner:
            self._describe_container(item, node, row.inner, inputs)
        elif node.type == "Placeholder" and row.values and row.values[0].kind == Kind.DATA:
            item.kind, item.category, item.label = "input", "", ""
            item.title, item.detail = row.values[0].name, str(row.values[0].type)
        elif node.variable:
            item.detail, item.category = self._weight(row.values[0]), "variable"
        else:
            item.detail = node.constant or _detail(node, inputs)
            if any(each.kind is not Kind.DATA for each in inputs):
                item.notes = self._folded_inputs(inputs)
        item.assigned = item.kind == "op" and bool(name)
        if node.type in _FUSED_RNN:
            item.notes.append("no loop on a GPU: use_cudnn=False shows it")
        return item

    def boundary(self, index: int, row: Row) -> Item:
        """An input or output of the level."""
        value = row.values[0]
        name = self._weight_names.get(value.name, value.label) or "value"
        is_scalar = value.type.shape == () and value.type.dtype not in ("variant", "resource")
        item = Item(row.id, row.kind, name, row=index)
        item.detail = value.type.dtype if is_scalar else value.brief_type
        caller = self._level.caller
        if caller is None:
            item.detail = value.full_type
        elif row.port is not None:
            item.ports = [row.port]
        elif caller.kind == "function":
            item.ports = [0]
        if self._level.slots and row.port is not None:
            slot = self._level.slots[row.port]
            item.small = slot.role == "counter" or (is_scalar and slot.role == "read-only")
            if item.small:
                item.detail = ""
            if row.kind == "output" and slot.role in ("carried", "counter"):
                item.title = f"next {name}"
            else:
                # A constant start has no edge to show it.
                is_set = slot.start.kind == Kind.CONSTANT and slot.role in ("carried", "counter")
                start = f" from {_briefly(slot.start.text)}" if is_set else ""
                item.notes = [f"{slot.role}{start}{slot.step and ', ' + slot.step}"]
        if item.notes and item.detail and len(item.title + item.detail) > _LONGEST_END:
            # A loop's inputs stand in one row, which sets its width.
            item.notes.insert(0, item.detail)
            item.detail = ""
        return item

    def _describe_container(
        self, item: Item, node: Node, inner: Level, inputs: Sequence[Value]
    ) -> None:
        item.kind, item.category, item.label = node.kind or "function", "", ""
        own_name = node.name.rpartition("/")[2]
        if node.kind in ("loop", "choice"):
            item.title = re.sub("^(Stateless|Xla)", "", node.type).capitalize()
            item.detail = inner.caption
            if "_grad" in own_name:
                item.label = "(gradient)"
            elif not re.fullmatch(r"(while|cond|indexed_case|\w*(If|Case|While))(_\d+)?", own_name):
                item.label = f"({own_name})"
        elif node.kind == "call":
            item.title, item.detail = inner.caption, "call"
        else:
            item.title, item.detail = node.type, inner.caption.removeprefix("Dataset_")
        carried = [slot.value.label for slot in inner.slots if slot.role == "carried"]
        item.notes += [f"carries {_listed(carried)}"] if carried else []
        item.notes += weights_note(each.name for each in inputs if each.kind == Kind.WEIGHT)

    def _folded_inputs(self, inputs: Sequence[Value]) -> list[str]:
        notes = [
            self._weight(each) if each.kind == Kind.WEIGHT else each.label
            for each in inputs
            if each.kind == Kind.WEIGHT
            or (each.kind == Kind.SAVED and "int" not in each.type.dtype)
        ]
        notes = list(dict.fromkeys(notes))
        if len(notes) > _MOST_NOTES:
            return [*notes[: _MOST_NOTES - 1], f"and {len(notes) - _MOST_NOTES + 1} more"]
        return notes

    def _weight(self, value: Value) -> str:
        shape = value.type.brief if value.type.shape else ""
        return f"{self._weight_names[value.name]} {shape}".strip()


def _briefly(constant: str) -> str:
    """`[[0, 0, 0]]` as `zeros`."""
    is_zeros = constant.startswith("[") and set(re.split(r"[][, ]+", constant)) == {"", "0"}
    return "zeros" if is_zeros else constant


def weights_note(paths: Iterable[str]) -> list[str]:
    """The line that says which weights a closed box reads, if it reads any."""
    distinct = list(dict.fromkeys(paths))
    if len(distinct) > _MOST_WEIGHTS_NAMED:
        return [f"reads {len(distinct)} variables"]
    short = _shortest_suffixes(set(distinct))
    return [f"reads {_listed(short[path] for path in distinct)}"] if distinct else []


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    for count in range(min(len(distinct), _LONGEST_LIST), 0, -1):
        rest = len(distinct) - count
        text = ", ".join(distinct[:count]) + (f" and {rest} more" if rest else "")
        if len(text) <= _LONGEST_LIST:
            break
    return text


def _detail(node: Node, inputs: Sequence[Value]) -> str:
    """What the op does with the constants and sizes that are folded into it."""
    if node.type not in _DETAILED:
        return ""
    folded = [each.kind in (Kind.CONSTANT, Kind.SHAPE) for each in inputs]
    if node.type in OPERATORS and len(inputs) == 2 and any(folded):
        left, right = (
            each.label if is_folded else each.name.rpartition("/")[2] or "·"
            for each, is_folded in zip(inputs, folded, strict=True)
        )
        return infix(OPERATORS[node.type], left, right).removeprefix("· ")
    if node.type == "StridedSlice":
        return subscript(node, inputs)
    if node.type == "TensorListGetItem" and len(inputs) > 1:
        return f"{inputs[0].label}[{inputs[1].label}]"
    if node.type == "Fill" and folded[1:] == [True]:
        return {"0": "zeros", "1": "ones"}.get(inputs[1].label, f"with {inputs[1].label}")
    if node.type == "Cast" and node.outputs:
        return f"to {node.outputs[0].dtype}"
    if node.type in ("Maximum", "Minimum") and any(folded):
        return inputs[folded.index(True)].label
    return ""


def _shortest_suffixes(paths: set[str]) -> dict[str, str]:
    """`kernel` where there is one, `dense/kernel` where there are several."""
    short: dict[str, str] = {}
    unsettled = {path: path.split("/") for path in paths}
    for length in range(1, max(map(len, unsettled.values()), default=0)):
        suffixes = {path: "/".join(parts[-length:]) for path, parts in unsettled.items()}
        counts = collections.Counter(suffixes.values())
        for path, suffix in suffixes.items():
            if counts[suffix] == 1:
                short[path] = suffix
                del unsettled[path]
    return short | {path: path for path in unsettled}
