"""Groups a subgraph's items into boxes by name scope."""

from __future__ import annotations

import itertools
import operator
import os
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram.backward import Backward, forward_loop_name
from graphlens.diagram.items import Diagram, Item
from graphlens.diagram.scope_cycles import ScopePath, remove_cycles
from graphlens.diagram.structure.boxes import Scoped
from graphlens.diagram.training import TrainingParts
from graphlens.diagram.unrolled_steps import Steps
from graphlens.ir.layer_names import unnumbered
from graphlens.ir.model import PATH_SEPARATOR, Node

_DEEPEST_SCOPE = 40
_FEW_OPS = 24
_CATEGORY_RANKS = {"layer": 3, "variable": 2, "activation": 1, "": 0}
# Scopes that TensorFlow opens around the parts of one call. They add no information.
_INTERNAL = ("TensorArray",)


@dataclass(slots=True)
class _Scope:
    path: str = ""
    label: str = ""
    # The path without the part of a training step that it is in.
    plain_path: str = ""
    # Which box of the scope this is, from 0. There are several if the flow leaves and returns.
    piece: int = 0
    # In the order of first appearance, so that the outline follows the flow.
    children: list[_Scope | Item] = field(default_factory=list)
    by_name: dict[tuple[str, int], _Scope] = field(default_factory=dict)

    def add(self, item: Item, path: ScopePath) -> None:
        self.at(path).children.append(item)

    def at(self, path: ScopePath) -> _Scope:
        scope = self
        for step in path:
            scope = scope.by_name.get(step) or scope.new_inner(*step)
        return scope

    def new_inner(self, name: str, piece: int) -> _Scope:
        own = f"{self.path}{name}{f'#{piece}' if piece else ''}/"
        inner = self.by_name[name, piece] = _Scope(own, name, f"{self.plain_path}{name}/", piece)
        self.children.append(inner)
        return inner


def group_by_scope(
    subgraph: Subgraph,
    diagram: Diagram,
    runs: Mapping[str, Steps],
    training: TrainingParts,
    backward: Backward,
) -> tuple[Diagram, dict[str, Scoped]]:
    """Put each item into the box of its name scope, or of its part of a training step.

    Parents come before their children in the result, which also gives the scopes of each box.
    """
    sections = _sections(subgraph)
    roots: dict[str, _Scope] = {}
    ends: dict[str, list[Item]] = {}
    parts: dict[str, dict[str, tuple[Item, _Scope]]] = {}
    sorter = _Sorter(subgraph, training, backward)
    inside_runs: dict[str, list[Item]] = {}
    forward: dict[str, tuple[list[Item], list[ScopePath]]] = defaultdict(lambda: ([], []))
    for item in diagram.items:
        row = subgraph.rows[item.row] if item.row is not None else None
        role = row.section if row else runs[item.id].section if item.steps else item.parent
        if item.kind in ("input", "output") and not (row and row.node and "/" in row.id):
            is_inside = item.kind == "output" and role == "cond"
            ends.setdefault(role if is_inside else "", []).append(item)
            continue
        if role not in roots:
            path = f"{role}{PATH_SEPARATOR}" if role else ""
            roots[role] = _Scope(path, plain_path=path)
        root, member = roots[role], item
        if item.steps:
            member = next(iter(runs[item.id].by_step.values()))[-1]
            names, inside_runs[item.id] = sorter.steps(runs[item.id], root.path)
            scope_path = sorter.path(names, root.path)
        else:
            scope_path = sorter.path_of(item, root.path)
        if member.row is not None and (part := training.parts.get(member.row)):
            own = part, _Scope(f"{part.id}/", plain_path=root.path)
            parts.setdefault(role, {}).setdefault(part.id, own)[1].add(item, scope_path)
        else:
            placed, paths = forward[role]
            placed.append(item)
            paths.append(scope_path)
    run_ends = {end.id: run.box.id for run in runs.values() for end in run.ends}
    for role, (placed, paths) in forward.items():
        remove_cycles(placed, paths, diagram.edges, run_ends)
        placed_well = zip(placed, paths, strict=True)
        for scope_path, neighbours in itertools.groupby(placed_well, operator.itemgetter(1)):
            roots[role].at(scope_path).children += [item for item, _ in neighbours]

    called_layers = _layers_without_outer_box(subgraph)
    outer_ends = ends.pop("", [])
    items = [item for item in outer_ends if item.kind == "input"]
    for role in dict.fromkeys((*sections, *roots)):
        parent = role if role in sections else ""
        if parent:
            items.append(sections[role])
        root = roots.get(role, _Scope())
        sorter.flatten(root if role in parts else _unwrapped(root, called_layers), parent, items)
        for part, scope in parts.get(role, {}).values():
            items.append(part.put_in(parent))
            is_mirror = part.role in ("gradients", "optimizer")
            sorter.flatten(scope if is_mirror else _unwrapped(scope), part.id, items)
        items += (item.put_in(parent) for item in ends.get(role, ()))
    items += [item for item in outer_ends if item.kind == "output"]
    if inside_runs:
        items = [each for item in items for each in (item, *inside_runs.get(item.id, ()))]
    _colour_scopes(items)
    return Diagram(items, diagram.edges), sorter.scopes


