"""Runs the reference beside the other side's values, and follows each error from its cause."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.analysis.timeline import Timeline
from graphlens.divergence import measures
from graphlens.divergence.samples import Samples
from graphlens.divergence.side import OpRun, Precision, Reading, Reference, Side, Suspect
from graphlens.divergence.stepping import MOVING, Step, Stepper, truth
from graphlens.divergence.values import Blame, Recipe, Value, like, noise_of
from graphlens.instrument.replay import effects
from graphlens.ir import op_categories
from graphlens.ir.layer_names import unnumbered
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.probe import IterationIndex
from graphlens.ir.walk import FunctionInstance, OpInstance
from graphlens.tf_internal import graph_building as private
from graphlens.tf_internal.single_ops import array_of

_ACCUMULATING = OpPattern("Add(N|V2)?|Sub|Mul")
_JOINING = OpPattern("ConcatV2|Pack")
_MOST_IN_A_PART = 64
_DEEPEST_RECIPE = 12
# An op takes the blame from an earlier one if its own error is this many times what it was given.
_OUTWEIGHS = 4


class Judge(Stepper[Value]):
    """Runs each op twice: on the reference's values, and on the other side's."""

    def __init__(self, reference: Reference, side: Side, use_xla: bool | None) -> None:
        super().__init__(reference.library, use_xla)
        self._reference, self._side = reference, side
        self.timeline = Timeline(reference.program)
        self.samples: dict[str, Samples] = collections.defaultdict(Samples)
        # Each op that ran and gave an array, and whether that comes from weights and constants.
        self.ran: dict[str, tuple[OpInstance, bool]] = {}
        # The paths of the ops that the side has too.
        self.matched: set[str] = set()
        # The first suspect of each op, whether or not its error went on.
        self.suspects: dict[str, Suspect] = {}
        # A value that was written to a variable, and has a cause.
        self.written: Value | None = None
        # Set while a branch or a step runs that the other side did not run.
        self._fork: Suspect | None = None
        self._drifts: dict[Hashable, tuple[Any, float]] = {}

    def run(self) -> Sequence[Value]:
        """Run the graph, and return its flat outputs."""
        example, main = self._reference.example, self.library.program.main
        plain = other = example.on_copies()
        nodes = (node for function in self.library.program.functions for node in function.nodes)
        if any(node.has_effect and not node.bodies for node in nodes):
            other = example.on_copies()
        indexes = {node.tensorflow_name: index for index, node in enumerate(main.nodes)}
        inputs = []
        for position, name in enumerate(self.library.main.parameters):
            visit = OpInstance(FunctionInstance(main, 0), indexes[name], False)
            is_fixed = position >= len(self._reference.arguments)
            value = Value(plain[position], other[position], visit, (), is_fixed, part=(visit,))
            array = None if is_fixed else array_of(value.plain)
            if array is not None:
                value.size = measures.size_of(array) if measures.is_real(array) else 0.0
                readings = self._side.read(OpRun(visit, (), (), [array], [array]))
                value = self.settle(value, readings[0]) if any(readings) else value  # type: ignore[arg-type]
            inputs.append(value)
        return self.run_main(inputs, example)

    def condition(self, step: Step, value: Value, iteration: IterationIndex) -> int:
        """Follow the reference, and note if the other side goes another way."""
        chosen = truth(value.plain)
        if not self._fork and chosen != truth(value.other):
            run = OpRun(value.visit, value.iteration, (), ())
            wanted, got = array_of(value.plain), Reading(array_of(value.other))
            self._fork = value.blame.cause or Suspect("branch", run, wanted, got, (), 0, step.visit)
        return chosen

    def run_bodies(
        self, step: Step, inputs: Sequence[Value], iteration: IterationIndex
    ) -> Sequence[Value]:
        """Run the bodies. If the sides went other ways, that explains all of their results."""
        outer = self._fork
        results = super().run_bodies(step, inputs, iteration)
        fork, self._fork = self._fork, outer
        if fork is outer:
            return results
        given = set(inputs)
        marks: dict[str, Any] = {"is_unknown": True, "error": 1.0, "blame": Blame(fork)}
        is_passed = step.visit.node.kind == "loop"
        return [
            e if is_passed and e.is_fixed and e in given else replace(e, **marks) for e in results
        ]

    def apply(
        self, step: Step, inputs: Sequence[Value], iteration: IterationIndex
    ) -> Sequence[Value]:
        """Run the op, and judge each output for which the side has a value."""
        visit = step.visit
        plain = self.kernel(step)([each.plain for each in inputs])
        values = self._computed(step, inputs, plain, iteration)
        if visit.node.type in op_categories.ASSIGNMENTS and inputs[1].blame.cause:
            self.written = self.written or inputs[1]
        expected = [array_of(each.other) for each in values]
        if self._fork or all(each is None for each in expected):
            return values
        self.ran[visit.path] = visit, values[0].is_fixed
        given = [array_of(each.other) for each in inputs]
        run = OpRun(visit, iteration, given, expected, [array_of(each) for each in plain])
        readings = self._side.read(run)
        first = next(filter(None, readings), None)
        if first is None:
            return values
        self.matched.add(visit.path)
        if first.inputs:
            pairs = enumerate(itertools.zip_longest(inputs, first.inputs[: len(inputs)]))
            read = [self.settle(e, own, run, place) if own else e for place, (e, own) in pairs]
            is_same = all(a.other is b.other for a, b in zip(read, inputs, strict=True))
            other = [each.other for each in values] if is_same else None
            values, inputs = self._computed(step, read, plain, iteration, other), read
        return [
            self._with_weak_causes(self.settle(value, reading), value, inputs, run, port, reading)
            if reading and expected[port] is not None
            else value
            for port, (value, reading) in enumerate(itertools.zip_longest(values, readings))
        ]

    def settle(
        self, value: Value, reading: Reading, reader: OpRun | None = None, position: int = 0
    ) -> Value:
        """Compare a value with the side's, and return it with the side's numbers.

        `reader` is the op among whose inputs the side had it.
        """
        expected, wanted, got = array_of(value.other), array_of(value.plain), reading.values
        if expected is None or (got.dtype.kind in "OSU") != (expected.dtype.kind in "OSU"):
            return value
        is_expected = measures.is_same(expected, got)
        if is_expected and not value.part:
            return value
        precision, visit = reading.precision, value.visit
        grade = max(measures.grade_of(precision), measures.grade_of(Precision(wanted.dtype.name)))
        is_exact = is_expected and value.other is value.plain
        error = 0.0 if is_exact else measures.error_of(wanted, got)
        in_loop = visit.call.in_loop
        self.samples[visit.path].add(value.iteration, (wanted, got), error, precision, in_loop)
        settled = replace(value, part=(), recipe=None, is_unknown=False, step=precision.step)
        settled.grade = overall = max(grade, value.grade)
        settled.size = measures.size_of(wanted) if measures.is_real(wanted) else 0.0
        # The error of a small part must not vanish when it is joined with a large one.
        is_carried = value.blame.cause and error and all(e.node.type in MOVING for e in value.part)
        settled.error = max(error, value.error) if is_carried else error
        if not is_expected:
            settled.other = like(value.plain, got) if error else value.plain
        if not error or (value.blame.cause and not is_carried and self._is_gone(settled, got)):
            settled.blame = Blame(lost=value.blame.lost if error else None)
        elif not (is_expected or value.is_unknown) and self._is_wrong(value, reading, grade):
            suspect = _suspect(value, reading, reader, position)
            self.suspects.setdefault(suspect.run.visit.path, suspect)
            inherited = measures.error_of(wanted, expected) if value.blame.cause else 0.0
            if not inherited or measures.error_of(expected, got) > _OUTWEIGHS * inherited:
                settled.blame = Blame(self.suspects[suspect.run.visit.path])
        if (
            precision.step
            and error
            and measures.lost_part(measures.channels(wanted), precision.step)
        ):
            run = OpRun(visit, value.iteration, measures.channels(wanted), [wanted])
            lost = Suspect("lost", run, wanted, reading, value.part)
            settled.blame = settled.blame._replace(lost=settled.blame.lost or lost)
        if settled.error < overall.limit / 4 and settled.blame.grown:
            settled.blame = settled.blame._replace(grown=None, growth=0.0)
        return settled

    def _computed(
        self,
        step: Step,
        inputs: Sequence[Value],
        plain: Sequence[tf.Tensor],
        iteration: IterationIndex,
        other: Sequence[tf.Tensor] | None = None,
    ) -> list[Value]:
        """Return the op's values. Their other side is what the op gives for the side's inputs."""
        visit, kernel = step.visit, self.kernel(step)
        is_unknown = bool(self._fork) or any(each.is_unknown for each in inputs)
        is_drawn = visit.node.type in effects.STATEFUL_RANDOM
        has_effect = visit.node.has_effect or is_drawn
        runs_once = has_effect and not any(
            each.plain.dtype == tf.resource and private.variable_dtype(each.plain)
            for each in inputs
        )
        if runs_once or self._fork or all(each.other is each.plain for each in inputs):
            other = plain
        elif other is None:
            try:
                other = kernel([each.other for each in inputs])
            except tf.errors.OpError:
                other, is_unknown = plain, True
        is_fixed = not has_effect and all(each.is_fixed for each in inputs)
        open_parts = (
            e.part for e in inputs if e.is_fixed == is_fixed and e.visit.node.inputs or is_fixed
        )
        ops = {(each.call.prefix, each.index): each for part in open_parts for each in part}
        worst = max(inputs, key=_badness, default=None)
        value = Value(None, None, visit, iteration, is_fixed, is_unknown)
        value.part = (*list(ops.values())[-_MOST_IN_A_PART:], visit)
        if worst:
            value.grade = max(each.grade for each in inputs)
            value.error, value.blame = worst.error, worst.blame
            lost = next(filter(None, (each.blame.lost for each in inputs)), None)
            value.blame = value.blame._replace(lost=lost) if lost else value.blame
            value.size = max(each.size for each in inputs)
            is_moved = visit.node.type in MOVING or visit.node.type == "Cast"
            is_moved |= op_categories.category_of(visit.node.type) == "activation"
            value.terms = max(each.terms for each in inputs) if is_moved else value.size
        depth = 1 + max((each.recipe.depth for each in inputs if each.recipe), default=0)
        can_repeat = inputs and not has_effect and depth <= _DEEPEST_RECIPE
        can_repeat = can_repeat and visit.node.type not in op_categories.READS
        return [
            replace(
                value,
                plain=one,
                other=two,
                recipe=Recipe(kernel, inputs, port, depth) if can_repeat else None,
            )
            for port, (one, two) in enumerate(zip(plain, other, strict=True))
        ]

    def _is_gone(self, value: Value, got: Any) -> bool:
        """True if the difference is back within rounding, as after a softmax over a mask."""
        if value.grade.is_coarse:
            return value.error < value.grade.limit / 4
        is_small = value.error < value.grade.limit
        return is_small and not measures.exceeds(
            array_of(value.plain), got, Precision(), value.grade
        )

    def _is_wrong(self, value: Value, reading: Reading, grade: measures.Grade) -> bool:
        """True if the value is further off than rounding explains, on either side's inputs."""
        expected, (got, precision, *_) = array_of(value.other), reading
        if not measures.exceeds(expected, got, precision, grade):
            return False
        if not measures.exceeds(array_of(value.plain), got, precision, grade):
            return False
        computing = [each for each in value.part if each.node.type not in MOVING]
        # A single op on exact inputs has no excuse for choosing another integer.
        if not measures.is_real(expected) and len(computing) < 2 and reading.inputs:
            return True
        if len(computing) > 1 or not measures.is_real(expected):
            grade = max(grade, value.grade)
        return measures.exceeds(expected, got, precision, grade, noise_of(value, grade))

    def _with_weak_causes(
        self,
        value: Value,
        before: Value,
        inputs: Sequence[Value],
        run: OpRun,
        port: int,
        reading: Reading,
    ) -> Value:
        """Note a lost part, a drift, or an error that grew, where no op was wrong by itself."""
        expected, blame, kind = run.expected[port], value.blame, run.visit.node.type
        if blame.cause or not value.error or expected.shape != reading.values.shape:
            return value
        suspect = Suspect("grown", run, expected, reading, before.part)
        growth = value.error / max(before.error, value.grade.slack / 8, 1e-16)
        if reading.precision.step and measures.is_real(expected):
            if lost := _lost(before, suspect):
                value.error = 1.0
                self.samples[lost.run.visit.path].error = 1.0
                return replace(value, blame=Blame(lost))
            if op_categories.category_of(kind) == "layer" and growth < _OUTWEIGHS:
                is_own = blame.lost is not before.blame.lost
                blame = blame._replace(lost=blame.lost if is_own else None)
        elif (
            kind in _ACCUMULATING
            and measures.is_real(expected)
            and self._drifts_off(value, suspect)
        ):
            return replace(value, blame=Blame(suspect._replace(kind="drift")))
        if value.error >= value.grade.limit / 4 and (growth > blame.growth or not blame.grown):
            blame = blame._replace(grown=suspect, growth=growth)
        return replace(value, blame=blame)

    def _drifts_off(self, value: Value, suspect: Suspect) -> bool:
        """True if this op's rounding goes one way in each step, and makes up most of the error."""
        visit, expected = suspect.run.visit, measures.widened(suspect.expected)
        if not (visit.call.in_loop or self.timeline.numbers(visit, ())):
            return False
        node = visit.node
        # The steps of an unrolled loop are other ops, of one line.
        name = node.name if visit.call.in_loop else (node.source, unnumbered(node.name))
        key = visit.call.prefix, name, expected.shape
        own = measures.widened(suspect.reading.values) - expected
        total, squares = self._drifts.get(key, (0, 0.0))
        total, squares = self._drifts[key] = total + own, squares + measures.size_of(own) ** 2
        bias = measures.size_of(np.asarray(total))
        is_one_way = bias > 3 * squares**0.5
        return (
            is_one_way
            and value.error >= value.grade.limit / 4
            and 2 * bias > value.error * value.size
        )


