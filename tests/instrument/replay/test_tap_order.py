"""A long loop's rows arrive whole and in order, whether or not other bodies report between them."""

import numpy as np
import pytest
import tensorflow as tf

import graphlens


@tf.function
def count_to(steps):
    total = 0
    for step in tf.range(steps):
        total += tf.square(step % 100)
    return total


@pytest.mark.slow
@pytest.mark.parametrize("starts", [1, 2])
def test_a_loop_in_a_call_keeps_its_steps_over_many_batches(starts):
    def once(steps):
        return tf.abs(count_to(steps))

    def twice(steps):
        return tf.abs(tf.map_fn(count_to, tf.stack([steps, steps])))

    steps = tf.constant(9_000)
    graph = graphlens.trace(once if starts == 1 else twice, steps)
    (inner,), (last,) = graph.find(type="Square"), graph.find(type="Abs")
    values = graphlens.tap(graph, [inner, last], steps)
    expected = np.square(np.arange(9_000) % 100)
    np.testing.assert_array_equal(values[inner.path], np.tile(expected, starts))
    np.testing.assert_array_equal(values.steps[inner.path][:, -1], np.tile(range(9_000), starts))
    assert values.steps[inner.path][-1].tolist() == [1, 8_999][-starts:]
    assert np.all(values[last.path] == expected.sum())
