"""Turns a file and line into the place that a person knows: a notebook cell, or a file."""

import functools
import linecache
import re
import time
from collections.abc import Iterable
from typing import Any

from graphlens.location import Source
from graphlens.source import cells, documents
from graphlens.source.cells import running_shell as running_shell

_LONGEST_LINE = 300
_MOST_LINES_OF_A_CALL = 20


# AutoGraph reuses its work for equal code, and then names the lines of an earlier file or cell.
# For each such line, this lists the files that have had it since, with the time of each change.
_moved_lines: dict[tuple[str, int], list[tuple[float, str]]] = {}


def note_moved_lines(lines: Iterable[tuple[str, int]], file: str) -> None:
    """Record that these lines, which AutoGraph may have from an earlier file, are now in `file`."""
    for each in lines:
        if _file_with(*each) != file:
            _moved_lines.setdefault(each, []).append((time.time(), file))


def _file_with(file: str, line: int) -> str:
    """Return the file that had this line when the graph in hand was traced, or else has it now."""
    for since, later in reversed(_moved_lines.get((file, line), ())):
        if since <= documents.traced_at.get():
            return later
    return file


def locate(file: str, line: int) -> Source:
    """Return the cell or file, the line number and the text of a line that is running.

    Call it while the line runs, because cells with the same text share a file name.
    """
    file = _file_with(file, line)
    lines = documents.lines_of(file)
    text = _shortened(lines[line - 1]) if 0 < line <= len(lines) else ""
    shell = running_shell()
    number = _cell_number(shell, file) if shell else None
    if number is None:
        return Source(file, line, text)
    compiled = [each.strip() for each in lines]
    # Inside a cell magic the shell's count may already be the next cell's.
    candidates = {each: _typed_lines(each) for each in (number, number - 1)}
    for candidate in sorted(
        candidates, key=lambda each: _differing_lines(compiled, candidates[each])
    ):
        typed = candidates[candidate]
        offset = _offset(compiled, typed)
        if offset is not None and 0 < line + offset <= len(typed):
            return Source(
                file, line + offset, _shortened(typed[line + offset - 1]), candidate, offset
            )
    return Source(file, line, text, number)


def whole_call(source: Source) -> Source:
    """Extend a line that ends inside brackets with the lines that follow it."""
    text, line = source.text, source.file_line
    while text.endswith(("(", "[", "{", ",")) or text.count("(") > text.count(")"):
        line += 1
        following = linecache.getline(source.file, line).partition("  #")[0].strip()
        if not following or line > source.file_line + _MOST_LINES_OF_A_CALL:
            break
        is_tight = text.endswith(("(", "[", "{")) or following.startswith((")", "]", "}"))
        text = f"{text.partition('  #')[0]}{'' if is_tight else ' '}{following}"
    return Source(source.file, source.line, _shortened(text), source.cell, source.offset)


def is_magic_code(file: str) -> bool:
    """True for the file names under which magics compile code. They have no source."""
    return file in ("<timed exec>", "<timed eval>", "<magic-timeit>", "<graphlens>")


def locate_in_magic(file: str, line: int, magic: Source) -> Source:
    """Locate a line of code that a magic compiled, given the line of that magic."""
    if magic.cell is None or file == "<magic-timeit>" or not magic.text.startswith("%%"):
        return magic
    typed = _typed_lines(magic.cell)
    first = magic.line + _leading_blanks(typed[magic.line :])
    if first + line > len(typed):
        return magic
    return Source(magic.file, first + line, _shortened(typed[first + line - 1]), magic.cell)


def _cell_number(shell: Any, file: str) -> int | None:
    describe = getattr(shell.compile, "format_code_name", None)
    if describe is None:
        return _cell_with_the_text_of(file, cells.running() or 0)
    label = describe(file)
    found = re.search(r"\d+", label[1]) if label else None
    return int(found.group()) if found else None


@functools.lru_cache(256)
def _cell_with_the_text_of(file: str, latest: int) -> int | None:
    """Find a cell by its text. IPython 7, which Colab has, does not know a file's cell number."""
    if file not in getattr(linecache, "_ipython_cache", ()):
        return None
    compiled = [each.strip() for each in linecache.getlines(file)]
    typed = {number: _typed_lines(number) for number in range(latest, 0, -1)}
    matching = (number for number, lines in typed.items() if _offset(compiled, lines) is not None)
    return min(matching, key=lambda number: _differing_lines(compiled, typed[number]), default=None)


def _typed_lines(number: int) -> list[str]:
    return [line.strip() for line in cells.typed(number).lines]


def _differing_lines(compiled: list[str], typed: list[str]) -> int:
    differing = set(compiled) ^ set(typed)
    return sum(bool(line) and not line.startswith(("%", "get_ipython()")) for line in differing)


def _offset(compiled: list[str], typed: list[str]) -> int | None:
    """Return how many lines IPython took off the top of a cell, or None for another cell."""
    start = _leading_blanks(compiled)
    if start == len(compiled):
        return None
    magic = re.search(r"get_ipython\(\)\.(?:run_\w+_magic\('(\w+))?", compiled[start])
    mark = magic and (f"%{magic.group(1)}" if magic.group(1) else "!")
    for index, each in enumerate(typed):
        if each == compiled[start] or (mark and mark in each):
            return index - start
    return None


def _leading_blanks(lines: list[str]) -> int:
    return next((index for index, each in enumerate(lines) if each.strip()), len(lines))


def _shortened(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…"
