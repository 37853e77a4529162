"""The titles, numbers and figures on blocks, stages and the layers of files."""

import re

import keras
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import graphlens
from graphlens.analysis.subgraphs.flattening import build_subgraphs
from graphlens.diagram.drawing import draw
from graphlens.ir.graph import resolved_graph_of
from tests.pictures import children, main_diagram


def file_diagram(path):
    return draw(build_subgraphs(resolved_graph_of(graphlens.load(path)).program)[0], "folded")


def first_facts(diagram):
    return {item.title: item.notes[0].split(" · ")[0] for item in diagram.items if item.notes}


def test_identical_layers_give_the_parameters_of_one_and_of_all():
    stack = [layers.Dense(4, name=f"fc{number}") for number in range(3, 15)]
    model = keras.Sequential([keras.Input((4,)), *stack])
    _, folded, _ = children(main_diagram(model))
    assert (folded.title, folded.label, folded.copy_numbers) == ("fc", "× 12", (3, 14))
    each, total = stack[0].count_params(), model.count_params()
    assert folded.notes[0].endswith(f"{each} params each, {total} in all")


def test_copies_whose_names_do_not_count_up_are_not_numbered():
    stack = [layers.Dense(4, name=f"fc{2 * number}") for number in range(12)]
    _, folded, _ = children(main_diagram(keras.Sequential([keras.Input((4,)), *stack])))
    assert (folded.title, folded.copy_numbers) == ("fc0 … fc22", ())


@pytest.mark.slow
@pytest.mark.parametrize("depth", [4, 7])
def test_a_u_net_of_sequentials_shows_every_skip_and_no_generated_name(depth):
    def part(kind):
        return keras.Sequential([kind(2, 2, 2), layers.BatchNormalization(), layers.ReLU()])

    image = x = keras.Input((256, 256, 1))
    skips = [x := part(layers.Conv2D)(x) for _ in range(depth + 1)]
    for skip in reversed(skips[:-1]):
        x = layers.Concatenate()([part(layers.Conv2DTranspose)(x), skip])
    diagram = main_diagram(keras.Model(image, x))

    assert not [item for item in diagram.items if "sequential" in item.title]
    assert "Conv2D, BatchNormalization, ReLU" in {item.title for item in diagram.items}
    tops = {}
    for item in diagram.items:
        tops[item.id] = tops.get(item.parent, item.id)
    joins = {item.id for item in diagram.items if item.label == "ConcatV2"}
    shown = [e for e in diagram.edges if e.target in joins and tops[e.source] != tops[e.target]]
    assert len([edge for edge in shown if edge.input == 1]) == depth
    assert len(children(diagram)) <= 12


def test_a_layer_that_is_called_side_by_side_is_one_box():
    head = layers.Dense(2, name="head")
    x, scales = keras.Input((4,)), []
    for _ in range(5):
        scales.append(layers.Dense(4)(scales[-1] if scales else x))
    model = keras.Model(x, layers.Concatenate()([head(each) for each in scales]))
    (box,) = [item for item in main_diagram(model).items if item.label == "(called 5 times)"]
    assert box.title == "head" and box.notes[0] == f"{head.count_params()} params"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Returns a small model, and the folder that Keras 2 saved it in."""
    kinds = tf_keras.layers
    model = tf_keras.Sequential(
        [
            tf_keras.Input((6, 6, 1)),
            kinds.Conv2D(2, 3, activation="relu", name="a"),
            kinds.DepthwiseConv2D(3, name="b"),
            kinds.Reshape((4, 2), name="c"),
            kinds.SimpleRNN(3, name="d"),
            tf_keras.Sequential([kinds.Dense(3, name="f"), kinds.Dense(2, name="g")], name="e"),
        ]
    )
    model.compile("sgd", "mse", metrics=["mae"])
    model.train_on_batch(tf.ones((1, 6, 6, 1)), tf.ones((1, 2)))
    folder = tmp_path_factory.mktemp("saved")
    model.save(folder)
    return model, folder


@pytest.mark.slow
def test_a_saved_model_gives_the_classes_and_counts_that_keras_does(saved):
    model, folder = saved
    facts = first_facts(file_diagram(folder))
    assert [facts[name] for name in "abdefg"] == [
        *("Conv2D 2, 3×3, relu", "DepthwiseConv2D 3×3", "SimpleRNN 3"),
        *("Sequential", "Dense 3", "Dense 2"),
    ]
    (root,) = resolved_graph_of(graphlens.load(folder)).program.main.layers
    counts = {
        layer.name: sum(tf.TensorShape(e.type.shape).num_elements() for e in layer.all_weights())
        for layer in root.flattened()
    }
    assert all(counts[layer.name] == layer.count_params() for layer in (model, *model.layers))


@pytest.mark.slow
@pytest.mark.parametrize("metadata", [None, b"\x0a\x7fcut short", b"\x0a\x05\x10\x01\x2a\x01{"])
def test_without_metadata_a_layer_is_described_by_its_ops(saved, metadata, tmp_path):
    (tmp_path / "saved_model.pb").write_bytes((saved[1] / "saved_model.pb").read_bytes())
    if metadata:
        (tmp_path / "keras_metadata.pb").write_bytes(metadata)
    facts = first_facts(file_diagram(tmp_path))
    assert [facts[name] for name in "abdf"] == [
        *("convolution", "depthwise convolution", "recurrent layer", "fully connected layer")
    ]
    assert facts["e"].startswith("reads ")


def test_the_name_of_a_scope_is_not_taken_for_a_kind_of_layer():
    kernels = [tf.Variable(tf.ones((2, 2))) for _ in range(12)]

    @tf.function
    def stack(x):
        for number, kernel in enumerate(kernels):
            with tf.name_scope(f"stage_{number}"):
                x = tf.tanh(x @ kernel)
        return x

    (folded,) = [item for item in main_diagram(stack, tf.ones((1, 2))).items if item.copies]
    assert (folded.title, folded.detail) == ("stage", "each: fully connected layer")
    assert not re.search(r"\d stage", " ".join(folded.notes))
