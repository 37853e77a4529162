"""With an unknown batch size, costs are those of one example."""

import keras
import pytest
import tensorflow as tf
from keras import layers

import graphlens
from graphlens.ir.graph import resolved_graph_of
from graphlens.viewer import metrics
from tests import real_models


def flops(obj, *examples):
    column = metrics.of_shapes(resolved_graph_of(graphlens.trace(obj, *examples)).program)[
        "columns"
    ]
    listed = column["flops"]["amounts"]
    return sum(filter(None, listed)), listed.count(None)


def recurrent():
    stack = [layers.Bidirectional(layers.LSTM(4, return_sequences=True)), layers.GRU(4)]
    return keras.Sequential([keras.Input((7, 3)), *stack, layers.Dense(2)])


def convolutional():
    stack = [layers.Conv2D(4, 3), layers.UpSampling2D(), layers.Reshape((-1, 4)), layers.Dense(5)]
    return keras.Sequential([keras.Input((8, 8, 3)), *stack, layers.Flatten(), layers.Dense(2)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "build", [recurrent, convolutional, lambda: real_models.functional_transformer()[0]]
)
def test_an_unknown_batch_size_costs_what_one_example_does(build):
    model = build()
    one = tf.TensorSpec([1, *model.input_shape[1:]], model.inputs[0].dtype)
    assert flops(model) == flops(model, one)
    assert flops(model)[1] == 0


@pytest.mark.parametrize(
    ("resize", "expected"),
    [
        (lambda x: tf.reshape(x, [-1, 2]), (6, 0)),
        (lambda x: tf.concat([x, x], 1), (12, 0)),
        (lambda x: tf.concat([x, x], 0), (0, 1)),
        (lambda x: tf.tile(x, [3, 1]), (0, 1)),
        (lambda x: x[1:], (0, 1)),
        (lambda x: tf.zeros([2 * tf.shape(x)[0], 3]), (0, 1)),
        (lambda x: tf.boolean_mask(x, tf.cast(x[:, 0], tf.bool)), (0, 1)),
    ],
)
def test_another_unknown_size_is_worked_out_or_stays_unknown(resize, expected):
    assert flops(lambda x: tf.tanh(resize(x)), tf.TensorSpec([None, 6])) == expected
