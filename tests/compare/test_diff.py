import numpy as np
import pytest
import tensorflow as tf

import graphlens
from tests import stories
from tests.programs import random_nest

VECTOR = tf.TensorSpec([3])


def diff(before, after, spec=VECTOR):
    return graphlens.diff(graphlens.trace(before, VECTOR), graphlens.trace(after, spec))


def types(ops):
    return [op.type for op in ops]


@pytest.mark.slow
@pytest.mark.parametrize("build", [stories.text_lstm, stories.train_step, stories.pipeline])
def test_two_builds_of_one_model_are_the_same_whatever_their_names(build):
    found = graphlens.diff(build(), build())
    assert not found and found.summary.startswith("Same graph")
    assert ("Weights that differ" in found.summary) == (build is not stories.pipeline)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_a_random_nest_equals_itself_and_differs_from_the_next(seed):
    assert not graphlens.diff(random_nest(seed), random_nest(seed))
    one, other = (graphlens.trace(random_nest(each)) for each in (seed, seed + 1))
    found = graphlens.diff(one, other)
    assert set(found.removed) <= set(one.find())
    assert set(found.added + found.changed) <= set(other.find())
    assert found and "comparison" in repr(graphlens.show(found))


def test_only_the_constant_differs():
    found = diff(lambda x: x * 2, lambda x: x * 3)
    assert found.summary == "Same graph, only the constant differs: 2 -> 3."
    assert types(found.changed) == ["Const"]


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        (lambda x: x * 1.0, lambda x: x * 1.0000001, "1 -> 1.0000001"),
        (lambda x: x * [1, 2, 0.1], lambda x: x * [1, 2, 0.1000001], "0.1] -> [1, 2, 0.1000001]"),
        (tf.nn.leaky_relu, lambda x: tf.nn.leaky_relu(x, 0.2000001), "alpha: 0.2 -> 0.2000001"),
        (
            lambda _: tf.constant(1.0, "float64"),
            lambda _: tf.constant(1.000000000001, "float64"),
            "1 -> 1.000000000001",
        ),
    ],
)
def test_a_tiny_change_gets_enough_digits(before, after, text):
    assert text in repr(diff(before, after))


def test_large_constants_are_told_apart_without_being_kept():
    one, other = np.arange(999.0), np.arange(999.0) + 1
    assert not diff(lambda _: tf.constant(one), lambda _: tf.constant(one.copy()))
    assert "other values" in diff(lambda _: tf.constant(one), lambda _: tf.constant(other)).summary


def test_only_shapes_differ():
    assert "only shapes differ" in diff(tf.sin, tf.sin, tf.TensorSpec([4])).summary


def test_swapped_inputs_and_other_attributes_are_changes():
    swapped = diff(lambda x: tf.sin(x) - tf.cos(x), lambda x: tf.cos(x) - tf.sin(x))
    assert (types(swapped.changed), swapped.added, swapped.removed) == (["Sub"], [], [])
    assert "alpha: 0.2 -> 0.5" in repr(diff(tf.nn.leaky_relu, lambda x: tf.nn.leaky_relu(x, 0.5)))


def test_ops_put_into_a_body_are_all_that_differs():
    def loop(is_rounded):
        def repeat(x):
            for _ in tf.range(3):
                gate = tf.sigmoid(x)
                x = x * (tf.round(gate * 8) / 8 if is_rounded else gate)
            return x

        return repeat

    found = diff(loop(False), loop(True))
    assert types(found.added) == ["Const", "Mul", "Round", "Const", "RealDiv"]
    assert all(" > body > " in op.path for op in found.added)
    assert (found.removed, found.changed) == ([], [])
    assert types(diff(loop(True), loop(False)).removed) == types(found.added)
    assert "Round" in found._repr_mimebundle_()[0]["text/plain"]


@pytest.mark.parametrize("length", [210, 250, 5000])
def test_long_strings_that_differ_only_at_their_end_are_told_apart(length):
    def as_constant(end):
        return lambda _: tf.constant("a" * length + end)

    def as_attribute(end):
        return lambda x: tf.debugging.check_numerics(x, "a" * length + end)

    for build in (as_constant, as_attribute):
        assert not diff(build("1"), build("1"))
        assert "other values" in repr(diff(build("1"), build("2")))


def test_long_lists_and_close_floats_in_attributes_are_told_apart():
    def buckets(last):
        return lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[*range(60), last])

    assert types(diff(buckets(60), buckets(61)).changed) == ["Bucketize"]
    assert diff(lambda x: tf.nn.leaky_relu(x, 0.2), lambda x: tf.nn.leaky_relu(x, 0.2000001))


@pytest.mark.parametrize("size", [3, 12, 500])
def test_a_constant_is_the_same_live_and_as_a_graph_def(size):
    concrete = tf.function(lambda: tf.constant(np.arange(size)) + 1).get_concrete_function()
    assert graphlens.diff(concrete, concrete.graph.as_graph_def()).changed == []


def test_the_same_outputs_in_other_places_differ():
    assert "(value, None) -> (None, value)" in repr(
        diff(lambda x: (-x, None), lambda y: (None, -y))
    )
    assert diff(lambda x: (x + 1, (-x, x * 3)), lambda y: ((y + 1, -y), y * 3))
    assert not diff(lambda x: (x + 1, -x), lambda y: [y + 1, -y])
