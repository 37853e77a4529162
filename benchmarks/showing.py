"""`show` on a function that has just been traced, against TensorFlow's time to trace it."""

import gc
import statistics
import time

import graphlens
from benchmarks import workloads
from benchmarks.tables import RATIO_HEADS, ratio_row, table
from tests import stories


def measure(run):
    resnet = workloads.resnet50()
    functions = {
        "resnet50": lambda: workloads.forward_pass(resnet),
        "unrolled_rnn(200)": lambda: stories.unrolled_rnn(200),
        "unrolled_rnn(1000)": lambda: stories.unrolled_rnn(1000),
    }
    _trace_and_show(stories.unrolled_rnn(20))
    rows = []
    for name, build in functions.items():
        shown, traced, ops = zip(
            *(_trace_and_show(build()) for _ in range(run.rounds)), strict=True
        )
        medians = statistics.median(shown), statistics.median(traced)
        rows.append(ratio_row(f"`{name}`, {ops[0]:,} ops", *medians, 0.15))
    return [table(["Function", "`show`", "Tracing", *RATIO_HEADS[3:]], rows)]


def _trace_and_show(function):
    """As in a notebook: recording is on, and the explorer is displayed."""
    gc.collect()
    with graphlens.watch() as recording:
        concrete = function.get_concrete_function()
        started = time.perf_counter()
        explorer = graphlens.show(function)
        explorer._repr_mimebundle_()
        shown = time.perf_counter() - started
    explorer.close()
    # A site's seconds are TensorFlow's alone.
    traced = sum(site.seconds for site in recording.sites)
    return shown, traced, len(concrete.graph.get_operations())
