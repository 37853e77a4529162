"""Checks counts, causes and findings on small functions that run in this process."""

import collections
import contextlib
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import graphlens
from graphlens.traces import site_stats
from tests import stories
from tests.forked_python import run_python_forked

RATE = 0.5
SETTINGS = {"scale": 2}


def findings_of(action):
    with graphlens.watch() as recording:
        kept = action()  # noqa: F841  (a function that has gone has no stale values)
    return recording.findings


def kinds(action):
    return [finding.kind for finding in findings_of(action)]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in range(1, 10))]
)
def test_counts_equal_the_runs_of_the_python_body(seed):
    choose, runs, line = random.Random(seed), collections.Counter(), 0

    class Thing:
        pass

    things = [Thing(), Thing()]

    def argument(depth=1):
        makers = [
            lambda: tf.ones(
                choose.choice([[], [1], [2], [2, 2]]), choose.choice(["int32", "float32"])
            ),
            lambda: choose.choice([0, 1, True, 1.0, 2.5, "a", None]),
            lambda: choose.choice([*things, Thing(), lambda: 0]),
            lambda: [argument(0) for _ in range(choose.randrange(3) * depth)],
            lambda: {choose.choice("ab"): argument(0)} if depth else "raise",
        ]
        return choose.choice(makers)()

    def make():
        state = []

        def body(x, y):
            runs[line] += 1
            if makes_variable and not state:
                state.append(tf.Variable(0))
            if isinstance(y, str) and y == "a":
                raise ValueError("refused")
            return tf.constant(1)

        makes_variable = choose.random() < 0.3
        return tf.function(body, autograph=False, reduce_retracing=choose.random() < 0.5)

    functions = [make(), make()]
    with graphlens.watch() as recording:
        for _ in range(60):
            line, function = choose.randrange(2), choose.choice([*functions * 4, make()])
            with contextlib.suppress(ValueError):
                if line == 0:
                    function(argument(), argument(0))
                else:
                    function(argument(), y=argument(0))
    sites = sorted((s for s in recording.sites if s.function == "body"), key=lambda s: s.line)
    assert [site.traces for site in sites] == [runs[0], runs[1]]
    for site in sites:
        assert sum(site.causes.values()) == site.traces
        assert "context" not in site.causes
    assert all(finding.fix for finding in recording.findings)


@pytest.mark.parametrize(
    ("first", "second", "cause", "differences"),
    [
        ([1, tf.ones(2)], [2, tf.ones(3)], "shape", ["x[1]: shape (2,) -> (3,)", "x[0]: 1 -> 2"]),
        (
            {"a": tf.ones(1)},
            {"a": tf.ones(1, "int32")},
            "dtype",
            ["x['a']: dtype float32 -> int32"],
        ),
        ({"a": 1}, {"b": 1}, "structure", ["x: keys {'a'} -> {'b'}"]),
        (None, tf.ones(1), "structure", ["x: None -> float32[1]"]),
        ([1], (1,), "structure", ["x: [1] -> (1)"]),
        ("a", "b", "python_value", ["x: 'a' -> 'b'"]),
    ],
)
def test_a_cause_goes_down_to_the_leaf(first, second, cause, differences):
    function = tf.function(lambda x: tf.constant(1))
    with graphlens.watch() as recording:
        for argument in (first, second):
            function(argument)
    trace = recording.sites[0].history[1]
    assert (trace.cause, list(trace.differences)) == (cause, differences)


def test_the_cause_comes_from_the_nearest_trace_even_one_made_before_recording():
    function = tf.function(lambda x, n: x)
    function(tf.ones(1), 1)
    function(tf.ones(2, "int32"), 2)
    with graphlens.watch() as recording:
        function(tf.ones(1), 3)
    assert recording.sites[0].history[0].differences == ("n: 1 -> 3",)


def test_a_size_that_was_relaxed_is_not_a_difference():
    function = tf.function(lambda x, n: x, reduce_retracing=True)
    with graphlens.watch() as recording:
        for size, number in [(1, 0), (2, 0), (3, 1)]:
            function(tf.ones(size), number)
    assert recording.sites[0].causes == {"first": 1, "shape": 1, "python_value": 1}


def test_one_function_over_many_lines_is_one_finding():
    def spread():
        double = tf.function(lambda x: 2 * x)
        double(tf.ones(1))
        double(tf.ones(2))
        double(tf.ones(3))
        double(tf.ones(4))
        double(tf.ones(5))

    (finding,) = findings_of(spread)
    assert "5 times from 5 lines" in finding.message and finding.fix.endswith("5 traces -> 1")


