"""Keeps one tool's leftover work out of the next tool's turn."""

import contextlib
import time

import psutil

_SAMPLE_SECONDS = 0.3
_MOST_SAMPLES = 20
# Of one core.
_BUSY_SHARE = 0.15


def settle():
    """Waits until the processes that the benchmark started are idle.

    Without a GPU, a closed WebGL page leaves Chromium's GPU process drawing for a minute. That
    process is ended, and Chromium starts another.
    """
    for sample in range(_MOST_SAMPLES):
        before = _cpu_seconds()
        time.sleep(_SAMPLE_SECONDS)
        used = {each: now - before.get(each, 0) for each, now in _cpu_seconds().items()}
        if sum(used.values()) < _BUSY_SHARE * _SAMPLE_SECONDS:
            return
        busiest = max(used, key=used.get)
        with contextlib.suppress(psutil.Error):
            if sample % 5 == 2 and "--type=gpu-process" in " ".join(busiest.cmdline()):
                busiest.kill()


def _cpu_seconds():
    seconds = {}
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            seconds[child] = sum(child.cpu_times()[:2])
    return seconds
