"""Counts XLA's compiles by the files that it dumps. Python can read no counter of them.

XLA reads its flags once, at the first compile in a process, and from then on dumps for good.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

# XLA stops dumping, with a line in its log, while the folder holds so many.
_MOST_MODULES = 200
_SECONDS_BETWEEN_SWEEPS = 2.0
# A file's time is coarser than the clock.
_SLACK_SECONDS = 0.02
_FIRST_DUMP = re.compile(r"module_\d+\.(a_[^.]*).*before_optimizations\.txt")
_LAYOUT = re.compile(r"entry_computation_layout=\{\((.*)\)->")
_SHAPE = re.compile(r"\w+\[([\d,<=]*)\]")


class CompiledModule(NamedTuple):
    """Describes one compile. Its name is the traced function's, with the trace's number."""

    name: str
    input_shapes: tuple[tuple[int, ...], ...]


class _Dumps:
    def __init__(self) -> None:
        # Whether a compile has been seen, and so all will be.
        self.are_on = False
        # Calls that may be compiling now. The sweep waits for them.
        self.calls = 0
        self._folder = ""
        self._process = 0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def asked_for(self) -> Iterator[None]:
        """Set XLA's dump flags for this block only, so that child processes do not get them."""
        theirs = os.environ.get("XLA_FLAGS")
        if "xla_dump" in (theirs or "") or os.path.isfile(theirs or ""):
            yield
            return
        if not self._folder:
            self._folder = tempfile.mkdtemp(prefix="graphlens-xla-")
            self._process = os.getpid()
            atexit.register(self.remove)
        # Between double quotes XLA takes a backslash as an escape, and Windows's paths have them.
        escaped = re.sub(r'["\\]', r"\\\g<0>", self._folder)
        ours = f'--xla_dump_to="{escaped}" --xla_dump_max_hlo_modules={_MOST_MODULES}'
        os.environ["XLA_FLAGS"] = f"{theirs or ''} {ours}".strip()
        try:
            yield
        finally:
            os.environ.pop("XLA_FLAGS", None)
            os.environ.update({} if theirs is None else {"XLA_FLAGS": theirs})

    def take(self, since: float) -> list[CompiledModule]:
        """Return the modules that were compiled since then, and delete all dumps."""
        found = []
        with self._lock:
            for entry in self._entries():
                match = _FIRST_DUMP.fullmatch(entry.name)
                if match and entry.stat().st_mtime >= since - _SLACK_SECONDS:
                    found.append(CompiledModule(match[1], _shapes_in(entry.path)))
                with contextlib.suppress(OSError):
                    os.unlink(entry.path)
            if found and not self.are_on:
                self.are_on = True
                threading.Thread(target=self._sweep, name="graphlens-xla", daemon=True).start()
        return found

    def _entries(self) -> list[os.DirEntry[str]]:
        with contextlib.suppress(OSError), os.scandir(self._folder) as entries:
            return sorted(entries, key=lambda each: each.name)
        return []

    def _sweep(self) -> None:
        """Keep deleting the dumps that no recording takes."""
        while True:
            time.sleep(_SECONDS_BETWEEN_SWEEPS)
            with self._lock:
                for entry in self._entries():
                    with contextlib.suppress(OSError):
                        if not self.calls:
                            os.unlink(entry.path)

    def remove(self) -> None:
        """Delete the folder as the process ends. A forked child leaves it to its parent."""
        if self._process == os.getpid():
            shutil.rmtree(self._folder, ignore_errors=True)


def _shapes_in(path: str) -> tuple[tuple[int, ...], ...]:
    with open(path, errors="replace") as file:
        layout = _LAYOUT.search(file.readline())
    found = _SHAPE.findall(layout.group(1)) if layout else []
    return tuple(tuple(map(int, re.findall(r"\d+", sizes))) for sizes in found)


dumps = _Dumps()
