"""Prints the figures of docs/performance.md, as Markdown. Progress goes to stderr."""

import argparse
import contextlib
import importlib.metadata
import os
import platform
import re
import shlex
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import psutil
import tensorflow as tf

import graphlens
from benchmarks import (
    growth,
    lessons,
    long_loops,
    notebook,
    peers,
    recording,
    scaling,
    showing,
    tools,
    training,
    values,
    workloads,
)
from benchmarks.run import Run, progress
from benchmarks.settling import settle

_PARTS = {
    "peers": ("File to first picture", peers.measure),
    "cold": ("Cold start", peers.measure_cold),
    "show": ("`show` against tracing", showing.measure),
    "scaling": ("Growth with the graph", scaling.measure),
    "growth": ("Ten times the work, in CPU time", growth.measure),
    "loops": ("Watching a loop of 20,000 steps", long_loops.measure),
    "values": ("Comparing MobileNetV2 with its int8 file", values.measure),
    "lessons": ("Peak memory of each lesson, with the server", lessons.measure),
    "recording": ("The cost of recording", recording.measure),
    "training": ("Watching and profiling training", training.measure),
    "notebook": ("Ten explorers in one notebook", notebook.measure),
}


def _positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--part", action="append", choices=_PARTS, help="run only this part; may be repeated")
    add(
        "--workload",
        action="append",
        choices=workloads.NAMES,
        help="compare the tools on this file only; may be repeated, and implies --part peers",
    )
    add("--rounds", type=_positive, default=3, help="rounds behind each median (default: 3)")
    add("--timeout", type=_positive, default=15, help="seconds that a peer gets (default: 15)")
    add("--screenshots", type=Path, metavar="FOLDER", help="save each tool's first view there")
    add("--public", type=Path, metavar="FOLDER", help="a folder that holds tf2_dtln_lstm_large")
    return parser.parse_args()


def _processor():
    with contextlib.suppress(OSError, TypeError):
        return re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return platform.processor() or platform.machine()


def _conditions(run, peer_versions):
    versions = {
        "graphlens": graphlens.__version__,
        "Python": platform.python_version(),
        "TensorFlow": tf.__version__,
        "JupyterLab": importlib.metadata.version("jupyterlab"),
        "Chromium": run.browser.version,
        **peer_versions,
    }
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    flags = f" BENCH_FLAGS={shlex.quote(shlex.join(sys.argv[1:]))}" if sys.argv[1:] else ""
    return (
        f"- Command: `make bench{flags}`, with {run.rounds} round{'s' * (run.rounds > 1)}.\n"
        f"- Hardware: {_processor()}, {cores} cores, {psutil.virtual_memory().total / 2**30:.0f} "
        f"GiB, {platform.system()}. Load average at the start: {os.getloadavg()[0]:.1f}.\n"
        f"- Versions: {', '.join(f'{name} {version}' for name, version in versions.items())}."
    )


def main():
    options = _options()
    parts = options.part or (["peers"] if options.workload else list(_PARTS))
    versions = tools.peer_versions() if {"peers", "cold"} & set(parts) else {}
    if options.screenshots:
        options.screenshots.mkdir(parents=True, exist_ok=True)
    # The benchmark retraces on purpose.
    tf.get_logger().setLevel("ERROR")
    with tempfile.TemporaryDirectory() as folder, tools.offline_chromium() as browser:
        settings = options.rounds, options.timeout, options.workload, options.screenshots
        run = Run(browser, Path(folder), *settings, options.public)
        print(f"## Figures\n\n{_conditions(run, versions)}", flush=True)
        for part in parts:
            title, measure = _PARTS[part]
            settle()
            started = time.perf_counter()
            print("", f"### {title}", "", "\n\n".join(measure(run)), sep="\n", flush=True)
            progress(f"The part '{part}' took {time.perf_counter() - started:.0f} s.")


if __name__ == "__main__":
    main()
