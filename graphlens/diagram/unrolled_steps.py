"""Draws a run of steps like a loop: one box, with what a step takes, carries and gives."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import NamedTuple

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.analysis.subgraphs.tensors import Value
from graphlens.diagram.captions import carried_note
from graphlens.diagram.items import Diagram, Edge, Item, ItemKind
from graphlens.ir.constants import UNKNOWN_TYPE
from graphlens.ir.model import PATH_SEPARATOR, Ref
from graphlens.ir.repetition import StepPosition


class Steps(NamedTuple):
    """A run's box, and what goes into it."""

    box: Item
    section: str
    by_step: dict[int, list[Item]]
    ends: list[Item]


def fold_steps(level: Subgraph, diagram: Diagram) -> tuple[Diagram, dict[str, Steps]]:
    """Each run's box stands in place of its ops, which come back beside the diagram."""
    if not level.runs:
        return diagram, {}
    runs: dict[int, _Run] = {}
    items, positions = [], {}
    for item in diagram.items:
        position = None if item.row is None else level.rows[item.row].position
        if position is None or item.kind == "input":
            items.append(item)
            continue
        if position.run not in runs:
            runs[position.run] = _Run(level, position.run)
            items.append(runs[position.run].box)
        runs[position.run].add(item, position)
        positions[item.id] = position
    edges = _through_ends(level, diagram, runs, positions)
    return Diagram(items, edges), {run.box.id: run.steps() for run in runs.values()}


def _through_ends(
    level: Subgraph, diagram: Diagram, runs: dict[int, _Run], positions: dict[str, StepPosition]
) -> list[Edge]:
    """An edge into, out of or along a run passes through the inputs and outputs of its box."""
    rows = {item.id: item.row for item in diagram.items}

    def value(source: str, output: int) -> Value:
        row = rows[source]
        return Value(UNKNOWN_TYPE) if row is None else level.value(Ref(row, output))

    edges, crossing = [], []
    for edge in diagram.edges:
        tail, head = positions.get(edge.source), positions.get(edge.target)
        if not tail or not head or tail.run != head.run:
            crossing.append((edge, tail, head))
            if edge.kind == "data" and head:
                runs[head.run].sources[head.op, edge.input].append((edge.source, edge.output))
            if edge.kind == "data" and tail:
                runs[tail.run].read_steps[tail.op, edge.output].add(tail.step)
        elif tail.step == head.step:
            edges.append(edge)
        elif edge.kind == "data":
            # Only the last step's op is known to end the statement that assigns it.
            run = runs[tail.run]
            run.carry(edge, tail, head, value(run.ids[tail.op][-1], edge.output))
    for edge, tail, head in crossing:
        source, output, target, port = edge[:4]
        passed = value(source, output)
        if tail:
            source, output = runs[tail.run].way_out(edge, tail, passed), 0
        if head:
            name = passed.name or _name_of(level, rows[edge.source], passed)
            target, port = runs[head.run].way_in(edge, head, name), 0
            if edge.kind == "data" and not runs[head.run].is_one(edge, head):
                output = 0  # Or the edge would stand for a thousand tensors.
        edges.append(Edge(source, output, target, port, *edge[4:]))
    return list(dict.fromkeys((*edges, *(edge for run in runs.values() for edge in run.edges))))


def _name_of(level: Subgraph, index: int | None, value: Value) -> str:
    """The slices of `tf.unstack(frames)` are those of `frames`."""
    row = None if index is None else level.rows[index]
    is_sliced = row and row.inputs and len(row.values) > 1 and not row.inner
    return level.value(row.inputs[-1]).label if row and is_sliced else value.label


