"""Links gradient ops to their forward ops, and simplifies the edges between the two passes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.analysis.training import GRADIENT_SCOPE
from graphlens.diagram.items import Diagram, Edge, Item
from graphlens.diagram.training import TrainingParts
from graphlens.ir.model import Node, Ref

_GRADIENT_PREFIX = re.compile(f"(.*?/)??{GRADIENT_SCOPE.pattern}")
_MOST_NOTES = 3
_JOINED_AS_WHOLE = ("gradients", "optimizer", "metrics")


def forward_loop_name(node: Node) -> list[str]:
    """Return the name scopes of a gradient loop's forward loop, or [] for any other op.

    These are `a` and `while` for the gradient loop `gradient_tape/a/while/a/while_grad`.
    """
    if node.kind != "loop" or not node.is_gradient:
        return []
    parts = node.name.removesuffix("_grad").split("/")
    lengths = range(len(parts) // 2, 0, -1)
    return next((parts[-n:] for n in lengths if parts[-2 * n : -n] == parts[-n:]), [])


class Backward:
    """Finds the forward op and the forward scope that each gradient op belongs to.

    TensorFlow names a gradient op after its forward op, but leaves its sums outside any scope.
    """

    def __init__(self, subgraph: Subgraph, training: TrainingParts) -> None:
        self._subgraph = subgraph
        # The forward op that each gradient op comes from, and the forward scopes that it mirrors.
        self.origins: dict[int, int] = {}
        self.scopes: dict[int, list[str]] = {}
        own = [i for i, part in training.parts.items() if part.role == "gradients"]
        if not own:
            return
        nodes = {index: row.node for index, row in enumerate(subgraph.rows) if row.node}
        self._forward = {node.name: i for i, node in nodes.items() if not node.is_gradient}
        for index in own:
            self._read_name(index, nodes[index])
        # A gradient starts at the loss, whose own ops may be in no scope.
        losses = {index for index, part in training.parts.items() if part.role == "loss"}
        others = {nodes[i].name.partition("/")[0] for i in set(self._forward.values()) - losses}
        only_loss = {nodes[index].name.partition("/")[0] for index in losses} - others
        for index, scopes in self.scopes.items():
            if self.origins.get(index) in losses or only_loss.intersection(scopes[:1]):
                self.scopes[index] = ["loss"]
        self._place_the_rest(sorted(own), training)

    def _read_name(self, index: int, node: Node) -> None:
        root = _GRADIENT_PREFIX.match(node.name)
        parts = node.name[root.end() :].split("/")[:-1] if root else []
        if loop := forward_loop_name(node):
            parts = loop
        parts = [re.sub(r"_grad(_\d+)?$", "", part) for part in parts]
        for length in range(len(parts), 0, -1):
            if (origin := self._forward.get("/".join(parts[:length]))) is not None:
                self.origins[index] = origin
                parts = parts[: length - 1]
                break
        if parts or index in self.origins:
            self.scopes[index] = parts

    def _place_the_rest(self, own: Sequence[int], training: TrainingParts) -> None:
        """Put each sum with the first op that reads it, or else with the last that feeds it."""
        rows = self._subgraph.rows
        read_in: dict[int, list[str]] = {}
        has_loss = any(part.role == "loss" for part in training.parts.values())
        first = next((index for index in own if index in self.scopes), -1)
        for index in reversed(own):
            if index < first and has_loss:
                self.scopes[index] = ["loss"]
            elif index not in self.scopes and index in read_in:
                self.scopes[index] = read_in[index]
            if index in self.scopes:
                read_in |= {ref.node: self.scopes[index] for ref in rows[index].inputs}
        for index in own:
            if index not in self.scopes:
                fed = [ref.node for ref in rows[index].inputs if ref.node in self.scopes]
                self.scopes[index] = self.scopes[max(fed)] if fed else []

    def with_partners(self, diagram: Diagram) -> Diagram:
        """Link each gradient op to its forward op, and a loop or a branch to its gradient."""
        if not self.origins:
            return diagram
        rows = self._subgraph.rows
        pairs = self.origins | {
            origin: index
            for index, origin in self.origins.items()
            if rows[index].inner and rows[origin].inner
        }
        for item in diagram.items:
            if item.row in pairs:
                item.partner = rows[pairs[item.row]].id
        return diagram


def simplify_gradient_edges(subgraph: Subgraph, diagram: Diagram) -> Diagram:
    """Make edges into and out of the gradients join whole parts, not the ops inside them."""
    if not any(item.role in _JOINED_AS_WHOLE for item in diagram.items):
        return diagram
    items = {item.id: item for item in diagram.items}
    top_boxes: dict[str, Item] = {}
    for item in diagram.items:
        is_top = not item.parent or items[item.parent].kind == "section"
        top_boxes[item.id] = item if is_top else top_boxes[item.parent]
    fed_back = {top_boxes[e.source].id for e in diagram.edges if top_boxes[e.target].role == "loss"}
    loss = next((item for item in diagram.items if item.role == "loss"), None)
    after_loss = [i.id for i in diagram.items if i.role == "gradients" and i.id not in fed_back]
    edges = [Edge(loss.id, 0, each, 0) for each in after_loss] if loss else []
    ordered = {edge.target for edge in edges}
    # A number for each tensor, so that the tensors that leave one box stay distinct.
    numbers: dict[tuple[str, int], int] = {}
    for edge in diagram.edges:
        number = numbers.setdefault((edge.source, edge.output), len(numbers))
        source, target = top_boxes[edge.source], top_boxes[edge.target]
        if source is target or not (
            source.role in _JOINED_AS_WHOLE or target.role in _JOINED_AS_WHOLE
        ):
            edges.append(edge)
        elif edge.kind == "control":
            continue
        elif target.role == "gradients":
            _note_saved(subgraph, items[edge.source], items[edge.target], edge)
            port = edge.output if source.id == edge.source else number
            if target.id not in ordered:
                edges.append(Edge(source.id, port, target.id, 0))
            elif source.role != "loss":
                edges.append(Edge(source.id, port, target.id, 0, "saved"))
        elif source.role == "gradients" and target.role == "optimizer":
            edges.append(Edge(source.id, number, target.id, 0, "data", edge.label))
        else:
            edges.append(edge)
    return Diagram(diagram.items, list(dict.fromkeys(edges)))


def _note_saved(subgraph: Subgraph, source: Item, target: Item, edge: Edge) -> None:
    if target.kind == "op" and source.row is not None and len(target.notes) < _MOST_NOTES:
        note = f"saved {subgraph.value(Ref(source.row, edge.output)).label.rpartition('/')[2]}"
        target.notes = tuple(dict.fromkeys((*target.notes, note)))
