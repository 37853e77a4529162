"""Runs the other side in TensorFlow: a second graph, the same graph under XLA, or eager code."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from graphlens.capture.frames import Frames
from graphlens.divergence import recorded_reasons
from graphlens.divergence.recorded import Record, place_of, reading_of
from graphlens.divergence.side import OpRun, Reading, Reason, Reference, SideFailed, Suspect
from graphlens.divergence.stepping import (
    RANDOM,
    Step,
    Stepper,
    function_kernel,
    own_inputs,
    run_whole,
    truth,
)
from graphlens.errors import InputError
from graphlens.formatting import counted
from graphlens.instrument.replay.signature import Signature
from graphlens.ir.graph import op_of
from graphlens.ir.probe import IterationIndex
from graphlens.location import Source
from graphlens.recording.trace_hook import our_traces
from graphlens.source import layer_lines, user_code
from graphlens.tf_internal import calls, single_ops
from graphlens.tf_internal.graphs import is_imported

# How many ops back XLA may see, where an op that is compiled alone does not differ.
_FUSED_DEPTH = 4


class _RecordedSide:
    """Answers from a record of the ops that ran."""

    name: str
    way: recorded_reasons.Way

    def __init__(self) -> None:
        self.record = Record()

    def read(self, run: OpRun) -> Sequence[Reading | None]:
        """Return the outputs of the op that corresponds to this one."""
        return self.record.read(run)

    def explain(self, suspect: Suspect) -> Reason | None:
        """Say what this side ran or read in place of the reference's op or input."""
        return recorded_reasons.explain(suspect, self.way, self.name)

    def _readings(self, real: Sequence[Any], watched: Sequence[Any]) -> list[Reading | None]:
        seen = [reading_of(self.record.held(each)) for each in watched]
        seen += [None] * (len(real) - len(seen))
        pairs = zip(real, seen, strict=False)
        return [reading_of(self.record.held(each), [own]) for each, own in pairs]


class GraphSide(_RecordedSide):
    """Runs a second model or graph."""

    name = "`b`"
    way: recorded_reasons.Way = "model"

    def __init__(self, own: Reference) -> None:
        super().__init__()
        self._own = own

    def run(self, reference: Reference, outputs: Sequence[Any]) -> Sequence[Reading | None]:
        """Run the graph whole, and then op by op."""
        count = len(self._own.library.main.results)
        if count != len(outputs):
            raise InputError(
                f"`a` gives {counted(len(outputs), 'output')} and `b` gives {count}, so they "
                "cannot be compared. Pass functions that return the same tensors, in one order."
            )
        return self._run(None, 0)

    def _run(self, use_xla: bool | None, depth: int) -> Sequence[Reading | None]:
        library, example = self._own.library, self._own.example
        recorder = _Recorder(self._own, use_xla, self.record, depth)
        try:
            real = run_whole(library, example, use_xla)
        except tf.errors.OpError as error:
            raise SideFailed(error.message) from error
        watched: Sequence[_Made] = ()
        # An op may refuse alone what it takes in a whole graph. The ops before it still count.
        with contextlib.suppress(tf.errors.OpError):
            watched = recorder.run_main([*map(_Made, own_inputs(library, example))], example)
        return self._readings(real, [each.tensor for each in watched])


class XlaSide(GraphSide):
    """Runs the reference's own graph under XLA. To watch it, each op is compiled by itself."""

    name = "XLA"
    way: recorded_reasons.Way = "xla"

    def run(self, reference: Reference, outputs: Sequence[Any]) -> Sequence[Reading | None]:
        """Run the graph compiled, and then op by op."""
        return self._run(True, 0)


class FusedSide(GraphSide):
    """Runs each op of the reference in one graph with the ops just before it.

    So XLA, or else TensorFlow's own optimizer, can rewrite them as it does in the whole graph.
    """

    way: recorded_reasons.Way = "fused"

    def __init__(self, own: Reference, use_xla: bool | None) -> None:
        super().__init__(own)
        self._use_xla, self.name = use_xla, "XLA" if use_xla else "the graph"

    def run(self, reference: Reference, outputs: Sequence[Any]) -> Sequence[Reading | None]:
        """Run the graph whole, and then each op with its neighbours."""
        return self._run(self._use_xla, _FUSED_DEPTH)


class _Made(NamedTuple):
    tensor: tf.Tensor
    # The op that made it and its inputs, if XLA may compile it together with its readers.
    step: Step | None = None
    inputs: Sequence[_Made] = ()


