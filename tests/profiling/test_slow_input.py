"""Runs programs that wait for their data, their patched copies, and sound ones that look alike."""

import gc
import runpy
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import graphlens
from graphlens.profiling import pipelines
from graphlens.recording.store import store_of
from graphlens.rules import slow_input
from graphlens.source.purity import is_pure
from graphlens.viewer.profile import parts_of
from tests.autofix.fixing import Fixing

START = """import time
import keras, numpy as np, tensorflow as tf
tf.random.set_seed(0)
SCALAR = tf.TensorSpec([], tf.int64)
def read(index):
    time.sleep(0.01)
    return index
def load(index):
    return tf.ensure_shape(tf.numpy_function(read, [index], tf.int64), [])
def heavy(i):
    return tf.reduce_sum(tf.sort(tf.sin(tf.range(40000.0) + tf.cast(i, tf.float32))))
def small_model(keras):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, True, "zeros")])
    model.compile("sgd", "mse")
    return model
"""
_, *CASES = Path(__file__).with_name("slow_inputs.txt").read_text().split("=== ")


@pytest.fixture(autouse=True)
def no_collection():
    """A full collection in a long test process takes seconds, which would count as Python."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.split("\n")[0].split(" | ")[0])
def test_the_slow_stage_is_named_and_a_patch_keeps_the_elements(case, tmp_path, monkeypatch):
    heading, _, body = case.partition("\n")
    if "# finding" in body:  # These programs are short, and on a fast machine too short to report.
        monkeypatch.setattr(slow_input, "_LEAST_SECONDS", 0.02)
    if "tf_keras" in body:
        pytest.importorskip("tf_keras")
    needs_counters = ".cache()" in case or "PyDataset" in heading
    if needs_counters and not hasattr(tf.data.experimental, "get_model_proto"):
        pytest.skip("A few sampled reads show neither passes nor batches that are made ahead.")
    script = tmp_path / "main.py"
    script.write_text(START + body)
    with graphlens.watch(profile=True) as recording:
        before = runpy.run_path(str(script)).get("kept")
    found = [each for each in store_of(recording).findings if each.kind == "slow_input"]
    marked = [n for n, line in enumerate((START + body).split("\n"), 1) if "# finding" in line]
    assert [each.source.line for each in found] == marked
    for finding in found:
        _, words, safety = heading.split(" | ")
        assert words in finding.view.fix
        assert finding.view.patch_is_safe == {"safe": True, "unsafe": False, "none": None}[safety]
        if finding.patch:
            patched = tmp_path / "patched.py"
            patched.write_text(finding.patch.changes[0][1].text)
            np.testing.assert_allclose(runpy.run_path(str(patched))["kept"], before, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("between", ["", "\ndata = data"], ids=["a chain", "two statements"])
def test_a_map_and_a_batch_that_are_swapped_are_checked_together(between, tmp_path):
    text = f"size = 500\ndata = tf.data.Dataset.range(20000).map(lambda i: i / 2){between}"
    fixing = Fixing(tmp_path, f"{text}.batch(size).prefetch(2)\nout = list(data)", profile=True)
    (verdict,) = fixing.review().verdicts
    assert "results agree, reading" in verdict.words


def wait(index):
    time.sleep(0.02)
    return index


def slowly(index):
    return tf.numpy_function(wait, [index], tf.int64)


def test_a_dataset_made_before_the_profile_still_has_its_line():
    data = tf.data.Dataset.range(24).map(slowly)
    with graphlens.watch(profile=True) as recording:
        list(data.batch(4))
    (finding,) = store_of(recording).findings
    assert finding.source.text == "data = tf.data.Dataset.range(24).map(slowly)"
    assert finding.op[1] == "MapDataset"


def test_a_dataset_is_profiled_stage_by_stage():
    data = tf.data.Dataset.range(12).map(tf.square).map(slowly).map(tf.square).batch(3)
    profile = graphlens.profile(data)
    path, slowest = next(iter(profile.by_op.items()))
    assert path == "MapDataset_1" and slowest.seconds > 0.01
    assert path in repr(profile) and parts_of(profile)[1] is None
    (cached,) = graphlens.show(profile)._shown["view"]["cached"].values()
    assert path in cached["amounts"][0]["paths"]


def test_a_dataset_that_reading_would_change_is_not_profiled():
    numbers = tf.data.Dataset.range(9)
    drawn = numbers.map(lambda _: tf.numpy_function(lambda: np.random.rand(), [], tf.float64))
    for data in (numbers.shuffle(9, seed=1), drawn, numbers.cache("never written")):
        with pytest.raises(ValueError, match="may keep state.*read it yourself"):
            graphlens.profile(data)


ROWS, SEEN, DRAWS = np.ones((3, 2)), [], np.random.default_rng(0)


def scales_in_place(index):
    row = ROWS[index]
    row *= 2


class Loader:
    def __init__(self):
        self.rows, self.draws = ROWS, DRAWS

    def row(self, index):
        return self.rows[index]

    def noisy_row(self, index):
        return self.row(index) + self.draws.normal()

    def doubled(self, index):
        return np.multiply(index, 2, self.rows)


def test_only_a_function_that_shows_no_state_is_pure():
    assert all(map(is_pure, (wait, lambda i: np.sqrt(ROWS[i]).sum(), lambda p: open(p).read())))  # noqa: SIM115
    assert is_pure(Loader().row)
    impure = (
        Loader().noisy_row,
        Loader().doubled,
        lambda i: np.add(i, 1, ROWS),
        scales_in_place,
        lambda i: SEEN.append(i),
        lambda i: np.random.normal(),
        lambda i: DRAWS.normal(),
        lambda i: np.sqrt(ROWS, out=ROWS),
        lambda i: time.time(),
        lambda i: next(SEEN),
        lambda i: scales_in_place(i),
    )
    assert not any(map(is_pure, impure))


def test_a_cache_is_seen_to_work_where_its_later_passes_end_between_two_looks(monkeypatch):
    monkeypatch.setattr(pipelines, "_SECONDS_BETWEEN_LOOKS", 0.3)
    with graphlens.watch(profile=True) as recording:
        data = tf.data.Dataset.range(20).map(slowly).cache().batch(4)
        for _ in range(3):
            list(data)
    assert recording.findings == []


@pytest.mark.parametrize(("calls", "is_advised"), [(31, False), (3100, True)])
def test_only_many_quick_calls_are_a_reason_to_batch_first(calls, is_advised):
    times = pipelines.measure(tf.data.Dataset.range(4).map(slowly).batch(2))
    (stage,) = [each for each in times.stages if each.kind == "map"]
    quick = stage._replace(seconds=0.001 * calls, elements=calls)
    advice = " ".join(each.advice for each in slow_input._suggestions(times, quick))
    assert ("Put `batch` before `map`" in advice) == is_advised
