"""Runs a script or a module as `python` would."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from graphlens.cli.terminal import INTERRUPTED
from graphlens.errors import InputError
from graphlens.recording.events.xla_dumps import dumps
from graphlens.source import documents, user_code


class ScriptCommand(NamedTuple):
    """Names the script or module to run, with its arguments."""

    script: str | None
    module: str | None
    arguments: tuple[str, ...]

    def __str__(self) -> str:
        return self.script or self.module or ""

    def check(self) -> None:
        """Raise `InputError` if the script cannot be read."""
        try:
            if self.script is not None:
                Path(self.script).read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read '{self.script}': {error.strerror}. Give the path of a Python script."
            ) from None


class ScriptExit(NamedTuple):
    """Says how a script ended."""

    status: int
    # What it raised, if it did.
    error: BaseException | None = None


class _NoModule(InputError):
    pass


def execute(program: ScriptCommand) -> ScriptExit:
    """Run the program as `__main__`, and wait for its threads."""
    module = ModuleType("__main__")
    vars(module).update(__cached__=None, __builtins__=builtins)
    sys.modules["__main__"], sys.argv = module, [program.script or "-m", *program.arguments]
    ending = ScriptExit(0)
    try:
        exec(_prepare(program, module), vars(module))
    except _NoModule:
        raise
    except SystemExit as stop:
        ending = ScriptExit(stop.code if isinstance(stop.code, int) else int(stop.code is not None))
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
    except BaseException as error:
        while error.__traceback__ and error.__traceback__.tb_frame.f_globals is globals():
            error.__traceback__ = error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        if isinstance(error, KeyboardInterrupt):
            return ScriptExit(INTERRUPTED, error)
        ending = ScriptExit(1, error)
    try:
        # As Python does when it exits: threads that wait for the main one go on, and pools end.
        threading._shutdown()  # type: ignore[attr-defined]  # noqa: SLF001
    except KeyboardInterrupt:
        return ScriptExit(INTERRUPTED)
    return ending


@contextlib.contextmanager
def on_termination(*work: Callable[[], object]) -> Iterator[None]:
    """On SIGTERM, do the work, remove temporary files, and end. A second signal ends it at once."""
    process, before = os.getpid(), signal.getsignal(signal.SIGTERM)

    def terminate(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            if os.getpid() == process:
                for step in (*work, _remove_temporary_files):
                    step()
        finally:
            signal.raise_signal(number)

    if before is not signal.SIG_IGN:
        signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        # The script may have set a handler of its own.
        if signal.getsignal(signal.SIGTERM) is terminate:
            signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


def end_children() -> None:
    """Pass SIGTERM on to the processes that the script started and did not detach."""
    children = {each.pid for each in multiprocessing.active_children() if each.pid}
    for listing in Path("/proc/self/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children.update(map(int, listing.read_text().split()))
    for child in children:
        with contextlib.suppress(OSError):
            if os.name == "nt" or os.getpgid(child) == os.getpgrp():
                os.kill(child, signal.SIGTERM)


def _remove_temporary_files() -> None:
    """Remove the files that are normally removed at exit, which a signal skips."""
    dumps.remove()
    for module in [each for name, each in sys.modules.items() if user_code.is_generated(name)]:
        with contextlib.suppress(OSError):
            os.remove(str(module.__file__))
            os.remove(module.__cached__)
            os.rmdir(os.path.dirname(module.__cached__))  # It fails unless the folder is empty.


def _prepare(program: ScriptCommand, module: ModuleType) -> CodeType:
    if program.script is not None:
        script = Path(program.script).absolute()
        sys.path[0] = str(script.resolve().parent)
        vars(module).update(
            __file__=str(script), __loader__=SourceFileLoader("__main__", str(script))
        )
        return compile(documents.as_it_runs(str(script)), str(script), "exec", dont_inherit=True)
    sys.path[0] = os.getcwd()
    spec = _find(str(program.module))
    sys.argv[0] = str(spec.origin)
    vars(module).update(
        __file__=spec.origin,
        __spec__=spec,
        __loader__=spec.loader,
        __package__=spec.parent,
        __cached__=spec.cached,
    )
    code: CodeType = spec.loader.get_code(spec.name)  # type: ignore[union-attr]
    return code


def _find(name: str) -> ModuleSpec:
    try:
        spec = importlib.util.find_spec(name) if name and not name.startswith(".") else None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is None or spec.loader is None:
        raise _NoModule(f"There is no module '{name}' to run. Give its name as for python -m.")
    return spec if spec.submodule_search_locations is None else _find(f"{name}.__main__")
