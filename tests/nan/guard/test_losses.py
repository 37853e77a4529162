"""The guard is never silent about a bad loss, and says where it was."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.nan.guard.test_guard import guarded
from tests.nan.test_find_nan import line_of, training

pytestmark = pytest.mark.slow


def infinite_at_zero(weight, x):
    """The gradient stays finite, so the weights never show it."""
    penalty = -tf.math.log(x)
    return weight**2 + penalty


def dropping(step):
    return lambda x: [step(x)][:0]


def in_a_metric(step):
    mean = keras.metrics.Mean()
    return lambda x: [mean.update_state(step(x))][:0]


def in_a_loop(step):
    def steps(x):
        loss = 0.0
        for each in tf.stack([x, 1.0]):
            loss = step(each)
        return loss

    return steps


@pytest.mark.parametrize(
    ("hide", "jit_compile"), [(dropping, False), (in_a_metric, True), (in_a_loop, True)]
)
def test_a_bad_loss_that_is_not_returned_is_reported(hide, jit_compile):
    weight = tf.Variable(1.0)
    step = tf.function(hide(training(infinite_at_zero, weight)), jit_compile=jit_compile)
    with guarded() as caught:
        for x in (1.0, 2.0, 0.0, 1.0):
            step(tf.constant(x))

    (finding,) = [each.finding.view for each in caught]
    assert finding.message.startswith("In batch 2") and finding.message.endswith("to the loss.")
    assert line_of(finding) == "penalty = -tf.math.log(x)"
    assert np.isclose(weight.numpy(), 0.8 ** (8 if hide is in_a_loop else 4))


def test_a_loss_that_cannot_be_seen_gives_one_warning():
    def loss(weight):
        return weight * tf.reshape(tf.numpy_function(lambda: np.float32(1), [], tf.float32), ())

    inner = training(loss, tf.Variable(1.0))
    step = tf.function(lambda: [inner()][:0])
    with guarded(), pytest.warns(RuntimeWarning, match="Return the loss") as warned:
        step(), step()
    assert len(warned) == 1


def test_a_nan_that_depends_on_the_mask_under_xla_is_named():
    dropout = keras.layers.Dropout(0.02, seed=0)

    def loss(weight):
        logs = tf.math.log(dropout(tf.ones(8), training=True))
        return weight**2 + tf.reduce_sum(logs)

    step = tf.function(training(loss, tf.Variable(1.0)), jit_compile=True)
    with guarded() as caught:
        losses = [step().numpy() for _ in range(40)]

    (finding,) = [each.finding.view for each in caught]
    assert finding.message.startswith(f"In batch {np.isinf(losses).argmax()} ")
    assert line_of(finding).startswith("logs = ")


def test_a_label_out_of_range_under_xla_is_named():
    def loss(weight, labels):
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, weight)[0]

    step = tf.function(training(loss, tf.Variable([[1.0, 2.0]])), jit_compile=True)
    with guarded() as caught:
        step(tf.constant([2]))

    assert "below the number of classes" in caught[0].finding.view.fix


def model_and_data(library=keras, loss="mse", **options):
    model = library.Sequential([library.Input((2,)), library.layers.Dense(1)])
    model.compile("sgd", loss, **options)
    x = np.random.default_rng(0).random((24, 2))
    return model, x, x[:, :1].copy()


@pytest.mark.parametrize("options", [{}, {"steps_per_execution": 2}, {"run_eagerly": True}, None])
def test_a_bad_validation_loss_is_reported_and_training_is_still_watched(options):
    library = keras if options is not None else pytest.importorskip("tf_keras")
    model, x, y = model_and_data(library, **options or {})
    bad = x.copy()
    bad[13, 1] = np.nan
    with guarded() as caught:
        model.fit(x[:8], y[:8], batch_size=4, epochs=2, validation_data=(bad, y), verbose=0)
        model.fit(bad, y, batch_size=4, shuffle=False, verbose=0)

    validation, training = (each.finding.message for each in caught)
    assert validation.startswith("In validation batch 3 of epoch 0")
    assert "validation data already held a NaN" in validation and "`val_loss`" in validation
    assert training.startswith("In batch 3 of epoch 0")


@pytest.mark.skipif(keras.version().startswith("3.12"), reason="Its step reads the iterator.")
def test_an_index_in_a_shuffled_batch_is_given_in_the_users_array():
    for has_array, place in [(True, "`y` at [17, 0]."), (False, "`y` at [1, 0] of this batch.")]:
        model, x, y = model_and_data()
        y[17] = np.nan
        data = (x, y) if has_array else (tf.data.Dataset.from_tensor_slices((x, y)).batch(4),)
        with guarded() as caught:
            model.fit(*data, verbose=0)
        assert place in caught[0].finding.message


def test_a_second_fit_is_reported_at_its_own_line():
    model, x, y = model_and_data()
    with guarded() as caught:
        model.fit(x, y, verbose=0)
        model.fit(x, y * 1e30, verbose=0)

    (finding,) = [each.finding.view for each in caught]
    assert line_of(finding) == "model.fit(x, y * 1e30, verbose=0)"
    assert "model.fit(x, y, verbose=0)" not in [each.text for each in finding.related]
