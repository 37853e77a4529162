"""Runs a graph, and marks the values that held a NaN or an Inf in each run of each body."""

from __future__ import annotations

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.analysis.training import WRITES
from graphlens.instrument.gradients.tapping import float_ports
from graphlens.instrument.gradients.training import LiveStep
from graphlens.instrument.replay import addresses
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.copying import Copy
from graphlens.instrument.replay.instrumented_run import InstrumentedRun, Watch, is_watchable
from graphlens.instrument.replay.source_graph import SourceLibrary, SourceOp
from graphlens.ir import op_categories
from graphlens.ir.probe import IterationIndex
from graphlens.ir.walk import OpInstance, walk_ops

# A value's mark is the sum of these flags, or 0 if it is finite.
INF, NAN = 1, 2
# Extra ports: a variable after and before a write, and what a Select took from each side.
WRITTEN, OVERWRITTEN, TAKEN_IF_TRUE, TAKEN_IF_FALSE = -1, -2, -3, -4

# The outputs of these are uninitialised memory.
_NOT_COMPUTED = ("FakeParam", "Empty")
# The mode of DebugNumericSummaryV2 that gives [-inf or 0, inf or 0, nan or 0].
_THREE_SLOTS = 8


class NumericCheckRun(InstrumentedRun):
    """Runs a graph with a numeric check on each float tensor.

    Only three numbers leave the graph for each tensor, so a model of any size fits in memory.
    """

    def __init__(self, library: SourceLibrary) -> None:
        self._ops: dict[Address, list[OpInstance]] = collections.defaultdict(list)
        self.training = LiveStep(library)
        for_losses = {path for each in self.training.objectives for path in each.paths}
        # The bodies that may change a variable.
        self._writing: set[Address] = set()
        for instance in walk_ops(library.program):
            if instance.node.has_effect and not instance.node.bodies:
                self._writing |= addresses.enclosing_bodies([addresses.address_of(instance)])
            is_for_loss = instance.is_dead and not for_losses.isdisjoint(
                each.path for each in (*addresses.callers(instance), instance)
            )
            if (is_for_loss or not instance.is_dead) and is_watchable(instance):
                address = addresses.address_of(instance)
                self._ops[address[:-1]].append(instance)
                for body in (
                    instance.node.bodies if instance.node.kind in ("loop", "choice") else ()
                ):
                    self._ops.setdefault((*address, body.role), [])
        self._extras: dict[Address, dict[int, tf.Tensor]] = collections.defaultdict(dict)
        self._summed_outside: dict[Address, tf.Tensor] = {}
        # For each body, the position of each `(node, port)` in its marks.
        self.mark_positions: dict[Address, dict[tuple[int, int], int]] = {}
        # The marks of each run of a body. Runs in which all was finite are left out.
        self.marks: dict[tuple[Address, IterationIndex], Any] = {}
        super().__init__(library, {address: self._watch(address) for address in self._ops})

    def make(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Copy the op, and also check what it writes to a variable or takes in a Select."""
        node = old.node
        address = (*copy.address, node.name)
        if node.op.startswith("CheckNumerics"):
            unchecked = type(node)(name=node.name, op="Identity", attr={"T": node.attr["T"]})
            old = old._replace(node=unchecked)
        if copy.address not in self._ops:
            return super().make(copy, old, inputs)
        dtype = _written_dtype(node)
        # A plain assignment keeps nothing of the old value, and there may be none yet.
        if dtype and node.op != "AssignVariableOp":
            self._extras[address][OVERWRITTEN] = _read(inputs[0], dtype)
        outputs = super().make(copy, old, inputs)
        if dtype:
            self._extras[address][WRITTEN] = _read(inputs[0], dtype)
        elif node.op in op_categories.READS and outputs[0].dtype.is_floating:
            self._sum_outside(copy, old, outputs[0].dtype)
        elif node.op in op_categories.SELECTS and outputs[0].dtype.is_floating:
            self._extras[address] = selected_parts(node.op, inputs)
        return outputs

    def _sum_outside(self, copy: Copy, read: SourceOp, dtype: tf.DType) -> None:
        """Check a weight once, before a loop that only reads it. Weights are large."""
        handle, loop = copy.fed.get(read.inputs[0][0]), copy.address[:-1]
        is_read_only = self._writing.isdisjoint([(*loop, "cond"), (*loop, "body")])
        if handle is not None and copy.outer and copy.address[-1] == "body" and is_read_only:
            with copy.outer.graph.as_default():
                summary = _summary(_read(handle, dtype))
            self._summed_outside[(*copy.address, read.node.name)] = summary

    def _watch(self, address: Address) -> Watch:
        def pick(made: Mapping[str, Sequence[tf.Tensor]]) -> list[tf.Tensor]:
            summaries: dict[tuple[int, int], tf.Tensor] = {}
            for instance in self._ops[address]:
                node, name = instance.node, instance.node.tensorflow_name
                # What a loop, a choice or a call gives was first made in its bodies.
                if node.kind in (None, "function") and node.type not in _NOT_COMPUTED:
                    own = {port: made[name][port] for port in float_ports(instance)}
                    own |= self._extras.pop((*address, name), {})
                    summed = self._summed_outside.pop((*address, name), None)
                    for port, tensor in own.items():
                        summaries[instance.index, port] = (
                            _summary(tensor) if summed is None else summed
                        )
            self.mark_positions[address] = {key: position for position, key in enumerate(summaries)}
            return [tf.stack(list(summaries.values()))] if summaries else []

        def receive(iteration: IterationIndex, summaries: Any = None) -> None:
            if summaries is not None and (found := _marks(summaries.tobytes())):
                self.marks[address, iteration] = found

        return Watch(pick, receive)


def mark_of(value: Any) -> int:
    """Return the mark of an eager value: 0, `INF`, `NAN` or their sum."""
    if not isinstance(value, tf.Tensor) or not (value.dtype.is_floating or value.dtype.is_complex):
        return 0
    array = value.numpy()
    if np.isfinite(array).all():
        return 0
    return NAN * bool(np.isnan(array).any()) + INF * bool(np.isinf(array).any())


def first_bad_element(array: Any, kind: str) -> tuple[int, ...]:
    """Return the index of the array's first "NaN" or first "Inf"."""
    bad = np.isnan(array) if kind == "NaN" else np.isinf(array)
    return tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))