class _Sorter:
    """Puts items into a tree of scopes."""

    def __init__(self, subgraph: Subgraph, training: TrainingParts, backward: Backward) -> None:
        self.scopes: dict[str, Scoped] = {}
        self._subgraph, self._training, self._backward = subgraph, training, backward
        self._op_names = {row.id for row in subgraph.rows if row.node}
        self._known: dict[tuple[str, int, int], ScopePath] = {}
        self._by_scope: dict[tuple[str, str], ScopePath] = {}

    def path_of(self, item: Item, prefix: str) -> ScopePath:
        """Return the scopes around an item that get a box."""
        node = None if item.row is None else self._subgraph.rows[item.row].node
        if not node or node.is_gradient or item.row in self._training.parts:
            return self.path(self.names(item), prefix)
        # The other ops of its scope have the same path.
        key = prefix, _full_name(node).rpartition("/")[0]
        if (path := self._by_scope.get(key)) is None:
            path = self._by_scope[key] = self.path(self.names(item), prefix)
        return path

    def names(self, item: Item) -> list[str]:
        """Return the names of the scopes that an item is in."""
        node = None if item.row is None else self._subgraph.rows[item.row].node
        if item.row is not None and (part := self._training.parts.get(item.row)):
            if part.role == "gradients":
                return self._backward.scopes[item.row][:_DEEPEST_SCOPE]
            if part.role == "optimizer":
                return [*filter(None, [self._training.updates.get(item.row)])]
        names = _scope_names(node, self._subgraph.caller) if node else []
        # One op's gradient is only a few ops, so its scope becomes a note and not a box.
        if (
            node
            and node.is_gradient
            and names
            and names[-1].endswith("_grad")
            and item.kind == "op"
        ):
            item.notes = (names.pop(), *item.notes)
        return names

    def path(self, names: list[str], prefix: str) -> ScopePath:
        """Return those of an item's scopes that get a box."""
        if not names:
            return ()
        whole, name = prefix + "/".join(names), names[-1]
        if (path := self._known.get(key := (whole, len(prefix), len(names)))) is None:
            path = self.path(names[:-1], prefix)
            # An op's constants and copies are named under the op: `zeros` and `zeros/packed`.
            if name and whole not in self._op_names and not name.startswith(_INTERNAL):
                path += ((name, 0),)
            self._known[key] = path
        return path

    def steps(self, run: Steps, prefix: str) -> tuple[list[str], list[Item]]:
        """Return the scope that all the ops of an unrolled loop share, and its box's items."""
        named = {step: [(e, self.names(e)) for e in items] for step, items in run.by_step.items()}
        shared = os.path.commonprefix([names for each in named.values() for _, names in each])
        prefix += "".join(f"{name}/" for name in shared)
        items = [end for end in run.ends if end.kind == "input"]
        for step, members in named.items():
            root = _Scope(f"{run.box.id}/{step}/")
            for item, names in members:
                # A few ops read better side by side than in boxes.
                root.add(item, self.path(names[len(shared) :] * (len(members) > _FEW_OPS), prefix))
            self.flatten(_unwrapped(root), run.box.id, items, step)
        return list(shared), items + [end for end in run.ends if end.kind == "output"]

    def flatten(
        self, scope: _Scope, parent: str, items: list[Item], step: int | None = None
    ) -> None:
        """Append the contents of a scope to `items`. A scope with one child becomes a label."""
        for child in scope.children:
            if isinstance(child, Item):
                items.append(child.put_in(parent, step))
                continue
            path, labels, is_continued = child.plain_path, [], child.piece > 0
            while isinstance(child, _Scope) and len(child.children) == 1:
                labels.append(child.label)
                child = child.children[0]
            if isinstance(child, _Scope):
                labels.append(child.label)
                item = Item(child.path, "scope", _joined(labels), "(continued)" * is_continued)
            elif (item := child).kind in ("op", "input"):
                # Some of TensorFlow's functions open a scope with the name of their op's type.
                if labels != [item.label]:
                    item.title, item.assigned = _joined(labels), False
            else:
                item.title = f"{_joined(labels)} · {item.title}"
            items.append(item.put_in(parent, step))
            self.scopes[item.id] = Scoped(tuple(labels), path)
            if isinstance(child, _Scope):
                self.flatten(child, child.path, items)


