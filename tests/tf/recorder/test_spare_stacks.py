import gc

import tensorflow as tf

import graphlens
from graphlens.tf_private import hooks, stacks


def read(graph):
    ops = graph.get_operations()
    return stacks.unpack_stacks(stacks.pack_stacks(graph, ops), len(ops))


def trace_a_step():
    weight = tf.Variable(2.0)

    def step(x):
        with tf.GradientTape() as tape:
            for _ in tf.range(3):
                x = tf.tanh(x * weight)
        return tape.gradient(x, weight)

    return tf.function(step).get_concrete_function(tf.ones(2)).graph


def test_a_spare_stack_is_the_same_as_the_ops_own():
    undo = hooks.hear_ops(lambda op: None)
    try:
        graph = trace_a_step()
    finally:
        undo()
    assert len(stacks._spares[graph]) == len(graph.get_operations())
    spare = read(graph)
    assert graph not in stacks._spares
    assert spare == read(graph)
    assert all(any(frame.file == __file__ for frame in stack) for stack in spare)


def test_an_edited_op_keeps_its_line_under_a_recording():
    with graphlens.watch():
        graph = graphlens.trace(tf.function(lambda x: tf.tanh(x) * 2), tf.ones(2))
        edited = graphlens.edit(graph, after={graph.find(type="Mul")[0]: tf.round})
        (before,), (after,) = (g.find(type="Tanh") for g in (graph, graphlens.trace(edited)))
    assert after.source == before.source
    assert "tf.tanh(x)" in after.source.text


def test_spare_stacks_go_with_their_graph():
    gc.collect()
    before = len(stacks._spares)
    undo = hooks.hear_ops(lambda op: None)
    try:
        graph = tf.function(lambda: tf.ones(2) + 1).get_concrete_function().graph
    finally:
        undo()
    assert len(stacks._spares) == before + 1
    del graph
    gc.collect()
    assert len(stacks._spares) == before
