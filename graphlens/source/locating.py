"""Turns a file and line into the place that a person knows: a notebook cell, or a file."""

import linecache
import re
import sys
from typing import Any

from graphlens.location import Source

_LONGEST_LINE = 300


def running_shell() -> Any:
    """The IPython shell, if there is one. Never imports IPython."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython, "get_ipython", lambda: None)()


def locate(file: str, line: int) -> Source:
    """Call it while the line runs: cells with the same text share a file name."""
    linecache.checkcache(file)
    text = _tidy(linecache.getline(file, line))
    shell = running_shell()
    number = _cell_number(shell, file) if shell else None
    if number is None:
        return Source(file, line, text)
    compiled = [each.strip() for each in linecache.getlines(file)]
    # Inside a cell magic the shell's count may already be the next cell's.
    for candidate in (number, number - 1):
        typed = _typed_lines(shell, candidate)
        offset = _offset(compiled, typed)
        if offset is not None and 0 < line + offset <= len(typed):
            return Source(file, line + offset, _tidy(typed[line + offset - 1]), candidate, offset)
    return Source(file, line, text, number)


def is_magic_code(file: str) -> bool:
    """These magics compile their code under names that have no source."""
    return file in ("<timed exec>", "<timed eval>", "<magic-timeit>", "<graphlens>")


def locate_in_magic(file: str, line: int, magic: Source) -> Source:
    """A line of such code, given the line of the magic that runs it."""
    if magic.cell is None or file == "<magic-timeit>" or not magic.text.startswith("%%"):
        return magic
    typed = _typed_lines(running_shell(), magic.cell)
    first = magic.line + _leading_blanks(typed[magic.line :])
    if first + line > len(typed):
        return magic
    return Source(magic.file, first + line, _tidy(typed[first + line - 1]), magic.cell)


def _cell_number(shell: Any, file: str) -> int | None:
    describe = getattr(shell.compile, "format_code_name", None)
    label = describe(file) if describe else None
    found = re.search(r"\d+", label[1]) if label else None
    return int(found.group()) if found else None


def _typed_lines(shell: Any, number: int) -> list[str]:
    history = getattr(shell.history_manager, "input_hist_raw", [])
    return history[number].splitlines() if 0 < number < len(history) else []


def _offset(compiled: list[str], typed: list[str]) -> int | None:
    """How many lines IPython took off the top of a cell, or None if these are different cells."""
    start = _leading_blanks(compiled)
    if start == len(compiled):
        return None
    for index, each in enumerate(typed):
        stripped = each.strip()
        is_magic = "get_ipython()" in compiled[start] and ("%" in stripped or "!" in stripped)
        if stripped == compiled[start] or is_magic:
            return index - start
    return None


def _leading_blanks(lines: list[str]) -> int:
    return next((index for index, each in enumerate(lines) if each.strip()), len(lines))


def _tidy(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…"
