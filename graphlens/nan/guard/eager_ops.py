"""Keeps the ops of one eager step, and presents them as a graph that has been run."""

from __future__ import annotations

import collections
import contextlib
import inspect
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from graphlens.graphdef.names import plain_name
from graphlens.instrument.replay.addresses import Address
from graphlens.ir import op_categories
from graphlens.ir.constants import UNKNOWN_TYPE, TensorType
from graphlens.ir.model import Function, Node, Program, Ref, Variable
from graphlens.ir.probe import IterationIndex, LoopStep, NanTrace, OpExecution
from graphlens.ir.walk import OpInstance
from graphlens.location import Source
from graphlens.nan import numeric_checks, verdict
from graphlens.nan.guard.training_position import locate_eager_example
from graphlens.nan.numeric_checks import mark_of
from graphlens.source import layer_lines, locating, user_code
from graphlens.tf_internal import calls
from graphlens.tf_internal.graphs import handle_name


class _EagerOp(NamedTuple):
    type: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    # The line that made the built-in layer that ran it, or the user's innermost file and line.
    line: Source | tuple[str, int] | None = None
    # Equal for the runs of one op in the steps of a loop. None for an op that did not run.
    stack_key: int | None = None
    layer: str = ""
    # For an op of a gradient: the forward op's type, and some of its tensors.
    forward: tuple[str, list[Any]] | None = None


class _ActiveEagerOps(threading.local):
    ops: EagerOps | None = None


_recording = _ActiveEagerOps()