def selected_parts(op_type: str, inputs: Sequence[Any]) -> dict[int, tf.Tensor]:
    """Return what a Select takes from each side, with zeros for what it drops."""
    select, (condition, true, false) = getattr(tf.raw_ops, op_type), inputs
    sides = (true, tf.zeros_like(false)), (tf.zeros_like(true), false)
    names = ("x", "y") if op_type == "Select" else ("t", "e")
    taken = [select(condition=condition, **dict(zip(names, each, strict=True))) for each in sides]
    return {TAKEN_IF_TRUE: taken[0], TAKEN_IF_FALSE: taken[1]}


@functools.lru_cache(maxsize=16)
def _marks(summaries: bytes) -> bytes:
    """Return a mark for each tensor, or nothing if all are finite.

    The result is cached, because most steps of a loop repeat the one before.
    """
    rows = np.frombuffer(summaries, np.float32).reshape(-1, 3)
    found = NAN * np.isnan(rows).any(axis=1) + INF * np.isinf(rows).any(axis=1)
    return bytes(found.astype(np.uint8)) if found.any() else b""


def _written_dtype(node: Any) -> tf.DType | None:
    if node.op not in WRITES:
        return None
    dtype = tf.as_dtype(node.attr["dtype" if "dtype" in node.attr else "T"].type)
    return dtype if dtype.is_floating else None


def _read(handle: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)


def _summary(tensor: tf.Tensor) -> tf.Tensor:
    real = tf.abs(tensor) if tensor.dtype.is_complex else tensor
    return tf.raw_ops.DebugNumericSummaryV2(
        input=real, output_dtype=tf.float32, tensor_debug_mode=_THREE_SLOTS
    )
