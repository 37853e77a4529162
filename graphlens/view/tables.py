"""Writes rows and diagrams as JSON tables. What many ops share is written once."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from graphlens.levels.level import Level, Row
from graphlens.location import Source
from graphlens.picture.captions import hint_for
from graphlens.picture.diagram import Diagram, Item
from graphlens.program.model import Node, TensorType

_LOOK = (
    *("kind", "title", "label", "detail", "notes", "category", "ports", "small", "assigned"),
    *("hue", "change", "through", "steps"),
)


class Tables:
    def __init__(self, levels: Sequence[Level]) -> None:
        self._numbers = {level: number for number, level in enumerate(levels)}
        # All parts of a graph count their sources together, and send each level's rows once.
        self._sources: dict[Source, int] = {}
        self._sent: set[Level] = set()

    def summaries(self) -> list[dict[str, Any]]:
        """What the page must know of a level before it has its ops."""

        @functools.cache
        def loops_in(level: Level) -> int:
            work = (row for row in level.rows if not row.is_dead and not row.is_plumbing)
            count = len({row.position.run for row in work if row.position}) if level.runs else 0
            for row in level.rows:
                if row.inner and row.node and not row.is_dead and not row.position:
                    count += 1 if row.node.kind == "loop" else loops_in(row.inner)
            return count

        return [
            {"slots": _slots(level), "caption": level.caption, "loops": loops_in(level)}
            for level in self._numbers
        ]

    def part(
        self, folded: Mapping[Level, Diagram], full: Mapping[Level, Diagram]
    ) -> dict[str, Any]:
        writer = _Writer(self._numbers, self._sources)
        new = [level for level in {**folded, **full} if level not in self._sent]
        self._sent.update(new)
        return {
            "rows": [(self._numbers[level], writer.rows(level)) for level in new],
            "diagrams": [
                (self._numbers[level], mode, *writer.diagram(level, diagram))
                for mode, diagrams in (("folded", folded), ("full", full))
                for level, diagram in diagrams.items()
            ],
            "ops": writer.ops,
            "types": writer.types,
            "looks": [
                _without_blanks(dict(zip(_LOOK, look, strict=True))) for look in writer.looks
            ],
            "styles": list(writer.styles),
            "sources": [{"place": str(source), "text": source.text} for source in self._sources],
        }


class _Writer:
    def __init__(self, levels: Mapping[Level, int], sources: dict[Source, int]) -> None:
        self._levels, self._sources = levels, sources
        self.ops: list[dict[str, Any]] = []
        self.types: list[str] = []
        self.looks: dict[tuple[Any, ...], int] = {}
        self.styles: dict[tuple[Any, ...], int] = {}
        self._op_numbers: dict[Hashable, int] = {}
        self._type_numbers: dict[tuple[TensorType, TensorType | None], int] = {}

    def rows(self, level: Level) -> list[tuple[Any, ...]]:
        written = []
        types = self._type_numbers
        for row in level.rows:
            values: list[str | int] = []
            for value in row.values:
                key = value.type, value.element
                if key not in types:
                    types[key] = len(self.types)
                    self.types.append(value.full_type)
                values += (value.name or value.text, types[key])
            node = row.node
            name = node.tensorflow_name if node and node.tensorflow_name != row.id else 0
            op = self._op(row, node) if node else -1
            written.append((row.id, op, name, row.inputs, row.controls, values))
        return written

    def _op(self, row: Row, node: Node) -> int:
        # Ops with equal attributes, or from one line, hold the very same object.
        key = node.type, id(node.attributes), id(node.source), row.inner, row.is_dead, node.change
        if key not in self._op_numbers:
            self._op_numbers[key] = len(self.ops)
            source = node.source and self._sources.setdefault(node.source, len(self._sources))
            described = {
                "type": node.type,
                "attributes": node.attributes,
                "dead": row.is_dead,
                "hint": hint_for(node, row.inner is not None),
                "change": node.change and (node.change.text or node.change.kind),
            }
            numbers = {"source": source, "level": row.inner and self._levels[row.inner]}
            known = {name: each for name, each in numbers.items() if each is not None}
            self.ops.append(_without_blanks(described) | known)
        return self._op_numbers[key]

    def diagram(self, level: Level, diagram: Diagram) -> tuple[list[Any], list[int]]:
        numbers = {item.id: number for number, item in enumerate(diagram.items)}
        numbers[""] = -1
        items: list[Any] = []
        for item in diagram.items:
            step = -1 if item.step is None else item.step
            own = item.id if item.row is None else item.row
            items += (own, numbers[item.parent], self._look(item), step)
        edges: list[int] = []
        styles = self.styles
        for edge in diagram.edges:
            source, output, target, port = edge[:4]
            style = styles.setdefault(edge[4:], len(styles))
            edges += (numbers[source], output, numbers[target], port, style)
        return items, edges

    def _look(self, item: Item) -> int:
        look = (
            item.kind,
            item.title,
            item.label,
            item.detail,
            tuple(item.notes),
            item.category,
            tuple(item.ports),
            item.small,
            item.assigned,
            item.hue,
            item.change,
            tuple(item.through),
            item.steps,
        )
        return self.looks.setdefault(look, len(self.looks))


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


def _without_blanks(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
