"""Labels that were once false or unhelpful have their right values."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import graphlens
from graphlens.analysis.costs import costs, total
from tests.diagram.truth import checks, models
from tests.lite.conversions import converter_of
from tests.pictures import children, loops, main_diagram, roles, titles


def inputs_of(function, *args):
    return [item.title for item in main_diagram(function, *args).items if item.kind == "input"]


def test_a_tower_that_is_used_twice_is_marked_and_counted_once():
    first, second, _ = (e for e in children(main_diagram(models.shared_tower())) if e.layer)
    assert first.notes == ("Sequential · ?×4 · 212 params", "shared weights: use 1 of 2")
    assert second.notes == ("Sequential · ?×4", "shared weights: use 2 of 2")


def test_a_function_that_is_called_twice_on_its_weights_is_marked():
    kernel = tf.Variable(tf.ones((2, 2)))
    tower = tf.function(lambda x: x @ kernel)
    diagram = main_diagram(lambda x: tower(tower(x)), tf.ones((1, 2)))
    assert [item.notes[-1] for item in diagram.items if item.kind == "call"] == [
        *("shared weights: use 1 of 2", "shared weights: use 2 of 2")
    ]


def test_layers_with_one_weight_in_common_are_marked():
    words = layers.Embedding(9, 4, name="words")

    class Head(layers.Layer):
        def __init__(self):
            super().__init__(name="head")
            self.table = words.embeddings

        def call(self, x):
            return tf.matmul(x, self.table, transpose_b=True)

    x = keras.Input((5,), dtype="int32")
    hidden = layers.Dense(4, name="own")(words(x))
    boxes = children(main_diagram(keras.Model(x, Head()(hidden))))
    marked = {item.title: item.notes[-1] for item in boxes if "share" in "".join(item.notes)}
    assert marked == dict.fromkeys(("words", "head"), "shares words/embeddings")


@pytest.mark.parametrize(
    ("make", "carried"),
    [
        (lambda: layers.GRU(4, return_sequences=True, zero_output_for_mask=True), ["output", "h"]),
        (lambda: layers.SimpleRNN(4), ["kept output", "output"]),
    ],
)
def test_a_masked_layer_carries_its_state_under_its_own_name(make, carried):
    (loop,) = loops(models.masked(make))
    assert [name for name, role in roles(loop).items() if role == "carried"] == carried
    assert roles(loop)["mask"] == "read-only"


@pytest.mark.slow
def test_the_parts_of_a_batch_have_the_names_that_the_step_gives_them():
    def own_step(batch):
        images, labels = batch
        return images[0] + images[1] - labels

    one = tf.ones((2, 1))
    assert inputs_of(own_step, ([one, one], one)) == ["images[0]", "images[1]", "labels"]
    assert inputs_of(lambda pair: pair[0] - pair[1], (one, one)) == ["pair[0]", "pair[1]"]
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(one, one, sample_weight=np.ones(2), verbose=0)
    assert inputs_of(model.train_function) == ["x", "y", "sample_weight"]
    assert inputs_of(model.train_step, (one, one)) == ["x", "y"]


def test_an_input_whose_dtype_keras_did_not_keep_is_marked_as_a_guess():
    class Lookup(keras.Model):
        def __init__(self):
            super().__init__()
            self.words = layers.Embedding(9, 3)

        def call(self, tokens):
            return self.words(tokens)

    model, tokens = Lookup(), tf.ones((2, 3), "int32")
    model(tokens)
    guessed, known = (main_diagram(model, *given).items[0] for given in ((), (tokens,)))
    assert (guessed.detail, guessed.notes) == ("float32[?, 3]", ("dtype is a guess",))
    assert (known.detail, known.notes) == ("int32[2, 3]", ())


def test_an_op_that_a_nested_function_captures_keeps_its_name_and_its_box():
    # Keras runs a grouped convolution in a tf.function that captures its input.
    parts = layers.LayerNormalization(name="norm"), layers.Conv2D(4, 3, groups=2, name="conv")
    diagram = main_diagram(keras.Sequential([keras.Input((4, 4, 4)), *parts]))
    assert titles(diagram)[1:-1] == ["norm", "conv"]


def test_a_branch_under_a_tape_holds_no_loss():
    weight = tf.Variable(tf.ones(2))

    def step(x):
        with tf.GradientTape() as tape:
            y = tf.cond(x[0] > 0, lambda: x * tf.reduce_sum(x * weight), lambda: x)
            loss = tf.reduce_sum(y**2)
        weight.assign_sub(tape.gradient(loss, weight))

    checks.check_step(checks.Drawn(graphlens.trace(step, tf.ones(2))), updated=1)


def test_a_momentum_of_your_own_is_no_weight():
    weight, momentum = tf.Variable(tf.ones(2)), tf.Variable(tf.zeros(2))

    def step(x):
        with tf.GradientTape() as tape:
            y = x * tf.reshape(weight, (1, 2))
            loss = tf.reduce_mean(y)
        slope = 0.9 * momentum + tape.gradient(loss, weight)
        momentum.assign(slope)
        weight.assign_sub(slope)

    checks.check_step(checks.Drawn(graphlens.trace(step, tf.ones((3, 2)))), updated=1)


def test_a_scope_that_is_left_and_entered_again_continues_in_another_box():
    def twice(x):
        for scope in ("first/", "second/", "first/"):
            with tf.name_scope(scope):
                x = tf.cos(tf.sin(x)) if scope == "first/" else tf.exp(tf.abs(x))
        return x

    drawn = checks.Drawn(graphlens.trace(twice, tf.ones(2)))
    checks.check_drawing(drawn)
    boxes = [(item.title, item.label) for item in drawn.items() if item.kind == "scope"]
    assert boxes == [("first", ""), ("second", ""), ("first", "(continued)")]


def test_a_loop_whose_limit_is_damaged_is_drawn(tmp_path):
    def count(x):
        return tf.while_loop(lambda x: x < 9.0, lambda x: [x * 2], [x])

    graph = tf.function(count).get_concrete_function(1.0 * tf.ones(())).graph.as_graph_def()
    (body,) = (each for each in graph.library.function if "body" in each.signature.name)
    counter, limit, _ = (each.name for each in body.signature.output_arg)
    body.ret[limit] = body.ret[counter]
    (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    assert "Mul" in repr(graphlens.show(tmp_path / "graph.pb"))


@pytest.fixture(scope="module")
def small_cnn():
    options = {"bias_initializer": "he_normal"}
    parts = [
        *(layers.Conv2D(4, 3, name="conv", **options), layers.MaxPooling2D(name="pool")),
        *(layers.Lambda(tf.sin, name="wave"), layers.AveragePooling2D(3, name="mean")),
        *(layers.Flatten(), layers.Dense(1, name="head", **options)),
    ]
    return keras.Sequential([keras.Input((8, 8, 1), batch_size=1), *parts])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["float16", "int8", "16x8"])
def test_a_quantised_model_has_keras_counts_and_no_cycle(kind, small_cnn, tmp_path):
    converter = converter_of(small_cnn)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    else:
        images = np.random.default_rng(0).random((1, 8, 8, 1), np.float32)
        converter.representative_dataset = lambda: [[images]]
    if kind == "16x8":
        ops = tf.lite.OpsSet
        wide = ops.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide, ops.TFLITE_BUILTINS]
    (tmp_path / "model.tflite").write_bytes(converter.convert())
    graph = graphlens.load(tmp_path / "model.tflite")
    drawn = checks.Drawn(graph)
    checks.check_drawing(drawn)
    assert "(continued)" not in [item.label for item in drawn.items()]
    found = costs(drawn.program)
    assert total(each.parameters for each in found.values()) == (small_cnn.count_params(), 0)
    pools = [*graph.find("MAX_POOL_2D"), *graph.find("AVERAGE_POOL_2D")]
    assert [found[op.path].flops for op in pools] == [3 * 3 * 4 * 2 * 2, 4 * 3 * 3]
    if kind == "float16":
        assert "DEQUANTIZE" not in titles(drawn.diagrams[drawn.main])
