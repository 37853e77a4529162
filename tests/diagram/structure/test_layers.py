"""Tests the boxes of Keras layers."""

import keras
import pytest
import tensorflow as tf
import tf_keras

from graphlens.diagram.drawing import draw
from tests import pictures, real_models
from tests.pictures import children, main_diagram, titles


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_a_layer_gives_its_class_settings_shape_and_parameters(library):
    conv = library.layers.Conv2D(8, 3, strides=2, activation="relu", name="edges")
    model = library.Sequential([library.Input((9, 9, 2)), conv, library.layers.Flatten()])
    _, box, flatten, _ = children(main_diagram(model))
    assert box.title == "edges"
    assert box.notes == (f"Conv2D 8, 3×3, stride 2, relu · ?×4×4×8 · {conv.count_params()} params",)
    assert flatten.notes == ("Flatten · ?×128",)
    facts = pictures.parts(model)[0]["layers"][box.layer - 1]
    assert ["padding", "valid"] in facts["config"]
    assert facts["weights"][0][0].endswith("edges/kernel")


def test_a_second_call_is_not_taken_for_the_layer_with_that_number():
    first, second = keras.layers.Dense(4, name="dense"), keras.layers.Dense(2, name="dense_1")
    x = keras.Input((4,))
    diagram = main_diagram(keras.Model(x, second(first(first(x)))))
    assert [item.notes[0].split(" · ")[0] for item in children(diagram)[1:-1]] == [
        *("Dense 4", "Dense 4", "Dense 2"),
    ]


def test_nested_layers_are_named_by_their_attributes_and_weights_by_their_keras_paths():
    block = real_models.Block(name="block")
    x = tf.ones((1, 1, 32))
    block(x, x)
    (subgraph,) = pictures.levels(block, x, x)
    assert {"entry", "query", "output_layer", "norm"} <= set(titles(main_diagram(block, x, x)))
    assert set(subgraph.weight_names) == {weight.path for weight in block.weights}


def test_a_layer_that_is_all_of_a_nested_function_has_its_box():
    class Encoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.gru = keras.layers.GRU(3)

        def build(self, shape):
            self.gru.build(shape)

        @tf.function
        def encode(self, x):
            return self.gru(x)

        def call(self, x):
            return tf.sin(self.encode(x))

    model, x = Encoder(), tf.ones((2, 5, 4))
    model(x)
    (body,) = (each for each in pictures.levels(model, x) if each.caption == "encode")
    _, box, _ = children(draw(body, "folded"))
    assert (box.title, box.notes) == ("gru", (f"GRU 3 · 2×3 · {model.count_params()} params",))


def test_two_models_with_the_same_layer_names_keep_their_weights_apart():
    def build():
        return keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, name="d")], name="net")

    teacher, student = build(), build()
    (subgraph,) = pictures.levels(lambda x: teacher(x) - student(x), tf.ones((1, 2)))
    assert len(subgraph.weight_names) == 4


def test_describing_a_layer_runs_none_of_its_code():
    class Scale(keras.layers.Layer):
        def __init__(self, by):
            super().__init__()
            self.by = by

        def call(self, x):
            return tf.sin(x) * self.by

        def get_config(self):
            raise AssertionError("It was asked.")

    (facts,) = pictures.parts(keras.Sequential([keras.Input((2,)), Scale(3.0)]))[0]["layers"][-1:]
    assert (facts["className"], facts["config"]) == ("Scale", [["by", "3"]])
