"""What the NaN guard and sampling cost a step of `fit`, and how much time a profile places."""

import contextlib
import statistics
import time

import keras
import numpy as np

import graphlens
from benchmarks import workloads
from benchmarks.tables import RATIO_HEADS, duration, ratio_row, table, verdict
from graphlens.api.running import catching_nan, sampling
from tests import stories

_BATCH, _LENGTH, _STEPS = 32, 50, 30
# A block sets itself up, and takes its samples, within so many steps.
_FIRST_STEPS = 10
_LEAST_PLACED = 0.95


class _Stopwatch(keras.callbacks.Callback):
    def __init__(self):
        self.ends = []

    def on_train_batch_end(self, batch, logs=None):
        self.ends.append(time.perf_counter())


def measure(run):
    tokens = np.random.default_rng(0).integers(1000, size=(_BATCH * _STEPS, _LENGTH), dtype="int32")
    guard, sampler = lambda: catching_nan(print), lambda: sampling(lambda _: None)
    rows = [
        _row(f"A step of `text_lstm`'s `fit`{how}", tokens, block, most, 3 * run.rounds, options)
        for how, block, most, options in (
            (", NaN guard on against off", guard, 1.3, {}),
            (", the same with XLA", guard, 1.3, {"jit_compile": True}),
            (", `--profile` on against off", sampler, 1.1, {}),
        )
    ]
    eager = "An eager step of the same, `--profile` on against off"
    rows.append(_row(eager, tokens[:, :10], sampler, 1.2, run.rounds, {"run_eagerly": True}))
    placed = []
    for name, model, inputs in (
        ("text_lstm", stories.text_lstm(), tokens[:_BATCH]),
        ("resnet50", workloads.resnet50(), np.ones((1, 224, 224, 3), "float32")),
    ):
        profile = graphlens.profile(model, inputs)
        share = 1 - profile.unplaced
        figures = duration(profile.seconds), f"{share:.1%}", f"{_LEAST_PLACED:.0%}"
        placed.append([f"`{name}`", *figures, verdict(share >= _LEAST_PLACED)])
    heads = ["`profile` of", "One call", "Op time placed", "At least", "Target"]
    return [table(RATIO_HEADS, rows), table(heads, placed)]


def _row(measure, tokens, block, most, pairs, options):
    model = stories.text_lstm()
    model.compile("adam", "mse", **options)
    targets = np.zeros((len(tokens), 10), "float32")
    times = {True: [], False: []}
    for number in range(pairs):
        for is_on in (True, False) if number % 2 else (False, True):
            watch = _Stopwatch()
            with block() if is_on else contextlib.nullcontext():
                model.fit(tokens, targets, _BATCH, verbose=0, callbacks=[watch])
            times[is_on].append(np.diff(watch.ends[_FIRST_STEPS:]).mean())
    ratio = statistics.median(on / off for on, off in zip(times[True], times[False], strict=True))
    on, off = (statistics.median(times[each]) for each in (True, False))
    return ratio_row(measure, on, off, most, ratio=ratio)
