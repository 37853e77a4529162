"""Finds the line of the user's own code that set off the current trace, and through what."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from graphlens.analysis.sites import CallSite, Origin
from graphlens.model import Source
from graphlens.source import files, places
from graphlens.tf import _private
from graphlens.tf.python_objects import Callable

_TENSORFLOW_HELPERS = ("initialize_variables", "fn_with_cond")
_KERAS_STEPS = re.compile(r"(one|multi)_step_on_\w+|(train|test|predict)_function")
_KERAS_VERBS = re.compile(r"fit|evaluate|predict|(train|test|predict)_on_batch")
_WRAPPERS = re.compile(r"[_<].*|.*(wrap|handler|decorate|concrete).*")


class Caller(NamedTuple):
    site: CallSite
    origin: Origin
    through: str
    step: str


def current(name: str, target: Callable) -> Caller:
    # The frames between the user's line and the trace, innermost first.
    between: list[_private.Frame] = []
    in_magic: _private.Frame | None = None
    source = None
    for frame in _private.current_stack():
        if places.is_magic_code(frame.file):
            in_magic = frame
        elif files.is_users(frame.file):
            source = places.locate(frame.file, frame.line)
            if in_magic:
                source = places.locate_in_magic(in_magic.file, in_magic.line, source)
            break
        elif not in_magic:
            between.append(frame)
    source = source or _definition(target)
    file = target.function.__code__.co_filename if target.function else ""
    keras_frames = [frame.function for frame in between if files.is_keras(frame.file)]
    is_users = bool(file) and files.is_users(file)
    is_step = bool(files.is_keras(file) and _KERAS_STEPS.fullmatch(name))
    is_keras_own = bool(keras_frames) and not is_users and not is_step
    is_housekeeping = not (is_users or is_step) and any(map(_private.does_housekeeping, between))
    site = CallSite(name, source, name in _TENSORFLOW_HELPERS or is_keras_own or is_housekeeping)

    origin: Origin = "library"
    if is_step:
        origin = "keras"
    elif any(map(_private.builds_dataset_function, between)):
        origin = "dataset"
    elif name == "restored_function_body":
        origin = "loaded"
    elif any(_private.calls_function(frame) for frame in between[-2:]) or is_users:
        origin = "method" if target.is_decorated_method and is_users else "function"
    through = "" if origin in ("function", "method", "loaded") else _through(source.text, between)
    step = next(filter(_KERAS_VERBS.fullmatch, keras_frames), "") if is_step else ""
    return Caller(site, origin, through, step)


def _through(line: str, between: Sequence[_private.Frame]) -> str:
    """The library call as the user's line writes it: `tape.jacobian`."""
    names = [f.function for f in reversed(between) if not _WRAPPERS.fullmatch(f.function)]
    for name in names:
        if written := re.search(rf"(?<![\w.])((?:[A-Za-z_]\w*\.)*{re.escape(name)})\(", line):
            return written.group(1)
    return names[0] if names else ""


def _definition(target: Callable) -> Source:
    """Work handed to a thread has no user frame, so the function's own line stands in."""
    if target.function is None:
        return Source("<unknown>", 0)
    code = target.function.__code__
    return places.locate(code.co_filename, code.co_firstlineno)
