"""A line of the user's code."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True, slots=True)
class Source:
    """A line of Python. `cell` is the notebook cell's execution count, if it is in one."""

    file: str
    line: int
    text: str = ""
    cell: int | None = None
    # How many lines IPython took off the top of the cell before it compiled the rest.
    offset: int = 0

    @property
    def file_line(self) -> int:
        return self.line - self.offset

    @property
    def in_words(self) -> str:
        return (
            str(self) if self.cell is not None else f"{PurePath(self.file).name} line {self.line}"
        )

    def __str__(self) -> str:
        if self.cell is not None:
            return f"Cell [{self.cell}] line {self.line}"
        name = PurePath(self.file).name
        return f"{name}:{self.line}" if self.line else name
