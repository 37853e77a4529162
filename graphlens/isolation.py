"""Runs native code on untrusted bytes in a forked child, where a crash or a hang costs nothing."""

from __future__ import annotations

import faulthandler
import marshal
import os
import select
import signal
import time
import warnings
from collections.abc import Callable
from typing import Any, NoReturn


class Failed(Exception):
    """The work raised, crashed or ran out of time."""


def isolated(work: Callable[[], Any], seconds: float) -> Any:
    """The result must be made of Python's plain types. Without `fork` the work runs in place."""
    if not hasattr(os, "fork"):
        try:
            return work()
        except Exception as error:
            raise Failed from error
    reading, writing = os.pipe()
    try:
        with warnings.catch_warnings():
            # A child of a threaded process can deadlock, which the time limit covers.
            warnings.simplefilter("ignore")
            child = os.fork()
    except OSError as error:
        os.close(reading)
        os.close(writing)
        raise Failed from error
    if child == 0:
        _serve(work, writing, seconds)
    os.close(writing)
    try:
        return marshal.loads(_collect(reading, time.monotonic() + seconds))
    except (EOFError, ValueError) as error:
        raise Failed from error
    finally:
        os.close(reading)
        _end(child)


def _serve(work: Callable[[], Any], pipe: int, seconds: float) -> NoReturn:
    try:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        # Ends the child even if its parent is killed first.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(int(seconds) + 1)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        with open(pipe, "wb") as output:
            output.write(marshal.dumps(work()))
    finally:
        os._exit(0)


def _collect(pipe: int, deadline: float) -> bytes:
    waiting = select.poll()
    waiting.register(pipe, select.POLLIN)
    parts = []
    while waiting.poll(max(0, deadline - time.monotonic()) * 1000):
        if not (part := os.read(pipe, 1 << 20)):
            break
        parts.append(part)
    return b"".join(parts)


def _end(child: int) -> None:
    try:
        if os.waitpid(child, os.WNOHANG) == (0, 0):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    except (ChildProcessError, ProcessLookupError):
        pass  # The program reaps its children itself.
