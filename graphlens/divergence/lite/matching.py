"""Finds the TFLite tensor that holds the result of each of the reference's ops.

Names mislead: a fused op lists others' too, and an output has none. So the search follows the
wiring from the tensors that are known. A tensor that has the expected values is a match. One that
has other values is a match only if both sides ran the same ops to get there, or if both go on to
apply the same kernel to it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlens.compare.converted import StoredKernel
from graphlens.divergence.lite import reasons
from graphlens.divergence.lite.flat_graph import FlatGraph, Role
from graphlens.divergence.lite.running import Entry
from graphlens.divergence.lite.subgraphs import LiteOp, Subgraph, Values, sampled
from graphlens.divergence.side import OpRun, Precision, Reading
from graphlens.divergence.stepping import MOVING
from graphlens.importers.lite.model import numbers
from graphlens.importers.lite.tensors import stored_values
from graphlens.instrument.replay import addresses
from graphlens.ir.constants import MOST_ELEMENTS
from graphlens.ir.op_categories import LOOPS, OpPattern, tensorflow_op_type
from graphlens.ir.probe import IterationIndex
from graphlens.ir.walk import OpInstance
from graphlens.tf_internal import litert

# How far a tensor may be from the expected values and still be known by them, by its weights.
_NEAR = {"": 1e-4, "float16": 3e-3, "int8": 0.04}
_MOST_OPS_IN_A_PART = 64
# The converter makes these part of the convolution beside them.
_ABSORBED = OpPattern("Pad|SpaceToBatchN[Dd]")
_SAME_OP = {"RealDiv": "Div", "AvgPool": "AveragePool", "ResourceGather": "Gather"}


def distance(expected: Any, found: Any, held: Precision = Precision()) -> tuple[float, float]:  # noqa: B008
    """Return the typical error and the typical size of some elements, within the held range."""
    one, other = sampled(expected), sampled(found)
    if not one.size or one.dtype.kind in "OSUc" or other.dtype.kind in "OSUc":
        return (0.0 if np.array_equal(one, other) else math.inf), 1.0
    with np.errstate(all="ignore"):
        one = np.clip(one.astype(float), held.low, held.high)
        is_equal = (one == other) | (np.isnan(one) & np.isnan(other))
        error = math.sqrt(np.square(np.where(is_equal, 0, one - other)).mean())
        size = math.sqrt(np.square(np.where(np.isfinite(one), one, 0)).mean())
    return (math.inf if math.isnan(error) else error), size


class _Part(NamedTuple):
    """Describes what the reference did to a value since the tensors that were last matched."""

    sources: frozenset[int] = frozenset()
    ops: tuple[str, ...] = ()
    # The constants that those ops read.
    constants: tuple[Any, ...] = ()


class _Candidate(NamedTuple):
    """Describes a tensor that may hold an op's result."""

    tensor: int
    # Of the last op that made it, reshapes aside.
    role: Role
    error: float
    size: float
    is_near: bool
    has_same_ops: bool
    has_negatives: bool


class _Frame:
    """Holds one run of a subgraph: the whole model, or one step of a loop."""

    def __init__(self, values: Values | None, iteration: IterationIndex) -> None:
        self.values, self.iteration = values, iteration
        # For each matched tensor, those that it was computed from.
        self.known: dict[int, frozenset[int]] = {}
        # How near each tensor came to an op that it was not matched with.
        self.nearest: dict[int, float] = {}
        self.parts: dict[tuple[str, int], _Part] = {}


