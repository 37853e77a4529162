"""Checks where a run went, on programs whose split is known because each part sleeps or spins.

A sleep takes at least as long as asked, so these tests set lower bounds only.
"""

import json
import os
import random
import sys
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

import graphlens
from graphlens.recording.store import store_of
from graphlens.traces import report
from graphlens.viewer import run_profile
from tests import stories
from tests.fresh_python import run_python

PAUSE = 0.3


def sleep(value, seconds):
    return tf.numpy_function(lambda each: time.sleep(seconds) or each, [value], value.dtype)


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    """Return a recording of a program with a pause in each part."""
    folder = tmp_path_factory.mktemp("modules")
    pauses = iter([PAUSE])

    @tf.function(autograph=False)
    def traces_slowly(x):
        time.sleep(PAUSE)
        return x + 1

    @tf.function(autograph=False)
    def starts_slowly(x):
        return tf.numpy_function(lambda x: time.sleep(next(pauses, 0)) or x, [x], x.dtype)

    @tf.function(autograph=False)
    def runs_slowly(x):
        return sleep(x, PAUSE / 10)

    one, data = tf.constant(1), tf.data.Dataset.range(3).map(lambda i: sleep(i, PAUSE / 3))
    with graphlens.watch(profile=True) as recording:
        started = time.perf_counter()
        traces_slowly(one)
        starts_slowly(one), starts_slowly(one)
        [runs_slowly(one) for _ in range(11)]
        list(data)
        time.sleep(PAUSE)
        ends = time.perf_counter() + PAUSE
        while time.perf_counter() < ends:
            tf.add(one, one)
        seconds = time.perf_counter() - started
    return recording, folder, seconds


def line_with(times, text):
    (line,) = [each for each in times.lines if each.source.text.startswith(text)]
    return line


@pytest.mark.parametrize(
    ("part", "text"),
    [
        ("tracing", "traces_slowly(one)"),
        ("compiling", "starts_slowly(one)"),
        ("graphs", "[runs_slowly(one)"),
        ("waiting", "list(data)"),
        ("python", "time.sleep(PAUSE)"),
        ("eager", "tf.add(one, one)"),
    ],
)
def test_each_pause_is_in_its_part_and_at_its_line(known, part, text):
    assert line_with(store_of(known[0]).times, text).parts[part] > PAUSE / 2


def test_the_parts_add_up_to_the_run(known):
    store = store_of(known[0])
    assert sum(store.times.parts.values()) == pytest.approx(store.times.seconds)
    assert 6 * PAUSE < known[2] <= store.times.seconds == store.seconds
    assert {each.name: each.calls for each in store.times.functions}["runs_slowly"] == 11


def test_a_line_leads_to_its_graph_or_its_finding(known):
    explorer = graphlens.show(known[0])
    lines = {each["text"]: each for each in explorer._catalog["run"]["lines"]}
    key = lines["[runs_slowly(one) for _ in range(11)]"]["key"]
    assert "time" in explorer._shown["view"]["cached"][key]["amounts"][0]["columns"]
    assert lines["list(data)"]["key"] in explorer._shown["view"]["cached"]
    if hasattr(tf.data.experimental, "get_model_proto"):
        assert lines["list(data)"]["finding"][0] == "slow_input"
    assert "Your costliest lines" in repr(explorer)


def test_a_report_keeps_the_run_and_reports_add_up(known):
    recording, folder, _ = known
    path, text = recording.save(folder / "run.json"), run_profile.as_text(store_of(recording).times)
    assert run_profile.as_text(store_of(graphlens.load(path)).times) == text
    both = report.merge([(name, report.read(path)) for name in "ab"]).times
    assert both.seconds == pytest.approx(2 * store_of(recording).times.seconds)
    assert both.lines[0].seconds == pytest.approx(2 * store_of(recording).times.lines[0].seconds)

    content = json.loads(path.read_text())
    content["profile"]["parts"]["python"] = "long"
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match="not a whole graphlens report"):
        graphlens.load(path)


def test_python_between_two_ops_is_not_counted_as_eager_ops():
    one = tf.constant(1)
    with graphlens.watch(profile=True) as recording:
        for _ in range(100):
            ends = time.thread_time() + 0.002
            while time.thread_time() < ends:
                pass
            tf.add(one, one)
    parts = store_of(recording).times.parts
    assert parts["python"] > parts["eager"]


def test_a_thread_that_the_program_waits_for_gets_the_time():
    def work():
        time.sleep(PAUSE)

    with graphlens.watch(profile=True) as recording:
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert line_with(store_of(recording).times, "time.sleep").seconds > PAUSE / 2


def test_without_a_profile_the_summary_says_how_to_ask():
    with graphlens.watch() as recording:
        pass
    assert "Time was not measured" in repr(graphlens.show(recording))


@pytest.mark.slow
def test_a_profile_changes_no_result_and_splits_fit_by_layer():
    def train():
        tf.keras.utils.set_random_seed(0)
        model = stories.gru()
        model.compile("sgd", "mse")
        data = tf.data.Dataset.range(12).shuffle(12)
        data = data.map(lambda i: (tf.fill((2, 4), i), tf.random.normal((2, 3))))
        losses = model.fit(data, epochs=2, verbose=0).history["loss"]
        return model, [*losses, random.random(), np.random.rand(), float(tf.random.normal([]))]

    interval = sys.getswitchinterval()
    with graphlens.watch(profile=True) as recording:
        model, results = train()
    assert sys.getswitchinterval() == interval
    assert "graphlens" not in [each.name for each in threading.enumerate()]
    assert results == train()[1]
    (step,) = [each for each in store_of(recording).times.functions if "step" in each.name]
    assert step.calls == 24 and any(model.layers[1].name in each for each in step.layers)


@pytest.mark.subprocess
def test_a_collection_during_a_look_at_the_stack_does_not_crash():
    """Without the sampler's guard, Python 3.11 reads a frame that the main thread has freed."""
    names = ", ".join(f"v{number}='text'" for number in range(900))
    run_python(f"""
        import gc, threading, time
        from graphlens.profiling.stacks import StackSampler

        def deep(depth):
            return deep(depth - 1) if depth else sum(1 for _ in range(100_000))

        def wide({names}):
            time.sleep(0.008)

        def pause(*_):
            if threading.current_thread() is not threading.main_thread():
                time.sleep(0.01)

        gc.set_threshold(30)
        gc.callbacks.append(pause)
        with StackSampler().running():
            for _ in range(100):
                deep(80), wide()
        assert gc.get_threshold()[0] == 30
    """)


def test_a_forked_process_gets_the_usual_switch_interval():
    usual = sys.getswitchinterval()
    with graphlens.watch(profile=True):
        time.sleep(0.1)
        if not (child := os.fork()):
            os._exit(sys.getswitchinterval() != usual)
    assert os.waitpid(child, 0)[1] == 0
