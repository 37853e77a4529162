"""Writes rows and diagrams as JSON tables. What many ops share is written once."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from msgspec import json

from graphlens.analysis.subgraphs.subgraph import Row, Subgraph
from graphlens.analysis.subgraphs.tensors import Kind
from graphlens.diagram.absent_layers import absent_layers
from graphlens.diagram.captions import hint_for
from graphlens.diagram.drawing import layer_numbers
from graphlens.diagram.items import LOOK_FIELDS, Diagram, Mode, look_of
from graphlens.ir.constants import TensorType, format_value
from graphlens.ir.model import Node, Program
from graphlens.location import Source
from graphlens.viewer import protocol

_ROWS_IN_A_LINE = 5_000

Drawn = tuple[Subgraph, Mode, Diagram]


class TableBuilder:
    """Writes one graph's parts. Subgraphs and source lines keep their numbers across parts."""

    def __init__(self, subgraphs: Sequence[Subgraph]) -> None:
        self.numbers = {
            subgraph: number for number, subgraph in enumerate(dict.fromkeys(subgraphs))
        }
        # All parts of a graph count their sources together, and send each subgraph's rows once.
        self._sources: dict[Source, int] = {}
        self._sent: set[Subgraph] = set()

    def summaries(self) -> list[protocol.SubgraphSummary]:
        """Return a summary of each subgraph, in the order of their numbers."""
        return [
            {"loopInputs": _loop_inputs(e), "caption": e.caption, "loops": e.loops}
            for e in self.numbers
        ]

    def part(self, diagrams: Iterable[Drawn]) -> tuple[protocol.Tables, list[bytes]]:
        """Return the tables of these diagrams, and their lines of JSON with any rows not yet sent.

        Each line becomes text at once, which takes a tenth of the memory.
        """
        writer = _Writer(self.numbers, self._sources)
        lines = []
        for subgraph, mode, diagram in diagrams:
            number, rows = self.numbers[subgraph], subgraph.rows
            for start in range(0, len(rows) * (subgraph not in self._sent), _ROWS_IN_A_LINE):
                packed = writer.rows(rows[start : start + _ROWS_IN_A_LINE])
                lines.append(json.encode((number, "rows", packed)))
            self._sent.add(subgraph)
            lines.append(json.encode((number, mode, *writer.diagram(diagram))))
        looks = (
            zip(itertools.compress(LOOK_FIELDS, e), filter(None, e), strict=True)
            for e in writer.looks
        )
        return {
            "ops": writer.ops,
            "types": writer.types,
            "looks": [protocol.Look(dict(look)) for look in looks],
            "styles": list(writer.styles),
            "sources": [{"place": _valid(str(e)), "text": _valid(e.text)} for e in self._sources],
        }, lines


class _Writer:
    """Collects the shared tables of one part, while it packs rows and diagrams."""

    def __init__(self, subgraphs: Mapping[Subgraph, int], sources: dict[Source, int]) -> None:
        self._subgraphs, self._sources = subgraphs, sources
        self.ops: list[protocol.OpKind] = []
        self.types: list[protocol.ValueType] = []
        self.looks, self.styles = _numbering(), _numbering()
        self._op_numbers: dict[Hashable, int] = {}
        self._type_numbers: dict[tuple[TensorType, TensorType | None], int] = {}

    def rows(self, part: Sequence[Row]) -> list[protocol.PackedRow]:
        """Pack some rows of a subgraph."""
        written: list[protocol.PackedRow] = []
        types = self._type_numbers
        for row in part:
            values: list[str | int] = []
            for value in row.values:
                key = value.type, value.element
                if (number := types.get(key)) is None:
                    number = types[key] = len(self.types)
                    dtype, is_array = value.type.dtype, not (value.type.is_handle or value.element)
                    self.types.append(
                        {"text": value.full_type, "dtype": dtype, "isArray": is_array}
                    )
                values += (value.name or value.text, number)
            node = row.node
            name = node.tensorflow_name if node and not node.has_hidden_name else ""
            name = "" if name == row.id else name
            op = self._op(row, node) if node else -1
            written.append((row.id, op, name, row.inputs, row.controls, values))
        return written

    def _op(self, row: Row, node: Node) -> int:
        # Ops with equal attributes, or from one line, hold the very same object.
        key: Hashable = node.type, id(node.attributes)
        lines = node.user_source, node.library_source
        if lines[0] or lines[1] or row.inner or row.is_dead or node.change:
            key = key, *map(id, lines), row.inner, row.is_dead, node.change
        if (number := self._op_numbers.get(key)) is None:
            number = self._op_numbers[key] = len(self.ops)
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
                "subgraph": row.inner and self._subgraphs[row.inner],
            }
            known = {name: each for name, each in numbers.items() if each is not None}
            self.ops.append(_without_blanks(described) | known)
        return number

    def diagram(self, diagram: Diagram) -> tuple[list[Any], list[int]]:
        """Pack a diagram as two flat lists: its items and its edges."""
        numbers = {item.id: number for number, item in enumerate(diagram.items)}
        numbers[""] = -1
        items: list[Any] = []
        looks, styles = self.looks, self.styles
        for item in diagram.items:
            step = -1 if item.step is None else item.step
            own = item.id if item.row is None else item.row
            items += (own, numbers[item.parent], looks[look_of(item)], step)
        edges: list[int] = []
        for edge in diagram.edges:
            style = styles[edge.kind, edge.label, edge.hue]
            edges += (numbers[edge.source], edge.output, numbers[edge.target], edge.input, style)
        return items, edges


def _valid(text: str) -> str:
    """Return the text as valid Unicode, which the name of a file need not be."""
    return text.encode(errors="replace").decode()


def _numbering() -> dict[Any, int]:
    """Return a dict that gives each new key the next number."""
    return collections.defaultdict(itertools.count().__next__)


def layer_facts(program: Program) -> list[protocol.LayerFacts]:
    """Describe each Keras layer of the program, in the order of their numbers."""
    numbers, absent = layer_numbers(program.main.layers), absent_layers(program)
    return [
        {
            "name": layer.name,
            "className": layer.class_name,
            "config": [(name, format_value(value)) for name, value in layer.config],
            "weights": [(each.path, str(each.type)) for each in layer.weights],
            "sublayers": [numbers[each] for each in layer.sublayers],
            "parameters": sum(
                math.prod(filter(None, each.type.shape or ())) for each in layer.all_weights()
            ),
            "absence": absent.get(layer, ""),
        }
        for layer in numbers
    ]


def _loop_inputs(subgraph: Subgraph) -> list[protocol.LoopInput]:
    return [
        {
            "name": variable.value.label.rpartition("/")[2] if is_path else variable.value.label,
            "path": variable.value.label if is_path else "",
            "role": f"counter, {variable.step}" if variable.role == "counter" else variable.role,
            "type": subgraph.results[port].full_type,
            "start": variable.start.label,
            "internal": variable.is_bookkeeping
            or variable.role == "saved"
            or not variable.value.name,
        }
        for port, variable in enumerate(subgraph.loop_vars)
        for is_path in [variable.value.kind is Kind.WEIGHT and "/" in variable.value.name]
    ]


def _without_blanks(fields: Mapping[str, Any]) -> Any:
    return {name: value for name, value in fields.items() if value}
