"""Finds where a NaN or an Inf first appears, in the order of the program."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from graphlens.program.probe import NonFinite
from graphlens.program.walk import Call, Visit
from graphlens.tf.replay import addresses
from graphlens.tf.replay.addresses import Address
from graphlens.tf.replay.watching import Watch

_FLOATS = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
# A written Inf, as in a mask or a bound, counts once an op uses it. The others hold any bits.
_NOT_COMPUTED = ("Const", "Fill", "FakeParam", "Empty")
# The mode of DebugNumericSummaryV2 that gives [-inf or 0, inf or 0, nan or 0].
_THREE_SLOTS = 8


class NonFiniteSearch:
    """Only three numbers leave the graph for each tensor, so a model of any size fits."""

    def __init__(self, visits: Iterable[Visit]) -> None:
        self._calls: dict[Address, Call] = {}
        self._outputs: dict[Address, list[tuple[Visit, int]]] = collections.defaultdict(list)
        for visit in visits:
            address = addresses.address_of_call(visit.call)
            self._calls[address] = visit.call
            # What an op with bodies gives was first made in them.
            if not visit.node.bodies and visit.node.type not in _NOT_COMPUTED:
                ports = enumerate(visit.node.outputs)
                self._outputs[address] += [(visit, p) for p, held in ports if held.dtype in _FLOATS]
        # How often each body has run: in all, and since the body around it last began.
        self._rows: collections.Counter[Address] = collections.Counter()
        self._rounds: dict[Address, collections.Counter[Address]] = collections.defaultdict(
            collections.Counter
        )
        self._first: dict[tuple[str, bool], tuple[tuple[int, ...], NonFinite]] = {}

    def watches(self) -> dict[Address, Watch]:
        return {address: self._watch(address) for address in self._calls}

    def found(self) -> list[NonFinite]:
        ordered = [each for _, each in sorted(self._first.values(), key=lambda pair: pair[0])]
        worst = [each for each in ordered if each.kind == "NaN"] or ordered
        chosen = [*ordered[:1], *worst[:1], *[each for each in worst if each.steps][:1]]
        return list({id(each): each for each in chosen}.values())

    def _watch(self, address: Address) -> Watch:
        outputs = self._outputs[address]

        def pick(made: Mapping[str, Sequence[tf.Tensor]]) -> list[tf.Tensor]:
            slots = [_slots(made[visit.node.tensorflow_name][port]) for visit, port in outputs]
            return [tf.stack(slots)] if slots else []

        def receive(slots: Any = None) -> None:
            if slots is not None and slots.any():
                has_nan = np.isnan(slots).any(axis=1)
                self._note("NaN", address, has_nan)
                self._note("Inf", address, np.isinf(slots).any(axis=1) & ~has_nan)
            self._rows[address] += 1
            self._rounds[address[:-2]][address] += 1
            self._rounds.pop(address, None)

        return Watch(pick, receive)

    def _note(self, kind: Literal["NaN", "Inf"], address: Address, flags: Any) -> None:
        if not flags.any():
            return
        visit, port = self._outputs[address][int(flags.argmax())]
        order: list[int] = []
        steps = []
        for depth, caller in enumerate(addresses.callers(visit), 1):
            body = address[: 2 * depth]
            step = self._rounds[body[:-2]][body]
            roles = [each.role for each in caller.node.bodies]
            order += [caller.index, step, roles.index(body[-1])]
            if caller.node.kind in ("loop", "function"):
                steps.append((caller, step))
        found = (*order, visit.index), NonFinite(kind, visit, port, self._rows[address], (*steps,))
        known = self._first.setdefault((kind, bool(steps)), found)
        if found[0] < known[0]:
            self._first[kind, bool(steps)] = found


def _slots(tensor: tf.Tensor) -> tf.Tensor:
    real = tf.abs(tensor) if tensor.dtype.is_complex else tensor
    return tf.raw_ops.DebugNumericSummaryV2(
        input=real, output_dtype=tf.float32, tensor_debug_mode=_THREE_SLOTS
    )
