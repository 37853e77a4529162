"""Notices when the user changes a setting of a Keras object that a graph has frozen.

A model has too many settings to read at each run. So a trace notes only its Keras objects, and a
setting joins the values that a graph checks when one of the user's lines assigns to it.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
import weakref
from collections.abc import Hashable, Iterable
from types import FunctionType
from typing import Any

from graphlens.capture import active_traces
from graphlens.errors import optional
from graphlens.location import Source
from graphlens.recording.execution.call_frames import CallFrame, CallFrames
from graphlens.recording.execution.call_records import serial_of
from graphlens.recording.execution.frozen_values import plain_value
from graphlens.source import locating, user_code
from graphlens.source.reads import Condition, reads_of
from graphlens.tf_internal import hooks, keras_state
from graphlens.tf_internal.wrappers import keras_base, keras_setting
from graphlens.traces.usage import CapturedObject, CurrentValue, Plain, PlainRead, Setting, Usage

_LISTS_WEIGHTS = ("trainable_variables", "trainable_weights", "train_step")


@dataclasses.dataclass
class _Change:
    owner: weakref.ref[Any]
    traced: Plain
    # The last assignment, and the value that it gave.
    line: Source
    given: Any = None


@dataclasses.dataclass
class _Frozen:
    """Holds what one graph has frozen. Objects are known by their serial numbers."""

    objects: set[Hashable]
    # "train", "test" or "predict" for a step of Keras, and else "".
    step: str
    is_training: bool
    # The attributes that the traced code sets itself.
    stored: set[str]
    changes: dict[tuple[Hashable, str], _Change] = dataclasses.field(default_factory=dict)
    held: set[tuple[Source, str, Plain]] = dataclasses.field(default_factory=set)


_graphs: weakref.WeakKeyDictionary[Usage, _Frozen] = weakref.WeakKeyDictionary()


def note_trace(usage: Usage, call_frames: CallFrames, is_keras_step: bool) -> None:
    """Note the Keras objects that a trace used, and which of its layers were trainable."""
    model, step = keras_state.running_model() if is_keras_step else (None, "")
    used, listed = {id(model): model} if step else {}, {}
    for found in (found for each in call_frames if not each.sets_up for found in each.found):
        for owner, following in zip(found.values, (*found.read.chain.steps, None), strict=False):
            if base := keras_base(type(owner)):
                if following and following.key in _LISTS_WEIGHTS and base == "layer":
                    listed[id(owner)] = owner
                elif base == "optimizer" or (found.read.call and not following):
                    used[id(owner)] = owner
    if step == "train":
        used |= {id(each): each for each in keras_state.optimizer_of(model)}
        listed = listed or {id(model): model}
    if not (used or listed):
        return
    trained = _with_sublayers(listed.values())
    usage.trainable = {serial_of(each): keras_setting(each, "trainable") for each in trained}
    objects = [*trained, *_with_sublayers(used[key] for key in used.keys() - listed.keys())]
    trains = bool(listed) or any(keras_base(type(e)) == "optimizer" for e in used.values())
    if trains:
        objects += [each for owner in objects for each in keras_state.settings_objects(owner)]
    stored = {name for each in call_frames for name in reads_of(each.node).stored}
    is_training = trains or _passes_training(call_frames.root)
    _graphs[usage] = _Frozen(set(map(serial_of, objects)), step, is_training, stored)


def _passes_training(root: CallFrame | None) -> bool:
    """True if the traced function calls something with `training=True`."""
    if root is None:
        return False
    flags = (e for found in root.found if found.read.call for e in found.read.call.keywords)
    return any(
        each.arg == "training" and root.ran((Condition(each.value, True, range(0)),))
        for each in flags
    )


def _with_sublayers(roots: Iterable[Any]) -> list[Any]:
    return [
        each
        for root in roots
        for each in (keras_state.layers_in(root) if keras_base(type(root)) == "layer" else [root])
    ]


def install() -> hooks.Undo:
    """Watch assignments to Keras objects, and return the function that stops that."""
    return keras_state.on_setting(_before_assignment)


def _before_assignment(owner: Any, name: str, value: Any) -> None:
    if name.startswith("_") or not _graphs or active_traces.innermost():
        return
    frame = sys._getframe(2)  # noqa: SLF001
    while frame.f_code.co_name in ("__setattr__", "notify_and_call") and frame.f_back:
        frame = frame.f_back
    if not user_code.is_users(frame.f_code.co_filename):
        return
    with optional("The check for stale values"):
        # In `__init__`, an object may not be ready to be looked at.
        if keras_setting(owner, name) is None and name not in vars(owner):
            return
        if name in ("trainable", "optimizer") or keras_state.is_setting(owner.__class__, name):
            line = locating.locate(frame.f_code.co_filename, frame.f_lineno)
            for usage, frozen in list(_graphs.items()):
                if name not in frozen.stored and usage.is_alive():
                    for each, traced in _affected(usage, frozen, owner, name):
                        _hold(
                            usage,
                            frozen,
                            each,
                            name,
                            _Change(weakref.ref(each), traced, line),
                            value,
                        )


def _affected(usage: Usage, frozen: _Frozen, owner: Any, name: str) -> list[tuple[Any, Plain]]:
    """Return the objects of this graph that an assignment changes, each with its old value."""
    is_layer = keras_base(type(owner)) == "layer"
    if name == "trainable":
        layers = keras_state.layers_in(owner) if is_layer and usage.trainable else ()
        return [
            (each, usage.trainable[serial_of(each)])
            for each in layers
            if serial_of(each) in usage.trainable and keras_state.has_weights_to_train(each)
        ]
    if name == "optimizer":
        is_used = frozen.step == "train"
    else:
        is_used = frozen.is_training or not (is_layer and keras_state.depends_on_training(owner))
    # The graph checks it already if the user's own code read it.
    is_read = any(
        each.holder == type(owner).__name__ and each.text.endswith(f".{name}") and not each.setting
        for each in usage.reads
    )
    is_held = is_used and not is_read and serial_of(owner) in frozen.objects
    return [(owner, _described(keras_setting(owner, name)))] if is_held else []


def _hold(usage: Usage, frozen: _Frozen, owner: Any, name: str, new: _Change, value: Any) -> None:
    """Note an assignment, and have the graph check at its next run what this line has set."""
    change = frozen.changes.setdefault((serial_of(owner), name), new)
    change.line, change.given = new.line, bool(value) if name == "trainable" else None
    usage.next_check = 0
    if (key := (change.line, name, change.traced)) not in frozen.held:
        frozen.held.add(key)
        is_layer = keras_base(type(owner)) == "layer"
        layer = str(keras_setting(owner, "name")) if is_layer else ""
        setting = Setting(layer, serial_of(owner), frozen.step)
        read = PlainRead(name, change.traced, change.line, type(owner).__name__, setting=setting)
        usage.hold(read, functools.partial(_current, frozen, *key))


def _current(frozen: _Frozen, line: Source, name: str, traced: Plain) -> CurrentValue | None:
    """Return a value that this line gave, if it still stands and is not the graph's."""
    for (_, key), change in list(frozen.changes.items()):
        owner = change.owner()
        if (change.line, key, change.traced) == (line, name, traced) and owner is not None:
            is_hidden = name == "trainable" and keras_state.hides_trainable(owner)
            now = _described(change.given if is_hidden else keras_setting(owner, name))
            if now != traced:
                return CurrentValue(now)
    return None


def _described(value: Any) -> Plain:
    plain = plain_value(
        value.item() if type(value).__name__ == "ndarray" and not value.ndim else value
    )
    if plain is not None:
        return plain
    if value is None or type(value) in (tuple, list):
        return CapturedObject(repr(value), "None" if value is None else "a list")
    named = value if type(value) is FunctionType else type(value)
    return CapturedObject(serial_of(value), named.__name__)
