"""Chooses what to draw of a level: every op, or the ops that matter with plumbing folded in."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from graphlens.analysis.subgraphs.subgraph import Row, Subgraph
from graphlens.analysis.subgraphs.tensors import Kind
from graphlens.diagram.captions import end_box, op_box
from graphlens.diagram.items import Diagram, Edge, Item
from graphlens.diagram.saver_ops import find_saver_ops
from graphlens.formatting import counted
from graphlens.ir import op_categories
from graphlens.ir.model import PATH_SEPARATOR, Ref
from graphlens.ir.order import reach


def every_op(level: Subgraph) -> Diagram:
    items, edges = [], []
    for index, row in enumerate(level.rows):
        if row.node:
            name = row.node.assigned[0] if len(row.node.assigned) == 1 else ""
            items.append(op_box(level, index, row.node, name, with_notes=False))
        else:
            items.append(end_box(level, index))
        for position, ref in enumerate(row.inputs):
            label = level.value(ref).brief_type
            edges.append(Edge(level.rows[ref.node].id, ref.port, row.id, position, "data", label))
        edges += [Edge(level.rows[each].id, -1, row.id, -1, "control") for each in row.controls]
    for port, slot in enumerate(level.slots):
        if slot.role != "read-only":
            edges.append(Edge(f"#out{port}", 0, f"#in{port}", 0, "back"))
    return Diagram(items, edges)


def folded(level: Subgraph, also: Sequence[int]) -> Diagram:
    """`also` has rows to draw although they are dead."""
    return _Folding(level).diagram(also)


class _Folding:
    def __init__(self, level: Subgraph) -> None:
        self._level = level
        self._rows = level.rows
        self._readers = collections.Counter([ref[0] for row in level.rows for ref in row.inputs])
        self._machinery = set() if level.has_results else find_saver_ops(level)
        self._unfolded = self._plumbing_that_is_the_point()
        self._copies = {
            index for index, row in enumerate(level.rows) if row.node and row.node.is_copy
        } - self._unfolded
        # The rows that only pass a value on, or that make plumbing.
        self._passing = self._copies | (
            {index for index, row in enumerate(level.rows) if row.is_plumbing} - self._unfolded
        )
        # For each drawn row and each of its inputs, the drawn output that it comes from.
        self._drawn: dict[int, list[Ref | None]] = {}
        # For each output that only passes a value on, the output that it came from.
        self._origins: dict[Ref, Ref] = {}
        # The drawn rows that a row waits for, directly or through rows that only pass on.
        self._waits: dict[int, list[int]] = {}
        for index, row in enumerate(level.rows):
            if row.controls or self._waits:
                self._follow_controls(index, row)
            if index in self._copies or (row.inner and row.inner.slots):
                self._follow_copies(index, row)

    def diagram(self, also: Sequence[int]) -> Diagram:
        roots = [index for index, row in enumerate(self._rows) if self._is_root(index, row)]
        drawn = sorted(reach([*roots, *also], self._drawn_producers))
        names = self._python_names()
        items = {
            index: op_box(self._level, index, node, names.get(index, ""))
            if (node := self._rows[index].node)
            else end_box(self._level, index)
            for index in drawn
        }
        hues = self._colour_carried_values(items)
        stand_ins: list[Item] = []
        edges: list[Edge] = []
        for index in drawn:
            item = self._connect(index, items[index], hues, stand_ins, edges)
            items[index] = (
                _through_wrappers(item, inner) if (inner := self._rows[index].inner) else item
            )
        for port in range(len(self._level.slots)):
            if port in items and self._output_row(port) in items:
                hue = items[port].hue
                edges.append(Edge(f"#out{port}", 0, f"#in{port}", 0, "back", hue=hue))
        return Diagram([*items.values(), *stand_ins, *self._saved_values()], edges)

    # What is drawn

    def _plumbing_that_is_the_point(self) -> set[int]:
        """A shape or a constant is drawn where it is what the graph returns."""
        if self._level.caller:
            return set()
        if not self._level.has_results:
            ends = [
                index
                for index, row in enumerate(self._rows)
                if index not in self._readers
                and row.values
                and index not in self._machinery
                and not (row.node and row.node.only_routes)
                and not (row.inputs and row.values[0].kind is Kind.WEIGHT)
                # TensorFlow copies each output of a While, wanted or not.
                and not (
                    row.inputs and self._rows[row.inputs[0].node].inner and "/Identity" in row.id
                )
            ]
        else:
            ends = [index for index, row in enumerate(self._rows) if row.kind == "output"]

        def folded_producers(index: int) -> list[int]:
            row = self._rows[index]
            if row.node and not row.node.is_copy and not row.is_plumbing:
                return []
            kinds = (Kind.SHAPE,) if row.node and not row.node.is_copy else None
            return [
                ref.node
                for ref in row.inputs
                if (value := self._level.value(ref)).is_plumbing
                and (kinds is None or value.kind in kinds)
            ]

        found = reach(ends, folded_producers)
        is_fetched = set() if self._level.has_results else set(ends)
        return {
            index
            for index in found
            if (node := self._rows[index].node) and (index in is_fetched or not node.is_copy)
        }

    def _is_root(self, index: int, row: Row) -> bool:
        if row.kind == "output":
            return self._is_output_drawn(row)
        if row.kind == "input":
            slot = self._level.slots[index] if index < len(self._level.slots) else None
            return bool(slot and slot.role in ("carried", "counter") and not slot.is_bookkeeping)
        if not row.node or row.node.type in op_categories.UNDRAWN or index in self._machinery:
            return False
        is_removed = row.node.change is not None and row.node.change.kind == "removed"
        if is_removed and index not in self._passing:
            return True
        if row.node.type == "Placeholder" and not row.is_plumbing:
            # Pruning a TF1 graph leaves one of these behind for each edge that closes a loop.
            return not row.node.name.startswith("unused_control_flow_input")
        if self._level.has_results:
            return row.has_effect and not row.is_plumbing
        return index in self._unfolded or row.has_effect or index not in self._passing

    def _is_output_drawn(self, row: Row) -> bool:
        if row.port is None or self._level.caller is None:
            return True
        is_used = row.port in self._level.used_outputs
        if not self._level.slots:
            return is_used and not row.values[0].is_plumbing
        slot = self._level.slots[row.port]
        if slot.is_bookkeeping or slot.role in ("read-only", "saved"):
            return False
        if slot.role == "counter":
            # Its step is written on the counter itself, unless the user's code spells it out.
            update = self._level.updates[row.port]
            has_name = bool(self._rows[update].values[0].name)
            return is_used or has_name or self._readers[update] > 1
        return True

    def _follow_controls(self, index: int, row: Row) -> None:
        waits: list[int] = []
        for each in row.controls:
            waits += self._stands_for(each) if each < index else ()
        for source, _ in row.inputs:
            if source in self._waits and source in self._passing:
                waits += self._waits[source]
        if waits:
            self._waits[index] = list(dict.fromkeys(waits))

    def _follow_copies(self, index: int, row: Row) -> None:
        for port, ref in enumerate(row.inputs):
            if not row.inner or row.inner.slots[port].role == "read-only":
                self._origins[Ref(index, port)] = self._origins.get(ref, ref)

    def _stands_for(self, index: int) -> list[int]:
        row = self._rows[index]
        # TensorFlow gathers all of a function's effects in a NoOp; that orders nothing of interest.
        if not row.node or row.node.type in op_categories.UNDRAWN or index in self._machinery:
            return []
        if index in self._passing:
            return self._waits.get(index, [])
        return [index] if row.has_effect or not self._is_only_a_read(row) else []

    def _is_only_a_read(self, row: Row) -> bool:
        return any(self._level.value(ref).kind == Kind.WEIGHT for ref in row.inputs)

    def _drawn_source(self, ref: Ref, reader: Row) -> Ref | None:
        ref = self._origins.get(ref, ref)
        value, level = self._level.value(ref), self._level
        if ref[0] in self._unfolded:
            return ref if value.kind != Kind.WEIGHT or not reader.inner else None
        if value.is_plumbing:
            return None
        if not level.slots:
            return ref
        producer = self._rows[ref.node]
        if value.kind == Kind.SAVED_LIST and not producer.inner:
            return None
        if producer.kind == "input" and ref.node < len(level.slots):
            slot = level.slots[ref.node]
            # What starts empty and is only added to needs no way in.
            if slot.role == "accumulator" and slot.start.is_plumbing and not slot.is_read:
                return None
        return ref

    def _drawn_producers(self, index: int) -> list[int]:
        """Runs once for each drawn row, and notes where its inputs come from."""
        row = self._rows[index]
        sources = self._drawn[index] = []
        producers = [*self._waits.get(index, ())]
        for ref in row.inputs:
            sources.append(source := self._drawn_source(ref, row))
            if source:
                producers.append(source[0])
        return producers

    # How it is drawn

    def _python_names(self) -> dict[int, str]:
        """A name given to a folded Identity belongs to the op behind it."""
        names: dict[int, str] = {}
        for index, row in enumerate(self._rows):
            if row.node and len(row.node.assigned) == 1 and row.node.assigned[0]:
                origin = self._origins.get(Ref(index, 0), Ref(index, 0)).node
                if len(self._rows[origin].values) == 1:
                    names.setdefault(origin, row.node.assigned[0])
        return names

    def _output_row(self, port: int) -> int:
        return len(self._rows) - len(self._level.slots) + port

    def _colour_carried_values(self, items: dict[int, Item]) -> dict[Ref, int]:
        hues: dict[Ref, int] = {}
        slots = enumerate(self._level.slots)
        carried = [port for port, e in slots if e.role == "carried" and not e.is_bookkeeping]
        for hue, port in enumerate(carried, 1):
            output = self._output_row(port)
            items[port], items[output] = (items[each]._replace(hue=hue) for each in (port, output))
            hues[Ref(port, 0)] = hue
            for ref in filter(None, self._drawn[output]):
                hues.setdefault(ref, hue)
        return hues

    def _connect(
        self, index: int, item: Item, hues: dict[Ref, int], stand_ins: list[Item], edges: list[Edge]
    ) -> Item:
        row, drawn = self._rows[index], self._drawn[index]
        if row.kind == "output":
            return self._connect_output(row, drawn, item, hues, stand_ins, edges)
        for position, ref in enumerate(drawn):
            if ref:
                source = self._rows[ref[0]].id
                label = self._level.value(row.inputs[position]).brief_type
                edges.append(
                    Edge(source, ref[1], row.id, position, "data", label, hues.get(ref, 0))
                )
        for waited in self._waits.get(index, ()):
            if all(ref.node != waited for ref in drawn if ref):
                edges.append(Edge(self._rows[waited].id, -1, row.id, -1, "control"))
        return item

    def _connect_output(
        self,
        row: Row,
        drawn: Sequence[Ref | None],
        item: Item,
        hues: dict[Ref, int],
        stand_ins: list[Item],
        edges: list[Edge],
    ) -> Item:
        """Every output waits for every effect, which orders nothing of interest."""
        caller = self._level.caller
        for position, (original, ref) in enumerate(zip(row.inputs, drawn, strict=True)):
            value, target = self._level.value(original), row.id
            is_passed_on = ref is None or self._rows[ref.node].kind == "input"
            if caller and caller.kind == "choice" and is_passed_on:
                # A branch that computes nothing still needs something to show.
                role = caller.bodies[position].role
                target = f"{role}{PATH_SEPARATOR}{row.id}"
                detail = "unchanged" if ref else ""
                stand_in = Item(target, "op", "", value.label, detail, (), "constant", small=True)
                stand_ins.append(stand_in.moved(role))
                edges.append(Edge(target, 0, row.id, 0, label=value.brief_type))
            elif ref is None:
                item = item._replace(notes=(*item.notes, f"= {value.label}"))
            if ref is not None:
                source, hue = self._rows[ref.node].id, hues.get(ref, 0)
                edges.append(Edge(source, ref.port, target, 0, "data", value.brief_type, hue))
        return item

    def _saved_values(self) -> list[Item]:
        """One item stands for all the lists that take values from a loop to its gradient."""
        ports: dict[str, list[int]] = {}
        for port, slot in enumerate(self._level.slots):
            node = self._rows[self._level.updates[port]].node
            if slot.role == "saved" and node:
                ports.setdefault(node.type, []).append(port)
        items = []
        for op_type, saved in ports.items():
            title = counted(len(saved), "saved value")
            if op_type == "TensorListPopBack":
                item = Item("#saved-in", "input", title, notes=("from the forward loop",))
            else:
                item = Item("#saved-out", "output", title, notes=("for the gradient",))
            items.append(item._replace(ports=tuple(saved), small=True))
        return items


def _through_wrappers(item: Item, inner: Subgraph | None) -> Item:
    """A call that only makes another call opens straight to the innermost one."""
    through, titles = [], [item.title]
    while inner and (index := inner.sole_call()) is not None:
        inner = inner.rows[index].inner
        through.append(index)
        if inner and inner.caption not in titles:
            titles[1:] = [inner.caption]
    return item._replace(title=" › ".join(titles), through=tuple(through))
