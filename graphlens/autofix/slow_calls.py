"""Passes calls that may be slow from the rules that watch them to `graphlens fix`."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple


class SlowCall(NamedTuple):
    """Holds a call that is about to run. A patch can later be checked and timed on it."""

    # The user's frame that makes the call.
    frame: FrameType
    # As the user's line passes them, so without `self`.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The file and the first line of the function that is called, if it is the user's.
    callee: tuple[str, int] | None = None
    # The step that gets the arguments, where only a setting keeps it from running as a graph.
    step: Callable[..., Any] | None = None


# Empty except under `graphlens fix`.
listeners: list[Callable[[SlowCall], None]] = []


def offer(call: SlowCall) -> None:
    """Let `graphlens fix` keep this call, if it is running."""
    for listener in listeners:
        listener(call)