def _badness(value: Value) -> tuple[bool, float]:
    return value.blame.cause is not None, value.error


def _suspect(value: Value, reading: Reading, reader: OpRun | None, position: int) -> Suspect:
    expected = array_of(value.other)
    if reader and (value.is_fixed or not value.visit.node.inputs):
        return Suspect("input", reader, expected, reading, value.part or [value.visit], position)
    is_clipped = measures.is_clipped(expected, reading.values, reading.precision)
    given = [array_of(each.other) for each in value.recipe.inputs] if value.recipe else []
    run = OpRun(value.visit, value.iteration, given, [expected])
    kind: Any = "clipped" if is_clipped else "op"
    return Suspect(kind, run, expected, reading, value.part, 0, reader and reader.visit)


def _lost(value: Value, suspect: Suspect) -> Suspect | None:
    """Return the concatenation, if any, whose small part the quantised tensor cannot hold."""
    while value.recipe and value.visit.node.type in MOVING:
        inputs = [array_of(each.plain) for each in value.recipe.inputs]
        if value.visit.node.type in _JOINING:
            parts = [each for each in inputs if measures.is_real(each)]
            if measures.lost_part(parts, suspect.reading.precision.step):
                run = OpRun(value.visit, value.iteration, parts, [array_of(value.other)])
                return suspect._replace(kind="lost", run=run)
        value = value.recipe.inputs[0]
    return None
