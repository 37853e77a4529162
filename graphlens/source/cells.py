"""Tracks notebook cells by execution count: what was typed, and which runs are out of date."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import Any

from graphlens.source.caching import cached_while_frozen
from graphlens.source.documents import Document

# The front end's id of the cell behind each count, and each cell's latest count.
_ids: dict[int, str] = {}
_latest: dict[str, int] = {}
# For each finding, the cells that its patch tells the user to paste, and what each replaces.
offered: dict[Hashable, dict[str, Document]] = {}


def running_shell() -> Any:
    """Return the IPython shell, or None. This never imports IPython."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython, "get_ipython", lambda: None)()


def _history() -> list[str]:
    return getattr(getattr(running_shell(), "history_manager", None), "input_hist_raw", [])


def running() -> int | None:
    """Return the execution count of the cell that is running, or None outside IPython.

    It comes from the history, because the shell's own count may already be the next cell's.
    """
    return len(history) - 1 if (history := _history()) else None


def typed(number: int) -> Document:
    """Return the cell with this execution count, as the user typed it."""
    history = _history()
    return Document("", history[number] if 0 < number < len(history) else "", number)


def begin(cell_id: str, number: int) -> int | None:
    """Record that a cell starts to run, and return the count of its previous run."""
    before = _latest.get(cell_id)
    _ids[number], _latest[cell_id] = cell_id, number
    return before


def forget() -> None:
    """Forget all cells and their runs."""
    _ids.clear()
    _latest.clear()
    offered.clear()


def identity(number: int | None) -> str | None:
    """Return the front end's id of the cell with this execution count, if it is known."""
    return None if number is None else _ids.get(number)


def is_current(number: int) -> bool:
    """False if the cell with this count has run again since."""
    return _latest.get(_ids.get(number, ""), number) == number


@cached_while_frozen
def current() -> list[Document]:
    """Return each cell as it last ran, in the order of those runs."""
    numbers = filter(is_current, range(1, len(_history())))
    by_text = {cell.text: cell for cell in map(typed, numbers)}
    return sorted(by_text.values(), key=lambda cell: cell.cell or 0)
