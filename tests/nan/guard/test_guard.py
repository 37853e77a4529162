import contextlib
import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from graphlens.api.running import catching_nan
from tests.nan.test_find_nan import line_of, training, unrolled


@contextlib.contextmanager
def guarded():
    caught = []
    with catching_nan(caught.append):
        yield caught


class Root(keras.layers.Layer):
    def call(self, x):
        return tf.sqrt(x + 5)


def model_and_data(library=keras, **options):
    library.utils.set_random_seed(0)
    layers = library.layers
    stack = [layers.Dropout(0.2), layers.SimpleRNN(3, name="rnn"), layers.Dense(1)]
    model = library.Sequential([library.Input((6, 2)), *stack], name="net")
    model.compile("adam", "mse", **options)
    x = np.random.default_rng(0).random((38, 6, 2), "float32")
    return model, x, x[:, 0, :1].copy()


def fit(model, x, y):
    return model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0).history


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", [False, True])
def test_the_gradient_of_a_square_root_is_caught_once_at_its_line(jit_compile):
    def loss(points, shift):
        squares = tf.reduce_sum((points[:, None] - points[None]) ** 2, axis=-1)
        distances = tf.sqrt(squares + shift)
        return tf.reduce_mean(distances)

    points = tf.Variable([[0.0, 1.0], [2.0, 0.0]], name="points")
    step = tf.function(training(loss, points), jit_compile=jit_compile)
    with guarded() as caught:
        for shift in (1.0, 1.0, 0.0, 0.0):
            step(tf.constant(shift))

    ((finding, _, path, probe),) = caught
    assert line_of(finding.view) == "distances = tf.sqrt(squares + shift)"
    assert finding.message.startswith("In batch 2 of `step` (counted from 0), the gradient of")
    assert finding.message.endswith("It propagated to `points`.")
    # The explorer gets that batch, and the weights from before it.
    assert np.isfinite(probe.series(path, 0, False)[1].rows).all()
    assert np.isnan(points.numpy()).all()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"steps_per_execution": 3}, {"jit_compile": True}, None])
def test_a_nan_in_a_late_batch_of_fit_is_found_and_nothing_changes_before_it(options):
    library = keras if options is not None else pytest.importorskip("tf_keras")
    plain, x, y = model_and_data(library, **options or {})
    history = fit(plain, x, y)
    model, *_ = model_and_data(library, **options or {})

    # A recording finds the layers, and so their names.
    with guarded() as caught, graphlens.watch():
        assert fit(model, x, y) == history
        assert all(map(np.array_equal, model.get_weights(), plain.get_weights()))
        assert caught == []
        x[29, 4] = np.nan
        fit(model, x, y)

    (message,) = [each.finding.message for each in caught]
    assert message.startswith("In batch 7 of epoch 0 (counted from 0), the data already held a NaN")
    assert "in `net/rnn` at step 4." in message
    # Elsewhere the graph takes the batch from an iterator.
    is_argument = options in ({}, {"jit_compile": True}) and not keras.version().startswith("3.12")
    assert ("in `x` at [29, 4, 0]" in message) == is_argument


@pytest.mark.slow
def test_a_users_layer_is_named_with_its_line():
    model = keras.Sequential(
        [keras.Input((1,)), Root(name="root"), keras.layers.Dense(1)], name="m"
    )
    model.compile("sgd", "mse")
    x = np.ones((40, 1), "float32")
    x[33] = -6
    with guarded() as caught, graphlens.watch():
        fit(model, x, x)

    (finding,) = [each.finding.view for each in caught]
    assert line_of(finding) == "return tf.sqrt(x + 5)"
    assert "batch 8 of epoch 0" in finding.message and "`Sqrt` in `m/root`" in finding.message


def test_masks_and_metrics_are_not_reported():
    def loss(weight):
        masked = weight + tf.where([True, False], 0.0, -np.inf)
        return tf.nn.softmax(masked)[0]

    inner = training(loss, tf.Variable([1.0, -np.inf]))
    step = tf.function(lambda nothing: (inner(), nothing / nothing))
    with guarded() as caught:
        for _ in range(3):
            step(tf.constant(0.0))

    assert caught == []


def test_an_eager_loop_is_caught_at_its_forward_line_and_step():
    step = training(unrolled, tf.Variable(1.0, name="w"))
    with guarded() as caught:
        for xs in ([1.0, 1, 1, 1], [1.0, 1, 0, 1], [1.0, 1, 1, 1]):
            step(tf.constant(xs))

    (finding,) = [each.finding.view for each in caught]
    assert line_of(finding) == "total += tf.sqrt(weight * x)"
    assert finding.message.startswith(
        "In batch 1 (counted from 0), the gradient of `Sqrt` at step 2"
    )


def test_an_eager_nan_is_followed_through_an_identity_and_a_split():
    weight = tf.Variable([-1.0, 2.0])
    with guarded() as caught:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.identity(tf.split(tf.math.log(weight), 2)[0]) * 2)
        tape.gradient(loss, weight)

    assert "the op `Log` made a NaN" in caught[0].finding.message


@pytest.mark.slow
def test_fit_with_run_eagerly_is_unchanged_and_its_bad_batch_is_found():
    plain, x, y = model_and_data(run_eagerly=True)
    history = fit(plain, x[:8], y[:8])
    model, *_ = model_and_data(run_eagerly=True)
    with guarded() as caught:
        assert fit(model, x[:8], y[:8]) == history
        x[5, 4] = np.nan
        fit(model, x[:8], y[:8])

    (message,) = [each.finding.message for each in caught]
    assert message.startswith("In batch 1 of epoch 0 (counted from 0), the data already held a NaN")
    assert "in `net/rnn" in message and "at step 4." in message
    assert "in `x` at [5, 4, 0]." in message


@pytest.mark.slow
def test_the_guard_keeps_no_function_alive_and_ends_with_its_block():
    gradient = tf.GradientTape.gradient
    with guarded():
        numbers, weight = iter(tf.data.Dataset.from_tensors(1.0).repeat()), tf.Variable(1.0)
        step = tf.function(training(lambda w, source: w * next(source), weight))
        step(numbers)
        references = [weakref.ref(step.get_concrete_function(numbers)), weakref.ref(weight)]
        del step, weight
        gc.collect()
        assert [each() for each in references] == [None, None]
    assert tf.GradientTape.gradient is gradient