class Matcher:
    """Matches tensors as the reference's ops run."""

    def __init__(
        self, flat: FlatGraph, entry: Entry, values: Values, inputs: Sequence[int]
    ) -> None:
        self._flat, self._entry = flat, entry
        self._arguments = dict(zip(flat.arguments, inputs, strict=True))
        self._main = _Frame(values, ())
        self._steps: dict[str, _Frame] = {}
        self._loops: dict[str, tuple[LiteOp, Values] | None] = {}
        self._is_layer: dict[tuple[str, tuple[int, ...]], bool] = {}
        self._names = {instance.node.tensorflow_name for instance in flat.ops.values()}

    def read(self, run: OpRun) -> list[Reading | None]:
        """Return the watched value of each output of the op, with None where there is none."""
        path = run.instance.path
        frame = self._frame(run.instance, run.iteration) if path in self._flat.ops else None
        if not frame or not frame.values:
            return []
        given = self._layer_input(frame, run)
        part = self._part(frame, path, run.inputs)
        found: list[Reading | None] = []
        for port, expected in enumerate(run.expected):
            if path in self._arguments:
                tensor: int | None = self._arguments[path]
            else:
                tensor = None if expected is None else self._match(frame, part, expected)
            if tensor is None or expected is None:
                frame.parts[path, port] = part
                found.append(None)
            else:
                found.append(self._reading(frame, tensor, part, expected))
                frame.parts[path, port] = _Part(frozenset([frame.values.graph.as_read(tensor)]))
        return [(found[0] or Reading(None))._replace(inputs=[given])] if given else found

    def _layer_input(self, frame: _Frame, run: OpRun) -> Reading | None:
        """Return what the TFLite op with this op's kernel reads, unless that is matched already.

        This finds the way again after ops that only one side has.
        """
        assert frame.values
        graph, flat, path = frame.values.graph, self._flat, run.instance.path
        if flat.role(path) != "linear" or [*flat.inputs[path]] != [0] or len(run.inputs) != 2:
            return None
        source, (given, kernel) = flat.inputs[path][0], run.inputs
        part = self._part(frame, path, ())
        part = part._replace(ops=part.ops[:-1])
        ours = [(flat.ops[e].node.type, flat.role(e)) for e in part.ops if flat.role(e) != "moves"]
        for op in map(graph.producer.__getitem__, graph.after(part.sources, frame.known, 2)):
            if op.role != "linear" or len(op.inputs) != 1:
                continue
            (tensor,) = op.inputs
            if frame.values.sample(tensor, given.size) is None:
                continue
            ops = [] if tensor in frame.known else graph.part(tensor, frame.known)[0]
            theirs = [(each.type, each.role) for each in reversed(ops) if each.role != "moves"]
            # A loop's variable has no op before it, and may differ all the same.
            if not (ours or theirs or not source[0]) or _may_be_folded(ours, theirs):
                continue
            if (key := (path, op.outputs)) not in self._is_layer:
                may_be_scaled = "affine" not in dict(ours).values()
                self._is_layer[key] = _alone_applies(graph, op, kernel, may_be_scaled)
            if not self._is_layer[key]:
                continue
            reading = self._reading(frame, tensor, part, given)
            if source[0]:
                frame.parts[source] = _Part(frozenset([tensor]))
            reason = reasons.other_ops([*dict(ours)], [*dict(theirs)], bool(reading.precision.step))
            return reading._replace(origin=reason or reading.origin)
        return None

    def _part(self, frame: _Frame, path: str, inputs: Sequence[Any]) -> _Part:
        assert frame.values
        varying, before = self._flat.inputs[path], []
        for source in varying.values():
            if not source[0]:
                before.append(_Part(frozenset(frame.values.graph.inputs)))
                continue
            if source not in frame.parts:
                # Nobody asks about a loop or a TensorList.
                frame.parts[source] = self._part(frame, source[0], ())
            before.append(frame.parts[source])
        ops = (*dict.fromkeys(op for each in before for op in each.ops), path)
        own = (e for position, e in enumerate(inputs) if position not in varying and e is not None)
        constants = (*(constant for each in before for constant in each.constants), *own)
        sources = frozenset().union(*(each.sources for each in before))
        return _Part(sources, ops[-_MOST_OPS_IN_A_PART:], constants[-_MOST_OPS_IN_A_PART:])

    def _match(self, frame: _Frame, part: _Part, expected: Any) -> int | None:
        """Return the tensor that holds the result of the part's last op, if one does."""
        assert frame.values
        graph, flat = frame.values.graph, self._flat
        role = _last_role(map(flat.role, reversed(part.ops)))
        ours = flat.fusable_after(part.ops[-1])
        # After an activation, only another clamp can be fused.
        goes_on = ours[:1] == ["clamp"] or (bool(ours) and role != "clamp")
        has_einsum = any(flat.ops[each].node.type == "Einsum" for each in part.ops)
        readers = [flat.ops[each].node.type for each in flat.readers[part.ops[-1]]]
        near, far = [], []
        for each in self._candidates(frame, part, expected):
            theirs = graph.fusable_after(each.tensor)
            nearest = frame.nearest.get(each.tensor, math.inf)
            may_go_on = goes_on and not (each.has_negatives and readers in (["Relu"], ["Relu6"]))
            if (
                may_go_on
                and len(ours) > len(theirs)
                and (ours[0] == "clamp" or each.role != "other")
            ):
                # The tensor may include the next op too, which will tell.
                frame.nearest[each.tensor] = min(each.error, nearest) if each.is_near else nearest
            elif each.error > 2 * nearest + 1e-6 * each.size:
                continue
            elif each.is_near and (each.has_same_ops or each.error <= each.size / 4):
                near.append(each)
            elif each.has_same_ops and not self._is_another_ops(graph.name(each.tensor), part.ops):
                # An Einsum ends with the Transpose that puts its axes in order.
                later = graph.after({each.tensor}, (), 0)[:2] if has_einsum else ()
                is_turned = any(graph.producer[tensor].type == "TRANSPOSE" for tensor in later)
                if (ours == theirs or not (goes_on or theirs)) and not is_turned:
                    far.append(each)
        least = min((each.error for each in near or far), default=0.0)
        # A later copy with another scale may be a little nearer by chance.
        best = (each for each in near or far if each.error <= least * (2 if near else 1))
        return next((each.tensor for each in sorted(best, key=lambda e: not e.has_same_ops)), None)

    def _candidates(self, frame: _Frame, part: _Part, expected: Any) -> Iterator[_Candidate]:
        """Yield the tensors of the right size that follow the part's sources, nearest first."""
        assert frame.values
        values, graph = frame.values, frame.values.graph
        ours = [(self._flat.ops[each].node.type, self._flat.role(each)) for each in part.ops]
        roles = [role for _, role in reversed(ours)]
        # The converter may compute a value again, from what came before the last match.
        earlier = (each for source in part.sources for each in frame.known.get(source, ()))
        for tensor in graph.after({*part.sources, *earlier}, frame.known, roles.count("linear")):
            if (found := values.sample(tensor, expected.size)) is None:
                continue
            ops, sources = graph.part(tensor, frame.known)
            their_roles = [op.role for op in ops]
            role, only_moves = _last_role(their_roles), _last_role(roles) == "moves"
            if (role == "moves") != only_moves or ("linear" in their_roles) != ("linear" in roles):
                continue
            held = graph.precision(tensor, ops)
            error, size = distance(sampled(expected), found, held)
            # A loop's variable stands for all inputs of the body.
            has_same_sources = sources - {*graph.inputs} == part.sources - {*graph.inputs}
            has_same_ops = has_same_sources and sources <= part.sources and not only_moves
            has_same_ops &= _work(ours) == _work([(op.type, op.role) for op in reversed(ops)])
            is_near = error <= held.step + _NEAR[held.weights] * size
            # The converter computes once what the reference computes twice.
            if tensor not in frame.known or (is_near and has_same_ops):
                has_negatives = found.dtype.kind == "f" and bool((found < 0).any())
                yield _Candidate(tensor, role, error, size, is_near, has_same_ops, has_negatives)

    def _is_another_ops(self, name: str, paths: Sequence[str]) -> bool:
        """True if a tensor is named after ops of the reference, and after none of these."""
        *names, last = name.split(";")
        # The converter makes a name unique by appending digits.
        spellings = {*names, last, last[:-1] if last[-1:].isdigit() else last}
        own = {self._flat.ops[each].node.tensorflow_name for each in paths}
        return spellings.isdisjoint(own) and not spellings.isdisjoint(self._names)

    def _reading(self, frame: _Frame, tensor: int, part: _Part, expected: Any) -> Reading:
        assert frame.values
        graph = frame.values.graph
        ops, sources = graph.part(tensor, frame.known)
        read = graph.as_read(tensor)
        frame.known[tensor] = frame.known[read] = frozenset(sources)
        held, found = graph.precision(read, ops), frame.values.real(read)
        error, size = distance(expected, found, held)
        reason = None
        if error > held.step + _NEAR[held.weights] * size / 2:
            types = [self._flat.ops[each].node.type for each in part.ops]
            reason = reasons.reason(frame.values, ops, types, part.constants, expected, found)
        return Reading(found.reshape(expected.shape), held, reason)

    # Loops

    def _frame(self, instance: OpInstance, iteration: IterationIndex) -> _Frame | None:
        """Return the run of a subgraph that holds this run of the op, if there is one."""
        call, depth = instance.call, len(iteration)
        while call.caller and call.caller.node.kind == "call":
            call, depth = call.caller.call, depth - 1
        if not call.caller or not call.body:
            return self._main
        if call.caller.node.kind != "loop" or call.body.role != "body":
            return None
        loop, now = call.caller, iteration[:depth]
        frame = self._steps.get(loop.path)
        if frame is None or frame.iteration != now:
            frame = self._steps[loop.path] = _Frame(self._step(loop, now, frame), now)
        return frame

    def _step(self, loop: OpInstance, now: IterationIndex, before: _Frame | None) -> Values | None:
        """Run one step of a WHILE by itself, since LiteRT keeps only the values of the last."""
        outer = self._frame(loop, now[:-1])
        if not outer or not outer.values or not (found := self._loop(loop, outer.values.graph)):
            return None
        op, body = found
        try:
            if now[-1] == 0:
                inputs = [outer.values.raw(each) for each in numbers(op.stored.inputs)]
            elif before and before.values and before.iteration == (*now[:-1], now[-1] - 1):
                inputs = [body.raw(each) for each in body.graph.outputs]
            else:
                return None
            given = dict(zip(body.graph.inputs, inputs, strict=True))
            litert.invoke(body.interpreter, body.graph.number, given)
        except (RuntimeError, ValueError):
            return None  # It carries a list, or TFLite's loop has ended by now.
        return Values(body.graph, body.interpreter)

    def _loop(self, loop: OpInstance, outer: Subgraph) -> tuple[LiteOp, Values] | None:
        if loop.path not in self._loops:
            taken = {each[0].outputs for each in self._loops.values() if each}
            scopes = [each.node.tensorflow_name for each in (loop, *addresses.callers(loop))]

            def rank(op: LiteOp) -> int:
                names = [outer.name(each) for each in op.outputs]
                if any(name.rstrip("0123456789").endswith(scopes[0]) for name in names):
                    return 0
                return 1 if _layer_kind(scopes[0]) in map(_layer_kind, names) else 2

            free = [op for op in outer.loops if op.outputs not in taken]
            op = min(free, key=rank, default=None)
            self._loops[loop.path] = None
            if op and (rank(op) < 2 or len(outer.loops) == 1):
                body = Subgraph(outer.model, dict(outer.model.bodies_of(op.stored))["body"])
                if not body.has_state:
                    self._loops[loop.path] = op, Values(body, self._entry.interpreter(True))
        return self._loops[loop.path]


