"""Runs a graph, and notes which values held a NaN or an Inf in each run of each body."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.program import families
from graphlens.program.probe import Moment
from graphlens.program.walk import Visit, visits
from graphlens.tf.backprop.tapping import float_ports
from graphlens.tf.backprop.training import WRITES, Training
from graphlens.tf.replay import addresses
from graphlens.tf.replay.addresses import Address
from graphlens.tf.replay.copying import Copy
from graphlens.tf.replay.original import Library, OriginalOp
from graphlens.tf.replay.watching import Watch, Watcher, is_watchable

INF, NAN = 1, 2
# Beside an op's outputs: the variable around a write, and what a Select took from each side.
WRITTEN, OVERWRITTEN, TAKEN_IF_TRUE, TAKEN_IF_FALSE = -1, -2, -3, -4

# These hold any bits.
_NOT_COMPUTED = ("FakeParam", "Empty")
# The mode of DebugNumericSummaryV2 that gives [-inf or 0, inf or 0, nan or 0].
_THREE_SLOTS = 8


class Marker(Watcher):
    """Only three numbers leave the graph for each tensor, so a model of any size fits."""

    def __init__(self, library: Library) -> None:
        self._ops: dict[Address, list[Visit]] = collections.defaultdict(list)
        self.training = Training(library)
        for_losses = {path for each in self.training.objectives for path in each.paths}
        for visit in visits(library.program):
            is_for_loss = visit.is_dead and not for_losses.isdisjoint(
                each.path for each in (*addresses.callers(visit), visit)
            )
            if (is_for_loss or not visit.is_dead) and is_watchable(visit):
                address = addresses.address_of(visit)
                self._ops[address[:-1]].append(visit)
                for body in visit.node.bodies if visit.node.kind in ("loop", "choice") else ():
                    self._ops.setdefault((*address, body.role), [])
        self._extras: dict[Address, dict[int, tf.Tensor]] = collections.defaultdict(dict)
        # For each body, the position of each `(node, port)` in its marks.
        self.slots: dict[Address, dict[tuple[int, int], int]] = {}
        # Only the runs that had any.
        self.marks: dict[tuple[Address, Moment], Any] = {}
        super().__init__(library, {address: self._watch(address) for address in self._ops})

    def mark(self, visit: Visit, port: int, moment: Moment) -> int:
        address = addresses.address_of_call(visit.call)
        found, slot = (
            self.marks.get((address, moment)),
            self.slots.get(address, {}).get((visit.index, port)),
        )
        return found[slot] if found and slot is not None else 0

    def make(self, copy: Copy, old: OriginalOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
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
        elif node.op in families.SELECTS and outputs[0].dtype.is_floating:
            select, (condition, true, false) = getattr(tf.raw_ops, node.op), inputs
            sides = (true, tf.zeros_like(false)), (tf.zeros_like(true), false)
            names = ("x", "y") if node.op == "Select" else ("t", "e")
            taken = [select(condition=condition, **dict(zip(names, s, strict=True))) for s in sides]
            self._extras[address] = {TAKEN_IF_TRUE: taken[0], TAKEN_IF_FALSE: taken[1]}
        return outputs

    def _watch(self, address: Address) -> Watch:
        def pick(made: Mapping[str, Sequence[tf.Tensor]]) -> list[tf.Tensor]:
            tensors: dict[tuple[int, int], tf.Tensor] = {}
            for visit in self._ops[address]:
                node, name = visit.node, visit.node.tensorflow_name
                # What a loop, a choice or a call gives was first made in its bodies.
                if node.kind in (None, "function") and node.type not in _NOT_COMPUTED:
                    own = {port: made[name][port] for port in float_ports(visit)}
                    own |= self._extras.pop((*address, name), {})
                    tensors |= {(visit.index, port): each for port, each in own.items()}
            self.slots[address] = {key: position for position, key in enumerate(tensors)}
            return [tf.stack(list(map(_summary, tensors.values())))] if tensors else []

        def receive(moment: Moment, summaries: Any = None) -> None:
            if summaries is not None and summaries.any():
                has_nan, has_any = np.isnan(summaries).any(axis=1), summaries.any(axis=1)
                self.marks[address, moment] = (has_nan.astype(np.uint8) + has_any).tobytes()

        return Watch(pick, receive)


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
