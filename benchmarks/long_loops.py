"""`tap` of one op and the search for a NaN, against a plain call of a loop of 20,000 steps."""

import statistics
import time

import numpy as np
import tensorflow as tf

import graphlens
from benchmarks.tables import RATIO_HEADS, ratio_row, table
from tests import stories

_STEPS = 20_000


def _lstm():
    model = stories.text_lstm()
    table = model.layers[0].embeddings
    table[2].assign(tf.fill(table.shape[1:], np.nan))
    finite = np.ones((1, _STEPS), "int32")
    with_nan = finite.copy()
    with_nan[0, _STEPS // 2] = 2
    return tf.function(lambda tokens: model(tokens)), "Sigmoid", finite, with_nan


def _tiny():
    kernel = tf.Variable(np.eye(16, dtype="float32"))

    @tf.function
    def run(frames):
        state = tf.zeros((4, 16))
        for frame in frames:
            state = tf.tanh(state @ kernel + frame)
        return state

    finite = np.ones((_STEPS, 4, 16), "float32")
    with_nan = finite.copy()
    with_nan[_STEPS // 2] = np.nan
    return run, "Tanh", finite, with_nan


def measure(run):
    loops = (("`text_lstm`", _lstm), ("`tanh(h @ w + x)`", _tiny))
    rows = [row for name, build in loops for row in _rows(name, *build(), run.rounds)]
    return [table(RATIO_HEADS, rows)]


def _rows(name, function, op_type, finite, with_nan, rounds):
    finite, with_nan = tf.constant(finite), tf.constant(with_nan)
    function(finite)
    graph = graphlens.trace(function)
    op = graph.find(type=op_type, in_loop=True)[0]
    for what, most, count, work in (
        ("`tap` of one op", 3, 2 * rounds - 1, lambda: graphlens.tap(graph, op, finite)),
        ("`find_nan`, with none to find", 5, rounds, lambda: graphlens.find_nan(graph, finite)),
        ("`find_nan`, with one halfway", 5, rounds, lambda: graphlens.find_nan(graph, with_nan)),
    ):
        pairs = [(_seconds(work), _seconds(lambda: function(finite))) for _ in range(count)]
        medians = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(ours / plain for ours, plain in pairs)
        yield ratio_row(f"{name}: {what}", *medians, most, ratio=ratio)


def _seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