class _Recorder(Stepper[_Made]):
    def __init__(self, own: Reference, use_xla: bool | None, record: Record, depth: int) -> None:
        super().__init__(own.library, use_xla)
        self._record, self._depth = record, depth
        self._fused: dict[Step, single_ops.Kernel] = {}

    def condition(self, step: Step, value: _Made, iteration: IterationIndex) -> int:
        return truth(value.tensor)

    def apply(
        self, step: Step, inputs: Sequence[_Made], iteration: IterationIndex
    ) -> Sequence[_Made]:
        tensors, node = [each.tensor for each in inputs], step.instance.node
        outputs = self.kernel(step)(tensors)
        is_pure = self._depth and not (node.has_effect or node.bodies or node.type in RANDOM)
        is_pure = is_pure and all(each.dtype.is_numpy_compatible for each in (*tensors, *outputs))
        if is_pure and inputs:
            with contextlib.suppress(tf.errors.OpError):
                outputs = self._with_producers(step, inputs)
        lines = place_of(node), op_of(step.instance).source
        self._record.add(node.type, tensors, outputs, lines, step.instance)
        return [_Made(each, step, inputs) if is_pure else _Made(each) for each in outputs]

    def _with_producers(self, step: Step, inputs: Sequence[_Made]) -> Sequence[tf.Tensor]:
        steps: dict[str, Step] = {}
        fed: list[tf.Tensor] = []

        def add(each: Step, given: Sequence[_Made], depth: int) -> None:
            named = [(name, made) for (name, _), made in zip(each.old.inputs, given, strict=True)]
            for name, made in named:
                maker = made.step
                is_near = (
                    maker
                    and maker.instance.call is step.instance.call
                    and (depth or not made.inputs)
                )
                if maker and is_near and maker.old.node.name == name and name not in steps:
                    add(maker, made.inputs, depth - 1)
            fed.extend(made.tensor for name, made in named if name not in steps)
            steps[each.old.node.name] = each

        add(step, inputs, self._depth)
        if step not in self._fused:
            self._fused[step] = function_kernel([e.old for e in steps.values()], step.is_compiled)
        return self._fused[step](fed)


class EagerSide(_RecordedSide):
    """Runs the reference's Python function eagerly, with each `tf.function` in it."""

    name, way = "the eager run", "eager"

    def __init__(self) -> None:
        super().__init__()
        self._frames = Frames(None)

    def run(self, reference: Reference, outputs: Sequence[Any]) -> Sequence[Reading | None]:
        """Call the function once. Noting its ops changes no value, so one run serves as both."""
        live = reference.library.runtime
        if live.python is None or is_imported(live.concrete.graph) or _is_loaded(live.python):
            raise InputError(
                f"'{reference.resolved.entry.name}' is only a graph, and has no Python code to run "
                "eagerly. Pass the model or the tf.function that it was traced from."
            )
        args, kwargs = reference.args, reference.kwargs
        bound = Signature(live, reference.resolved.entry.name).bind(args, kwargs)
        if live.options:
            # The function around a Keras model takes only the inputs, and only by position.
            args, kwargs = [v for k, v in bound.arguments.items() if k not in live.options], {}
        leaves = tf.nest.flatten((args, dict(kwargs)))
        given = tf.nest.flatten([*bound.arguments.values()])
        # Arrays become the tensors that the graph got, which an input_signature may have cast.
        arrays = [each for each in given if isinstance(each, np.ndarray | np.generic | tf.Tensor)]
        is_aligned = len(arrays) == len(reference.arguments)
        tensors = dict(zip(map(id, arrays), reference.arguments, strict=True)) if is_aligned else {}
        leaves = [tensors[id(e)] if id(e) in tensors else _as_tensor(e) for e in leaves]
        args, kwargs = tf.nest.pack_sequence_as((args, dict(kwargs)), leaves)
        try:
            with _eagerly(), calls.hook_op_creation(self._on_op):
                returned = live.python(*args, **kwargs)
                flat = tf.nest.flatten(returned, expand_composites=True)
                real = [tf.convert_to_tensor(each) for each in flat if each is not None]
        except Exception as error:
            raise SideFailed(getattr(error, "message", None) or repr(error)) from error
        if len(real) != len(outputs):
            raise SideFailed(f"It gave {counted(len(real), 'tensor')}, not {len(outputs)}.")
        return self._readings(real, real)

    def _on_op(self, op_type: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        # An op such as Unpack or Split gives its outputs as one list.
        outputs = [e for each in outputs for e in (each if isinstance(each, list) else [each])]
        if all(isinstance(each, tf.Tensor) for each in inputs):
            self.record.add(op_type, inputs, outputs, _running_lines(self._frames))


def _is_loaded(function: Any) -> bool:
    return getattr(function, "__name__", "") == "restored_function_body"


def _as_tensor(value: Any) -> Any:
    return tf.convert_to_tensor(value) if isinstance(value, np.ndarray | np.generic) else value


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    was_on = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        with our_traces(), single_ops.variables_restored(), single_ops.seeds_restored():
            yield
    finally:
        tf.config.run_functions_eagerly(was_on)


def _running_lines(frames: Frames) -> tuple[tuple[str, int] | None, Source | None]:
    """Return the innermost line that says what an op is for, and the user's line."""
    frame, place = inspect.currentframe(), None
    while frame and not user_code.is_entry_point(file := frame.f_code.co_filename):
        if place is None and user_code.explains_ops(file):
            place = file, frame.f_lineno
        # A method with @tf.function runs as AutoGraph rewrote it, even eagerly.
        if line := frames.line_of(frame):
            return place or line, Source(*line)
        if user_code.calls_layer(file, frame.f_code.co_name):
            return place, layer_lines.of(frame.f_locals.get("self"))
        frame = frame.f_back
    return place, None
