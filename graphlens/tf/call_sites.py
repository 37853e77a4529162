"""Finds the line of the user's own code that set off the current trace."""

from __future__ import annotations

import inspect
from typing import Any

from graphlens.analysis.recording import CallSite
from graphlens.model import Source
from graphlens.source import files, places
from graphlens.tf import _private

_TENSORFLOW_HELPERS = ("initialize_variables", "fn_with_cond")


def current(name: str, python_function: Any) -> CallSite:
    through_keras = False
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
        through_keras = through_keras or files.is_keras(frame.file)
    is_helper = name in _TENSORFLOW_HELPERS or (through_keras and name.startswith("Dataset_"))
    return CallSite(name, source or _definition(python_function), is_helper)


def _definition(python_function: Any) -> Source:
    """Work handed to a thread pool has no user frame, so the function's own line stands in."""
    code = getattr(inspect.unwrap(python_function), "__code__", None)
    return places.locate(code.co_filename, code.co_firstlineno) if code else Source("<unknown>", 0)
