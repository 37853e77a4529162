"""Packs a program for the viewer. `js/src/schema.ts` describes the result."""

from __future__ import annotations

import dataclasses
import gzip
import hashlib
import json
import weakref
from typing import Any, NamedTuple

from graphlens.analysis import folding
from graphlens.analysis.captions import hint_for
from graphlens.analysis.diagram import Diagram, Item
from graphlens.analysis.levels import Level, Row, levels_of
from graphlens.analysis.marks import mark_changes
from graphlens.analysis.stored import StoredGraph
from graphlens.model import Program, Source

VERSION = 1

_ITEM_FIELDS = [field.name for field in dataclasses.fields(Item)]


class Packed(NamedTuple):
    # Traces that built the same graph have the same digest, and are sent once.
    digest: str
    data: bytes

    def unpacked(self) -> Any:
        return json.loads(gzip.decompress(self.data))


_packed: weakref.WeakKeyDictionary[StoredGraph, Packed] = weakref.WeakKeyDictionary()


def pack(graph: StoredGraph) -> Packed:
    if graph not in _packed:
        text = json.dumps(describe(graph.program()), separators=(",", ":")).encode()
        _packed[graph] = Packed(
            hashlib.sha256(text).hexdigest()[:20], gzip.compress(text, 5, mtime=0)
        )
    return _packed[graph]


def describe(program: Program) -> dict[str, Any]:
    levels = levels_of(program)
    raw_root = len(levels) if program.raw else 0
    levels += levels_of(program.raw) if program.raw else []
    numbers = {level: number for number, level in enumerate(levels)}
    sources: dict[Source, int] = {}
    described = [
        {
            "rows": [_row(row, numbers, sources) for row in level.rows],
            "slots": _slots(level),
            "caption": level.caption,
            "folded": _diagram(mark_changes(level, folding.folded(level))),
            "full": _diagram(mark_changes(level, folding.every_op(level))),
        }
        for level in levels
    ]
    places = [{"place": str(source), "text": source.text} for source in sources]
    return {
        "version": VERSION,
        "levels": described,
        "roots": {"folded": 0, "full": raw_root},
        "sources": places,
        "compared": program.compared,
    }


def _row(row: Row, numbers: dict[Level, int], sources: dict[Source, int]) -> dict[str, Any]:
    described: dict[str, Any] = {
        "id": row.id,
        "inputs": row.inputs,
        "controls": row.controls,
        "values": [(value.label, value.full_type) for value in row.values],
    }
    if node := row.node:
        described["op"] = _without_blanks(
            type=node.type,
            name=node.tensorflow_name,
            attributes=node.attributes,
            source=sources.setdefault(node.source, len(sources)) if node.source else None,
            level=numbers[row.inner] if row.inner else None,
            dead=row.is_dead,
            hint=hint_for(node, row.inner is not None),
            change=node.change and (node.change.text or node.change.kind),
        )
    return described


def _slots(level: Level) -> list[dict[str, Any]]:
    return [
        {
            "name": slot.value.label,
            "role": f"counter, {slot.step}" if slot.role == "counter" else slot.role,
            "type": level.results[port].full_type,
            "start": slot.start.label,
            "internal": slot.is_bookkeeping or slot.role == "saved" or not slot.value.name,
        }
        for port, slot in enumerate(level.slots)
    ]


def _diagram(diagram: Diagram) -> dict[str, Any]:
    numbers = {item.id: number for number, item in enumerate(diagram.items)}
    return {
        "items": [
            _without_blanks(**{name: getattr(item, name) for name in _ITEM_FIELDS})
            for item in diagram.items
        ],
        "edges": [
            (numbers[e.source], e.output, numbers[e.target], e.input, e.kind, e.label, e.hue)
            for e in diagram.edges
        ],
    }


def _without_blanks(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value or type(value) is int}
