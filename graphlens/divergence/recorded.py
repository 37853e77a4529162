"""Keeps the ops that a side ran, and finds each of the reference's ops among them.

Ops are paired by the values that they read. So the side may be nested in another way, or unrolled,
or be eager code with no graph at all.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphlens.divergence import measures
from graphlens.divergence.side import OpRun, Precision, Reading
from graphlens.divergence.stepping import JOINING
from graphlens.ir.layer_names import unnumbered
from graphlens.ir.model import Node
from graphlens.ir.walk import OpInstance
from graphlens.location import Source
from graphlens.tf_internal.single_ops import array_of

_MOST_CANDIDATES = 8
_MOST_HASHED = 2048
_MOST_UPSTREAM = 64


@dataclass(slots=True, eq=False)
class Held:
    """Holds one tensor of the side."""

    # The tensor is kept so that its id stays its own.
    tensor: Any
    array: Any
    maker: Ran | None
    # The key of its value, and those of the values that it was cast from.
    keys: tuple[Hashable, ...]
    # The coarsest dtype that it was cast through.
    dtype: str


@dataclass(slots=True, eq=False)
class Ran:
    """Describes one run of one of the side's ops."""

    type: str
    number: int
    inputs: Sequence[Held | None]
    # The innermost line that says what the op is for, and the user's line.
    place: tuple[str, int] | None
    source: Source | None
    # None in an eager run.
    instance: OpInstance | None
    outputs: list[Held | None] = field(default_factory=list)
    is_paired: bool = False


class Record:
    """Holds every op that a side ran, with its inputs and outputs."""

    def __init__(self) -> None:
        self._held: dict[int, Held] = {}
        self._waiting: dict[Hashable, collections.deque[Ran]] = collections.defaultdict(
            collections.deque
        )
        self._numbers = itertools.count()

    def add(
        self,
        op_type: str,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        lines: tuple[tuple[str, int] | None, Source | None],
        instance: OpInstance | None = None,
    ) -> None:
        """Keep one run of an op."""
        ran = Ran(op_type, next(self._numbers), list(map(self.held, inputs)), *lines, instance)
        ran.outputs += (self.held(each, ran) for each in outputs)
        first = next(filter(None, ran.outputs), None)
        if first is None:
            return
        keys = {key for each in ran.inputs if each for key in each.keys}
        keys |= {first.array.shape, (first.array.shape, ran.place)}
        for key in keys | ({_name(instance.node.tensorflow_name)} if instance else set()):
            self._waiting[op_type, key].append(ran)

    def held(self, tensor: Any, maker: Ran | None = None) -> Held | None:
        """Return the side's tensor, or None for a handle or a TensorList."""
        if id(tensor) not in self._held:
            array = array_of(tensor)
            if array is None:
                return None
            held = Held(tensor, array, maker, (_key(array),), array.dtype.name)
            origin = maker.inputs[0] if maker and maker.type == "Cast" else None
            if origin and measures.is_real(array) and measures.is_real(origin.array):
                held.keys += origin.keys
                held.dtype = max(held.dtype, origin.dtype, key=_grade)
            self._held[id(tensor)] = held
        return self._held[id(tensor)]

    def read(self, run: OpRun) -> Sequence[Reading | None]:
        """Return the outputs of the op that corresponds to this one, if any does."""
        node = run.instance.node
        port, wanted = next((n, each) for n, each in enumerate(run.expected) if each is not None)
        if not node.inputs:
            return ()
        keys = [None if each is None else _key(each) for each in run.inputs]

        def ranked(lookups: Iterable[Hashable], is_whole: bool) -> list[Ran]:
            found = {each for key in lookups for each in self._unpaired(node.type, key)}
            fitting = (
                ran
                for ran in found
                if not is_whole or all(_equal_inputs(keys, ran))
                if len(ran.outputs) == len(run.expected) and _fits(wanted, ran.outputs[port])
            )
            return sorted(fitting, key=lambda ran: _similarity(node, keys, ran), reverse=True)

        def gives_the_same(ran: Ran) -> bool:
            held = ran.outputs[port]
            assert held
            grade = max(_grade(held.dtype), _grade(wanted.dtype.name))
            values = wanted, *run.plain[port : port + 1]
            return any(measures.error_of(each, held.array) <= grade.slack for each in values)

        known = list(filter(None, keys))
        rarest = sorted(known, key=lambda key: len(self._waiting.get((node.type, key), ())))[:1]
        if whole := ranked(rarest or [_name(node.tensorflow_name)], is_whole=True):
            chosen = next(filter(gives_the_same, whole), whole[0]) if whole[1:] else whole[0]
            return _paired(chosen, has_inputs=True)
        by_place = _name(node.tensorflow_name), (wanted.shape, place_of(node)), wanted.shape
        others = ranked((*known, *by_place), is_whole=False)
        # An integer or a boolean is too often the same by chance.
        same = (ran for ran in others if measures.is_real(wanted) and gives_the_same(ran))
        likely = (ran for ran in others if _is_counterpart(run, keys, ran))
        if alike := next(same, None):
            # A result that is the same on the whole may still differ in a small part.
            held = alike.outputs[port]
            assert held
            grade = max(_grade(held.dtype), _grade(wanted.dtype.name))
            is_unsure = node.type in JOINING or measures.exceeds(
                wanted, held.array, Precision(), grade
            )
            # A product with zeros says nothing of its other factor.
            is_unsure |= not wanted.any() and any(_equal_inputs(keys, alike))
            return _paired(alike, has_inputs=is_unsure and alike in likely)
        if counterpart := next(likely, None):
            return _paired(counterpart, has_inputs=True)
        # Another padding or stride gives another shape.
        sliding = (ran for key in known for ran in self._unpaired(node.type, key))
        resized = (
            ran for ran in sliding if node.attribute("padding") and all(_equal_inputs(keys, ran))
        )
        return next((_paired(ran, has_inputs=True) for ran in resized), ())

    def _unpaired(self, op_type: str, key: Hashable) -> Iterator[Ran]:
        waiting = self._waiting.get((op_type, key)) or collections.deque()
        while waiting and waiting[0].is_paired:
            waiting.popleft()
        if waiting:
            # An op that is never paired, such as a dead one, stays in front of those that were.
            first = [waiting.popleft() for _ in range(min(len(waiting), 2 * _MOST_CANDIDATES))]
            first = [each for each in first if not each.is_paired]
            waiting.extendleft(reversed(first))
            yield from first[:_MOST_CANDIDATES]


