"""Chooses what to draw of a subgraph: every op, or only the ops that compute data."""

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
from graphlens.ir.order import reachable_from


def every_op(subgraph: Subgraph) -> Diagram:
    """Return a diagram with a box for every row."""
    rows, items, edges = subgraph.rows, [], []
    for index, row in enumerate(rows):
        if node := row.node:
            name = node.assigned[0] if len(node.assigned) == 1 else ""
            items.append(op_box(subgraph, index, node, name, False))
        else:
            items.append(end_box(subgraph, index))
        for position, ref in enumerate(row.inputs):
            label = subgraph.value(ref).brief_type
            edges.append(Edge(rows[ref[0]].id, ref[1], row.id, position, "data", label))
        for each in row.controls:
            edges.append(Edge(rows[each].id, -1, row.id, -1, "control"))
    for port, loop_var in enumerate(subgraph.loop_vars):
        if loop_var.role != "read-only":
            edges.append(Edge(f"#out{port}", 0, f"#in{port}", 0, "back"))
    return Diagram(items, edges)


def folded(subgraph: Subgraph, also: Sequence[int]) -> Diagram:
    """Return a diagram in which plumbing is folded into the ops that read it.

    `also` has rows to draw although they are dead.
    """
    return _Folding(subgraph).diagram(also)


