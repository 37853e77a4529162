"""Writes rows and diagrams as JSON tables. What many ops share is written once."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from graphlens.analysis.subgraphs.subgraph import Row, Subgraph
from graphlens.analysis.subgraphs.tensors import Kind
from graphlens.diagram.absent_layers import absent_layers
from graphlens.diagram.captions import hint_for
from graphlens.diagram.drawing import layer_numbers
from graphlens.diagram.items import LOOK, Diagram
from graphlens.ir.constants import TensorType, literal
from graphlens.ir.model import Node, Program
from graphlens.location import Source
from graphlens.viewer import protocol

_ROWS_IN_A_LINE = 5_000


class Tables:
    def __init__(self, levels: Sequence[Subgraph]) -> None:
        self.numbers = {level: number for number, level in enumerate(dict.fromkeys(levels))}
        # All parts of a graph count their sources together, and send each level's rows once.
        self._sources: dict[Source, int] = {}
        self._sent: set[Subgraph] = set()

    def summaries(self) -> list[protocol.LevelSummary]:
        return [{"slots": _slots(e), "caption": e.caption, "loops": e.loops} for e in self.numbers]

    def part(
        self, folded: Mapping[Subgraph, Diagram], full: Mapping[Subgraph, Diagram]
    ) -> tuple[protocol.Tables, list[protocol.Line]]:
        writer = _Writer(self.numbers, self._sources)
        lines: list[protocol.Line] = []
        for level in (level for level in {**folded, **full} if level not in self._sent):
            self._sent.add(level)
            rows = writer.rows(level)
            for start in range(0, len(rows), _ROWS_IN_A_LINE):
                lines.append((self.numbers[level], "rows", rows[start : start + _ROWS_IN_A_LINE]))
        lines += (
            (self.numbers[level], "folded", *writer.diagram(d)) for level, d in folded.items()
        )
        lines += ((self.numbers[level], "full", *writer.diagram(d)) for level, d in full.items())
        looks = (zip(protocol.LOOK_FIELDS, look, strict=True) for look in writer.looks)
        return {
            "ops": writer.ops,
            "types": writer.types,
            "looks": [_without_blanks(dict(look)) for look in looks],
            "styles": list(writer.styles),
            "sources": [{"place": str(source), "text": source.text} for source in self._sources],
        }, lines


class _Writer:
    def __init__(self, levels: Mapping[Subgraph, int], sources: dict[Source, int]) -> None:
        self._levels, self._sources = levels, sources
        self.ops: list[protocol.OpKind] = []
        self.types: list[protocol.ValueType] = []
        self.looks: dict[Any, int] = {}
        self.styles: dict[tuple[Any, ...], int] = {}
        self._op_numbers: dict[Hashable, int] = {}
        self._type_numbers: dict[tuple[TensorType, TensorType | None], int] = {}

    def rows(self, level: Subgraph) -> list[protocol.PackedRow]:
        written: list[protocol.PackedRow] = []
        types = self._type_numbers
        for row in level.rows:
            values: list[str | int] = []
            for value in row.values:
                key = value.type, value.element
                if key not in types:
                    types[key] = len(self.types)
                    dtype, is_array = value.type.dtype, not (value.type.is_handle or value.element)
                    self.types.append(
                        {"text": value.full_type, "dtype": dtype, "isArray": is_array}
                    )
                values += (value.name or value.text, types[key])
            node = row.node
            name = node.tensorflow_name if node and not node.has_hidden_name else ""
            name = "" if name == row.id else name
            op = self._op(row, node) if node else -1
            written.append((row.id, op, name, row.inputs, row.controls, values))
        return written

    def _op(self, row: Row, node: Node) -> int:
        # Ops with equal attributes, or from one line, hold the very same object.
        lines = node.user_source, node.library_source
        key = node.type, id(node.attributes), *map(id, lines), row.inner, row.is_dead, node.change
        if key not in self._op_numbers:
            self._op_numbers[key] = len(self.ops)
            own, library = (e and self._sources.setdefault(e, len(self._sources)) for e in lines)
            described: protocol.OpKind = {
                "type": node.type,
                "attributes": [(each.name, str(each)) for each in node.attributes],
                "dead": row.is_dead,
                "hint": hint_for(node, row.inner is not None),
                "change": (str(node.change) or node.change.kind) if node.change else "",
            }
            numbers = {
                "source": own,
                "librarySource": library,
                "level": row.inner and self._levels[row.inner],
            }
            known = {name: each for name, each in numbers.items() if each is not None}
            self.ops.append(_without_blanks(described) | known)
        return self._op_numbers[key]

    def diagram(self, diagram: Diagram) -> tuple[list[Any], list[int]]:
        numbers = {item.id: number for number, item in enumerate(diagram.items)}
        numbers[""] = -1
        items: list[Any] = []
        for item in diagram.items:
            step = -1 if item.step is None else item.step
            own = item.id if item.row is None else item.row
            look = self.looks.setdefault(item[LOOK], len(self.looks))
            items += (own, numbers[item.parent], look, step)
        edges: list[int] = []
        styles = self.styles
        for edge in diagram.edges:
            source, output, target, port = edge[:4]
            style = styles.setdefault(edge[4:], len(styles))
            edges += (numbers[source], output, numbers[target], port, style)
        return items, edges


def layer_facts(program: Program) -> list[protocol.LayerFacts]:
    numbers, absent = layer_numbers(program.main.layers), absent_layers(program)
    return [
        {
            "name": layer.name,
            "className": layer.class_name,
            "config": [(name, literal(value)) for name, value in layer.config],
            "weights": [(each.path, str(each.type)) for each in layer.weights],
            "sublayers": [numbers[each] for each in layer.sublayers],
            "parameters": sum(
                math.prod(filter(None, each.type.shape or ())) for each in layer.all_weights()
            ),
            "absence": absent.get(layer, ""),
        }
        for layer in numbers
    ]


def _slots(level: Subgraph) -> list[protocol.LoopInput]:
    return [
        {
            "name": slot.value.label.rpartition("/")[2] if is_path else slot.value.label,
            "path": slot.value.label if is_path else "",
            "role": f"counter, {slot.step}" if slot.role == "counter" else slot.role,
            "type": level.results[port].full_type,
            "start": slot.start.label,
            "internal": slot.is_bookkeeping or slot.role == "saved" or not slot.value.name,
        }
        for port, slot in enumerate(level.slots)
        for is_path in [slot.value.kind is Kind.WEIGHT and "/" in slot.value.name]
    ]


def _without_blanks(fields: Mapping[str, Any]) -> Any:
    return {name: value for name, value in fields.items() if value}
