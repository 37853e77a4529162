"""Reads the user's source as they saved or typed it: a file, or a notebook cell."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import io
import itertools
import linecache
import math
import os
import time
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from graphlens.source.caching import cached_while_frozen

# Parsing and searching a larger file would delay the findings. Real scripts are far smaller.
LARGEST = 2 << 20

# Files as they ran, by their real paths. The user may edit them during a long run.
overlays: dict[str, bytes] = {}
traced_at = contextvars.ContextVar("traced_at", default=math.inf)


class Document(NamedTuple):
    """The text of a file, with its own line endings, or of a cell, whose `file` is empty."""

    file: str
    text: str
    cell: int | None = None
    encoding: str = "utf-8"

    @property
    def lines(self) -> list[str]:
        """Return the lines as Python counts them. A form feed does not end a line.

        All callers get the same list, so none may change it.
        """
        return _split(self.text)[0]

    @property
    def starts(self) -> Sequence[int]:
        """Return the offset at which each line starts, and then the length of the text."""
        return _split(self.text)[1]

    @property
    def newline(self) -> str:
        """Return the line ending of the first line."""
        first = next(iter(self.lines), "")
        return first[len(first.rstrip("\r\n")) :] or "\n"

    @property
    def name(self) -> str:
        """Return the name to show: `Cell [3]`, or the path from the working directory."""
        if self.cell is not None:
            return f"Cell [{self.cell}]"
        path, here = Path(self.file), Path(os.path.realpath(os.curdir))
        return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


@functools.lru_cache(maxsize=64)
def _split(text: str) -> tuple[list[str], list[int]]:
    lines = list(io.StringIO(text, newline=""))
    return lines, [0, *itertools.accumulate(map(len, lines))]


def as_it_runs(file: str) -> bytes:
    """Return a file's bytes as they were first read.

    A patch must be for the code that ran, and not for a later edit.
    """
    path = os.path.realpath(file)
    if path not in overlays:
        overlays[path] = Path(file).read_bytes()
    return overlays[path]


def decoded(path: str, content: bytes) -> Document:
    """Decode a file's bytes in the encoding that Python would use."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
    return Document(path, content.decode(encoding), None, encoding)


@cached_while_frozen
def read(file: str) -> Document | None:
    """Read a file. Return None if it cannot be decoded, or is too large."""
    path = os.path.realpath(file)
    try:
        if os.path.getsize(path) > LARGEST:
            return None
        return decoded(path, overlays.get(path) or Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None


@contextlib.contextmanager
def as_traced_at(seconds: float) -> Iterator[None]:
    """Inside the block, do not trust a file that was edited after this `time.time()`."""
    token = traced_at.set(seconds)
    try:
        yield
    finally:
        traced_at.reset(token)


def lines_of(file: str) -> list[str]:
    """Return the lines of a file or a compiled cell, or none if it is not what was traced."""
    if not was_edited(file):
        return linecache.getlines(file)
    kept = overlays.get(os.path.realpath(file))
    return decoded(file, kept).lines if kept else []


def was_edited(file: str) -> bool:
    """True inside `as_traced_at` for a file that has changed since then."""
    linecache.checkcache(file)
    entry = linecache.cache.get(file, ()) if linecache.getlines(file) else ()
    # A cell has no time. A time in the future comes from another machine's clock.
    return len(entry) > 1 and traced_at.get() < (entry[1] or 0) <= time.time()
