"""Says on stderr what takes long, and takes the line back afterwards."""

from __future__ import annotations

import contextlib
import contextvars
import sys
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 1.5
_is_reporting = contextvars.ContextVar("is_reporting", default=False)


@contextlib.contextmanager
def progress(doing: str, is_long: bool = False) -> Iterator[None]:
    """`is_long` speaks at once: a parser that holds the interpreter lets no thread speak later."""
    in_kernel = type(sys.stderr).__module__.startswith("ipykernel")
    can_rewrite = in_kernel or bool(sys.stderr and sys.stderr.isatty())
    if _is_reporting.get() or not (can_rewrite or is_long):
        yield
        return
    stop = "Interrupt the kernel to cancel." if in_kernel else "Ctrl-C cancels."
    started, done, width = time.monotonic(), threading.Event(), 0

    def write(text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            print(text, end="" if can_rewrite else "\n", file=sys.stderr, flush=True)

    def say() -> None:
        nonlocal width
        line = f"graphlens: {doing}… {time.monotonic() - started:.0f} s. {stop}"
        width = len(line)
        write(f"\r{line}" if can_rewrite else f"graphlens: {doing}…")

    def tick() -> None:
        while can_rewrite and not done.wait(1 if width else _QUIET_SECONDS):
            say()

    if is_long:
        say()
    ticker = threading.Thread(target=tick, daemon=True)
    token = _is_reporting.set(True)
    ticker.start()
    try:
        yield
    finally:
        _is_reporting.reset(token)
        done.set()
        ticker.join()
        if width and can_rewrite:
            write(f"\r{' ' * width}\r")
