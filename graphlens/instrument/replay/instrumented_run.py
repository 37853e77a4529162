"""Runs a graph once, on copies of its variables, and reports values from inside its bodies."""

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
from graphlens.instrument.replay.example import ExampleInputs, Stopped, run_interruptibly
from graphlens.instrument.replay.source_graph import SourceLibrary, SourceOp
from graphlens.instrument.replay.uncompiled import Uncompiled
from graphlens.ir import op_categories
from graphlens.ir.probe import IterationIndex, LoopStep
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.tf_internal import calls


class Watch(NamedTuple):
    """Says what to report each time that one body has run."""

    # Takes the outputs of the body's ops, by name, and returns the tensors to report.
    pick: Callable[[Mapping[str, Sequence[tf.Tensor]]], Sequence[tf.Tensor]]
    # Takes the iteration, then those tensors as arrays.
    receive: Callable[..., None]


class IterationCounter:
    """Counts the runs of each body from the order of their reports. Inner bodies report first."""

    def __init__(self) -> None:
        # How often each body has run since the body around it last began.
        self._runs: dict[Address, dict[Address, int]] = collections.defaultdict(dict)
        # How often each body ran, by the iteration of the body around it.
        self.lengths: dict[Address, dict[IterationIndex, int]] = collections.defaultdict(dict)

    def now(self, address: Address) -> IterationIndex:
        """Return the iteration that the body is in."""
        if not address:
            return ()
        outer = address[:-2]
        return (*self.now(outer), self._runs[outer].get(address, 0))

    def count_run(self, address: Address) -> IterationIndex:
        """Count one finished run of the body, and return its iteration."""
        self._runs.pop(address, None)
        if not address:
            return ()
        outer = address[:-2]
        start, runs = self.now(outer) if outer else (), self._runs[outer]
        count = runs.get(address, 0)
        runs[address] = self.lengths[address][start] = count + 1
        return (*start, count)

    def iterations(self, address: Address) -> list[IterationIndex]:
        """Return the iteration of each run of a body, in order."""
        starts = self.lengths[address].items()
        return [(*outer, n) for outer, count in starts for n in range(count)] if address else [()]

    def length(self, loop: OpInstance, start: IterationIndex) -> int:
        """Return how many steps the loop ran, in one iteration of the body around it."""
        body = (*addresses.address_of(loop), loop.node.bodies[-1].role)
        return self.lengths[body].get(start, 0)


