"""A training step in its parts."""

import keras
import networkx as nx
import pytest
import tensorflow as tf
import tf_keras

import graphlens
from graphlens.diagram.drawing import draw
from tests import real_models, stories
from tests.pictures import children, levels, main_diagram, titles


def parts(diagram):
    return [item.title for item in children(diagram) if item.kind == "scope"]


def flow(diagram):
    tops = {}
    for item in diagram.items:
        tops[item.id] = tops.get(item.parent, item.id)
    joined = ((tops[e.source], tops[e.target]) for e in diagram.edges if e.kind != "saved")
    return nx.DiGraph(pair for pair in joined if pair[0] != pair[1])


@pytest.mark.slow
def test_the_gradients_mirror_identical_layers_and_nothing_is_called_a_loop():
    (subgraph,) = levels(*real_models.dense_stack_train_step())
    diagram = draw(subgraph, "folded")
    assert parts(diagram) == ["model", "loss", "gradients", "Adam", "metrics"]
    assert (subgraph.runs, subgraph.loops) == ([], 0)
    assert titles(diagram, "gradients") == ["loss", *titles(diagram, "model")]
    assert [item.copies for item in diagram.items if item.copies] == [8, 8, 32]
    assert nx.is_directed_acyclic_graph(flow(diagram))
    assert set(flow(diagram).predecessors("#gradients")) == {"#loss"}


def test_a_loss_that_nothing_reads_is_drawn_and_stays_dead():
    graph = graphlens.trace(*real_models.autoencoder_step())
    diagram = main_diagram(graph)
    assert parts(diagram) == ["encoder", "z", "decoder", "loss", "gradients", "Adam"]
    assert {"divergence", "loss"} <= set(titles(diagram, "loss"))
    assert graph.find(type="Mean") == [] and len(graph.find(type="Mean", dead=True)) == 2


def test_each_tape_and_each_optimizer_has_its_box():
    diagram = main_diagram(*real_models.gan_step())
    assert parts(diagram)[-5:] == [
        *("loss", "gradients", "gradients", "for_generator: Adam", "for_critic: SGD"),
    ]
    assert {("#gradients", "#optimizer"), ("#gradients1", "#optimizer1")} <= {*flow(diagram).edges}
    assert nx.is_directed_acyclic_graph(flow(diagram))


@pytest.mark.slow
def test_a_loop_and_its_gradient_loop_lead_to_each_other():
    forward, backward = (i for i in main_diagram(stories.train_step()).items if i.kind == "loop")
    assert (forward.partner, backward.partner) == (backward.id, forward.id)


def test_a_step_without_keras_has_its_parts_too():
    weight, bias = tf.Variable(tf.ones((2, 1))), tf.Variable(0.0)

    def step(x, y):
        with tf.GradientTape() as tape:
            predicted = tf.tanh(x @ weight + bias)
            errors = (predicted - y) ** 2
            loss = tf.reduce_mean(errors)
        for variable, slope in zip(
            (weight, bias), tape.gradient(loss, [weight, bias]), strict=True
        ):
            variable.assign_sub(0.1 * slope)

    diagram = main_diagram(step, tf.ones((3, 2)), tf.ones((3, 1)))
    assert parts(diagram) == ["loss", "gradients", "updates"]
    assert titles(diagram, "loss") == ["Sub", "errors", "loss"]


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_the_function_that_fit_made_shows_the_trained_step(library):
    model = library.Sequential([library.Input((2,)), *(library.layers.Dense(n) for n in (2, 1))])
    model.compile("adam", "mse")
    model.fit(tf.ones((4, 2)), tf.ones(4), verbose=0)
    found = parts(main_diagram(model.train_function))
    assert found == ["model", "loss", "gradients", "Adam", "metrics"]
