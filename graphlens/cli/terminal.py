"""Prints the command's output, and names its exit statuses."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import TextIO

FOUND = 1
BAD_INPUT = 2
INTERRUPTED = 130

# A name in a file or a script must not move the cursor or set the window's title.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """Return the text with its control characters written as escapes."""
    return _CONTROL.sub(lambda found: repr(found.group())[1:-1], text.replace("\r\n", "\n"))


def print_output(*parts: str, to: TextIO | None = None) -> None:
    """Print the parts, one to a line, in a form that is safe for any terminal."""
    stream, text = to or sys.stdout, escape_controls("\n".join(parts).rstrip())
    encoding = getattr(stream, "encoding", None) or "utf-8"
    # The script may have closed its output, and a terminal may not know every character.
    with contextlib.suppress(ValueError, BrokenPipeError):
        print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)


def print_error(text: str, to: TextIO | None = None) -> None:
    """Print a message from graphlens itself, by default to stderr."""
    print_output(f"graphlens: {text}", to=to or sys.stderr)
