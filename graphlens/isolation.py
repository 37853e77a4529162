"""Runs native code on untrusted bytes in a forked child, so that a crash or a hang does no harm."""

from __future__ import annotations

import contextlib
import faulthandler
import marshal
import os
import signal
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


class IsolatedWorkFailed(Exception):
    """Reports that the work raised an error, crashed or ran out of time."""


def run_isolated(work: Callable[[], Any], seconds: float) -> Any:
    """Run `work` in a child process with a time limit, and return its result.

    The result must be made of Python's plain types. Without `fork` the work runs in this process.
    """
    try:
        return _forked(work, seconds) if hasattr(os, "fork") else work()
    except Exception as error:
        raise IsolatedWorkFailed from error


def _forked(work: Callable[[], Any], seconds: float) -> Any:
    # Most files need no child, and this import takes as long as drawing a small one.
    from multiprocessing.connection import Pipe

    reading, writing = Pipe(duplex=False)
    with reading, writing:
        with warnings.catch_warnings():
            # A child of a threaded process can deadlock, which the time limit covers.
            warnings.simplefilter("ignore")
            child = os.fork()
        if child == 0:
            _run_child(work, writing, seconds)
        writing.close()
        try:
            return marshal.loads(reading.recv_bytes() if reading.poll(seconds) else b"")
        finally:
            # The program may reap its children itself.
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                if os.waitpid(child, os.WNOHANG) == (0, 0):
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _run_child(work: Callable[[], Any], pipe: Connection, seconds: float) -> NoReturn:
    try:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        # Ends the child even if its parent is killed first.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(int(seconds) + 1)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        pipe.send_bytes(marshal.dumps(work()))
    finally:
        os._exit(0)
