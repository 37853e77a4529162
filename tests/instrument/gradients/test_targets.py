"""What is differentiated, checked against an eager tape."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from tests.viewer.test_probing import ask

X = tf.random.stateless_normal([2, 3], [1, 2])
W = tf.random.stateless_normal([3, 3], [3, 4])


def log_of_largest(output):
    return tf.math.log(tf.reduce_max(output, -1))


@pytest.mark.parametrize(
    ("head", "loss", "words"),
    [
        (tf.nn.softmax, log_of_largest, "log-probability"),
        (lambda y: tf.exp(y) / tf.reduce_sum(tf.exp(y), 1, True), log_of_largest, "log-prob"),
        (lambda y: tf.nn.softmax(y, 0), lambda p: log_of_largest(tf.transpose(p)), "log-prob"),
        (keras.layers.LayerNormalization(), lambda y: tf.reduce_max(y, -1), "largest value"),
        (lambda y: y * y, lambda y: y, "the sum of the output"),
    ],
)
def test_an_output_whose_sum_is_constant_gets_a_target_that_varies(head, loss, words):
    with tf.GradientTape() as tape:
        hidden = tf.sin(X)
        tape.watch(hidden)
        total = loss(head(hidden @ W))
    graph = graphlens.trace(lambda x: head(tf.sin(x) @ W), X)

    found = graphlens.tap_gradients(graph, "Sin", X)

    assert words in found.target
    np.testing.assert_allclose(found["Sin"][0], tape.gradient(total, hidden), rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_a_classifier_of_tokens_names_its_target_and_says_how_to_get_its_loss():
    layers = [keras.layers.Embedding(5, 3), keras.layers.SimpleRNN(3)]
    head = keras.layers.Dense(4, activation="softmax")
    model = keras.Sequential([keras.Input((4,), dtype="int32"), *layers, head])
    model.compile("sgd", "sparse_categorical_crossentropy")
    x, y = tf.constant([[0, 1, 2, 3], [4, 3, 2, 1]]), tf.constant([1, 2])
    with tf.GradientTape(persistent=True) as tape:
        state = layers[1](layers[0](x))
        predicted, loss = log_of_largest(head(state)), model.compute_loss(x, y, head(state))

    for obj, inputs, target in [(model, x, predicted), (model.train_step, (x, y), loss)]:
        graph = graphlens.trace(obj, inputs)
        (op,) = graph.find(type="Tanh", in_loop=True)
        found = graphlens.tap_gradients(graph, op, inputs)[op.path]
        np.testing.assert_allclose(found[-1], tape.gradient(target, state), rtol=1e-3, atol=1e-6)
    answer = ask(graphlens.show(model, x), "amounts", colouring="gradient")
    note = answer["amounts"]["columns"]["gradient"]["note"]
    assert "log-probability of the predicted class" in note and "model.train_step" in note


def product(hidden, x):
    y = hidden * x
    return y, 2 * (y - x)


def sum_on_top(hidden, x):
    y = tf.sin(hidden) + hidden
    return y, tf.cos(x)


def scaled_loss(hidden, x):
    return tf.reduce_mean(hidden**2), tf.constant(128.0)


def two_given(hidden, x):
    return [tf.exp(hidden), tf.sin(hidden)], [tf.cos(x), x + 1]


@pytest.mark.slow
@pytest.mark.parametrize("uses_tape", [True, False])
@pytest.mark.parametrize("targets", [product, sum_on_top, scaled_loss, two_given])
def test_output_gradients_are_followed(targets, uses_tape):
    weight = tf.Variable(W)

    def step(x):
        with tf.GradientTape() as tape:
            target, given = targets(tf.tanh(x @ weight), x)
        if uses_tape:
            weight.assign_sub(tape.gradient(target, weight, output_gradients=given))
        else:
            weight.assign_sub(tf.gradients(target, weight, given)[0])
        return tf.reduce_sum(weight)

    with tf.GradientTape() as tape:
        hidden = tf.tanh(X @ weight)
        target, given = targets(hidden, X)
    found = graphlens.tap_gradients(graphlens.trace(step, X), "Tanh", X)

    assert "output_gradients" in found.target
    np.testing.assert_allclose(found["Tanh"][0], tape.gradient(target, hidden, given), rtol=1e-4)
