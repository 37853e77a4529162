"""The table of layers gives the figures that the boxes give."""

import keras
import tensorflow as tf

import graphlens
from tests.browser.test_colours import colour, rows


def figures(picture):
    return {row[0].split()[0]: row[1].strip() for row in rows(picture)}


def test_a_layer_that_holds_layers_has_the_figure_of_its_box(exported):
    both = keras.layers.Bidirectional(keras.layers.GRU(2, name="gru"), name="both")
    model = keras.Sequential([keras.Input((4, 3)), both, keras.layers.Dense(1, name="head")])
    picture = colour(exported(graphlens.show(model)), "parameters")
    assert picture.find(r"both · 84 \(94%\)")
    expected = {"both": "84", "forward_gru": "42", "backward_gru": "42", "head": "5"}
    assert figures(picture) == expected

    model.compile("sgd", "mse")
    step = graphlens.show(model.train_step, (tf.ones((2, 4, 3)), tf.ones((2, 1))))
    found = rows(colour(exported(step), "parameters"))
    assert [row[1].strip() for row in found] == ["84", "42", "42", "5"]
