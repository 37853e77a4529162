"""Shows a progress line for slow work, in the notebook or on stderr, and removes it afterwards."""

from __future__ import annotations

import contextlib
import contextvars
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator

_SECONDS_BETWEEN_LINES = 1.0
_is_reporting = contextvars.ContextVar("is_reporting", default=False)


@contextlib.contextmanager
def progress(doing: str, is_long: bool = False) -> Iterator[None]:
    """Show what the block is doing, and for how long, once it has run for a second.

    `is_long` shows the line at once, because a parser that holds the GIL blocks the timer thread.
    """
    if _is_reporting.get():
        yield
        return
    if type(sys.stderr).__module__.startswith("ipykernel"):
        show, stop = _in_notebook(), "Interrupt the kernel to cancel."
    elif sys.stderr and sys.stderr.isatty():
        show, stop = _in_terminal, "Ctrl-C cancels."
    else:
        if is_long:
            _write(f"graphlens: {doing}…\n")
        yield
        return
    started, done, was_shown = time.monotonic(), threading.Event(), threading.Event()

    def update() -> None:
        was_shown.set()
        show(f"graphlens: {doing}… {time.monotonic() - started:.0f} s. {stop}")

    def tick() -> None:
        while not done.wait(_SECONDS_BETWEEN_LINES):
            update()

    if is_long:
        update()
    # The context tells the kernel which cell the output belongs to.
    ticker = threading.Thread(target=contextvars.copy_context().run, args=[tick], daemon=True)
    ticker.start()
    token = _is_reporting.set(True)
    try:
        yield
    finally:
        _is_reporting.reset(token)
        done.set()
        ticker.join()
        if was_shown.is_set():
            show("")


def _in_notebook() -> Callable[[str], None]:
    """Return a function that updates one notebook output. Stderr would leave an empty red bar."""
    from IPython.display import display

    name, is_shown = uuid.uuid4().hex, False

    def show(text: str) -> None:
        nonlocal is_shown
        content = {"text/plain": text} if text else {"text/html": "", "text/plain": ""}
        display(content, raw=True, display_id=name, update=is_shown)
        is_shown = True

    return show


def _in_terminal(text: str) -> None:
    _write(f"\r{text}\x1b[K")


def _write(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(text, end="", file=sys.stderr, flush=True)