def reading_of(held: Held | None, inputs: Sequence[Reading | None] = ()) -> Reading | None:
    """Return a tensor of the side in the form that the judge takes."""
    return Reading(held.array, Precision(held.dtype), held, inputs) if held else None


def place_of(node: Node) -> tuple[str, int] | None:
    """Return the innermost line that says what an op is for."""
    source = node.library_source or node.source
    return (source.file, source.file_line) if source else None


def unpaired_before(held: Held) -> list[Ran]:
    """Return the side's ops that lead to a tensor and that the reference lacks, in order."""
    found: list[Ran] = []
    pending = [held]
    for each in pending:
        ran = each.maker
        if ran and not ran.is_paired and ran not in found and len(found) < _MOST_UPSTREAM:
            found.append(ran)
            pending += filter(None, ran.inputs)
    return sorted(found, key=lambda ran: ran.number)


def _paired(ran: Ran, has_inputs: bool) -> list[Reading | None]:
    ran.is_paired = True
    inputs = list(map(reading_of, ran.inputs)) if has_inputs else []
    return [reading_of(each, inputs) for each in ran.outputs]


def _grade(dtype: str) -> measures.Grade:
    return measures.grade_of(Precision(dtype))


def _key(array: Any) -> Hashable:
    """Return a key that equal values share, whatever the width of their dtype."""
    sample = array.ravel()[:: array.size // _MOST_HASHED + 1 | 1]
    if array.dtype.kind in "OSUc":
        return array.shape, hash(tuple(sample.tolist()))
    return array.shape, hash(sample.astype(np.float64).tobytes())


@functools.lru_cache(maxsize=4096)
def _name(name: str) -> tuple[str, ...]:
    """Return the op's name in its layer. Two builds of one model number their layers otherwise."""
    *scopes, own = name.split("/")
    return *map(unnumbered, scopes[-1:]), own


def _fits(wanted: Any, held: Held | None) -> bool:
    if held is None or held.array.shape != wanted.shape:
        return False
    return measures.is_real(held.array) == measures.is_real(wanted)


def _equal_inputs(keys: Sequence[Hashable], ran: Ran) -> list[bool]:
    pairs = itertools.zip_longest(keys, ran.inputs)
    return [key in held.keys if held else key is None for key, held in pairs]


def _similarity(node: Node, keys: Sequence[Hashable], ran: Ran) -> tuple[int, ...]:
    """Return a score to maximise: equal inputs count most, then name, line and order."""
    own, other = node.tensorflow_name, ran.instance.node.tensorflow_name if ran.instance else ""
    # The first scope is the model's own name.
    is_same_name = bool(other) and own.split("/", 1)[-1] == other.split("/", 1)[-1]
    names = is_same_name, _name(own) == _name(other)
    return sum(_equal_inputs(keys, ran)), *names, ran.place == place_of(node), -ran.number


def _is_counterpart(run: OpRun, keys: Sequence[Hashable], ran: Ran) -> bool:
    """True if an op that read and gave other values still has the same place in the model."""
    node, equal = run.instance.node, _equal_inputs(keys, ran)
    if len(run.inputs) != len(ran.inputs) or not all(
        is_equal or (own is not None and _fits(own, held))
        for own, held, is_equal in zip(run.inputs, ran.inputs, equal, strict=True)
    ):
        return False
    shared = [own for own, is_equal in zip(run.inputs, equal, strict=True) if is_equal]
    is_telling = any(e is not None and e.size > 3 and (e != e.flat[0]).any() for e in shared)
    is_same_line = ran.place is not None and ran.place == place_of(node)
    if ran.instance:
        line, other = node.library_source, ran.instance.node.library_source
        # One more op in a library's layer shifts the numbers in the names of the later ones.
        is_moved = line and other and line.file == other.file and not is_same_line
        is_in_layer = "/" in node.tensorflow_name and not is_moved
        is_named_alike = _name(ran.instance.node.tensorflow_name) == _name(node.tensorflow_name)
        return is_telling or (is_named_alike and (is_in_layer or is_same_line or any(equal)))
    # A graph's loop has a counter of its own, at the line of the user's loop.
    nodes = run.instance.call.function.nodes
    is_counter = all(
        each is None or (not each.ndim and not measures.is_real(each)) for each in run.inputs
    )
    others = (nodes[ref.node] for ref, same in zip(node.inputs, equal, strict=False) if not same)
    if all(each.type == "Const" or each.constant for each in others):
        return is_same_line or is_telling
    return is_same_line and any(equal) and not is_counter