def _may_be_folded(ours: Sequence[tuple[str, Role]], theirs: Sequence[tuple[str, Role]]) -> bool:
    """True if the converter may have moved work between these ops and the layer after them."""
    if any(kind in MOVING or kind in _ABSORBED for kind, _ in (*ours[-1:], *theirs[-1:])):
        return True
    is_lacking = not theirs and any(e not in MOVING and e != "Cast" for e in _work(ours))
    return bool(ours) and ours[-1][1] == "affine" and not is_lacking


def _alone_applies(graph: Subgraph, op: LiteOp, kernel: Any, may_be_scaled: bool) -> bool:
    """True if this op applies the kernel, and no other does."""
    if kernel is None or kernel.dtype.kind != "f" or kernel.size <= MOST_ELEMENTS:
        return False

    def applies(each: LiteOp) -> bool:
        return any(
            StoredKernel(stored, graph.dtype(tensor)).holds(kernel, may_be_scaled)
            for tensor in each.constants[: each.role == "linear"]
            if math.prod(numbers(graph.tensors[tensor].shape)) == kernel.size
            if (stored := stored_values(graph.model, graph.tensors[tensor])) is not None
        )

    return applies(op) and not any(applies(e) for e in graph.producer.values() if e is not op)


def _last_role(roles: Iterable[Role]) -> Role:
    """Return the first role that does more than move values. The last op comes first."""
    return next((each for each in roles if each != "moves"), "moves")


def _layer_kind(name: str) -> list[str]:
    """Return the end of a loop's name without the numbers, which differ between two builds."""
    return re.sub(r"_?\d+", "", name).split("/")[-2:]


def _work(ops: Sequence[tuple[str, Role]]) -> list[str]:
    """Return the ops that the converter cannot fuse away, under names that both sides share."""
    if any(op_type in LOOPS or op_type.endswith("LSTM") for op_type, _ in ops):
        # The ops around a loop are rewritten. A fused LSTM includes the last Transpose.
        last = ops[-1][0]
        return ["loop", "Transpose" if last.endswith("LSTM") else tensorflow_op_type(last)]
    found = []
    for op_type, role in ops:
        if role == "linear" or (role == "other" and op_type not in _ABSORBED):
            name = re.sub(r"V\d$|2[dD]$", "", tensorflow_op_type(op_type))
            found.append("linear" if role == "linear" else _SAME_OP.get(name, name))
    return sorted(found)
