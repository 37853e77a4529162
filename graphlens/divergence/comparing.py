"""Runs both sides, decides whether they agree, and writes the result."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from graphlens.divergence import measures, wording
from graphlens.divergence.judging import Judge
from graphlens.divergence.outcome import Outcome
from graphlens.divergence.side import Precision, Reading, Reference, Side, SideFailed, Suspect
from graphlens.divergence.sides import EagerSide, FusedSide, GraphSide, XlaSide
from graphlens.divergence.stepping import computing, run_whole
from graphlens.divergence.values import Value
from graphlens.errors import InputError
from graphlens.ir import op_categories
from graphlens.ir.op_categories import OpPattern
from graphlens.progress import progress
from graphlens.recording.events.xla_dumps import dumps
from graphlens.recording.recorder import recorder
from graphlens.tf_internal.single_ops import array_of

# Where no op is wrong by itself, the outputs may be this many times further off.
_WITHOUT_CAUSE = 3
_WITHOUT_CAUSE_IN_FLOAT32 = 30
# So few values may be near zero by chance, and are judged by the size of what they came from.
_FEW = 8
_FEW_OPS = 8
# The columns that these give differ in size by their nature.
_UNEVEN = OpPattern("(Log)?Softmax|Sigmoid|Relu.*|Exp")
_SCALING = OpPattern("Mul|RealDiv|Square")
_ONLY_OP_BY_OP = (
    "This shows when the ops run one by one, as in eager code. As whole graphs the two agree, "
    "because TensorFlow rewrites these ops."
)


class _Output(NamedTuple):
    value: Value
    # Of the runs that were not watched.
    error: float
    differs: bool
    # True if the watched runs differ too.
    is_seen: bool
    suspect: Suspect | None
    # The error of the part that differs, if that is small beside the rest.
    part_error: float = 0.0


def compare(reference: Reference, side: Side) -> Outcome:
    """Compare the reference with the side, on the reference's inputs."""
    __tracebackhide__ = True
    if not tf.executing_eagerly():
        raise InputError("Values cannot be compared while a function is traced. Compare eagerly.")
    if not reference.library.main.results:
        raise InputError(
            f"'{reference.resolved.entry.name}' returns no tensor, so there is nothing to compare. "
            "Return the values that matter, such as the loss or the gradients."
        )
    # XLA reads its flags at its first compile, and a recording needs its own among them.
    with (
        dumps.asked_for() if recorder.active else contextlib.nullcontext(),
        np.errstate(all="ignore"),
    ):
        return _compare(reference, side)


def _compare(reference: Reference, side: Side, real: Sequence[Any] = ()) -> Outcome:
    """Compare once. `real` has the reference's outputs, if they are known."""
    __tracebackhide__ = True
    use_xla = False if isinstance(side, XlaSide | FusedSide) else None
    judge = Judge(reference, side, use_xla)
    own = "the eager run" if side.name == "the graph" else "the graph"
    names = "`a`" if type(side) is GraphSide else own, side.name
    writer = wording.Writer(reference, judge, side, names)
    try:
        with progress("running the reference"):
            real = real or [
                *map(array_of, run_whole(reference.library, reference.example, use_xla))
            ]
    except tf.errors.OpError as failure:
        return _reference_failed(reference, side, judge, writer, failure)
    try:
        with progress(f"getting the values of {side.name.strip('`')}"):
            readings = side.run(reference, real)
    except SideFailed as failure:
        return writer.failed(names[1], str(failure), None)
    with progress("comparing the ops"):
        values = judge.run()
    paired = [
        (value, wanted, reading)
        for value, wanted, reading in zip(values, real, readings, strict=True)
        if wanted is not None and reading
    ]
    outputs = [_judged(judge, *each) for each in paired]
    writer.has_other_shapes = any(wanted.shape != got.values.shape for _, wanted, got in paired)
    if not outputs:
        raise InputError(f"No output of {names[0]} could be paired with one of {names[1]}.")
    if len(outputs) < len(real):
        writer.notes.append(f"Only {len(outputs)} of {len(real)} outputs could be compared.")
    differing = [each for each in outputs if each.differs]
    if not differing and type(side) is GraphSide:
        # A Keras model is as often called eagerly, so that must agree too.
        differing = [e._replace(error=e.value.error) for e in outputs if e.is_seen and e.suspect]
        writer.notes += [_ONLY_OP_BY_OP] * bool(differing)
    error = max(each.error for each in differing or outputs)
    if len(outputs) > 1 and error:
        writer.note_outputs(len(differing), len(outputs))
    is_second_model = not isinstance(side, XlaSide | FusedSide | EagerSide)
    if differing and is_second_model:
        _refuse_unrelated(judge, side, error, writer.has_other_shapes)
    seen = [each for each in differing if each.is_seen and each.suspect]
    if seen:
        worst = max(seen, key=lambda each: (each.value.blame.cause is not None, each.error))
        assert worst.suspect
        if worst.part_error > error:
            return writer.blamed(worst.suspect, worst.value.grade, worst.part_error, "part")
        return writer.blamed(worst.suspect, worst.value.grade, error, "outputs")
    # An op that is right alone may be wrong once it is rewritten together with its neighbours.
    if differing and isinstance(side, XlaSide | EagerSide):
        fused = FusedSide(reference, use_xla=isinstance(side, XlaSide) or None)
        again = _compare(reference, fused, [array_of(each.plain) for each in values])
        if again.op:
            return again
    if differing:
        return writer.not_placed(differing[0].value.instance, error, differing[0].is_seen)
    written = judge.written
    if written and written.blame.cause and written.error > written.grade.limit:
        return writer.blamed(written.blame.cause, written.grade, error, "variable")
    if any(measures.is_real(e) and np.isnan(measures.widened(e)).any() for _, e, _ in paired):
        writer.notes.append("Both have NaN in their outputs, at the same places.")
    return writer.agreed(max(each.value.grade for each in outputs), error, is_second_model)


