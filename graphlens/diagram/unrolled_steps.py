"""Draws an unrolled loop like a real one: one box, with a step's inputs and outputs."""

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
    """The box of an unrolled loop, and its contents."""

    box: Item
    section: str
    by_step: dict[int, list[Item]]
    ends: list[Item]


def fold_steps(subgraph: Subgraph, diagram: Diagram) -> tuple[Diagram, dict[str, Steps]]:
    """Replace the ops of each unrolled loop with one box, and return those ops separately."""
    if not subgraph.runs:
        return diagram, {}
    runs: dict[int, _UnrolledSteps] = {}
    items, positions = [], {}
    for item in diagram.items:
        position = None if item.row is None else subgraph.rows[item.row].position
        if position is None or item.kind == "input":
            items.append(item)
            continue
        if position.run not in runs:
            runs[position.run] = _UnrolledSteps(subgraph, position.run)
            items.append(runs[position.run].box)
        runs[position.run].add(item, position)
        positions[item.id] = position
    edges = _through_ends(subgraph, diagram, runs, positions)
    return Diagram(items, edges), {run.box.id: run.steps() for run in runs.values()}


def _through_ends(
    subgraph: Subgraph,
    diagram: Diagram,
    runs: dict[int, _UnrolledSteps],
    positions: dict[str, StepPosition],
) -> list[Edge]:
    """Route each edge into, out of or along an unrolled loop through its inputs and outputs."""
    rows = {item.id: item.row for item in diagram.items}

    def value(source: str, output: int) -> Value:
        row = rows[source]
        return Value(UNKNOWN_TYPE) if row is None else subgraph.value(Ref(row, output))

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
        source, output, target, port = edge.source, edge.output, edge.target, edge.input
        passed = value(source, output)
        if tail:
            source, output = runs[tail.run].connect_output(edge, tail, passed), 0
        if head:
            name = passed.name or _name_of(subgraph, rows[edge.source], passed)
            target, port = runs[head.run].connect_input(edge, head, name), 0
            if edge.kind == "data" and not runs[head.run].has_one_source(edge, head):
                output = 0  # Draw one edge, not one for each step's tensor.
        edges.append(Edge(source, output, target, port, edge.kind, edge.label, edge.hue))
    return list(dict.fromkeys((*edges, *(edge for run in runs.values() for edge in run.edges))))


def _name_of(subgraph: Subgraph, index: int | None, value: Value) -> str:
    """Return a value's label. A slice of `tf.unstack(frames)` is called `frames`."""
    row = None if index is None else subgraph.rows[index]
    is_sliced = row and row.inputs and len(row.values) > 1 and not row.inner
    return subgraph.value(row.inputs[-1]).label if row and is_sliced else value.label


class _UnrolledSteps:
    """Collects the items and edges of one unrolled loop."""

    def __init__(self, subgraph: Subgraph, number: int) -> None:
        run = subgraph.runs[number]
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
        self._ends: dict[Hashable, Item] = {}
        self._by_input: dict[Hashable, Item] = {}
        self._names: collections.Counter[str] = collections.Counter()
        self._carried: dict[tuple[int, int], str] = {}

    def steps(self) -> Steps:
        """Return the finished box and its contents."""
        self.box.notes = tuple(carried_note(list(self._carried.values())))
        return Steps(self.box, self._section, self._by_step, list(self._ends.values()))

    def add(self, item: Item, position: StepPosition) -> None:
        """Add an op to its step."""
        self._by_step.setdefault(position.step, []).append(item)
        self.ids[position.op].append(item.id)

    def _add_end(
        self, key: Hashable, kind: ItemKind, title: str, edge: Edge, note: str, hue: int = 0
    ) -> Item:
        if key not in self._ends:
            end_id, notes = f"{self.box.id}#{len(self._ends)}", (note,) if note else ()
            self._ends[key] = Item(end_id, kind, title, "", edge.label, notes, hue=hue)
            self._ends[key].put_in(self.box.id)
        return self._ends[key]

    def carry(self, edge: Edge, tail: StepPosition, head: StepPosition, value: Value) -> None:
        """Draw an edge from one step to a later one as a carried value."""
        made = tail.op, edge.output
        key = (*made, head.step - tail.step)
        if ("next", made) not in self._ends:
            name = value.name or "state"
            self._names[name] += 1
            name += f" ({self._names[name]})" if self._names[name] > 1 else ""
            self._carried[made] = name
            end = self._add_end(
                ("next", made), "output", f"next {name}", edge, "", len(self._carried)
            )
            self.edges += (
                Edge(each, edge.output, end.id, 0, "data", edge.label, end.hue)
                for each in self.ids[tail.op]
            )
        end = self._ends["next", made]
        if key not in self._ends:
            note = "carried" if key[2] == 1 else f"from {key[2]} steps before"
            start = self._add_end(key, "input", self._carried[made], edge, note, end.hue)
            self.edges.append(Edge(end.id, 0, start.id, 0, "back", hue=end.hue))
        if (head.op, edge.input) not in self._by_input:
            start = self._by_input[head.op, edge.input] = self._ends[key]
            self.edges += (
                Edge(start.id, 0, each, edge.input, "data", edge.label, end.hue)
                for each in self.ids[head.op]
            )

    def has_one_source(self, edge: Edge, head: StepPosition) -> bool:
        """True if this input reads the same outside value in every step."""
        sources = self.sources[head.op, edge.input]
        return head.op < 0 or sources[0] == sources[-1]

    def connect_input(self, edge: Edge, head: StepPosition, name: str) -> str:
        """Connect an edge that enters the loop, and return the id of its new target."""
        if edge.kind != "data":
            return self.box.id
        input_key: Hashable = (head.op, edge.input) if head.op >= 0 else edge.source
        if input_key not in self._by_input:
            has_one_source = self.has_one_source(edge, head)
            sources = self.sources[head.op, edge.input]
            key = (edge.source, edge.output) if has_one_source else tuple(sources)
            note = "read-only" if has_one_source else "new in each step"
            title = name.rpartition("/")[2] or "value"
            self._by_input[input_key] = self._add_end(key, "input", title, edge, note)
        end = self._by_input[input_key]
        if not end.hue:
            self.edges.append(Edge(end.id, 0, edge.target, edge.input, "data", edge.label))
        return end.id

    def connect_output(self, edge: Edge, tail: StepPosition, value: Value) -> str:
        """Connect an edge that leaves the loop, and return the id of its new source."""
        if edge.kind != "data":
            return self.box.id
        made = tail.op, edge.output
        steps = self.read_steps[made]
        if steps == {self.box.steps - 1} and ("next", made) in self._ends:
            return self._ends["next", made].id
        title = value.name or value.producer.rstrip("_0123456789") or "value"
        note = f"from step {tail.step + 1:,}" if len(steps) == 1 else "from each step"
        end = self._add_end(("each", made), "output", title, edge, note)
        self.edges.append(Edge(edge.source, edge.output, end.id, 0, "data", edge.label))
        return end.id
