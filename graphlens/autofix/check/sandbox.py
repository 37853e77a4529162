"""Stops the code under check from writing files, starting processes and opening sockets.

This guards against the script's ordinary side effects. It is no defence against hostile code.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import multiprocessing.process
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from graphlens.tf_internal import hooks, rerunning

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_FILE_EVENTS = "remove rename mkdir rmdir link symlink truncate chmod chown utime setxattr"
_PROCESS_EVENTS = "system exec fork forkpty posix_spawn spawn startfile kill killpg"
_SOCKET_EVENTS = "__new__ bind connect sendto sendmsg getaddrinfo gethostbyname"
_EVENTS = {
    "open": "writes a file",
    "sqlite3.connect": "opens a database",
    "subprocess.Popen": "starts a process",
    **{f"os.{each}": "changes a file" for each in _FILE_EVENTS.split()},
    **{f"os.{each}": "starts or ends a process" for each in _PROCESS_EVENTS.split()},
    **{f"socket.{each}": "opens a socket" for each in _SOCKET_EVENTS.split()},
}


class Refused(PermissionError):
    """Says that the checked code tried something that cannot be done on copies."""


@dataclass
class _State:
    # Where AutoGraph may write its files. Empty while no check runs.
    folder: str = ""
    # They were there before the check, and go on as they would under `python`.
    script_threads: set[threading.Thread] = field(default_factory=set)
    refusals: list[str] = field(default_factory=list)


_state = _State()


def is_checking() -> bool:
    """Tell whether this thread runs code under check."""
    return bool(_state.folder) and threading.current_thread() not in _state.script_threads


def refuse(reason: str) -> NoReturn:
    """Raise, and also note the reason, since the script's code may catch the error."""
    _state.refusals.append(reason)
    raise Refused(reason)


def take_refusal() -> str:
    """Return the first reason that was noted since the last call, or an empty string."""
    reasons, _state.refusals = _state.refusals, []
    return reasons[0] if reasons else ""


@contextlib.contextmanager
def active(folder: str) -> Iterator[None]:
    """Guard all threads that start from now on. `folder` takes their temporary files."""
    _add_audit_hook()
    with contextlib.ExitStack() as stack:
        stack.enter_context(_silenced())
        stack.callback(rerunning.on_writes(lambda op: _guard(f"has side effects ({op})")))
        # These do their work in C, where the audit hook sees nothing.
        process = multiprocessing.process.BaseProcess
        stack.callback(hooks.before(process, "start", lambda *_: _guard("starts a process")))
        if h5py := sys.modules.get("h5py"):
            stack.callback(hooks.before(h5py.File, "__init__", lambda *_: _guard("uses HDF5")))
        for owner, name, value in (
            (tempfile, "tempdir", folder),
            (sys, "dont_write_bytecode", True),
            (_state, "script_threads", set(filter(_is_python_thread, threading.enumerate()))),
            (_state, "folder", folder),
        ):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def _is_python_thread(thread: threading.Thread) -> bool:
    """True unless it is TensorFlow's own thread, which also runs callbacks for the check."""
    return type(thread).__name__ != "_DummyThread"


def _guard(action: str) -> None:
    if is_checking():
        refuse(f"the call {action}")


@functools.cache
def _add_audit_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    # The hook cannot be removed, so it still runs when Python has cleared this module at its exit.
    if not _EVENTS or event not in _EVENTS or not is_checking():
        return
    if event == "open" and (isinstance(args[0], int) or not args[2] & _WRITE_FLAGS):
        return
    if event in ("open", "os.remove", "os.mkdir", "os.rmdir"):
        path = os.path.abspath(os.fsdecode(args[0]))
        if path == os.devnull or (path + os.sep).startswith(_state.folder + os.sep):
            return
    _guard(_EVENTS[event])


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Hide what the calls print and log. The script may have pointed its streams at files."""
    with contextlib.ExitStack() as stack:
        null = stack.enter_context(open(os.devnull, "w", errors="replace"))
        for descriptor in (1, 2):
            kept = os.dup(descriptor)
            stack.callback(os.close, kept)
            stack.callback(os.dup2, kept, descriptor)
            os.dup2(null.fileno(), descriptor)
        stack.enter_context(contextlib.redirect_stdout(null))
        stack.enter_context(contextlib.redirect_stderr(null))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield
