"""Turns the outermost Switch and Merge conditionals of a function into Ifs."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import NamedTuple

from graphlens.graphdef.tf1_control_flow.builder import FunctionBuilder
from graphlens.ir.constants import UNKNOWN_TYPE, Constant
from graphlens.ir.model import Body, Function, Node, Ref
from graphlens.ir.op_categories import MERGES, SWITCHES

# A Switch gives its value on port 1 if the predicate is true.
_ROLES = {1: "then", 0: "else"}


class _BranchCondition(NamedTuple):
    """What must hold for a value to be computed."""

    predicate: Ref
    port: int


@dataclass(slots=True)
class _Region:
    predicate: Ref
    switches: list[int] = field(default_factory=list)
    # For each op in a branch, the Switch port of that branch.
    members: dict[int, int] = field(default_factory=dict)
    # For each Merge, the value that it takes from the else branch and from the then branch.
    merges: dict[int, tuple[Ref, Ref]] = field(default_factory=dict)


def with_branches(function: Function, functions: list[Function]) -> Function:
    """Return the function with If ops, and append their branches to `functions`.

    The branches may hold conditionals of their own.
    """
    builder = FunctionBuilder(function, functions)
    regions = [
        part
        for region in _regions(builder)
        for part in _stages(function, region)
        if part.members or part.merges
    ]
    if not regions:
        return function
    region_of = {
        i: n for n, region in enumerate(regions) for i in (*region.members, *region.merges)
    }
    # A gradient reads values from inside the forward branch.
    exported: list[dict[Ref, None]] = [{} for _ in regions]
    read = [(ref, index) for index, node in enumerate(function.nodes) for ref in node.inputs]
    for ref, reader in (*read, *((ref, -1) for ref in function.results or ())):
        number = region_of.get(ref.node)
        is_inside = number is not None and ref.node in regions[number].members
        if number is not None and is_inside and region_of.get(reader) != number:
            exported[number][ref] = None
    for index in {each for region in regions for each in region.switches}:
        builder.route(index, builder.nodes[index].inputs[0], builder.nodes[index].inputs[0])
    outputs: dict[Ref, Ref] = {}
    owners: dict[int, int] = {}
    kept = []
    for region, extra in zip(regions, exported, strict=True):
        choice = _build(builder, region, list(extra))
        outputs |= {ref: Ref(choice, port) for port, ref in enumerate(extra, len(region.merges))}
        owners |= dict.fromkeys(region.members, choice)
        kept.append(choice)
    outside = (index for index in range(len(function.nodes)) if index not in owners)
    return builder.finished([*outside, *kept], outputs, owners)


def _regions(builder: FunctionBuilder) -> list[_Region]:
    regions: dict[Ref, _Region] = {}
    guards: dict[int, _BranchCondition] = {}
    entries: dict[int, Ref] = {}
    predicates = _predicates(builder)

    def guard_of(ref: Ref) -> _BranchCondition | None:
        if ref.node in entries:
            return _BranchCondition(entries[ref.node], min(ref.port, 1))
        return guards.get(ref.node)

    for index, node in enumerate(builder.nodes):
        # A ControlTrigger fires whether or not its inputs ran.
        if (not entries and index not in predicates) or node.type == "ControlTrigger":
            continue
        found = [guard_of(ref) for ref in node.inputs]
        if node.type in MERGES and not node.only_routes and len(set(found)) > 1:
            one, other = found[0], found[-1]
            if len(found) == 2 and one and other and one.predicate == other.predicate:
                first, second = node.inputs
                regions[one.predicate].merges[index] = (
                    (second, first) if one.port else (first, second)
                )
            continue
        guard = next(filter(None, (*found, *map(guards.get, node.controls))), None)
        if guard:
            guards[index] = guard
            regions[guard.predicate].members[index] = guard.port
            if predicates.get(index) == guard.predicate:
                # A gradient switches again on what the branch has settled already.
                builder.route(index, node.inputs[0], node.inputs[0])
        elif index in predicates:
            predicate = entries[index] = predicates[index]
            regions.setdefault(predicate, _Region(predicate)).switches.append(index)
    return list(regions.values())


def _predicates(builder: FunctionBuilder) -> dict[int, Ref]:
    """Map each Switch to a value that identifies its conditional.

    TensorFlow copies the predicate to a `pred_id` for each conditional, and every Switch but the
    first reads that copy. The first feeds the pivots, which are named beside the copy.
    """
    by_name = {node.name: index for index, node in enumerate(builder.nodes)}
    found = {}
    for index, node in enumerate(builder.nodes):
        if node.type in SWITCHES and len(node.inputs) == 2 and not node.only_routes:
            given = node.inputs[1]
            copy = by_name.get(node.name.removesuffix("Switch") + "pred_id")
            if copy is not None and builder.nodes[copy].inputs == (given,):
                found[index] = Ref(copy, 0)
            elif builder.nodes[given.node].name.endswith("pred_id"):
                found[index] = given
            elif builder.nodes[builder.origin(given).node].type != "LoopCond":
                found[index] = builder.origin(given)
    return found


def _stages(function: Function, region: _Region) -> list[_Region]:
    """Split a region whose predicate is used again after its own Merge, as a gradient does."""
    own = [*region.switches, *region.members, *region.merges]
    inside = region.members.keys() | region.merges.keys()
    stage: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    for index in range(min(own), max(own) + 1):
        node = function.nodes[index]
        before = [
            each for each in (*(r.node for r in node.inputs), *node.controls) if each in stage
        ]
        leaves = [e in region.merges or (e in inside and index not in inside) for e in before]
        stage[index] = max(map(operator.add, map(stage.get, before), leaves), default=0)
        for each in before:
            readers.setdefault(each, []).append(index)
    # The shapes and zeros of a gradient could run early, but belong with their readers.
    for index in reversed(region.members):
        later = [stage[each] - (each not in inside) for each in readers.get(index, ())]
        if later and function.nodes[index].is_gradient:
            stage[index] = max(stage[index], min(later))
    parts = {each: _Region(region.predicate) for each in sorted({stage[i] for i in own})}
    for index, port in region.members.items():
        parts[stage[index]].members[index] = port
    for index, values in region.merges.items():
        parts[stage[index]].merges[index] = values
    for part in parts.values():
        read = {ref.node for i in (*part.members, *part.merges) for ref in function.nodes[i].inputs}
        part.switches = [each for each in region.switches if each in read]
    return list(parts.values())


def _build(builder: FunctionBuilder, region: _Region, exported: list[Ref]) -> int:
    nodes, members = builder.nodes, region.members
    first = nodes[next(iter(region.merges or members))]
    name = _name(builder, first, nodes[region.predicate.node])
    inputs: list[Ref] = []
    parameter_of: dict[Ref, int] = {}
    by_value: dict[Ref, int] = {}
    switches = set(region.switches)
    read = [ref for index in members for ref in nodes[index].inputs]
    for ref in (*read, *(ref for values in region.merges.values() for ref in values)):
        if ref.node not in members and ref not in parameter_of:
            # Each op that reads an outside value has a Switch of its own.
            value = nodes[ref.node].inputs[0] if ref.node in switches else ref
            parameter_of[ref] = by_value.setdefault(value, len(inputs))
            if parameter_of[ref] == len(inputs):
                inputs.append(ref)
    types = [builder.type_of(ref) for ref in inputs]
    bodies = []
    for port, role in _ROLES.items():
        own = [index for index, branch in members.items() if branch == port]
        results = [values[port] for values in region.merges.values()] + exported
        read = [ref for index in own for ref in nodes[index].inputs] + results
        # What only the other branch computes has no value in this one.
        if absent := {ref for ref in read if members.get(ref.node, port) != port}:
            stand_in = builder.free_name(f"{name}/no_value")
            nothing = Constant(UNKNOWN_TYPE, stands_for="no value")
            own.append(builder.add(Node(stand_in, stand_in, "FakeParam", constant=nothing)))
            none = Ref(own[-1], 0)
            results = [none if ref in absent else ref for ref in results]
            for index in own:
                kept = tuple(none if ref in absent else ref for ref in nodes[index].inputs)
                nodes[index] = nodes[index].replaced(inputs=kept)
        number = builder.body(name, own, types, parameter_of, results)
        bodies.append(Body(role, number, tuple(range(1, len(inputs) + 1))))
    waits = {each for index in members for each in nodes[index].controls if each not in members}
    choice = builder.add(
        Node(
            name,
            name,
            "If",
            inputs=(region.predicate, *inputs),
            controls=tuple(sorted(waits | switches - {ref.node for ref in inputs})),
            outputs=(*(nodes[i].output(0) for i in region.merges), *map(builder.type_of, exported)),
            source=first.source,
            is_gradient=first.is_gradient,
            kind="choice",
            bodies=tuple(bodies),
            is_rebuilt=True,
        )
    )
    for port, merge in enumerate(region.merges):
        builder.route(merge, Ref(choice, port))
    return choice


def _name(builder: FunctionBuilder, first: Node, predicate: Node) -> str:
    scope, _, own = predicate.name.rpartition("/")
    if not scope or own != "pred_id":
        scope = first.name.rpartition("/")[0].removesuffix("/output") or "cond"
    elif first.is_gradient and not predicate.is_gradient:
        outer, gradients, _ = first.name.rpartition("gradients/")
        scope = f"{outer}{gradients}{scope.removesuffix('_grad')}_grad"
    return builder.free_name(scope)
