"""Delivers an interrupt again if Python has dropped it.

Python ignores an exception in a finalizer, a weak reference's callback or a garbage collector's
callback. Tracing makes much garbage, so an interrupt often arrives in one of those.
"""

from __future__ import annotations

import _thread
import sys
import time
from collections.abc import Callable
from typing import Any

from graphlens.tf_internal import hooks

# Lets the main thread leave the hook, which would drop the interrupt too.
_SECONDS_TO_WAIT = 0.01


def install() -> hooks.Undo:
    """Start to deliver dropped interrupts, and return the function that stops it."""
    return hooks.around(sys, "unraisablehook", _on_unraisable)


def _on_unraisable(report: Callable[[Any], None], unraisable: Any) -> None:
    if unraisable.exc_type is KeyboardInterrupt and not sys.is_finalizing():
        # `threading` takes locks that the interrupted code may hold.
        _thread.start_new_thread(_interrupt_soon, ())
    else:
        report(unraisable)


def _interrupt_soon() -> None:
    time.sleep(_SECONDS_TO_WAIT)
    _thread.interrupt_main()
