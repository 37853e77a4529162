"""The ops of one eager step, and the way back through them from a NaN to the op that made it."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from graphlens.graphdef.names import plain_name
from graphlens.location import Source
from graphlens.program import families
from graphlens.program.model import Function, Node
from graphlens.program.probe import NonFinite, Place, Step
from graphlens.program.walk import Call, Visit
from graphlens.source import layer_lines, locating, owners
from graphlens.tf_private import calls
from graphlens.tf_private.graphs import handle_name

_Kind = Literal["NaN", "Inf"]
_Origin = Literal["op", "gradient", "data", "weight", "written", "passed"]


class _Op(NamedTuple):
    type: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    # The line that made the built-in layer that ran it, or the user's innermost file and line.
    line: Source | tuple[str, int] | None
    # Equal for the runs of one op in the steps of a loop.
    way: int
    layer: str
    # For an op of a gradient: the forward op's type, and some of its tensors.
    forward: tuple[str, list[Any]] | None


class _Hearing(threading.local):
    ops: EagerOps | None = None


_hearing = _Hearing()


def mark_of(value: Any) -> _Kind | None:
    if not isinstance(value, tf.Tensor) or not value.dtype.is_floating:
        return None
    array = value.numpy()
    return None if np.isfinite(array).all() else "NaN" if np.isnan(array).any() else "Inf"


class EagerOps:
    """It only holds the tensors. None is looked at unless the loss or a gradient is bad."""

    def __init__(self) -> None:
        self._ops: list[_Op] = []
        self._makers: dict[int, int] = {}

    @staticmethod
    def current() -> EagerOps:
        return _hearing.ops or EagerOps()

    @contextlib.contextmanager
    def hearing(self) -> Iterator[None]:
        outer, _hearing.ops = _hearing.ops, self
        try:
            with contextlib.nullcontext() if outer is self else calls.hearing_ops(self._hear):
                yield
        finally:
            _hearing.ops = outer

    def _hear(self, op_type: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        line: Source | tuple[str, int] | None = None
        frame, layer, forward, way = inspect.currentframe(), "", None, []
        while frame:
            code = frame.f_code
            way.append(frame.f_lasti)
            if line is None and owners.is_users(code.co_filename):
                line = code.co_filename, frame.f_lineno
            elif code.co_name == "__call__" and owners.is_keras(code.co_filename):
                running = frame.f_locals.get("self")
                layer, line = layer or _layer_name(running), line or layer_lines.of(running)
            forward = forward or calls.differentiated_op(frame)
            frame = frame.f_back
        self._makers |= {id(tensor): len(self._ops) for tensor in outputs}
        self._ops.append(_Op(op_type, inputs, outputs, line, hash(tuple(way)), layer, forward))

    def has_half_precision(self) -> bool:
        return any(each.dtype == tf.float16 for op in self._ops for each in op.outputs)

    def trail(self, tensor: tf.Tensor) -> tuple[NonFinite, ...]:
        """Where it began, and then where an Inf became a NaN."""
        found: list[NonFinite] = []
        reader: int | None = None
        layer: int | None = None
        while kind := mark_of(tensor):
            number = self._makers.get(id(tensor))
            if number is None or self._ops[number].type == "_EagerConst":
                # It comes from outside the tape. A mask has only zeros beside its Inf.
                if kind == "Inf" and np.isin(tensor.numpy(), (0, np.inf, -np.inf)).all():
                    return (self._found(kind, "written", reader), *found)
                met = [] if layer is None or found else [self._found(kind, "passed", layer)]
                return (self._found(kind, "data", reader), *met, *found)
            op = self._ops[number]
            layer = number if families.category_of(op.type) == "layer" else layer
            bad = [each for each in _used(op) if mark_of(each)]
            same = [each for each in bad if mark_of(each) == kind]
            if not same:
                found.insert(0, self._made(kind, number))
            if not same and (not bad or kind == "Inf"):
                break
            # What came from outside may be a mask, so it goes last.
            tensor = min(same or bad, key=lambda each: self._makers.get(id(each), number))
            reader = number
        return tuple(found)

    def _made(self, kind: _Kind, number: int) -> NonFinite:
        op = self._ops[number]
        if op.type in families.READS or op.type.startswith("ResourceGather"):
            name = handle_name(op.inputs[0]).removesuffix(":0")
            return self._found(kind, "weight", number)._replace(holder=name)
        if op.forward:
            op_type, kept = op.forward[0], set(map(id, op.forward[1]))
            shared = [
                (len(kept.intersection(map(id, (*each.inputs, *each.outputs)))), index)
                for index, each in enumerate(self._ops[:number])
                if each.type == op_type
            ]
            if shared:
                forward = max(shared)[1]
                own = next(filter(None, map(mark_of, self._ops[forward].outputs)), None)
                return self._found(own or kind, "op" if own else "gradient", forward)
        return self._found(kind, "op", number)

    def _found(self, kind: _Kind, origin: _Origin, number: int | None) -> NonFinite:
        op = _Op("", (), (), None, 0, "", None) if number is None else self._ops[number]
        runs = [index for index, each in enumerate(self._ops) if each[4:6] == op[4:6]]
        is_in_loop = number is not None and len(runs) > 1
        steps = (
            (Step(None, runs.index(number or 0), len(runs), False, False),) if is_in_loop else ()
        )
        name = plain_name(op.type) if op.type.startswith("__") else op.type
        # A graph of this one op, which is all that the finding's words need.
        visit = Visit(Call(Function("", (Node(name, name, name),), (), None), 0), 0, False)
        source = locating.locate(*op.line) if isinstance(op.line, tuple) else op.line
        return NonFinite(kind, origin, Place(visit, 0, 0, steps, source, None, op.layer))


def _layer_name(layer: Any) -> str:
    return str(getattr(layer, "path", None) or getattr(layer, "name", ""))


def _used(op: _Op) -> Sequence[Any]:
    """A Select drops what is on the side that it does not take."""
    if op.type != "SelectV2":
        return op.inputs
    condition, *sides = op.inputs
    taken = (np.asarray(condition), ~np.asarray(condition))
    return [
        side
        for side, where in zip(sides, taken, strict=True)
        if not np.isfinite(np.where(where, side, 0)).all()
    ]
