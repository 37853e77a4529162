"""Runs the reference beside the other side's values, and follows each error from its cause."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from graphlens.analysis.timeline import Timeline
from graphlens.divergence import measures
from graphlens.divergence.rounding import Rounding, note_loss
from graphlens.divergence.samples import Samples
from graphlens.divergence.side import OpRun, Precision, Reading, Reference, Side, Suspect
from graphlens.divergence.stepping import MOVING, Step, Stepper, computing, own_inputs, truth
from graphlens.divergence.values import OUTWEIGHS, Blame, Value, inherit, like, noise_of
from graphlens.instrument.replay import effects
from graphlens.ir import op_categories
from graphlens.ir.probe import IterationIndex
from graphlens.ir.walk import FunctionInstance, OpInstance
from graphlens.tf_internal import graph_building as private
from graphlens.tf_internal.single_ops import array_of

# A sum that is this much smaller than its terms is zero but for rounding.
_CANCELLED = 3e-5
_TINY = 1e-4
_CUTTING = op_categories.OpPattern("(Strided)?Slice|Split.*|Unpack|TensorListGetItem")


class Judge(Stepper[Value]):
    """Runs each op twice: on the reference's values, and on the other side's."""

    def __init__(self, reference: Reference, side: Side, use_xla: bool | None) -> None:
        super().__init__(reference.library, use_xla)
        self._reference, self._side = reference, side
        self.timeline = Timeline(reference.program)
        self.samples: dict[str, Samples] = collections.defaultdict(Samples)
        # The same for results that the side changed before its next op read them.
        self.changed_later: dict[str, Samples] = collections.defaultdict(Samples)
        # Each op that ran and gave an array, and whether that comes from weights and constants.
        self.ran: dict[str, tuple[OpInstance, bool]] = {}
        # Each op, argument, weight and constant that has samples.
        self.sampled: dict[str, OpInstance] = {}
        # The paths of the ops that the side has too.
        self.matched: set[str] = set()
        # The ops whose own error was too large, whether or not it went on.
        self.suspected: dict[str, None] = {}
        # A value that was written to a variable, and has a cause.
        self.written: Value | None = None
        # Set while a branch or a step runs that the other side did not run.
        self._fork: Suspect | None = None
        self._causes = itertools.count(1)
        self._rounding = Rounding(self.timeline)

    def run(self) -> Sequence[Value]:
        """Run the graph, and return its flat outputs."""
        example, main = self._reference.example, self.library.program.main
        plain, other = own_inputs(self.library, example), own_inputs(self.library, example)
        indexes = {node.tensorflow_name: index for index, node in enumerate(main.nodes)}
        inputs = []
        for position, name in enumerate(self.library.main.parameters):
            instance = OpInstance(FunctionInstance(main, 0), indexes[name], False)
            is_fixed = position >= len(self._reference.arguments)
            value = Value(
                plain[position], other[position], instance, (), is_fixed, part=(instance,)
            )
            array = None if is_fixed else array_of(value.plain)
            if array is not None:
                value.size = measures.size_of(array) if measures.is_real(array) else 0.0
                for reading in filter(
                    None, self._side.read(OpRun(instance, (), (), [array], [array]))
                ):
                    value = self.settle(value, reading)
            inputs.append(value)
        return self.run_main(inputs, example)

    def condition(self, step: Step, value: Value, iteration: IterationIndex) -> int:
        """Follow the reference, and note if the other side goes another way."""
        chosen = truth(value.plain)
        if not self._fork and chosen != truth(value.other):
            run = OpRun(value.instance, value.iteration, (), ())
            wanted, got = array_of(value.plain), Reading(array_of(value.other))
            cause = value.blame.cause or Suspect("branch", run, wanted, got)
            self._fork = cause._replace(decides=cause.decides or step.instance)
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
        is_passed = step.instance.node.kind == "loop"
        return [
            e if is_passed and e.is_fixed and e in given else replace(e, **marks) for e in results
        ]

    def apply(
        self, step: Step, inputs: Sequence[Value], iteration: IterationIndex
    ) -> Sequence[Value]:
        """Run the op, and judge each output for which the side has a value."""
        instance, kernel = step.instance, self.kernel(step)
        plain = kernel([each.plain for each in inputs])
        values = self._computed(step, inputs, plain, iteration)
        if instance.node.type in op_categories.ASSIGNMENTS and inputs[1].blame.cause:
            self.written = self.written or inputs[1]
        # A weight or a constant is judged at the op that computes with it.
        if self._fork or not values or (values[0].is_fixed and not computing([instance.node.type])):
            return values
        expected = [array_of(each.other) for each in values]
        if all(each is None for each in expected):
            return values
        self.ran[instance.path] = instance, values[0].is_fixed
        given = [array_of(each.other) for each in inputs]
        run = OpRun(instance, iteration, given, expected, [array_of(each) for each in plain])
        readings = self._side.read(run)
        first = next(filter(None, readings), None)
        if first is None:
            return values
        self.matched.add(instance.path)
        if first.inputs:
            pairs = enumerate(itertools.zip_longest(inputs, first.inputs[: len(inputs)]))
            read = [self.settle(e, own, run, place) if own else e for place, (e, own) in pairs]
            is_same = all(a.other is b.other for a, b in zip(read, inputs, strict=True))
            other = [each.other for each in values] if is_same else None
            earlier, values = values, self._computed(step, read, plain, iteration, other)
            new = [
                b for a, b in zip(inputs, read, strict=True) if b.blame.cause is not a.blame.cause
            ]
            for old, value in zip(earlier, values, strict=True):
                # An input's own error says little: a wrong epsilon is far off, and does no harm.
                if old.blame.cause and (cause := next((e for e in new if e.blame.cause), None)):
                    value.blame = (
                        cause.blame if _outweighs(old, array_of(value.other)) else old.blame
                    )
            inputs = read
        for port, (value, reading) in enumerate(zip(values, readings, strict=False)):
            if reading and reading.values is not None and expected[port] is not None:
                values[port] = settled = self.settle(value, reading)
                if settled.error and not settled.blame.cause:
                    suspect = Suspect("grown", run, expected[port], reading, value.part)
                    self._rounding.note(settled, value, inputs, suspect)
        return values

    def settle(
        self, value: Value, reading: Reading, reader: OpRun | None = None, position: int = 0
    ) -> Value:
        """Compare a value with the side's, and return it with the side's numbers.

        `reader` is the op among whose inputs the side had it.
        """
        expected, got = array_of(value.other), reading.values
        if expected is None or (got.dtype.kind in "OSU") != (expected.dtype.kind in "OSU"):
            return value
        is_expected = measures.is_same(expected, got)
        if is_expected and not value.part:
            return value
        precision, instance, wanted = reading.precision, value.instance, array_of(value.plain)
        grade = max(measures.grade_of(precision), measures.grade_of(Precision(wanted.dtype.name)))
        is_exact = is_expected and value.other is value.plain
        error = 0.0 if is_exact else measures.error_of(wanted, got)
        settled = Value(value.plain, value.plain, instance, value.iteration, value.is_fixed)
        settled.grade, settled.step = max(grade, value.grade), precision.step
        settled.size = measures.size_of(wanted) if measures.is_real(wanted) else 0.0
        settled.terms = value.terms
        settled.cancels = value.cancels and settled.size <= _CANCELLED * value.terms
        samples = (self.samples if value.part else self.changed_later)[instance.path]
        self.sampled[instance.path] = instance
        terms = value.terms if settled.cancels else None
        samples.add(value.iteration, (wanted, got), error, precision, instance.call.in_loop, terms)
        if not error:
            return settled
        settled.other = value.other if is_expected else like(value.plain, got)
        # The error of a small part must not vanish when it is joined with a large one.
        types = (each.node.type for each in value.part)
        is_carried = value.blame.cause and all(e in MOVING and e not in _CUTTING for e in types)
        settled.error, settled.blame = max(error, value.error) if is_carried else error, value.blame
        if value.blame.cause and not is_carried and _is_gone(settled, reading, value.error):
            settled.blame = Blame(lost=value.blame.lost)
        elif not (is_expected or value.is_unknown) and _is_wrong(value, reading, grade):
            suspect, earlier = _suspect(value, reading, reader, position), value.blame.cause
            if suspect.reader is None:
                self.suspected[suspect.run.instance.path] = None
            is_repeated = earlier and earlier.run.instance.path == suspect.run.instance.path
            if not earlier or (not is_repeated and _outweighs(value, got)):
                settled.blame = Blame(suspect, order=next(self._causes))
        if not is_expected:
            note_loss(settled, value, reading)
        if settled.error < settled.grade.limit / 4 and settled.blame.grown:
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
        node, kernel = step.instance.node, self.kernel(step)
        is_unknown = bool(self._fork) or any(each.is_unknown for each in inputs)
        has_effect = node.has_effect or node.type in effects.STATEFUL_RANDOM
        # Each of the two runs has variables of its own, and they share all other state.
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
        values = []
        for port, pair in enumerate(zip(plain, other, strict=True)):
            value = Value(*pair, step.instance, iteration, is_unknown=is_unknown)
            inherit(value, inputs, None if has_effect else kernel, port)
            values.append(value)
        return values


def _outweighs(value: Value, got: Any) -> bool:
    """True if `got` is much further from what was expected than that is from the reference."""
    wanted, expected = array_of(value.plain), array_of(value.other)
    if got is None:
        return False
    return measures.error_of(expected, got) > OUTWEIGHS * measures.error_of(wanted, expected)


def _is_gone(value: Value, reading: Reading, earlier_error: float) -> bool:
    """True if the difference is back within rounding, as after a softmax over a mask."""
    grade, wanted, (got, precision, *_) = value.grade, array_of(value.plain), reading
    if not grade.is_coarse:
        return value.error < grade.limit and not measures.exceeds(wanted, got, Precision(), grade)
    is_small = value.error < grade.limit / 4
    if not is_small or precision.step or precision.weights or not measures.is_real(wanted):
        return is_small
    # Large elements can hide the error of the others. Dividing by an Inf leaves only a zero.
    floor = _TINY if earlier_error == math.inf else measures.usual_size(wanted)
    allowed = grade.limit * (abs(measures.widened(wanted)) + floor)
    return not (measures.distance(wanted, got) > allowed).any()


def _is_wrong(value: Value, reading: Reading, grade: measures.Grade) -> bool:
    """True if the value is further off than rounding explains, on either side's inputs."""
    expected, (got, precision, *_) = array_of(value.other), reading
    if not all(
        measures.exceeds(e, got, precision, grade) for e in (expected, array_of(value.plain))
    ):
        return False
    is_one_op = len(computing(each.node.type for each in value.part)) < 2
    # A single op on exact inputs has no excuse for choosing another integer.
    if not measures.is_real(expected) and is_one_op and reading.inputs:
        return True
    if not is_one_op or not measures.is_real(expected):
        grade = max(grade, value.grade)
    return measures.exceeds(expected, got, precision, grade, noise_of(value, grade))


def _suspect(value: Value, reading: Reading, reader: OpRun | None, position: int) -> Suspect:
    expected = array_of(value.other)
    if reader and (value.is_fixed or not value.instance.node.inputs):
        return Suspect("input", reader, expected, reading, value.part or [value.instance], position)
    is_clipped = measures.is_clipped(expected, reading.values, reading.precision)
    given = [array_of(each.other) for each in value.recipe.inputs] if value.recipe else []
    run = OpRun(value.instance, value.iteration, given, [expected])
    found = Suspect(
        "op", run, expected, reading, value.part, 0, reader.instance if reader else None
    )
    return found._replace(kind="clipped") if is_clipped else found
