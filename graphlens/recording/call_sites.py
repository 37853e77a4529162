"""Finds the user's line that caused the current trace, and the library call in between."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from graphlens.capture.python_objects import UnwrappedCallable
from graphlens.location import Source
from graphlens.source import locating, user_code
from graphlens.tf_internal.stacks import (
    Frame,
    builds_dataset_function,
    calls_function,
    current_stack,
    does_housekeeping,
    passes_a_call_on,
)
from graphlens.traces.records import CallSite, FunctionOrigin

_TENSORFLOW_HELPERS = ("initialize_variables", "fn_with_cond")
_KERAS_STEPS = re.compile(r"(one|multi)_step_on_\w+|(train|test|predict)_function")
_KERAS_VERBS = re.compile(r"fit|evaluate|predict|(train|test|predict)_on_batch")
_WRAPPERS = re.compile(r"[_<].*|.*(wrap|handler|decorate|concrete).*")


class Caller(NamedTuple):
    """Describes who caused a trace: the user's line, and any library call in between."""

    site: CallSite
    origin: FunctionOrigin
    through: str
    step: str
    # Whether the user's line calls the function itself, and not through a library.
    is_direct: bool


def is_keras_step(name: str) -> bool:
    """True if this is the name of one of Keras's train, test or predict functions."""
    return bool(_KERAS_STEPS.fullmatch(name))


def of_a_call(name: str) -> CallSite:
    """Return the call site of a running graph. That site may never have traced."""
    return CallSite(name, _users_line()[0] or Source("<unknown>", 0))


def _users_line() -> tuple[Source | None, list[Frame]]:
    """Return the user's current line, and the frames between it and here, innermost first."""
    between: list[Frame] = []
    in_magic: Frame | None = None
    source = None
    for frame in current_stack():
        if locating.is_magic_code(frame.file):
            in_magic = frame
        elif user_code.is_users(frame.file):
            source = locating.whole_call(locating.locate(frame.file, frame.line))
            if in_magic:
                source = locating.locate_in_magic(in_magic.file, in_magic.line, source)
            break
        elif not in_magic:
            between.append(frame)
    return source, between


def current(name: str, target: UnwrappedCallable) -> Caller:
    """Describe the caller of the trace that has just ended on this thread."""
    source, between = _users_line()
    source = source or _definition(target)
    file = target.function.__code__.co_filename if target.function else ""
    keras_frames = [frame.function for frame in between if user_code.is_keras(frame.file)]
    is_users = bool(file) and user_code.is_users(file)
    is_step = bool(user_code.is_keras(file) and _KERAS_STEPS.fullmatch(name))
    is_keras_own = bool(keras_frames) and not is_users and not is_step
    is_housekeeping = not (is_users or is_step) and any(map(does_housekeeping, between))
    site = CallSite(name, source, name in _TENSORFLOW_HELPERS or is_keras_own or is_housekeeping)

    origin: FunctionOrigin = "library"
    if is_step:
        origin = "keras"
    elif any(map(builds_dataset_function, between)):
        origin = "dataset"
    elif name == "restored_function_body":
        origin = "loaded"
    elif any(calls_function(frame) for frame in between[-2:]) or is_users:
        origin = "method" if target.is_decorated_method and is_users else "function"
    through = "" if origin in ("function", "method", "loaded") else _through(source.text, between)
    step = next(filter(_KERAS_VERBS.fullmatch, keras_frames), "") if is_step else ""
    is_direct = all(passes_a_call_on(f) or user_code.is_ours(f.file) for f in between)
    return Caller(site, origin, through, step, is_direct)


def _through(line: str, between: Sequence[Frame]) -> str:
    """Return the library call as the user's line writes it, such as `tape.jacobian`."""
    names = [f.function for f in reversed(between) if not _WRAPPERS.fullmatch(f.function)]
    for name in names:
        if written := re.search(rf"(?<![\w.])((?:[A-Za-z_]\w*\.)*{re.escape(name)})\(", line):
            return written.group(1)
    return names[0] if names else ""


def _definition(target: UnwrappedCallable) -> Source:
    """Return the function's own line. It is used on a thread that has no frame of the user's."""
    if target.function is None:
        return Source("<unknown>", 0)
    code = target.function.__code__
    return locating.locate(code.co_filename, code.co_firstlineno)
