"""Runs TensorFlow's profiler, and reads the time of each op from what it writes."""

from __future__ import annotations

import collections
import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.errors import InputError
from graphlens.tf_private.calls import parse_profile

# Below this level the profiler leaves out each op that has turned out to be cheap.
_ALL_OPS = 3
_OP = re.compile(r"([^\s:]+):(\w+)")
_PICOSECONDS = 1e12


class ProfilerBusy(InputError):
    """TensorFlow allows one profiler in a process."""


class _Option(int):
    """TensorFlow 2.22 takes an option for a bool if it can, and then ignores it as no number."""

    def __bool__(self) -> bool:
        raise TypeError


class Kernel(NamedTuple):
    """An op of the graph that TensorFlow ran, after it had inlined and optimised the traced one."""

    name: str
    type: str


@contextlib.contextmanager
def profiling(into: collections.Counter[Kernel]) -> Iterator[None]:
    """Adds the seconds of each op that runs in the block."""
    # The levels of the host, Python and devices, and the delay.
    options = tf.profiler.experimental.ProfilerOptions(*map(_Option, (_ALL_OPS, 0, 1, 0)))
    with tempfile.TemporaryDirectory(prefix="graphlens-") as folder:
        try:
            tf.profiler.experimental.start(folder, options)
        except tf.errors.AlreadyExistsError:
            raise ProfilerBusy(
                "A TensorFlow profiler is already running, and there can be only one. End it "
                "with tf.profiler.experimental.stop(), or wait for the TensorBoard callback's "
                "profile_batch to pass, and try again."
            ) from None
        is_whole = False
        try:
            yield
            is_whole = True
        finally:
            tf.profiler.experimental.stop(save=is_whole)
        for file in Path(folder).rglob("*.xplane.pb"):
            for plane in parse_profile(file.read_bytes()).planes:
                _add_plane(plane, into)


def _add_plane(plane: Any, into: collections.Counter[Kernel]) -> None:
    named = ((key, _OP.fullmatch(each.name)) for key, each in plane.event_metadata.items())
    kernels = {key: Kernel(*match.groups()) for key, match in named if match}
    own: collections.Counter[int] = collections.Counter()
    for line in plane.lines:
        events = [
            (event.offset_ps, -event.duration_ps, event.metadata_id)
            for event in line.events
            if event.metadata_id in kernels
        ]
        # An op that runs a function on its own thread has that function's ops inside its event.
        running: list[tuple[int, int]] = []
        for start, negated, key in sorted(events):
            while running and running[-1][0] < start - negated:
                running.pop()
            if running:
                own[running[-1][1]] += negated
            own[key] -= negated
            running.append((start - negated, key))
    for key, picoseconds in own.items():
        into[kernels[key]] += max(picoseconds, 0) / _PICOSECONDS  # type: ignore[assignment]
