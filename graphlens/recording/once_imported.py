"""Delays work that needs TensorFlow until the user has imported it, with their own settings."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from graphlens.errors import optional
from graphlens.recording.on_import import ImportWatch


@contextlib.contextmanager
def once_imported(make: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Enter the context `make()` as soon as TensorFlow is imported inside this block."""
    with contextlib.ExitStack() as stack:

        def enter() -> None:
            with optional("Watching the calls of traced functions"):
                stack.enter_context(make())

        watch = ImportWatch(enter)
        stack.callback(watch.stop)
        watch.start()
        yield
