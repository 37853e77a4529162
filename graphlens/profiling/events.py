"""Runs TensorFlow's profiler, and reads the time of each op from what it writes."""

from __future__ import annotations

import collections
import contextlib
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.errors import InputError
from graphlens.tf_internal.calls import parse_profile

# Below this level the profiler leaves out each op that has turned out to be cheap.
_ALL_OPS = 3
_OP = re.compile(r"([^\s:]+):(\w+)")
_PICOSECONDS = 1e12
# The ids of the lines on which the profiler repeats a device's events, grouped by op or by step.
_SUMMARY_LINES = range(0xDEADBEEF, 0xDEADBEEF + 1000)


class ProfilerBusy(InputError):
    """Another profiler is running. TensorFlow allows only one in a process."""


class _Option(int):
    """Refuses to be a bool. TensorFlow 2.22 reads an option as one if it can, then ignores it."""

    def __bool__(self) -> bool:
        raise TypeError


class Kernel(NamedTuple):
    """Names an op that TensorFlow ran, after it inlined and optimised the traced graph."""

    name: str
    type: str


@contextlib.contextmanager
def profiling(
    into: collections.Counter[Kernel], on_space: Callable[[Any], object] = bool
) -> Iterator[None]:
    """Add the seconds of each op that runs in the block to `into`. `on_space` gets all events."""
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
        has_finished = False
        try:
            yield
            wait_for_devices()
            has_finished = True
        finally:
            tf.profiler.experimental.stop(save=has_finished)
        for file in Path(folder).rglob("*.xplane.pb"):
            into.update(kernel_times(space := parse_profile(file.read_bytes())))
            on_space(space)


def wait_for_devices() -> None:
    """Wait until queued work has ended. A call returns as soon as a GPU has been given its ops."""
    has_device = any(each.device_type != "CPU" for each in tf.config.list_logical_devices())
    # On a CPU the wait would only add its own cost to each call.
    if has_device or not tf.config.experimental.get_synchronous_execution():
        tf.test.experimental.sync_devices()


def kernel_times(space: Any) -> dict[Kernel, float]:
    """Return each op's seconds in an XSpace: the device's if it ran there, else the host's.

    The host's event of a GPU op covers only the launch.
    """
    host: collections.Counter[Kernel] = collections.Counter()
    device: collections.Counter[Kernel] = collections.Counter()
    for plane in space.planes:
        if plane.name.startswith("/device:"):
            _add_device_plane(plane, device)
        else:
            _add_host_plane(plane, host)
    return {kernel: each / _PICOSECONDS for kernel, each in {**host, **device}.items()}


def _add_device_plane(plane: Any, into: collections.Counter[Kernel]) -> None:
    """Add a device's events. They are named after its kernels, and a stat names the op."""
    stat_names = {key: each.name for key, each in plane.stat_metadata.items()}
    for line in plane.lines:
        for event in line.events if line.id not in _SUMMARY_LINES else ():
            shared = plane.event_metadata[event.metadata_id]
            ops = (
                stat.str_value or stat_names.get(stat.ref_value, "")
                for stat in (*event.stats, *shared.stats)
                if stat_names.get(stat.metadata_id) == "tf_op"
            )
            match = _OP.fullmatch(next(ops, ""))
            into[Kernel(*match.groups()) if match else Kernel("", shared.name)] += event.duration_ps


def _add_host_plane(plane: Any, into: collections.Counter[Kernel]) -> None:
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
        into[kernels[key]] += max(picoseconds, 0)