def _judged(judge: Judge, value: Value, wanted: Any, reading: Reading) -> _Output:
    watched = next(iter(reading.inputs), None) or reading
    is_squashed = any(each.node.type in _UNEVEN for each in (value.instance, *value.part))
    value = judge.settle(value, watched._replace(inputs=()))
    blame, step = value.blame, reading.precision.step or value.step
    grade = max(value.grade, measures.grade_of(reading.precision))
    # The columns of an output may be unlike things, each of which matters.
    is_lost = False
    if blame.lost and not is_squashed and measures.is_real(wanted):
        if step:
            is_lost = bool(measures.lost_part(measures.channels(wanted), step))
        elif blame.lost.run.instance.node.type in _SCALING:
            is_lost = measures.loses_a_channel(wanted, reading.values)
    whole = measures.error_of(array_of(value.plain), watched.values)
    is_small_part = value.error > 4 * max(whole, grade.limit)

    def differs(one: Any, other: Any) -> bool:
        if one.shape != other.shape or is_lost:
            return True
        if blame.cause:
            error = measures.error_of(one, other, step * (blame.cause.kind != "wide"))
            # Other weights are never the work of rounding.
            limit = grade.limit / (4 if blame.cause.reads_other_weights and not step else 1)
            if error > limit or (is_small_part and not measures.is_same(one, other)):
                return True
            return not grade.is_coarse and measures.exceeds(one, other, Precision(), grade)
        limit = grade.limit * (_WITHOUT_CAUSE if grade.is_coarse else _WITHOUT_CAUSE_IN_FLOAT32)
        if not measures.is_real(one):
            return measures.error_of(one, other) > limit * grade.is_coarse
        floor = (limit if one.size < _FEW else grade.slack) * min(value.terms, 1.0)
        return measures.error_of(one, other, 3 * step + floor) > limit

    is_seen = differs(array_of(value.plain), watched.values)
    suspect = blame.cause or (blame.lost if step or is_lost else None) or blame.grown
    error = measures.error_of(wanted, reading.values)
    part_error = 1.0 if is_lost else value.error * is_small_part
    return _Output(value, error, differs(wanted, reading.values), is_seen, suspect, part_error)


def _refuse_unrelated(judge: Judge, side: Side, error: float, has_other_shapes: bool) -> None:
    """Raise an error for two models that share no op that matters."""
    ran = [instance.node.type for instance, is_fixed in judge.ran.values() if not is_fixed]
    shared = [v.node.type for path, (v, _) in judge.ran.items() if path in judge.matched]
    layers = _layers(ran)
    if not isinstance(side, GraphSide):
        # A converter fuses a layer's ops, and then only the last of them has a counterpart.
        is_unrelated = len(layers) > 1 and not computing(shared) and error > 0.5
    elif layers:
        is_unrelated = not _layers(shared) and (len(layers) > 1 or not computing(shared))
    else:
        is_unrelated = not computing(shared) and len(computing(ran)) > _FEW_OPS
    if is_unrelated or (has_other_shapes and not computing(shared)):
        raise InputError(
            f"`a` and {side.name} have nothing in common: their outputs differ, and no op of one "
            "has a counterpart in the other. Compare two versions of one model, or use "
            "graphlens.diff to see how their structures differ."
        )


def _layers(types: Sequence[str]) -> list[str]:
    return [e for e in types if op_categories.category_of(e) == "layer" and e != "BiasAdd"]


def _reference_failed(
    reference: Reference, side: Side, judge: Judge, writer: wording.Writer, error: Any
) -> Outcome:
    __tracebackhide__ = True
    try:
        side.run(reference, [None] * len(reference.library.main.results))
    except (SideFailed, InputError):
        raise InputError(
            f"Neither side can run on these inputs: {wording.gist(error.message)} Check their "
            "shapes and values."
        ) from error
    try:
        judge.run()
    except tf.errors.OpError as again:
        return writer.failed(writer.names[0], again.message, judge.current)
    return writer.failed(writer.names[0], error.message, None)
