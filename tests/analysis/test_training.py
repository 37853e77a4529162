"""The updates of a training step are the writes that a gradient feeds."""

import tensorflow as tf

import graphlens
from graphlens.analysis.training import TrainingStep
from graphlens.ir.graph import resolved_graph_of


def test_a_write_is_an_update_only_if_a_gradient_feeds_it_also_through_a_call():
    weight, total = tf.Variable(1.0), tf.Variable(0.0)
    descend = tf.function(lambda gradient: weight.assign_sub(gradient))

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.square(weight * x)
        total.assign_add(loss)
        descend(tape.gradient(loss, weight))

    program = resolved_graph_of(graphlens.trace(step, tf.ones(()))).program
    (update,) = TrainingStep(program).updates
    assert update.endswith(" > AssignSubVariableOp")
