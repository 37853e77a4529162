"""Notes which of the user's lines caused a library to create each `tf.function`."""

from __future__ import annotations

import sys
import weakref
from collections.abc import MutableMapping
from types import FrameType
from typing import Any

from graphlens.errors import optional
from graphlens.recording.execution.call_records import serial_of
from graphlens.source import locating, user_code
from graphlens.tf_internal.functions import owner_of
from graphlens.traces.events import Creation

_creations: MutableMapping[Any, Creation] = weakref.WeakKeyDictionary()


def note(function: Any) -> None:
    """Remember the user's current line, if a library other than Keras creates this function."""
    with optional("The line that made a function"):
        inside: list[FrameType] = []
        frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
        while frame and not user_code.is_users(file := frame.f_code.co_filename):
            is_keras = user_code.is_keras(file)
            if is_keras or user_code.is_generated(file):
                return
            # A wrapper, which takes only *args, is not what the user called.
            code = frame.f_code
            inside += [frame] if user_code.explains_ops(file) and code.co_argcount else []
            frame = frame.f_back
        if frame and inside:
            code = inside[-1].f_code
            first = inside[-1].f_locals.get(code.co_varnames[0])
            is_method = any(code.co_name in vars(each) for each in type(first).__mro__)
            line = locating.whole_call(locating.locate(frame.f_code.co_filename, frame.f_lineno))
            holder = (type(first).__name__, serial_of(first)) if is_method else ()
            _creations[owner_of(function)] = Creation(line, code.co_name, *holder)


def of(owner: Any) -> list[Creation]:
    """Return a list with the creation of this function, or an empty list if none was noted."""
    return [_creations[owner]] if owner is not None and owner in _creations else []