def _full_name(node: Node) -> str:
    # In the raw diagram of TF1 control flow, an op's name is its path in the rebuilt one.
    return node.tensorflow_name if PATH_SEPARATOR in node.name else node.name


def _scope_names(node: Node, caller: Node | None) -> list[str]:
    names = _full_name(node).split("/")[:-1]
    # A gradient loop repeats the forward loop's whole name in its own.
    if forward := forward_loop_name(node):
        names = names[: -len(forward)]
    # Its sums lie outside every scope, so boxes there would only cut the flow into pieces.
    if caller and caller.kind == "loop" and caller.is_gradient:
        names = [name for name in names[-1:] if name.endswith("_grad")]
    return names[:_DEEPEST_SCOPE]


def _sections(subgraph: Subgraph) -> dict[str, Item]:
    """Return a box for each body, unless the body is the only content."""
    caller = subgraph.caller
    if caller is None or (len(caller.bodies) == 1 and caller.kind != "choice"):
        return {}
    if caller.kind == "loop":
        return {"cond": Item("cond", "section", "condition", small=True)}
    return {body.role: Item(body.role, "section", body.role) for body in caller.bodies}


def _layers_without_outer_box(subgraph: Subgraph) -> set[str]:
    """Return the names of the inner layers that a call's body must draw a box for.

    A call's box is named after its function. It does not say which layer the function runs.
    """
    caller = subgraph.caller
    if caller is None or caller.kind != "call" or caller.is_gradient:
        return set()
    models = (each for each in subgraph.layers if not each.is_optimizer)
    inner = (layer for model in models for layer in model.flattened() if layer is not model)
    return {each.name for each in inner if not each.is_container} - {*caller.name.split("/")}


def _unwrapped(scope: _Scope, layers: Container[str] = ()) -> _Scope:
    """Skip the scopes that hold all of the content, but keep the scope of any of `layers`."""
    while len(scope.children) == 1 and isinstance(inner := scope.children[0], _Scope):
        if inner.label in layers or unnumbered(inner.label) in layers:
            break
        scope = inner
    return scope


def _colour_scopes(items: Sequence[Item]) -> None:
    """Give each scope the colour of its most important op, for when it is closed."""
    inside: dict[str, str] = {}
    for item in reversed(items):
        if item.kind == "scope":
            item.category = inside.get(item.id, "")
        rank = _CATEGORY_RANKS.get(item.category)
        if rank and rank > _CATEGORY_RANKS[inside.get(item.parent, "")]:
            inside[item.parent] = item.category


def _joined(labels: list[str]) -> str:
    return "/".join(labels if len(labels) < 4 else [labels[0], "…", labels[-1]])
