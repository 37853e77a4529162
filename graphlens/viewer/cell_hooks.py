"""Updates every explorer after each cell, and closes one whose own cell runs again."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from graphlens.source import cells


class _Registration(NamedTuple):
    update: Callable[[Any], None]
    release_model: Callable[[Any], None]
    # The cell that made the explorer: its id where the front end gives one, and its text.
    cell_id: str | None
    text: str


_explorers: weakref.WeakKeyDictionary[Any, _Registration] = weakref.WeakKeyDictionary()


def follow(
    explorer: Any, update: Callable[[Any], None], release_model: Callable[[Any], None]
) -> None:
    """Call `update` after each cell, and `release_model` when the current cell runs again."""
    shell = cells.running_shell()
    if shell is None:
        return
    cell_id = (getattr(shell, "parent_header", None) or {}).get("metadata", {}).get("cellId")
    number = cells.running()
    text = cells.typed(number or 0).text
    _explorers[explorer] = _Registration(
        update, release_model, cell_id or cells.identity(number), text
    )
    for event, hook in _HOOKS.items():
        if hook not in shell.events.callbacks[event]:
            shell.events.register(event, hook)


def run_last(shell: Any) -> None:
    """Move the hooks behind the extension's own, so that explorers see what a cell has changed."""
    for event, hook in _HOOKS.items():
        if hook in shell.events.callbacks[event]:
            shell.events.unregister(event, hook)
            shell.events.register(event, hook)


def drop(explorer: Any) -> None:
    """Stop updating this explorer."""
    _explorers.pop(explorer, None)


def _before_cell(info: Any) -> None:
    for explorer, made in list(_explorers.items()):
        if made.cell_id and made.cell_id == getattr(info, "cell_id", None):
            # Its output has been cleared.
            made.release_model(explorer)
            explorer.close()
        elif not made.cell_id and made.text == info.raw_cell.rstrip("\n"):
            made.release_model(explorer)


def _after_cell(_result: Any) -> None:
    for explorer, made in list(_explorers.items()):
        made.update(explorer)


_HOOKS = {"pre_run_cell": _before_cell, "post_run_cell": _after_cell}