class InstrumentedRun(Uncompiled):
    """Runs a copy of a graph once. It counts the runs of `bodies` and of each watched body."""

    has_gradients = False

    def __init__(
        self,
        library: SourceLibrary,
        watches: Mapping[Address, Watch],
        bodies: Iterable[Address] = (),
    ) -> None:
        super().__init__(library, addresses.enclosing_bodies([*watches, *bodies]))
        self.counter = IterationCounter()
        self._watches = watches
        uses_queue = not self.has_gradients and tap_queue.can_use_queues(library.program)
        self._tap_queue = tap_queue.TapQueue() if uses_queue else None
        self._is_repeated = False
        # TensorFlow holds the functions that a graph calls back only weakly.
        self._kept: list[object] = []

    def run(self, example: ExampleInputs, is_over: Callable[[], bool] = bool) -> list[str]:
        """Run the copy, and return notes on how that differed from a plain call.

        The run ends early once `is_over()` is true.
        """
        if not tf.executing_eagerly():
            raise InputError("A graph cannot be tapped while a function is traced. Tap it eagerly.")
        found = self.effects.without_callbacks() if example.calls_python else self.effects
        self.skipped = set(map(addresses.address_of, found.skippable))
        batches = example.batches or {}
        irreversible = [v for v in found.irreversible if effects.input_position(v) not in batches]
        self._is_repeated = example.batches is not None
        found = found._replace(irreversible=irreversible)
        with effects.state_restored(self.library.program, found, example.inputs):
            inputs = example.on_copies()
            entry = copy_of_main(self, inputs, {})
            if self._tap_queue:
                self._run_with_queue(self._tap_queue, lambda call: call(entry, inputs), is_over)
            else:
                run_interruptibly(lambda call: call(entry, inputs), is_over)
        note = (
            "XLA cannot report values, so this ran without compilation (jit_compile). "
            "Compiled results may differ in their last digits."
        )
        return [note] * self.was_compiled

    def _run_with_queue(
        self, queue: tap_queue.TapQueue, work: Callable[..., Any], is_over: Callable[[], bool]
    ) -> None:
        def drain() -> bool:
            while queue.deliver() and not is_over():
                pass
            return is_over()

        try:
            try:
                run_interruptibly(work, drain)
            except tf.errors.OpError:
                # The values from before a failure may explain it.
                drain()
                raise
            while queue.deliver():
                if is_over():
                    raise Stopped
        finally:
            queue.close()

    def keep(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Keep a callback alive for as long as this run, and return it."""
        self._kept.append(function)
        return function

    def make(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Copy the op. Skip a print that has already run, and refuse to watch parallel code."""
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

    def adjust_attributes(self, attributes: Any, address: Address) -> None:
        """Make a loop run its steps one at a time, so that the reports come in order."""
        if "parallel_iterations" in attributes:
            attributes["parallel_iterations"].i = 1
        super().adjust_attributes(attributes, address)

    def finish(self, copy: Copy) -> None:
        """Add the op that reports each run of this body."""
        address, counter = copy.address, self.counter
        if address not in self.entered:
            return
        depth = len(address)
        inner = {p[depth] for p in self.entered if len(p) == depth + 2 and p[:depth] == address}
        watch = self._watches.get(address)

        def report(*arrays: Any) -> None:
            iteration = counter.count_run(address)
            if watch:
                watch.receive(iteration, *arrays)

        picked = watch.pick(copy.outputs) if watch else []
        with copy.graph.control_dependencies([op for name in inner for op in copy.ops[name]]):
            if self._tap_queue:
                reported = self._tap_queue.enqueue(report, picked, self._reports_first(address))
            else:
                reported = calls.call_back(self.keep(report), picked)
        if address[-1:] == ("cond",):
            # A loop runs only those ops of its condition that the result waits for.
            ((name, port),) = copy.original.results
            outputs = copy.outputs[name] = list(copy.outputs[name])
            with copy.graph.control_dependencies([reported]):
                outputs[port] = tf.identity(outputs[port])

    def _reports_first(self, address: Address) -> bool:
        """True if all other bodies that report are around this one, and each runs at most once."""
        if any(each != address[: len(each)] for each in self.entered):
            return False
        around = {address[:end] for end in range(1, len(address) - 1, 2)}
        loops = (each for each in walk_ops(self.library.program) if each.node.kind == "loop")
        return around.isdisjoint(map(addresses.address_of, loops)) if around else True


def is_watchable(instance: OpInstance) -> bool:
    """True unless the op is in a function that runs on several threads at once."""
    return not any(each.node.type in op_categories.THREADED for each in addresses.callers(instance))


def rows_in_time(
    timeline: Timeline, counter: IterationCounter, instance: OpInstance
) -> list[tuple[OpInstance, int, tuple[LoopStep, ...]]]:
    """Return each run of the op or its unrolled copies, in the order of the user's sequence.

    Each item has the op, the number of that run, and the step of each loop around it.
    """
    runs = [
        (copy, row, timeline.steps(copy, iteration, counter.length))
        for copy in timeline.copies(instance)
        for row, iteration in enumerate(counter.iterations(addresses.address_of_call(copy.call)))
    ]
    return sorted(runs, key=lambda run: [step.time for step in run[2]])


def row_in_time(
    timeline: Timeline, counter: IterationCounter, instance: OpInstance, steps: tuple[LoopStep, ...]
) -> int:
    """Return the position of one run in `rows_in_time`."""
    counts = counter.lengths[addresses.address_of_call(instance.call)].values()
    if len(steps) == 1 and steps[0].loop and sum(counts) == steps[0].length > steps[0].number:
        return steps[0].time  # It ran in every step of one loop, however long.
    in_time = rows_in_time(timeline, counter, instance)
    return next((row for row, each in enumerate(in_time) if each[2] == steps), 0)