class _Run:
    def __init__(self, level: Subgraph, number: int) -> None:
        run = level.runs[number]
        prefix = f"{run.section}{PATH_SEPARATOR}" if run.section else ""
        title, detail = f"× {run.repeats:,},", f"at {run.source.in_words}" if run.source else ""
        self.box = Item(
            f"{prefix}#run{number}", "loop", title, "unrolled", detail, steps=run.repeats
        )
        self._section = run.section
        self._by_step: dict[int, list[Item]] = {}
        self.edges: list[Edge] = []
        # For each input of a step's ops, what it reads from outside the run, step by step.
        self.sources: dict[tuple[int, int], list[tuple[str, int]]] = collections.defaultdict(list)
        # For each output of a step's ops, the steps in which it is read from outside.
        self.read_steps: dict[tuple[int, int], set[int]] = collections.defaultdict(set)
        # For each position in a step, its op in every step.
        self.ids: dict[int, list[str]] = collections.defaultdict(list)
        self._pills: dict[Hashable, Item] = {}
        self._by_input: dict[Hashable, Item] = {}
        self._names: collections.Counter[str] = collections.Counter()
        self._carried: dict[tuple[int, int], str] = {}

    def steps(self) -> Steps:
        box = self.box._replace(notes=tuple(carried_note(list(self._carried.values()))))
        return Steps(box, self._section, self._by_step, list(self._pills.values()))

    def add(self, item: Item, position: StepPosition) -> None:
        self._by_step.setdefault(position.step, []).append(item)
        self.ids[position.op].append(item.id)

    def _pill(
        self, key: Hashable, kind: ItemKind, title: str, edge: Edge, note: str, hue: int = 0
    ) -> Item:
        if key not in self._pills:
            pill_id, notes = f"{self.box.id}#{len(self._pills)}", (note,) if note else ()
            self._pills[key] = Item(pill_id, kind, title, "", edge.label, notes, hue=hue).moved(
                self.box.id
            )
        return self._pills[key]

    def carry(self, edge: Edge, tail: StepPosition, head: StepPosition, value: Value) -> None:
        made = tail.op, edge.output
        key = (*made, head.step - tail.step)
        if ("next", made) not in self._pills:
            name = value.name or "state"
            self._names[name] += 1
            name += f" ({self._names[name]})" if self._names[name] > 1 else ""
            self._carried[made] = name
            end = self._pill(("next", made), "output", f"next {name}", edge, "", len(self._carried))
            self.edges += (
                Edge(each, edge.output, end.id, 0, "data", edge.label, end.hue)
                for each in self.ids[tail.op]
            )
        end = self._pills["next", made]
        if key not in self._pills:
            note = "carried" if key[2] == 1 else f"from {key[2]} steps before"
            start = self._pill(key, "input", self._carried[made], edge, note, end.hue)
            self.edges.append(Edge(end.id, 0, start.id, 0, "back", hue=end.hue))
        if (head.op, edge.input) not in self._by_input:
            start = self._by_input[head.op, edge.input] = self._pills[key]
            self.edges += (
                Edge(start.id, 0, each, edge.input, "data", edge.label, end.hue)
                for each in self.ids[head.op]
            )

    def is_one(self, edge: Edge, head: StepPosition) -> bool:
        """Whether this input reads one outside value, however many steps read it."""
        sources = self.sources[head.op, edge.input]
        return head.op < 0 or sources[0] == sources[-1]

    def way_in(self, edge: Edge, head: StepPosition, name: str) -> str:
        if edge.kind != "data":
            return self.box.id
        slot: Hashable = (head.op, edge.input) if head.op >= 0 else edge.source
        if slot not in self._by_input:
            is_one = self.is_one(edge, head)
            key = edge[:2] if is_one else tuple(self.sources[head.op, edge.input])
            note = "read-only" if is_one else "new in each step"
            title = name.rpartition("/")[2] or "value"
            self._by_input[slot] = self._pill(key, "input", title, edge, note)
        pill = self._by_input[slot]
        if not pill.hue:
            self.edges.append(Edge(pill.id, 0, edge.target, edge.input, "data", edge.label))
        return pill.id

    def way_out(self, edge: Edge, tail: StepPosition, value: Value) -> str:
        if edge.kind != "data":
            return self.box.id
        made = tail.op, edge.output
        steps = self.read_steps[made]
        if steps == {self.box.steps - 1} and ("next", made) in self._pills:
            return self._pills["next", made].id
        title = value.name or value.producer.rstrip("_0123456789") or "value"
        note = f"from step {tail.step + 1:,}" if len(steps) == 1 else "from each step"
        pill = self._pill(("each", made), "output", title, edge, note)
        self.edges.append(Edge(edge.source, edge.output, pill.id, 0, "data", edge.label))
        return pill.id
