"""The rules that say which op made a NaN, in a graph and in eager code."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.nan.guard.test_guard import guarded
from tests.nan.test_find_nan import find, line_of, training
from tests.viewer.test_probing import first


@pytest.mark.slow
def test_a_list_that_collects_an_inf_and_then_a_nan_is_not_blamed():
    def explode(x):
        steps = tf.TensorArray(tf.float32, 8)
        for i in tf.range(8):
            x = x * 1e10 - x
            steps = steps.write(i, x)
        return steps.stack()

    assert first(explode, tf.constant(1.0)) == [
        ("First Inf", "Mul", "step 3"),
        ("First NaN", "x = Sub", "step 4"),
    ]


@pytest.mark.slow
def test_an_exploding_rnn_is_blamed_at_the_steps_where_its_values_go_bad():
    layer = keras.layers.SimpleRNN(2, activation=None, return_sequences=True)
    model = keras.Sequential([keras.Input((9, 1)), layer])
    layer.set_weights([np.ones((1, 2)), np.array([[1e10, 1e10], [-5e9, 1e10]]), np.zeros(2)])
    x = np.ones((1, 9, 1), "float32")
    states = model(x).numpy()[0]

    found = first(model, x)

    assert [(title, when) for title, _, when in found] == [
        ("First Inf", f"step {np.isinf(states).any(axis=1).argmax()}"),
        ("First NaN", f"step {np.isnan(states).any(axis=1).argmax()}"),
    ]
    assert all("MatMul" in name for _, name, _ in found)


def dropped_by_the_old_where(weight, x):
    safe = tf.compat.v1.where(x > 0, tf.sqrt(x), tf.zeros_like(x))
    bad = tf.acos(safe + 2)
    return tf.reduce_sum(bad * weight)


def inf_beside_a_nan(weight, x):
    bad = tf.math.reciprocal(x + 1)
    both = tf.concat([tf.sqrt(x), bad], 0)
    return both[2] * weight


STATE = tf.Variable([0.0, 0.0], trainable=False)


def through_a_variable(weight, x):
    bad = tf.math.log(x)
    STATE.assign(bad)
    return tf.reduce_sum(STATE * weight)


def in_the_gradient(weight, x):
    bad = tf.sqrt(weight * (x + 1))
    return tf.reduce_sum(bad)


@pytest.mark.parametrize(
    "loss", [dropped_by_the_old_where, inf_beside_a_nan, through_a_variable, in_the_gradient]
)
def test_eager_code_and_its_graph_blame_the_same_op(loss):
    step, x = training(loss, tf.Variable(1.0, name="w")), tf.constant([-1.0, 1.0])
    in_graph = find(step, x)
    with guarded() as caught:
        step(x)

    (eagerly,) = [each.finding.view for each in caught]
    assert line_of(eagerly) == line_of(in_graph)
    assert line_of(eagerly).startswith("bad = ")
    assert eagerly.message.rpartition(". ")[2] == in_graph.message.rpartition(". ")[2]
