"""Runs both sides, decides whether they agree, and writes the result."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from graphlens.divergence import measures, wording
from graphlens.divergence.judging import Judge
from graphlens.divergence.outcome import Outcome
from graphlens.divergence.recorded_reasons import computing
from graphlens.divergence.side import Precision, Reading, Reference, Side, SideFailed, Suspect
from graphlens.divergence.sides import GraphSide, XlaSide
from graphlens.divergence.stepping import run_whole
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
_SQUASHING = OpPattern("(Log)?Softmax|Sigmoid|Relu.*|Exp")
_FEW_OPS = 8


class _Output(NamedTuple):
    value: Value
    # Of the runs that were not watched.
    error: float
    differs: bool
    # True if the watched runs differ too.
    is_seen: bool
    suspect: Suspect | None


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


def _compare(reference: Reference, side: Side) -> Outcome:
    __tracebackhide__ = True
    use_xla = False if isinstance(side, XlaSide) else None
    judge = Judge(reference, side, use_xla)
    names = "`a`" if type(side) is GraphSide else "the graph", side.name
    writer = wording.Writer(reference.resolved, judge, side, names)
    try:
        with progress("running the reference"):
            real = [
                array_of(each) for each in run_whole(reference.library, reference.example, use_xla)
            ]
    except tf.errors.OpError as failure:
        return _reference_failed(reference, side, judge, writer, failure)
    try:
        with progress(f"running {side.name.strip('`')}"):
            readings = side.run(reference, real)
    except SideFailed as failure:
        return writer.failed(names[1], str(failure), None)
    with progress("comparing the ops"):
        values = judge.run()
    triples = zip(values, real, readings, strict=True)
    outputs = [_judged(judge, *each) for each in triples if each[1] is not None and each[2]]  # type: ignore[arg-type]
    if not outputs:
        raise InputError(f"No output of {names[0]} could be paired with one of {names[1]}.")
    if len(outputs) < len(real):
        writer.notes.append(f"Only {len(outputs)} of {len(real)} outputs could be compared.")
    differing = [each for each in outputs if each.differs]
    error = max(each.error for each in differing or outputs)
    if differing and isinstance(side, GraphSide):
        _refuse_unrelated(judge, side, error)
    seen = [each for each in differing if each.is_seen and each.suspect]
    if seen:
        worst = max(seen, key=lambda each: (each.value.blame.cause is not None, each.error))
        assert worst.suspect
        return writer.blamed(worst.suspect, worst.value.grade, error)
    if differing and isinstance(side, XlaSide) and not side.is_fused:
        return _compare(reference, XlaSide(reference, is_fused=True))
    if differing:
        return writer.not_placed(differing[0].value.visit, error, differing[0].is_seen)
    written = judge.written
    if written and written.blame.cause and written.error > written.grade.limit:
        return writer.blamed(written.blame.cause, written.grade, error, is_written=True)
    return writer.agreed(max(each.value.grade for each in outputs), error)


def _judged(judge: Judge, value: Value, wanted: Any, reading: Reading) -> _Output:
    watched = next(iter(reading.inputs), None) or reading
    is_squashed = any(each.node.type in _SQUASHING for each in (value.visit, *value.part))
    value = judge.settle(value, watched._replace(inputs=()))
    blame, step = value.blame, reading.precision.step or value.step
    grade = max(value.grade, measures.grade_of(reading.precision))
    # The columns of an output may be unlike things, each of which matters.
    is_lost = not is_squashed and step and measures.is_real(wanted)
    is_lost = bool(is_lost and blame.lost and measures.lost_part(measures.channels(wanted), step))

    def differs(one: Any, other: Any) -> bool:
        if one.shape != other.shape or is_lost:
            return True
        if blame.cause:
            error = measures.error_of(one, other, step)
            is_small_part = error < value.error and not measures.is_same(one, other)
            if grade.is_coarse:
                return error > grade.limit or (is_small_part and value.error > 4 * grade.limit)
            return error > grade.limit or measures.exceeds(one, other, Precision(), grade)
        limit = grade.limit * (_WITHOUT_CAUSE if grade.is_coarse else _WITHOUT_CAUSE_IN_FLOAT32)
        if not measures.is_real(one):
            return measures.error_of(one, other) > limit * grade.is_coarse
        floor = (limit if one.size < _FEW else grade.slack) * min(value.terms, 1.0)
        return measures.error_of(one, other, 3 * step + floor) > limit

    is_seen = differs(array_of(value.plain), watched.values)
    suspect = blame.cause or blame.lost or blame.grown
    error = measures.error_of(wanted, reading.values)
    return _Output(value, error, differs(wanted, reading.values), is_seen, suspect)


def _refuse_unrelated(judge: Judge, side: Side, error: float) -> None:
    """Raise an error for two models that share no op that matters."""
    ran = [visit.node.type for visit, is_fixed in judge.ran.values() if not is_fixed]
    shared = [v.node.type for path, (v, _) in judge.ran.items() if path in judge.matched]
    if layers := _layers(ran):
        is_unrelated = not _layers(shared) and (len(layers) > 1 or not computing(shared))
    else:
        is_unrelated = not computing(shared) and len(computing(ran)) > _FEW_OPS
    if is_unrelated or (error == math.inf and not computing(shared) and _has_other_shape(judge)):
        raise InputError(
            f"`a` and {side.name} have nothing in common: their outputs differ, and no op of one "
            "has a counterpart in the other. Compare two versions of one model, or use "
            "graphlens.diff to see how their structures differ."
        )


def _layers(types: Sequence[str]) -> list[str]:
    return [e for e in types if op_categories.category_of(e) == "layer" and e != "BiasAdd"]


def _has_other_shape(judge: Judge) -> bool:
    return any(e.expected.shape != e.reading.values.shape for e in judge.suspects.values())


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
