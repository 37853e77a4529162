import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from tests import programs, stories

X = tf.random.stateless_normal([2, 3], [1, 2])


def gradient_at(graph, op_type, *args, index=0):
    op = graph.find(type=op_type)[index]
    return graphlens.tap_gradients(graph, op, *args)[op.path]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(5), 21])
def test_gradients_in_random_nests_are_those_of_an_eager_tape(seed, monkeypatch):
    graph = graphlens.trace(programs.random_nest(seed))
    ops = graph.find(type="Tanh", dead=True) + graph.find(type="MatMul", dead=True)
    ops = [op for op in ops if "grad" not in op.path]
    found = graphlens.tap_gradients(graph, [*ops, "x"], X)
    values = graphlens.tap(graph, ops, X)

    # The same nest runs eagerly, and keeps each value of those two types.
    made = []

    def keeping(function):
        return lambda *args: made.append(function(*args)) or made[-1]

    def untraced(function=None, **_):
        if function is None:
            return untraced
        function.get_concrete_function = lambda _: function
        return function

    monkeypatch.setattr(tf, "function", untraced)
    monkeypatch.setattr(tf, "tanh", keeping(tf.tanh))
    monkeypatch.setattr(type(X), "__matmul__", keeping(tf.matmul))
    with tf.GradientTape() as tape:
        tape.watch(X)
        total = tf.reduce_sum(programs.random_nest(seed)(X)[0])
    *wanted, at_x = tape.gradient(total, [*made, X], unconnected_gradients="zero")

    def pairs(values, gradients):
        rows = [np.ravel([v, g]).astype(float) for v, g in zip(values, gradients, strict=True)]
        return np.reshape(sorted(rows, key=lambda row: row.round(3).tolist()), (-1, 12))

    got = pairs(*([row for op in ops for row in each[op.path]] for each in (values, found)))
    np.testing.assert_allclose(got, pairs(made, wanted), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(found["x"][0], at_x, rtol=1e-4, atol=1e-5)


def test_rows_are_in_forward_order_and_have_their_steps():
    def halve(x):
        for i in tf.range(3):
            for _ in tf.range(i + 1):
                x = tf.negative(x) * -0.5
        return tf.constant(1), x

    graph = graphlens.trace(halve, tf.constant(1.0))
    (op,) = graph.find(type="Neg")
    found = graphlens.tap_gradients(graph, op, 1.0)

    assert found[op.path].tolist() == [-(0.5**n) for n in range(6, 0, -1)]
    assert found.steps[op.path].tolist() == [[0, 0], [1, 0], [1, 1], [2, 0], [2, 1], [2, 2]]


@pytest.mark.slow
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_keras_train_step_gives_the_gradient_of_its_loss_and_trains_nothing(is_nested):
    cell = keras.layers.SimpleRNN(3, kernel_regularizer="l2")
    model = keras.Sequential([keras.Input((4, 2)), cell, keras.layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    x, y = tf.random.stateless_normal([5, 4, 2], [0, 0]), tf.ones((5, 1))
    model.train_on_batch(x, y)
    before = model.get_weights()
    inner = tf.function(model.train_step)
    graph = graphlens.trace((lambda data: inner(data)) if is_nested else inner, (x, y))

    found = gradient_at(graph, "Tanh", (x, y))

    with tf.GradientTape() as tape:
        states = [tf.zeros((5, 3))]
        for step in range(4):
            states.append(cell.cell(x[:, step], states[-1:])[0])
        loss = tf.reduce_mean((model.layers[1](states[-1]) - y) ** 2)
    np.testing.assert_allclose(found, tape.gradient(loss, states[1:]), rtol=1e-4, atol=1e-6)
    assert all(map(np.array_equal, before, model.get_weights()))


def with_a_metric(y):
    loss = tf.reduce_mean(y**2)
    return loss, tf.reduce_mean(tf.abs(y))


def with_a_sum_on_top(y):
    part = tf.reduce_sum(y)
    return part + tf.sin(part), part


def with_a_penalty(y):
    with tf.GradientTape() as inner:
        inner.watch(y)
        score = tf.reduce_sum(y**3)
    return score + tf.reduce_sum(inner.gradient(score, y) ** 2), score


def for_each_example(y):
    return tf.reduce_sum(y * y, axis=1), tf.reduce_sum(y, axis=1)


@tf.function
def in_a_function(y):
    return tf.reduce_max(y) * 3, tf.reduce_sum(y)


@pytest.mark.parametrize(
    "losses", [with_a_metric, with_a_sum_on_top, with_a_penalty, for_each_example, in_a_function]
)
@pytest.mark.slow
def test_the_loss_of_a_custom_step_is_found_though_it_is_not_returned(losses):
    weight = tf.Variable(tf.eye(3))

    def step(x):
        with tf.GradientTape() as tape:
            loss, other = losses(tf.tanh(x @ weight))
        weight.assign_sub(tape.gradient(loss, weight))
        return other

    with tf.GradientTape() as tape:
        y = tf.tanh(X @ weight)
        loss, _ = losses(y)
    found = gradient_at(graphlens.trace(step, X), "Tanh", X)
    np.testing.assert_allclose(found[0], tape.gradient(loss, y), rtol=1e-4)


def test_a_custom_gradient_and_a_stopped_one_count_as_written():
    @tf.custom_gradient
    def rounded(x):
        return tf.round(x), lambda upstream: 7 * upstream

    graph = graphlens.trace(lambda x: rounded(tf.sin(x)) + tf.stop_gradient(tf.cos(x)), X)

    assert (gradient_at(graph, "Sin", X) == 7).all()
    assert gradient_at(graph, "Cos", X).tolist() == np.zeros((1, 2, 3)).tolist()


def test_a_missing_gradient_is_explained():
    counting = graphlens.trace(stories.nested_control_flow())
    with pytest.raises(ValueError, match="returns no floats"):
        graphlens.tap_gradients(counting, counting.find(type="Sub"), 3)
    graph = graphlens.trace(lambda x: tf.gather(x, tf.argmax(x[:, 0])), X)
    with pytest.warns(RuntimeWarning, match="no array of floats"):
        assert gradient_at(graph, "ArgMax", X) == [None]