class EagerOps:
    """Keeps the ops and tensors of a step. They are read only if the loss or a gradient is bad."""

    def __init__(self) -> None:
        self._ops: list[_EagerOp] = []

    @staticmethod
    def current() -> EagerOps:
        """Return the object that is recording on this thread, or a new one."""
        return _recording.ops or EagerOps()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Keep each op that runs on this thread during the block."""
        outer, _recording.ops = _recording.ops, self
        try:
            with contextlib.nullcontext() if outer is self else calls.hook_op_creation(self._on_op):
                yield
        finally:
            _recording.ops = outer

    def _on_op(self, op_type: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        line: Source | tuple[str, int] | None = None
        frame, layer, forward, stack_key = inspect.currentframe(), "", None, []
        while frame:
            code = frame.f_code
            stack_key.append(frame.f_lasti)
            if line is None and user_code.is_users(code.co_filename):
                line = code.co_filename, frame.f_lineno
            elif code.co_name == "__call__" and user_code.is_keras(code.co_filename):
                running = frame.f_locals.get("self")
                layer, line = layer or _layer_name(running), line or layer_lines.of(running)
            forward = forward or calls.differentiated_op(frame)
            frame = frame.f_back
        key = hash((op_type, layer, *stack_key))
        # An op such as Unpack or Split gives its outputs as one list.
        outputs = [e for each in outputs for e in (each if isinstance(each, list) else [each])]
        self._ops.append(_EagerOp(op_type, inputs, outputs, line, key, layer, forward))

    def has_half_precision(self) -> bool:
        """True if any op gave a float16 tensor."""
        return any(each.dtype == tf.float16 for op in self._ops for each in op.outputs)

    def search(
        self, losses: Sequence[tf.Tensor], gradients: Sequence[tuple[str, tf.Tensor]] = ()
    ) -> NanTrace | None:
        """Find the NaN or Inf that reached a loss or a gradient.

        `gradients` pairs each weight's name with the gradient that is about to update it.
        """
        run = _EagerRun(list(self._ops), losses, gradients)
        targets = verdict.Targets({"": run.losses}, writes=run.updates, counts_outputs=False)
        found = verdict.find_cause(run, targets)
        if found is None:
            return None
        trail = (locate_eager_example(each, run.value_at(each.place)) for each in found.trail)
        return found._replace(trail=tuple(trail))


class _EagerRun:
    """Implements `MarkedRun`, with one node for each op and for each tensor from outside."""

    def __init__(
        self,
        ops: Sequence[_EagerOp],
        losses: Sequence[tf.Tensor],
        gradients: Sequence[tuple[str, tf.Tensor]],
    ) -> None:
        self._ops: list[_EagerOp] = []
        self._nodes: list[Node] = []
        self._refs: dict[int, Ref] = {}
        self._bad: dict[Hashable, Ref] = {}
        self._marks: dict[tuple[int, int], int] = {}
        self._runs: dict[int | None, list[int]] = collections.defaultdict(list)
        # An `_EagerConst` only copies a value from Python to the device.
        for op in (each for each in ops if each.type != "_EagerConst"):
            self._add(op, [self._ref(each) for each in op.inputs])
        self.losses = [self._ref(each) for each in losses]
        self.updates = {self._add_update(*each) for each in gradients}
        self.program = Program((Function("", tuple(self._nodes), (), ()),))
        positions = {key: position for position, key in enumerate(self._marks)}
        self.mark_positions: Mapping[Address, Mapping[tuple[int, int], int]] = {(): positions}
        self.marks: Mapping[tuple[Address, IterationIndex], bytes] = {
            ((), ()): bytes(self._marks.values())
        }

    def _ref(self, value: Any) -> Ref:
        if id(value) not in self._refs and (original := self._bad.get(_contents_if_bad(value))):
            return original  # Eagerly, `tf.identity` makes a new tensor without running an op.
        if id(value) not in self._refs:
            # A mask has only zeros beside its Inf.
            is_mask = (
                mark_of(value) == numeric_checks.INF and np.isin(value, (0, np.inf, -np.inf)).all()
            )
            weight = handle_name(value) if isinstance(value, tf.Tensor) else None
            self._add(_EagerOp("Const" if is_mask else "Placeholder", (), [value]), [], weight)
        return self._refs[id(value)]

    def _add(self, op: _EagerOp, inputs: Sequence[Ref], weight: str | None = None) -> Node:
        index = len(self._nodes)
        kind = plain_name(op.type) if op.type.startswith("__") else op.type
        dtypes = (each.dtype.name if isinstance(each, tf.Tensor) else "" for each in op.outputs)
        outputs = tuple(TensorType(dtype, None) for dtype in dtypes)
        name = "" if op.outputs else str(index)
        node = Node(name, name, kind, tuple(inputs), (), outputs, is_gradient=bool(op.forward))
        if weight:
            node = node.replaced(variable=Variable(weight.removesuffix(":0"), UNKNOWN_TYPE))
        values = dict(enumerate(op.outputs))
        if kind in op_categories.SELECTS and mark_of(op.outputs[0]):
            values |= numeric_checks.selected_parts(kind, op.inputs)
        elif kind in op_categories.ASSIGNMENTS:
            values[numeric_checks.WRITTEN] = op.inputs[1]
        self._marks |= {(index, port): mark_of(value) for port, value in values.items()}
        self._refs |= {id(value): Ref(index, port) for port, value in enumerate(op.outputs)}
        for port, value in enumerate(op.outputs if op.inputs else ()):
            if contents := _contents_if_bad(value):
                self._bad[contents] = Ref(index, port)
        self._runs[op.stack_key].append(index)
        self._ops.append(op)
        self._nodes.append(node)
        return node

    def _add_update(self, weight: str, gradient: tf.Tensor) -> str:
        self._add(_EagerOp("Placeholder", (), ()), [], weight)
        inputs = [Ref(len(self._nodes) - 1, 0), self._ref(gradient)]
        return self._add(_EagerOp("AssignSubVariableOp", (None, gradient), ()), inputs).name

    def value_at(self, place: OpExecution) -> Any:
        return dict(enumerate(self._ops[place.instance.index].outputs)).get(place.port)

    def length(self, body: Address, start: IterationIndex) -> int:
        return 0

    def loops(self, instance: OpInstance) -> int:
        stack_key = self._ops[instance.index].stack_key
        return int(stack_key is not None and len(self._runs[stack_key]) > 1)

    def place(self, instance: OpInstance, port: int, iteration: IterationIndex) -> OpExecution:
        op = self._ops[instance.index]
        runs = self._runs[op.stack_key]
        steps = (LoopStep(None, runs.index(instance.index), len(runs), False, False),) * self.loops(
            instance
        )
        source = locating.locate(*op.line) if isinstance(op.line, tuple) else op.line
        return OpExecution(instance, port, 0, steps, source, None, op.layer)

    def forward(
        self, instance: OpInstance, iteration: IterationIndex
    ) -> tuple[OpInstance, IterationIndex] | None:
        op_type, tensors = self._ops[instance.index].forward or ("", [])
        kept = set(map(id, tensors))
        shared = [
            (len(kept.intersection(map(id, (*each.inputs, *each.outputs)))), index)
            for index, each in enumerate(self._ops[: instance.index])
            if each.type == op_type
        ]
        return (OpInstance(instance.call, max(shared)[1], False), ()) if shared else None


def _contents_if_bad(value: Any) -> Hashable:
    if not isinstance(value, tf.Tensor) or not mark_of(value):
        return None
    return tuple(value.shape), hash(value.numpy().tobytes())


def _layer_name(layer: Any) -> str:
    return str(getattr(layer, "path", None) or getattr(layer, "name", ""))