def test_there_is_no_forecast_once_traces_are_only_counted(monkeypatch):
    monkeypatch.setattr(site_stats, "KEPT_AT_EACH_END", 2)
    double = tf.function(lambda x: 2 * x)
    (finding,) = findings_of(lambda: [double(tf.ones(size)) for size in range(9)])
    assert "input_signature" in finding.fix and "traces ->" not in finding.fix


def test_ctrl_c_during_a_trace_is_not_a_finding():
    def interrupted():
        raise KeyboardInterrupt

    with graphlens.watch() as recording, pytest.raises(KeyboardInterrupt):
        tf.function(interrupted)()
    assert (recording.sites[0].failed, recording.findings) == (1, [])


def test_time_in_a_nested_trace_is_counted_once():
    inner = stories.unrolled_rnn(10)
    with graphlens.watch() as recording:
        tf.function(lambda x: inner(x))(tf.ones((1, 10, 8)))
    assert sum(site.seconds for site in recording.sites) <= recording._store.seconds


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_ordinary_keras_has_no_findings(library, tmp_path):
    def use():
        layers = library.layers
        stack = [layers.LSTM(2, return_sequences=True) for _ in range(2)]
        model = library.Sequential([library.Input((None, 2)), *stack, layers.GRU(1)])
        for optimizer in ("adam", "sgd"):
            model.compile(optimizer, "mse", metrics=["mae"])
            x, y = np.ones((7, 3, 2), "float32"), np.ones((7, 1), "float32")
            model.fit(x, y, batch_size=4, validation_data=(x[:5], y[:5]), verbose=0)
        for size in range(1, 8):
            model.predict(np.ones((size, 8 - size, 2), "float32"), verbose=0)
            model.evaluate(np.ones((size, size, 2), "float32"), np.ones((size, 1)), verbose=0)
        return model

    assert kinds(use) == []


def test_saving_again_and_again_has_no_findings(tmp_path):
    module = tf.Module()
    module.run = stories.nested_control_flow()
    assert kinds(lambda: [tf.saved_model.save(module, tmp_path) for _ in range(6)]) == []


@pytest.mark.subprocess
def test_replicas_and_distributed_datasets_have_no_findings():
    run_python_forked("""
        import tensorflow as tf, graphlens
        cpu = tf.config.list_physical_devices("CPU")[0]
        devices = [tf.config.LogicalDeviceConfiguration()] * 6
        tf.config.set_logical_device_configuration(cpu, devices)
        strategy = tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(6)])
        @tf.function(autograph=False)
        def inner(x): return 2 * x
        with graphlens.watch() as recording:
            outer = lambda x: strategy.run(lambda x: inner(x), (x,))
            tf.function(outer, autograph=False)(tf.ones(1))
            batches = strategy.experimental_distribute_dataset(tf.data.Dataset.range(6).batch(6))
            for epoch in range(6):
                list(batches)
        assert {"first": 1, "context": 5} in [site.causes for site in recording.sites]
        assert recording.findings == []
        assert sum(site.seconds for site in recording.sites) <= recording._store.seconds
    """)


def cubes(x):
    for _ in range(30):
        x = x * x * x
    return x


def every_other(x):
    for step in range(50):
        x = tf.sin(x)
        if step % 2:
            x = tf.cos(x)
    return x


def over_layers(x):
    for _ in range(40):
        for activation in (tf.sin, tf.sin):
            x = activation(x)
    return x


def nested(x):
    for _ in range(25):
        x = tf.cos(x)
        for _ in range(2):
            x = tf.sin(x)
    return x


def growing(x):
    for _ in range(22):
        x = tf.concat([tf.tanh(x), x[:1]], 0)
    return x


def irregular(x):
    for digit in "110100010111001011000101":
        x = tf.sin(x * float(digit))
    return x


def in_a_graph_loop(x):
    for _ in tf.range(3):
        x = tf.add_n([tf.sin(x) for _ in range(21)])
    return x


@pytest.mark.parametrize("autograph", [True, False])
@pytest.mark.parametrize(
    ("function", "line", "repeats"),
    [
        (cubes, 1, 30),
        (every_other, 1, 50),
        (over_layers, 1, 40),
        (nested, 1, 25),
        (growing, 1, 22),
        (irregular, 1, 24),
    ],
)
def test_an_unrolled_loop_has_its_line_and_its_repeats(function, line, repeats, autograph):
    (finding,) = findings_of(lambda: tf.function(function, autograph=autograph)(tf.ones(2)))
    assert (finding.line - function.__code__.co_firstlineno, finding.repeats) == (line, repeats)


