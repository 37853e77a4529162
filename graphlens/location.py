"""Defines `Source`, which points to a line of Python code."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True, slots=True)
class Source:
    """Points to a line of Python. `cell` is the execution count, if it is in a notebook cell."""

    file: str
    line: int
    text: str = ""
    cell: int | None = None
    # How many lines IPython took off the top of the cell before it compiled the rest.
    offset: int = 0

    @property
    def file_line(self) -> int:
        """Return the line number in the code that Python compiled."""
        return self.line - self.offset

    @property
    def in_words(self) -> str:
        """Return the location for use in a sentence, such as `model.py line 3`."""
        return (
            str(self) if self.cell is not None else f"{PurePath(self.file).name} line {self.line}"
        )

    def __str__(self) -> str:
        if self.cell is not None:
            return f"Cell [{self.cell}] line {self.line}"
        name = PurePath(self.file).name
        return f"{name}:{self.line}" if self.line else name
