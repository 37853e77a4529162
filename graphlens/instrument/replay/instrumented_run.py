"""Runs a graph once, on copies of its variables, and reports from inside its bodies."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.analysis.timeline import Timeline
from graphlens.errors import InputError
from graphlens.instrument.replay import addresses, effects, tap_queue
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.copying import Copy, copy_of_main
from graphlens.instrument.replay.example import ExampleInputs, Stopped, interruptibly
from graphlens.instrument.replay.source_graph import SourceLibrary, SourceOp
from graphlens.instrument.replay.uncompiled import Uncompiled
from graphlens.ir import op_categories
from graphlens.ir.probe import IterationIndex, LoopStep
from graphlens.ir.walk import Visit
from graphlens.tf_internal import calls


class Watch(NamedTuple):
    """What to report each time that one body has run."""

    # From the outputs of the body's ops, by name, the tensors to pass to `receive` as arrays.
    pick: Callable[[Mapping[str, Sequence[tf.Tensor]]], Sequence[tf.Tensor]]
    # Takes the moment, then those arrays.
    receive: Callable[..., None]


class IterationCounter:
    """Tells the moment from the order of the reports: a body reports after those inside it."""

    def __init__(self) -> None:
        # How often each body has run since the body around it last began.
        self._rounds: dict[Address, dict[Address, int]] = collections.defaultdict(dict)
        # How often each body ran, by the moment of the body around it.
        self.lengths: dict[Address, dict[IterationIndex, int]] = collections.defaultdict(dict)

    def now(self, address: Address) -> IterationIndex:
        if not address:
            return ()
        outer = address[:-2]
        return (*self.now(outer), self._rounds[outer].get(address, 0))

    def tick(self, address: Address) -> IterationIndex:
        moment = self.now(address)
        if address:
            count = self._rounds[address[:-2]][address] = moment[-1] + 1
            self.lengths[address][moment[:-1]] = count
        self._rounds.pop(address, None)
        return moment

    def moments(self, address: Address) -> list[IterationIndex]:
        """Each run of a body, in order."""
        starts = self.lengths[address].items()
        return [(*outer, n) for outer, count in starts for n in range(count)] if address else [()]

    def length(self, loop: Visit, start: IterationIndex) -> int:
        body = (*addresses.address_of(loop), loop.node.bodies[-1].role)
        return self.lengths[body].get(start, 0)


class InstrumentedRun(Uncompiled):
    """One run. `bodies` are those whose runs the clock must count, beside those with a watch."""

    has_gradients = False

    def __init__(
        self,
        library: SourceLibrary,
        watches: Mapping[Address, Watch],
        bodies: Iterable[Address] = (),
    ) -> None:
        super().__init__(library, addresses.around([*watches, *bodies]))
        self.clock = IterationCounter()
        self._watches = watches
        is_mailed = not self.has_gradients and tap_queue.suits(library.program)
        self._tap_queue = tap_queue.TapQueue() if is_mailed else None
        self._is_repeated = False
        # TensorFlow holds the functions that a graph calls back only weakly.
        self._kept: list[object] = []

    def run(self, example: ExampleInputs, is_over: Callable[[], bool] = bool) -> list[str]:
        """Returns, in sentences, how the run differed from a call. `is_over` ends it early."""
        if not tf.executing_eagerly():
            raise InputError("A graph cannot be tapped while a function is traced. Tap it eagerly.")
        found = self.effects.without_callbacks() if example.calls_python else self.effects
        self.skipped = set(map(addresses.address_of, found.skippable))
        batches = example.batches or {}
        lasting = [v for v in found.lasting if effects.input_position(v) not in batches]
        self._is_repeated = example.batches is not None
        found = found._replace(lasting=lasting)
        with effects.state_restored(self.library.program, found, example.inputs):
            inputs = example.on_copies()
            entry = copy_of_main(self, inputs, {})
            if self._tap_queue:
                self._run_with_mail(self._tap_queue, lambda call: call(entry, inputs), is_over)
            else:
                interruptibly(lambda call: call(entry, inputs), is_over)
        note = (
            "XLA cannot report values, so this ran without compilation (jit_compile). "
            "Compiled results may differ in their last digits."
        )
        return [note] * self.was_compiled

    def _run_with_mail(
        self, box: tap_queue.TapQueue, work: Callable[..., Any], is_over: Callable[[], bool]
    ) -> None:
        def read_mail() -> bool:
            while box.deliver() and not is_over():
                pass
            return is_over()

        try:
            try:
                interruptibly(work, read_mail)
            except tf.errors.OpError:
                # What came before a failure may explain it.
                read_mail()
                raise
            while box.deliver():
                if is_over():
                    raise Stopped
        finally:
            box.close()

    def keep(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self._kept.append(function)
        return function

    def make(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        node = old.node
        if self._is_repeated and node.op == "PrintV2":
            return effects.skip(copy, old)
        if node.op in op_categories.THREADED and any(
            address[:-1] == (*copy.address, node.name) for address in self.entered
        ):
            raise InputError(
                f"The {node.op} '{node.name}' runs its function on several threads at once, so "
                "its rows would have no order. Leave out num_parallel_calls to tap inside it."
            )
        return super().make(copy, old, inputs)

    def adjust(self, attributes: Any, address: Address) -> None:
        if "parallel_iterations" in attributes:
            attributes["parallel_iterations"].i = 1
        super().adjust(attributes, address)

    def finish(self, copy: Copy) -> None:
        address, clock = copy.address, self.clock
        if address not in self.entered:
            return
        depth = len(address)
        inner = {p[depth] for p in self.entered if len(p) == depth + 2 and p[:depth] == address}
        watch = self._watches.get(address)

        def report(*arrays: Any) -> None:
            moment = clock.tick(address)
            if watch:
                watch.receive(moment, *arrays)

        picked = watch.pick(copy.outputs) if watch else []
        with copy.graph.control_dependencies([op for name in inner for op in copy.ops[name]]):
            if self._tap_queue:
                reported = self._tap_queue.post(report, picked)
            else:
                reported = calls.call_back(self.keep(report), picked)
        if address[-1:] == ("cond",):
            # A loop runs only those ops of its condition that the result waits for.
            ((name, port),) = copy.original.results
            outputs = copy.outputs[name] = list(copy.outputs[name])
            with copy.graph.control_dependencies([reported]):
                outputs[port] = tf.identity(outputs[port])


def is_watchable(visit: Visit) -> bool:
    return not any(each.node.type in op_categories.THREADED for each in addresses.callers(visit))


def rows_in_time(
    timeline: Timeline, clock: IterationCounter, visit: Visit
) -> list[tuple[Visit, int, tuple[LoopStep, ...]]]:
    """Each run of the op or of its unrolled copies, with its number, in the sequence's order."""
    runs = [
        (copy, row, timeline.steps(copy, moment, clock.length))
        for copy in timeline.copies(visit)
        for row, moment in enumerate(clock.moments(addresses.address_of_call(copy.call)))
    ]
    return sorted(runs, key=lambda run: [step.time for step in run[2]])


def row_in_time(
    timeline: Timeline, clock: IterationCounter, visit: Visit, steps: tuple[LoopStep, ...]
) -> int:
    """The place of one run in `rows_in_time`."""
    counts = clock.lengths[addresses.address_of_call(visit.call)].values()
    if len(steps) == 1 and steps[0].loop and sum(counts) == steps[0].length > steps[0].number:
        return steps[0].time  # It ran in every step of one loop, however long.
    in_time = rows_in_time(timeline, clock, visit)
    return next((row for row, each in enumerate(in_time) if each[2] == steps), 0)