def test_an_unrolled_loop_is_found_inside_a_body_and_through_a_layer():
    assert [f.repeats for f in findings_of(lambda: tf.function(in_a_graph_loop)(tf.ones(2)))] == [
        21
    ]
    assert [
        f.repeats for f in findings_of(lambda: stories.unrolled_rnn(33)(tf.ones((1, 33, 8))))
    ] == [33]


def test_loops_over_layers_weights_and_gradients_have_no_findings():
    layers = [keras.layers.Dense(2) for _ in range(24)]
    for layer in layers:
        layer.build((None, 2))
    weights = [tf.Variable(tf.ones(size)) for size in range(1, 30)]

    @tf.function
    def step(x):
        for layer in layers:
            x = layer(x)
        clipped = [tf.clip_by_norm(each, 1.0) for each in [w * 2 for w in weights]]
        for weight, change in zip(weights, clipped, strict=True):
            weight.assign_sub(change)
        for _ in range(8):
            x = tf.sin(x)
        return x

    assert kinds(lambda: step(tf.ones((1, 2)))) == []


def test_weights_that_a_loop_trains_are_not_batch_sized():
    kernel, bias = tf.Variable(tf.ones((4, 3))), tf.Variable(tf.ones(3))

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def train(x):
        for _ in tf.range(2):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(x @ kernel + bias)
            for weight, gradient in zip(
                (kernel, bias), tape.gradient(loss, [kernel, bias]), strict=True
            ):
                weight.assign_sub(0.1 * gradient)

    assert kinds(lambda: train(tf.ones((2, 4)))) == []


@pytest.mark.parametrize("rows", [None, 2])
def test_batch_sized_state_is_found_through_a_matmul_and_on_a_first_trace(rows):
    state, kernel = tf.Variable(tf.zeros((8, 3))), tf.Variable(tf.eye(3))

    @tf.function
    def run(x):
        for _ in tf.range(2):
            state.assign(tf.tanh(state @ kernel + x))

    def attempt():
        with contextlib.suppress(ValueError):
            run.get_concrete_function(tf.TensorSpec([rows, 3]))

    (finding,) = [each for each in findings_of(attempt) if each.kind == "batch_sized_variable"]
    assert "`state`" in finding.message and "tf.zeros([tf.shape(x)[0], 3]" in finding.fix


def scaled(x):
    return x * SETTINGS["scale"]


def test_stale_globals_closures_and_helpers_are_found_when_asked(monkeypatch):
    mode = "add"

    @tf.function
    def step(x):
        return scaled(x + RATE if mode == "add" else x)

    with graphlens.watch() as recording:
        step(tf.ones(1))
    assert recording.findings == []
    mode = "keep"
    monkeypatch.setitem(globals(), "RATE", 0.25)
    monkeypatch.setitem(SETTINGS, "scale", 3)
    names = [finding.message.split("`")[1] for finding in recording.findings]
    assert sorted(names) == ["RATE", "SETTINGS['scale']", "mode"]


def test_values_that_the_graph_does_not_hold_are_not_stale():
    class Model:
        calls, label, unread = 0, "a", 1

        @property
        def guarded(self):
            self.reads = getattr(self, "reads", 0) + 1
            return 1.0

        @tf.function
        def run(self, x):
            self.calls += 1
            print(self.label)
            return x * self.guarded

    model = Model()
    with graphlens.watch() as recording:
        model.run(tf.ones(1))
        model.run(tf.ones(2))
        for factor in range(3):
            tf.function(lambda x: x * factor)(tf.ones(1))  # noqa: B023
    model.label, model.unread = "b", 2
    assert (recording.findings, model.reads) == ([], 2)


@pytest.mark.parametrize("keys", [1, 12, 13, 80])
def test_batch_sized_state_is_found_however_long_the_signature_is(keys):
    state = tf.Variable(tf.zeros((8, 3)))

    @tf.function
    def run(batch):
        for _ in tf.range(2):
            state.assign(state + batch["z"])

    specs = {f"key{n}": tf.TensorSpec([]) for n in range(keys)} | {"z": tf.TensorSpec([None, 3])}
    assert kinds(lambda: run.get_concrete_function(specs)) == ["batch_sized_variable"]


def test_reasons_at_keys_that_hold_a_colon_stay_apart():
    function = tf.function(lambda weights: tf.constant(1))

    def vary():
        for size in range(1, 5):
            function({"w:0": tf.ones(size), "w:1": tf.ones(1)})
        for size in range(2, 4):
            function({"w:0": tf.ones(4), "w:1": tf.ones(size)})

    (finding,) = findings_of(vary)
    assert "3 x weights['w:0']" in finding.message and "2 x weights['w:1']" in finding.message
