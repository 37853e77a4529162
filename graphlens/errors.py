"""Defines the errors for input that graphlens cannot use, and reports graphlens's own faults."""

import contextlib
import sys
import warnings
from collections.abc import Iterator


class InputError(ValueError):
    """Reports unusable input. The message names the thing, the cause and the next step."""


class UntraceableError(InputError, TypeError):
    """Reports an object of a kind that has no graph."""


def explained(error: Exception) -> str:
    """Return an error's message, with its type in front unless it is an `InputError`."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def warn(message: str) -> None:
    """Warn without ever raising: under `-W error` a warning would break the user's program."""
    try:
        warnings.warn(f"graphlens: {message}", RuntimeWarning, stacklevel=2)
    except RuntimeWarning:
        with contextlib.suppress(OSError):
            print(f"graphlens: {message}", file=sys.stderr)


@contextlib.contextmanager
def optional(what: str) -> Iterator[None]:
    """Turn an error inside the block into a warning that `what` is left out, and carry on."""
    try:
        yield
    except RecursionError:
        pass  # The user's own recursion has used up the stack.
    except Exception as fault:
        warn(f"{what} is left out, because of a fault ({type(fault).__name__}: {fault}).")
