"""Counts each op's runs, FLOPs and bytes, with one run if shapes and constants are not enough."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphlens.analysis import costs
from graphlens.analysis.flops import elements
from graphlens.instrument.replay import addresses
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.example import ExampleInputs
from graphlens.instrument.replay.instrumented_run import InstrumentedRun, Watch, is_watchable
from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Program, Ref
from graphlens.ir.probe import IterationIndex
from graphlens.ir.walk import OpInstance
from graphlens.profiling.attribution import OpWork


def stored_work(program: Program) -> dict[str, OpWork]:
    """Return each op's work, as far as the graph's shapes and constants tell it."""
    return {path: OpWork(c.runs, c.flops, c.bytes) for path, c in costs.costs(program).items()}


def counted_work(
    library: SourceLibrary,
    live: Sequence[OpInstance],
    example: ExampleInputs,
    is_over: Callable[[], bool],
) -> dict[str, OpWork]:
    """Return each op's work. Run the graph once if a shape or a loop's length is unknown."""
    work = stored_work(library.program)
    unknown: dict[Address, list[OpInstance]] = collections.defaultdict(list)
    for instance in live:
        if None in work[instance.path] and is_watchable(instance):
            unknown[addresses.address_of_call(instance.call)].append(instance)
    bodies = {address: _Shapes(instances) for address, instances in unknown.items()}
    if any(body.open or work[body.instances[0].path].runs is None for body in bodies.values()):
        watches = {address: Watch(body.pick, body.receive) for address, body in bodies.items()}
        InstrumentedRun(library, watches).run(example, is_over)
        work |= {
            instance.path: body.work(instance)
            for body in bodies.values()
            for instance in body.instances
        }
    return work


class _Shapes:
    """Counts how often one body ran with each combination of the shapes that were unknown."""

    def __init__(self, instances: Sequence[OpInstance]) -> None:
        self.instances = instances
        self._nodes = instances[0].call.function.nodes
        used = {
            ref
            for instance in instances
            if not instance.node.bodies
            for own in [[Ref(instance.index, port) for port in range(len(instance.node.outputs))]]
            for ref in (*instance.node.inputs, *own)
        }
        self.open = {
            ref: position
            for position, ref in enumerate(
                ref
                for ref in used
                if not self._stored(ref).is_handle and elements(self._stored(ref)) is None
                if self._nodes[ref.node].type != "FakeParam"
            )
        }
        self._seen: collections.Counter[tuple[tuple[int, ...], ...]] = collections.Counter()

    def pick(self, outputs: Mapping[str, Sequence[tf.Tensor]]) -> list[tf.Tensor]:
        return [tf.shape(outputs[self._nodes[i].tensorflow_name][port]) for i, port in self.open]

    def receive(self, _iteration: IterationIndex, *shapes: Any) -> None:
        self._seen[tuple([tuple(shape.tolist()) for shape in shapes])] += 1

    def work(self, instance: OpInstance) -> OpWork:
        flops: list[int | None] = []
        sizes = []
        for shapes, runs in self._seen.items():
            each, size = costs.work(instance, lambda ref, shapes=shapes: self._type(ref, shapes))  # type: ignore[misc]
            flops.append(each and each * runs)
            sizes.append(size)
        return OpWork(
            self._seen.total(),
            None if None in flops else costs.total(flops).known,
            None if None in sizes else max(filter(None, sizes), default=0),
        )

    def _stored(self, ref: Ref) -> TensorType:
        return self._nodes[ref.node].output(ref.port)

    def _type(self, ref: Ref, shapes: Sequence[tuple[int, ...]]) -> TensorType:
        stored = self._stored(ref)
        return stored._replace(shape=shapes[self.open[ref]]) if ref in self.open else stored
