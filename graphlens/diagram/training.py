"""Draws a box for each part of a training step: model, loss, gradients, optimizer and metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from graphlens.analysis.subgraphs.subgraph import Row, Subgraph
from graphlens.analysis.subgraphs.tensors import Kind
from graphlens.analysis.training import StepOps, weights_read
from graphlens.diagram.items import Item, Role
from graphlens.formatting import counted
from graphlens.ir.model import PATH_SEPARATOR
from graphlens.ir.order import reachable_from


def _weights_written(row: Row) -> set[str]:
    """Return the variables that an op writes, itself or in its bodies."""
    if not row.has_effect:
        return set()
    if row.inner:
        return {name for each in row.inner.rows for name in _weights_written(each)}
    return {each.name for each in row.incoming[:1] if each.kind is Kind.WEIGHT}


class TrainingParts:
    """Assigns the ops of one subgraph to the parts of a training step.

    It is empty for a subgraph that has no gradient, loss, optimizer or metric.
    """

    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph, self._rows, self._producers = subgraph, subgraph.rows, subgraph.producers
        # The box of each op that does not belong to the model.
        self.parts: dict[int, Item] = {}
        # The weight whose update an op of the optimizer belongs to.
        self.updates: dict[int, str] = {}
        # The last op of each loss that nothing reads: a gradient starts from ones, not from it.
        self.unread_losses: list[int] = []
        step = self._step = StepOps(subgraph)
        self._nodes, self._consumers, self._model = step.nodes, step.consumers, step.model
        if step.nodes:
            self._add_gradients(step.gradients)
            losses = self._add_losses()
            self._add_optimizers(step.trained(losses))
            self._add_metrics()

    def _box(self, role: Role, first: int, title: str = "", detail: str = "") -> Item:
        section = self._rows[first].section
        number = len({each.id for each in self.parts.values() if each.role == role})
        own = f"{section and section + PATH_SEPARATOR}#{role}{number or ''}"
        return Item(own, "scope", title or role, detail=detail, role=role)

    def _put(self, indexes: Iterable[int], role: Role, title: str = "", detail: str = "") -> None:
        sections: dict[str, list[int]] = {}
        for index in indexes:
            sections.setdefault(self._rows[index].section, []).append(index)
        for members in sections.values():
            self.parts |= dict.fromkeys(members, self._box(role, members[0], title, detail))

    def _by_line(self, indexes: Iterable[int]) -> list[list[int]]:
        """Group ops by the user's line that made them.

        The ops of a custom gradient function join the group that feeds them.
        """
        lines: dict[object, list[int]] = {}
        group_of: dict[int, list[int]] = {}
        for index in indexes:
            line = self._nodes[index].user_source
            fed = (group_of[each] for each in self._producers(index) if each in group_of)
            if line not in lines and not self._rows[index].is_plumbing:
                lines[line] = next(fed, [])
            if line in lines:
                group_of[index] = lines[line]
                lines[line].append(index)
        return list({id(each): each for each in lines.values()}.values())

    def _with_plumbing(self, members: list[int], belongs: Callable[[int], bool]) -> list[int]:
        def producers(index: int) -> list[int]:
            free = (e for e in self._producers(index) if e in self._nodes and e not in self.parts)
            return [each for each in free if self._rows[each].is_plumbing and belongs(each)]

        return sorted(reachable_from(members, producers))

    def _add_gradients(self, gradients: list[int]) -> None:
        for members in self._by_line(gradients):
            whole = self._with_plumbing(members, lambda index: self._nodes[index].is_gradient)
            self._put(whole, "gradients")

    def _add_losses(self) -> set[int]:
        """Make a box for Keras's losses and the user's lines that compute a loss.

        Return the ops that lead from the model to a loss, whether they got a box or not.
        """
        step, nodes = self._step, self._nodes
        if not (step.model or step.losses):
            return set()
        lines = {nodes[index].user_source for index in step.losses if self._is_user_op(index)}
        found = {i for i in step.forward if self._is_user_op(i) and nodes[i].user_source in lines}
        found |= {i for i, node in nodes.items() if node.training_role == "loss"}
        found = {i for i in found if i not in self._model and i not in self.parts}
        found = self._with_earlier_lines(found)
        ends = {*found, *step.losses}
        self.unread_losses = [
            index
            for index in sorted(ends)
            if self._rows[index].is_dead and not self._consumers(index) and step.may_be_loss(index)
        ]
        # What lies between two pieces of the loss is a piece of it.
        found |= reachable_from(found, self._consumers) & reachable_from(found, self._producers)
        self._put(sorted(found - self.parts.keys()), "loss")
        return ends

    def _with_earlier_lines(self, found: set[int]) -> set[int]:
        """Add the user's earlier lines outside the model, such as a loss for each example."""
        model = [self._nodes[index] for index in self._model if index in self._nodes]
        lines = {node.call_source for node in model}
        scopes = {node.name.partition("/")[0] for node in model}

        def belongs(index: int) -> bool:
            node = self._nodes.get(index)
            if not node or not node.inputs or index in self.parts or not self._is_user_op(index):
                return False
            return node.user_source not in lines and node.name.partition("/")[0] not in scopes

        return reachable_from(found, lambda index: filter(belongs, self._producers(index)))

    def _is_user_op(self, index: int) -> bool:
        node = self._nodes[index]
        return node.user_source is not None and node.library_source is None

    def _add_optimizers(self, trained: set[str]) -> None:
        """Make a box for each Keras optimizer, or else for the ops that apply a gradient."""
        free = [i for i in self._nodes if i not in self.parts and i not in self._model]
        own = [index for index in free if self._nodes[index].training_role == "optimizer"]
        after = {
            i for i in free if i in self._step.after_gradients and not self._nodes[i].training_role
        }
        writes = [i for i in after if self._rows[i].has_effect and weights_read(self._rows[i])]
        for members in self._by_line(own) or [sorted(writes)] * bool(writes):
            leading = reachable_from(
                members,
                lambda i: [e for e in self._producers(i) if e in after and e not in self.parts],
            )
            members = sorted(leading)
            updated = self._sort_by_weight(members, trained)
            count = counted(updated, "weight") if updated else ""
            self._put(members, "optimizer", self._optimizer_name(members), count)

    def _optimizer_name(self, members: list[int]) -> str:
        read = {each for index in members for each in weights_read(self._rows[index])}
        for layer in self._subgraph.layers:
            if layer.is_optimizer and not read.isdisjoint(each.path for each in layer.weights):
                is_plain = layer.title in ("optimizer", "opt", layer.name)
                return layer.class_name if is_plain else f"{layer.title}: {layer.class_name}"
        return (
            "optimizer" if any(self._nodes[index].training_role for index in members) else "updates"
        )

    def _sort_by_weight(self, members: list[int], trained: set[str]) -> int:
        """Record which weight each op updates, and return the number of weights.

        An optimizer handles one weight at a time, and writes the weight last.
        """
        inside, current, written = set(members), "", set()
        for index in reversed(members):
            targets = trained & _weights_written(self._rows[index])
            written |= targets
            if targets:
                # A branch can update all the weights, as under loss scaling.
                current = min(targets) if len(targets) == 1 else ""
            readers = {self.updates.get(each) for each in self._consumers(index) if each in inside}
            if current and not readers - {current}:
                self.updates[index] = current
        return len(written)

    def _add_metrics(self) -> None:
        free = (i for i in self._nodes if i not in self.parts and i not in self._model)
        found = {index for index in free if self._nodes[index].training_role == "metrics"}
        if self._model and found:
            found |= reachable_from(found, self._consumers) & reachable_from(found, self._producers)
            self._put(sorted(found - self.parts.keys()), "metrics")
