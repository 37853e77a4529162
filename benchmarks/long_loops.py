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
    healthy = np.ones((1, _STEPS), "int32")
    spoilt = healthy.copy()
    spoilt[0, _STEPS // 2] = 2
    return tf.function(lambda tokens: model(tokens)), "Sigmoid", healthy, spoilt


def _tiny():
    kernel = tf.Variable(np.eye(16, dtype="float32"))

    @tf.function
    def run(frames):
        state = tf.zeros((4, 16))
        for frame in frames:
            state = tf.tanh(state @ kernel + frame)
        return state

    healthy = np.ones((_STEPS, 4, 16), "float32")
    spoilt = healthy.copy()
    spoilt[_STEPS // 2] = np.nan
    return run, "Tanh", healthy, spoilt


def measure(run):
    loops = (("`text_lstm`", _lstm), ("`tanh(h @ w + x)`", _tiny))
    rows = [row for name, build in loops for row in _rows(name, *build(), 2 * run.rounds - 1)]
    return [table(RATIO_HEADS, rows)]


def _rows(name, function, op_type, healthy, spoilt, rounds):
    healthy, spoilt = tf.constant(healthy), tf.constant(spoilt)
    function(healthy)
    graph = graphlens.trace(function)
    op = graph.find(type=op_type, in_loop=True)[0]
    for what, most, work in (
        ("`tap` of one op", 3, lambda: graphlens.tap(graph, op, healthy)),
        ("`find_nan`, with none to find", 5, lambda: graphlens.find_nan(graph, healthy)),
        ("`find_nan`, with one halfway", 5, lambda: graphlens.find_nan(graph, spoilt)),
    ):
        pairs = [(_seconds(work), _seconds(lambda: function(healthy))) for _ in range(rounds)]
        medians = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(ours / plain for ours, plain in pairs)
        yield ratio_row(f"{name}: {what}", *medians, most, ratio=ratio)


def _seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
