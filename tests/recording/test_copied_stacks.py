"""Our copy of an op's stack equals the stack that TensorFlow keeps."""

import gc
import weakref

import pytest
import tensorflow as tf

import graphlens
from graphlens.capture import snapshot
from graphlens.tf_internal import op_stacks
from tests import stories


def a_training_step():
    weight = tf.Variable(2.0)

    def step(x):
        with tf.GradientTape() as tape:
            for _ in tf.range(3):
                x = tf.tanh(x * weight)
        return tape.gradient(x, weight)

    return tf.function(step).get_concrete_function(tf.ones(2))


def a_generator_with_two_callers():
    def doubled(x):
        while True:
            x = x * 2
            yield x

    def helper(values):
        return next(values)

    def step(x):
        values = doubled(x)
        first = next(values)
        return first + helper(values) + next(values)

    return tf.function(step, autograph=False).get_concrete_function(tf.ones(2))


def nested_functions():
    inner = tf.function(lambda x: tf.cond(x[0] > 0, lambda: x + 1, lambda: x - 1))
    return tf.function(lambda x: inner(x * 2) * 3).get_concrete_function(tf.ones(2))


def unrolled_steps():
    return stories.unrolled_rnn(3).get_concrete_function()


@pytest.mark.parametrize(
    "trace", [a_training_step, a_generator_with_two_callers, nested_functions, unrolled_steps]
)
@pytest.mark.slow
def test_a_copied_stack_is_the_same_as_the_ops_own(trace, monkeypatch):
    pairs = []

    def take_both(graph, ops):
        had_copies = graph in op_stacks._copied_stacks
        copied = op_stacks.take_stacks(graph, ops)
        assert graph not in op_stacks._copied_stacks
        if had_copies:
            pairs.append((copied, op_stacks.take_stacks(graph, ops)))
        return copied

    monkeypatch.setattr(snapshot, "take_stacks", take_both)
    with graphlens.watch():
        trace()
    gc.collect()
    assert pairs
    for copied, own in pairs:
        assert copied() == own()
        assert any(frame.file == __file__ for stack in copied() for frame in stack)


def test_a_stack_is_the_same_on_a_new_op():
    graph = a_training_step().graph
    read = op_stacks.take_stacks(graph, graph.get_operations())()
    given = op_stacks.for_new_ops(read)
    assert [tuple((f.filename, f.lineno, f.name) for f in given[n]) for n in sorted(given)] == read


def test_an_edited_op_keeps_its_line_under_a_recording():
    with graphlens.watch():
        graph = graphlens.trace(tf.function(lambda x: tf.tanh(x) * 2), tf.ones(2))
        edited = graphlens.edit(graph, after={graph.find(type="Mul")[0]: tf.round})
        (before,), (after,) = (g.find(type="Tanh") for g in (graph, graphlens.trace(edited)))
    assert after.source == before.source
    assert "tf.tanh(x)" in after.source.text


@pytest.mark.slow
def test_copied_stacks_hold_no_frame_and_no_graph():
    class Local:
        pass

    held = []

    def step():
        local = Local()
        held.extend((weakref.ref(local), weakref.ref(tf.compat.v1.get_default_graph())))
        return tf.ones(2) + 1

    with graphlens.watch() as recording:
        tf.function(step).get_concrete_function()
        gc.collect()
        assert [each() for each in held] == [None, None]
    assert [site.traces for site in recording.sites] == [1]
