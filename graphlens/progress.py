"""Shows a progress line for slow work, in the notebook or on stderr, and removes it afterwards."""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

_SECONDS_BETWEEN_LINES = 1.0


@dataclass(slots=True)
class _Line:
    show: Callable[[str], None]
    how_to_stop: str
    # What each open block is doing, outermost first.
    steps: list[str]
    started: float = field(default_factory=time.monotonic)
    was_shown: bool = False

    def update(self) -> None:
        self.was_shown = True
        seconds = time.monotonic() - self.started
        self.show(f"graphlens: {self.steps[-1]}… {seconds:.0f} s. {self.how_to_stop}")


_line: contextvars.ContextVar[_Line | None] = contextvars.ContextVar("line", default=None)


@contextlib.contextmanager
def progress(doing: str, is_long: bool = False) -> Iterator[None]:
    """Show what the block is doing, and for how long, once it has run for a second.

    A block inside another names a step of it: the line has the inner words while that step lasts.
    `is_long` shows the line at once, because a parser that holds the GIL blocks the timer thread.
    Where stderr is a file or a pipe, only such a block writes anything.
    """
    # A file's or a function's name may hold control characters.
    doing = "".join(each if each.isprintable() else " " for each in doing)
    with contextlib.ExitStack() as stack:
        if line := _line.get() or _start(doing, stack):
            line.steps.append(doing)
            stack.callback(line.steps.pop)
            if is_long:
                line.update()
        elif is_long and sys.stderr:
            with contextlib.suppress(OSError, ValueError):
                print(f"graphlens: {doing}…", file=sys.stderr, flush=True)
        yield


def _start(doing: str, stack: contextlib.ExitStack) -> _Line | None:
    """Keep a line up to date until `stack` closes. Return None if there is nowhere to show one."""
    if type(sys.stderr).__module__.startswith("ipykernel"):
        line = _Line(_in_notebook(), "Interrupt the kernel to cancel.", [doing])
    elif show := _in_terminal(stack):
        line = _Line(show, "Ctrl-C cancels.", [doing])
    else:
        return None
    done = threading.Event()

    def tick() -> None:
        while not done.wait(_SECONDS_BETWEEN_LINES):
            line.update()

    def end() -> None:
        done.set()
        ticker.join()
        if line.was_shown:
            line.show("")

    # The context tells the kernel which cell the output belongs to.
    ticker = threading.Thread(target=contextvars.copy_context().run, args=[tick], daemon=True)
    try:
        ticker.start()
    except RuntimeError:  # No thread can start while Python shuts down.
        return None
    stack.callback(end)
    stack.callback(_line.reset, _line.set(line))
    return line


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


def _in_terminal(stack: contextlib.ExitStack) -> Callable[[str], None] | None:
    """Return a function that rewrites one line of stderr, or None if that is not a terminal."""
    try:
        if not sys.stderr.isatty():
            return None
        # A copy, because the work may silence stderr, as the check of a patch does.
        encoding, terminal = sys.stderr.encoding, os.dup(sys.stderr.fileno())
    except (AttributeError, OSError, ValueError):
        return None
    stack.callback(os.close, terminal)

    def show(text: str) -> None:
        with contextlib.suppress(OSError):
            # A line that wraps could not be rewritten. Its middle is what matters least.
            width = (os.get_terminal_size(terminal).columns or 80) - 1
            if len(text) > width:
                text = f"{text[: width // 2 - 1]}…{text[-(width // 2) :]}"
            os.write(terminal, f"\r{text}\x1b[K".encode(encoding, "replace"))

    return show
