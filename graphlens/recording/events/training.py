"""Notes what a traced training step does: its gradients, its layers' modes and their losses.

Layers are watched only while a tape is open in a trace, so that other code pays nothing.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.capture import active_traces, snapshot
from graphlens.errors import optional
from graphlens.ir.notes import AddedLoss, GradientCall, LayerCall, ModalCall, Note
from graphlens.location import Source
from graphlens.recording.execution.call_records import serial_of
from graphlens.source import layer_lines, locating, user_code
from graphlens.tf_internal import hooks, keras_calls
from graphlens.tf_internal.gradients import call_arguments
from graphlens.tf_internal.graphs import variable_handles
from graphlens.tf_internal.stacks import Frame, starts_function
from graphlens.tf_internal.wrappers import (
    is_keras_class,
    keras_setting,
    keras_sublayers,
    keras_weights,
    unwrapped,
)

_WHAT = "The checks of a training step"
_NORMALIZING = ("BatchNormalization", "BatchNormalizationBase")


def install() -> hooks.Undo:
    """Hook `tf.GradientTape`, and return the function that removes the hooks."""
    tapes = _Tapes()
    return hooks.together(hooks.on_gradient(tapes.switch, tapes.note_gradient), tapes.close)


def _is_tracing() -> bool:
    running = active_traces.innermost()
    return bool(running and not active_traces.thread.is_ours and not tf.executing_eagerly())


def _add(note: Note) -> None:
    snapshot.notes.setdefault(tf.compat.v1.get_default_graph(), []).append(note)


def _names(values: Any) -> tuple[str, ...]:
    flat = tf.nest.flatten(values, expand_composites=True)
    graph = tf.compat.v1.get_default_graph()
    return tuple(each.name for each in flat if tf.is_symbolic_tensor(each) and each.graph is graph)


class _Tapes:
    """Follows the tapes of all traces."""

    def __init__(self) -> None:
        self._lines: weakref.WeakKeyDictionary[Any, Source | None] = weakref.WeakKeyDictionary()
        # For each open tape, what removes its hooks on the layers.
        self._open: dict[int, hooks.Undo] = {}

    def switch(self, tape: Any) -> None:
        if undo := self._open.pop(id(tape), None):
            undo()
        elif _is_tracing():
            with optional(_WHAT):
                if tape not in self._lines:
                    self._lines[tape] = _own_line()
                layers = _Layers()
                self._open[id(tape)] = keras_calls.on_layer_events(layers.returned, layers.added)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1]()

    def note_gradient(self, tape: Any, target: Any, sources: Any, result: Any) -> None:
        if not _is_tracing():
            return
        with optional(_WHAT):
            pairs = zip(tf.nest.flatten(sources), tf.nest.flatten(result), strict=False)
            reached = (unwrapped(each) for each, gradient in pairs if gradient is not None)
            if variables := [each for each in reached if isinstance(each, tf.Variable)]:
                captures = getattr(tf.compat.v1.get_default_graph(), "captures", ())
                inner = {id(outer): each for outer, each in captures}
                handles = [
                    inner.get(id(h), h) for each in variables for h in variable_handles(each)
                ]
                trained = frozenset(map(id, variables)), _names(handles), _names(result)
                lines = self._lines.get(tape), _own_line()
                _add(GradientCall(_names(target), *trained, *lines, _lengths()))


def _lengths() -> frozenset[int]:
    given = tf.nest.flatten(call_arguments(_frames()))
    shapes = (each.shape for each in given if isinstance(each, tf.Tensor | np.ndarray))
    return frozenset(size for each in shapes if each != () and (size := each[0]))


class _Layers:
    """Notes what layers do while one tape is open."""

    def __init__(self) -> None:
        self._variables: dict[int, frozenset[int]] = {}

    def returned(self, layer: Any) -> None:
        with optional(_WHAT):
            owner = next(each for each in type(layer).__mro__ if "call" in vars(each))
            normalizes = owner.__name__ in _NORMALIZING
            # A `call` of the user's may choose the mode itself, as Monte Carlo dropout does.
            if not (is_keras_class(owner) and (normalizes or _drops(layer, owner))):
                return
            if not (_is_tracing() and keras_setting(layer, "trainable")):
                return
            own = next(filter(_calls_layer, _frames()), None)
            outputs = _names(own and keras_calls.outputs_of(own))
            note = ModalCall(serial_of(layer), layer.name, normalizes, outputs)
            if own and not keras_calls.training_used(own):
                layers, calls = zip(*_running_calls(), strict=True)
                note = note._replace(calls=calls[::-1], variables=self._nearest_variables(layers))
            _add(note)

    def added(self, layer: Any, losses: Any) -> None:
        with optional(_WHAT):
            if _is_tracing() and (names := _names(losses)):
                around = [layer, *(each for each, _ in _running_calls())]
                line = _own_line()
                made = line or layer_lines.of(layer), self._nearest_variables(around)
                is_regularizer = not line and bool(keras_setting(layer, "activity_regularizer"))
                _add(AddedLoss(serial_of(layer), layer.name, names, *made, is_regularizer))

    def _nearest_variables(self, layers: Sequence[Any]) -> frozenset[int]:
        return next(filter(None, map(self._variables_of, layers)), frozenset())

    def _variables_of(self, layer: Any) -> frozenset[int]:
        if id(layer) not in self._variables:
            self._variables[id(layer)] = frozenset()  # Layers may hold each other.
            own = (id(each) for _, each in keras_weights(layer) if each.dtype.is_floating)
            below = map(self._variables_of, keras_sublayers(layer))
            self._variables[id(layer)] = frozenset(own).union(*below)
        return self._variables[id(layer)]


def _drops(layer: Any, owner: type) -> bool:
    """True for a Dropout or a recurrent layer that drops anything."""
    if owner.__name__.endswith("Dropout"):
        rates = [keras_setting(layer, "rate")]
    elif "cell" in vars(layer):
        rates = [keras_setting(layer, name) for name in ("dropout", "recurrent_dropout")]
    else:
        return False
    return any(isinstance(each, float) and each > 0 for each in rates)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
    while frame:
        yield frame
        frame = frame.f_back


def _calls_layer(frame: FrameType) -> bool:
    return user_code.calls_layer(frame.f_code.co_filename, frame.f_code.co_name)


def _callers() -> Iterator[tuple[Source | None, FrameType | None]]:
    """Split the stack at each call of a layer. Yield the user's line inside, and the call.

    The last part has no call. A line outside the traced function does not count.
    """
    running, line, is_inside = active_traces.innermost(), None, True
    assert running
    for frame in _frames():
        if _calls_layer(frame):
            yield line, frame
            line, is_inside = None, True
        elif starts_function(Frame("", 0, frame.f_code.co_name)):
            is_inside = False
        elif is_inside and not line and (own := running.frames.line_of(frame)):
            line = locating.locate(*own)
    yield line, None


def _own_line() -> Source | None:
    """Return the user's running line, unless only Keras's code has run since the last layer."""
    return next(_callers())[0]


def _running_calls() -> Iterator[tuple[Any, LayerCall]]:
    """Yield each layer that is being called, innermost first."""
    parts = list(_callers())
    for (_, frame), (line, outer) in zip(parts, parts[1:], strict=False):
        assert frame
        layer, given = frame.f_locals["self"], keras_calls.training_given(frame)
        # Older versions of Keras fill in False for a Sequential's layers, where nobody chose it.
        may_be_filled_in = given is False and not line
        if may_be_filled_in and outer and type(outer.f_locals["self"]).__name__ == "Sequential":
            given = None
        yield layer, LayerCall(serial_of(layer), line, given, keras_calls.training_default(layer))
