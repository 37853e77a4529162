"""Turns each TF1 frame into a While. Frames are found by the edges from an Enter, not by names."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphlens.graphdef.tf1_control_flow.builder import FunctionBuilder
from graphlens.ir import op_categories
from graphlens.ir.constants import Attribute, attribute_of
from graphlens.ir.model import Body, Function, LoopSyntax, Node, Ref
from graphlens.ir.nesting import check_depth
from graphlens.ir.op_categories import MERGES, SWITCHES
from graphlens.ir.order import reachable_from


@dataclass(eq=False, slots=True)
class _LoopFrame:
    name: str = ""
    parent: _LoopFrame | None = None
    depth: int = 0
    # Its Enter and Exit ops are members of its parent.
    members: list[int] = field(default_factory=list)
    enters: list[int] = field(default_factory=list)
    exits: list[int] = field(default_factory=list)


def with_loops(function: Function, functions: list[Function]) -> Function:
    """Return the function with While ops, and append their bodies to `functions`.

    A frame that is not shaped like a loop stays as it is.
    """
    top, frames = _frames(function)
    if not frames:
        return function
    builder = FunctionBuilder(function, functions)
    readers: dict[int, list[int]] = {}
    for index, node in enumerate(function.nodes):
        for ref in node.inputs:
            readers.setdefault(ref.node, []).append(index)
    for ref in function.results or ():
        readers.setdefault(ref.node, []).append(-1)
    for frame in sorted(frames, key=lambda each: -each.depth):
        assert frame.parent is not None
        loop = _LoopRebuilder(builder, frame, readers)
        if not loop.is_valid():
            frame.parent.members += frame.members
            continue
        frame.parent.members.append(loop.build())
        for enter in frame.enters:
            readers[enter] = [frame.parent.members[-1]]
    return builder.finished(sorted(top.members), {}, {})


def _frames(function: Function) -> tuple[_LoopFrame, list[_LoopFrame]]:
    top = _LoopFrame()
    frames: dict[tuple[_LoopFrame, tuple[Attribute, ...]], _LoopFrame] = {}
    # The frame that each node's outputs are in.
    lands_in: list[_LoopFrame] = []
    for index, node in enumerate(function.nodes):
        producers = (*(ref.node for ref in node.inputs), *node.controls)
        inner = (lands_in[each] for each in producers if each < index)
        frame = max(inner, key=lambda each: each.depth, default=top)
        if node.type in op_categories.EXITS and frame.parent:
            frame.exits.append(index)
            frame = frame.parent
        frame.members.append(index)
        if node.type in op_categories.ENTERS and node.inputs:
            named = tuple(each for each in node.attributes if each.name == "frame_name")
            entered = _LoopFrame(node.text_attribute("frame_name"), frame, frame.depth + 1)
            frame = frames.setdefault((frame, named), entered)
            frame.enters.append(index)
            check_depth(frame.depth)
        lands_in.append(frame)
    return top, list(frames.values())


class _LoopRebuilder:
    """Builds the While for one frame."""

    def __init__(
        self, builder: FunctionBuilder, frame: _LoopFrame, readers: dict[int, list[int]]
    ) -> None:
        self._builder, self._frame, self._readers = builder, frame, readers
        nodes = self._nodes = builder.nodes
        self._members = members = sorted(frame.members)
        self._enters = set(frame.enters)
        self._tests = [i for i in members if nodes[i].type == "LoopCond" and nodes[i].inputs]
        # For each loop variable's Merge: its Enter, and its NextIteration.
        self._variables: dict[int, tuple[Ref, Ref]] = {}
        for index in members:
            if nodes[index].type in MERGES and len(nodes[index].inputs) == 2:
                start, update = sorted(
                    nodes[index].inputs, key=lambda r: r.node not in self._enters
                )
                if (
                    start.node in self._enters
                    and nodes[update.node].type in op_categories.NEXT_ITERATIONS
                ):
                    self._variables[index] = start, update
        self._switches = {
            index: builder.origin(node.inputs[0])
            for index in members
            if (node := nodes[index]).type in SWITCHES
            and len(node.inputs) == 2
            and builder.origin(node.inputs[1]).node in self._tests
        }

    def is_valid(self) -> bool:
        """True if the frame has one condition, and no way in or out but Enter and Exit."""
        members, exits = set(self._members), set(self._frame.exits)
        read = (ref for index in members for ref in self._nodes[index].inputs)
        return (
            len(self._tests) == 1
            and bool(self._variables)
            and all(r.node in members or (r.node in self._enters and not r.port) for r in read)
            and all(r in members or r in exits for i in members for r in self._readers.get(i, ()))
            and all(self._merge_behind(index) in self._variables for index in exits)
        )

    def _merge_behind(self, exit_op: int) -> int | None:
        inputs = self._nodes[exit_op].inputs
        value = self._switches.get(self._builder.origin(inputs[0]).node) if inputs else None
        return value.node if value else None

    def build(self) -> int:
        """Add the While, and return its number."""
        builder, nodes = self._builder, self._nodes
        inputs = [start for start, _ in self._variables.values()]
        results = [update for _, update in self._variables.values()]
        types = [nodes[merge].output(0) for merge in self._variables]
        parameter_of = {start: position for position, start in enumerate(inputs)}
        position_of = {merge: position for position, merge in enumerate(self._variables)}
        # Each op that reads an outside value has an Enter of its own.
        read_only: dict[Ref, int] = {}
        for enter in (Ref(index, 0) for index in self._frame.enters):
            if enter not in parameter_of:
                outside = nodes[enter.node].inputs[0]
                if outside not in read_only:
                    read_only[outside] = len(inputs)
                    inputs.append(enter)
                    results.append(enter)
                    types.append(builder.type_of(outside))
                parameter_of[enter] = read_only[outside]

        name = self._name()
        leaving = {
            index: position_of[self._merge_behind(index) or 0] for index in self._frame.exits
        }
        self._route_primitives()
        in_condition, in_body = self._split(results)
        merges = {Ref(m, port): position for m, position in position_of.items() for port in (0, 1)}
        predicate = [Ref(self._tests[0], 0)]
        cond = builder.body(name, in_condition, types, parameter_of | merges, predicate)
        body = builder.body(name, in_body, types, parameter_of, results)
        fed = tuple(range(len(inputs)))
        connected = {ref.node for ref in inputs}
        loop = builder.add(
            Node(
                name,
                name,
                "While",
                inputs=tuple(inputs),
                controls=tuple(each for each in self._frame.enters if each not in connected),
                outputs=tuple(types),
                attributes=(attribute_of("frame_name", self._frame.name.encode()),),
                is_gradient=nodes[self._tests[0]].is_gradient,
                source=nodes[self._tests[0]].source,
                kind="loop",
                bodies=(Body("cond", cond, fed), Body("body", body, fed)),
                loop_syntax=LoopSyntax(has_bookkeeping=False),
                is_rebuilt=True,
            )
        )
        for index, position in leaving.items():
            builder.route(index, Ref(loop, position))
        return loop

    def _route_primitives(self) -> None:
        builder, nodes = self._builder, self._nodes
        for index in (*self._frame.enters, *self._tests):
            builder.route(index, nodes[index].inputs[0])
        for merge, (start, update) in self._variables.items():
            builder.route(merge, start)
            builder.route(update.node, *nodes[update.node].inputs[:1])
        for index in self._switches:
            builder.route(index, nodes[index].inputs[0], nodes[index].inputs[0])

    def _split(self, results: list[Ref]) -> tuple[list[int], list[int]]:
        """Return the condition's ops and the body's. An op that both need is in both."""
        members = set(self._members)

        def producers(index: int) -> list[int]:
            return [ref.node for ref in self._nodes[index].inputs if ref.node in members]

        def tested(index: int) -> list[int]:
            before = (*producers(index), *self._nodes[index].controls)
            return [each for each in before if each in members and each not in self._variables]

        condition = reachable_from(self._tests, tested)
        updates = {ref.node for ref in results} & members
        return sorted(condition), sorted(reachable_from(members - condition | updates, producers))

    def _name(self) -> str:
        scope, _, own = self._nodes[self._tests[0]].name.rpartition("/")
        if not scope or own != "LoopCond":
            scope = self._frame.name.removesuffix("/while_context").strip("/") or "while"
            scope += "_grad" if self._nodes[self._tests[0]].is_gradient else ""
        return self._builder.free_name(scope)