class _Folding:
    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph
        self._rows = subgraph.rows
        self._readers = collections.Counter([ref[0] for row in subgraph.rows for ref in row.inputs])
        self._saver_ops = set() if subgraph.has_results else find_saver_ops(subgraph)
        self._unfolded = self._plumbing_in_results()
        self._copies = {i for i, row in enumerate(subgraph.rows) if row.is_copy} - self._unfolded
        # The rows that only pass a value on, or that make plumbing.
        self._passing = self._copies | (
            {index for index, row in enumerate(subgraph.rows) if row.is_plumbing} - self._unfolded
        )
        # For each drawn row and each of its inputs, the drawn output that it comes from.
        self._drawn: dict[int, list[Ref | None]] = {}
        # For each output that only passes a value on, the output that it came from.
        self._origins: dict[Ref, Ref] = {}
        # The drawn rows that a row waits for, directly or through rows that only pass on.
        self._waits: dict[int, list[int]] = {}
        for index, row in enumerate(subgraph.rows):
            if row.controls or self._waits:
                self._follow_controls(index, row)
            if index in self._copies or (row.inner and row.inner.loop_vars):
                self._follow_copies(index, row)

    def diagram(self, also: Sequence[int]) -> Diagram:
        roots = [index for index, row in enumerate(self._rows) if self._is_root(index, row)]
        drawn = sorted(reachable_from([*roots, *also], self._drawn_producers))
        names = self._python_names()
        items = {
            index: op_box(self._subgraph, index, node, names.get(index, ""))
            if (node := self._rows[index].node)
            else end_box(self._subgraph, index)
            for index in drawn
        }
        hues = self._colour_carried_values(items)
        placeholders: list[Item] = []
        edges: list[Edge] = []
        for index in drawn:
            row = self._rows[index]
            if row.kind == "output":
                self._connect_output(index, items[index], hues, placeholders, edges)
            else:
                self._connect(index, hues, edges)
            if row.inner:
                _open_through_wrappers(items[index], row.inner)
        for port in range(len(self._subgraph.loop_vars)):
            if port in items and self._output_row(port) in items:
                hue = items[port].hue
                edges.append(Edge(f"#out{port}", 0, f"#in{port}", 0, "back", hue=hue))
        return Diagram([*items.values(), *placeholders, *self._saved_values()], edges)

    # What is drawn

    def _plumbing_in_results(self) -> set[int]:
        """Return the shapes and constants that are drawn because the graph returns them."""
        if self._subgraph.caller:
            return set()
        if not self._subgraph.has_results:
            ends = [
                index
                for index, row in enumerate(self._rows)
                if index not in self._readers
                and row.values
                and index not in self._saver_ops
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
                if (value := self._subgraph.value(ref)).is_plumbing
                and (kinds is None or value.kind in kinds)
            ]

        found = reachable_from(ends, folded_producers)
        is_fetched = set() if self._subgraph.has_results else set(ends)
        return {
            index
            for index in found
            if (node := self._rows[index].node) and (index in is_fetched or not node.is_copy)
        }

    def _is_root(self, index: int, row: Row) -> bool:
        if row.kind == "output":
            return self._is_output_drawn(row)
        if row.kind == "input":
            loop_var = (
                self._subgraph.loop_vars[index] if index < len(self._subgraph.loop_vars) else None
            )
            return bool(
                loop_var and loop_var.role in ("carried", "counter") and not loop_var.is_bookkeeping
            )
        if not row.node or row.node.type in op_categories.UNDRAWN or index in self._saver_ops:
            return False
        is_removed = row.node.change is not None and row.node.change.kind == "removed"
        if is_removed and index not in self._passing:
            return True
        if row.node.type == "Placeholder" and not row.is_plumbing:
            # Pruning a TF1 graph leaves one of these behind for each edge that closes a loop.
            return not row.node.name.startswith("unused_control_flow_input")
        if self._subgraph.has_results:
            return row.has_effect and not row.is_plumbing
        return index in self._unfolded or row.has_effect or index not in self._passing

    def _is_output_drawn(self, row: Row) -> bool:
        if row.port is None or self._subgraph.caller is None:
            return True
        is_used = row.port in self._subgraph.used_outputs
        if not self._subgraph.loop_vars:
            return is_used and not row.values[0].is_plumbing
        loop_var = self._subgraph.loop_vars[row.port]
        if loop_var.is_bookkeeping or loop_var.role in ("read-only", "saved"):
            return False
        if loop_var.role == "counter":
            # Its step is written on the counter itself, unless the user's code uses the result.
            update = self._subgraph.updates[row.port]
            has_name = bool(self._rows[update].values[0].name)
            return is_used or has_name or self._readers[update] > 1
        return True

    def _follow_controls(self, index: int, row: Row) -> None:
        waits: list[int] = []
        for each in row.controls:
            waits += self._drawn_controls(each) if each < index else ()
        for source, _ in row.inputs:
            if source in self._waits and source in self._passing:
                waits += self._waits[source]
        if waits:
            self._waits[index] = list(dict.fromkeys(waits))

    def _follow_copies(self, index: int, row: Row) -> None:
        for port, ref in enumerate(row.inputs):
            if not row.inner or row.inner.loop_vars[port].role == "read-only":
                self._origins[Ref(index, port)] = self._origins.get(ref, ref)

    def _drawn_controls(self, index: int) -> list[int]:
        row = self._rows[index]
        # TensorFlow makes a NoOp wait for all of a function's effects, which is not worth an edge.
        if not row.node or row.node.type in op_categories.UNDRAWN or index in self._saver_ops:
            return []
        if index in self._passing:
            return self._waits.get(index, [])
        return [index] if row.has_effect or not self._is_only_a_read(row) else []

    def _is_only_a_read(self, row: Row) -> bool:
        return any(self._subgraph.value(ref).kind == Kind.WEIGHT for ref in row.inputs)

    def _drawn_source(self, ref: Ref, reader: Row) -> Ref | None:
        ref = self._origins.get(ref, ref)
        value, subgraph = self._subgraph.value(ref), self._subgraph
        if ref[0] in self._unfolded:
            return ref if value.kind != Kind.WEIGHT or not reader.inner else None
        if value.is_plumbing:
            return None
        if not subgraph.loop_vars:
            return ref
        producer = self._rows[ref.node]
        if value.kind == Kind.SAVED_LIST and not producer.inner:
            return None
        if producer.kind == "input" and ref.node < len(subgraph.loop_vars):
            loop_var = subgraph.loop_vars[ref.node]
            # An accumulator that starts empty and is only added to needs no input box.
            if (
                loop_var.role == "accumulator"
                and loop_var.start.is_plumbing
                and not loop_var.is_read
            ):
                return None
        return ref

    def _drawn_producers(self, index: int) -> list[int]:
        """Return the drawn rows that a row depends on, and record them. It runs once per row."""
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
        """Return each row's Python variable. The name of a folded Identity goes to its source."""
        names: dict[int, str] = {}
        for index, row in enumerate(self._rows):
            if row.node and len(row.node.assigned) == 1 and row.node.assigned[0]:
                origin = self._origins.get(Ref(index, 0), Ref(index, 0)).node
                if len(self._rows[origin].values) == 1:
                    names.setdefault(origin, row.node.assigned[0])
        return names

    def _output_row(self, port: int) -> int:
        return len(self._rows) - len(self._subgraph.loop_vars) + port

    def _colour_carried_values(self, items: dict[int, Item]) -> dict[Ref, int]:
        hues: dict[Ref, int] = {}
        loop_vars = enumerate(self._subgraph.loop_vars)
        carried = [port for port, e in loop_vars if e.role == "carried" and not e.is_bookkeeping]
        for hue, port in enumerate(carried, 1):
            output = self._output_row(port)
            items[port].hue = items[output].hue = hue
            hues[Ref(port, 0)] = hue
            for ref in filter(None, self._drawn[output]):
                hues.setdefault(ref, hue)
        return hues

    def _connect(self, index: int, hues: dict[Ref, int], edges: list[Edge]) -> None:
        row, drawn = self._rows[index], self._drawn[index]
        for position, ref in enumerate(drawn):
            if ref:
                source = self._rows[ref[0]].id
                label = row.incoming[position].brief_type
                edges.append(
                    Edge(source, ref[1], row.id, position, "data", label, hues.get(ref, 0))
                )
        for waited in self._waits.get(index, ()):
            if all(ref.node != waited for ref in drawn if ref):
                edges.append(Edge(self._rows[waited].id, -1, row.id, -1, "control"))

    def _connect_output(
        self,
        index: int,
        item: Item,
        hues: dict[Ref, int],
        placeholders: list[Item],
        edges: list[Edge],
    ) -> None:
        """Add the data edges into an output.

        Its control edges are left out, because every output waits for every effect.
        """
        row, drawn, caller = self._rows[index], self._drawn[index], self._subgraph.caller
        for position, (original, ref) in enumerate(zip(row.inputs, drawn, strict=True)):
            value, target = self._subgraph.value(original), row.id
            is_passed_on = ref is None or self._rows[ref.node].kind == "input"
            if caller and caller.kind == "choice" and is_passed_on:
                # A branch that computes nothing still needs something to show.
                role = caller.bodies[position].role
                target = f"{role}{PATH_SEPARATOR}{row.id}"
                detail = "unchanged" if ref else ""
                placeholder = Item(
                    target, "op", "", value.label, detail, (), "constant", small=True
                )
                placeholders.append(placeholder.put_in(role))
                edges.append(Edge(target, 0, row.id, 0, label=value.brief_type))
            elif ref is None:
                item.notes += (f"= {value.label}",)
            if ref is not None:
                source, hue = self._rows[ref.node].id, hues.get(ref, 0)
                edges.append(Edge(source, ref.port, target, 0, "data", value.brief_type, hue))

    def _saved_values(self) -> list[Item]:
        """Return one item for all the lists that take values from a loop to its gradient."""
        ports: dict[str, list[int]] = {}
        for port, loop_var in enumerate(self._subgraph.loop_vars):
            node = self._rows[self._subgraph.updates[port]].node
            if loop_var.role == "saved" and node:
                ports.setdefault(node.type, []).append(port)
        items = []
        for op_type, saved in ports.items():
            title = counted(len(saved), "saved value")
            if op_type == "TensorListPopBack":
                item = Item("#saved-in", "input", title, notes=("from the forward loop",))
            else:
                item = Item("#saved-out", "output", title, notes=("for the gradient",))
            item.ports, item.small = tuple(saved), True
            items.append(item)
        return items


def _open_through_wrappers(item: Item, inner: Subgraph | None) -> None:
    """Make a call that only makes another call open straight to the innermost one."""
    through, titles = [], [item.title]
    while inner and (index := inner.sole_call()) is not None:
        inner = inner.rows[index].inner
        through.append(index)
        if inner and inner.caption not in titles:
            titles[1:] = [inner.caption]
    item.title, item.through = " › ".join(titles), tuple(through)
