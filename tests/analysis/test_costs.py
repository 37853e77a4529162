"""Parameters, FLOPs and run counts agree with arithmetic and with Keras."""

import keras
import pytest
import tensorflow as tf
from keras import layers

import graphlens
from graphlens.analysis.costs import costs, total
from graphlens.ir.graph import resolved_graph_of
from tests import stories


def costs_of(graph):
    return costs(resolved_graph_of(graph).program)


def summed(graph, field, *types):
    found = costs_of(graph)
    ops = [op for op in graph.find() if not types or op.type in types]
    return total(getattr(found[op.path], field) for op in ops)


def attention():
    x = keras.Input((5, 8))
    return keras.Model(x, layers.MultiHeadAttention(2, 3)(x, x))


def alone(shape, layer):
    return lambda: keras.Sequential([keras.Input(shape), layer()])


# The products of one example, worked out by hand.
@pytest.mark.parametrize(
    ("build", "products"),
    [
        (alone((8,), lambda: layers.Dense(3)), 8 * 3),
        (alone((9, 9, 3), lambda: layers.Conv2D(4, 3, strides=2)), 4 * 4 * 4 * 27),
        (alone((9, 9, 4), lambda: layers.DepthwiseConv2D(3, depth_multiplier=2)), 7 * 7 * 8 * 9),
        (alone((9, 3), lambda: layers.Conv1D(4, 2)), 8 * 4 * 6),
        (alone((4, 4, 3), lambda: layers.Conv2DTranspose(5, 2, 2)), 4 * 4 * 3 * 20),
        (attention, 4 * 5 * 8 * 6 + 2 * 2 * 5 * 5 * 3),
        (alone((7, 3), lambda: layers.LSTM(4)), 7 * (3 + 4) * 16),
        (alone((7, 3), lambda: layers.Bidirectional(layers.GRU(4))), 2 * 7 * (3 + 4) * 12),
    ],
)
def test_flops_and_parameters_agree_with_arithmetic(build, products):
    model = build()
    graph = graphlens.trace(model, tf.ones([2, *model.input_shape[1:]]))
    types = (
        "MatMul",
        "BatchMatMulV2",
        "Einsum",
        "Conv2D",
        "DepthwiseConv2dNative",
        "Conv2DBackpropInput",
    )

    assert summed(graph, "flops", *types) == (2 * 2 * products, 0)
    assert summed(graph, "flops").unknown == 0
    assert summed(graph, "parameters") == (model.count_params(), 0)


def test_what_depends_on_an_unknown_size_stays_unknown():
    model = stories.text_lstm()
    graph = graphlens.trace(model)
    found = costs_of(graph)
    product = found[graph.find("MatMul", in_loop=True)[0].path]

    assert (product.runs, product.flops, product.bytes) == (None, None, None)
    assert product.parameters == 64 * 512
    assert summed(graph, "parameters") == (model.count_params(), 0)


def test_runs_multiply_through_loops_and_are_unknown_in_a_branch():
    def nested(x):
        for _ in tf.range(2, 9, 3):
            for _ in x:
                x = tf.sin(x)
            if x[0] > 0:
                x = tf.cos(x)
        while x[0] > 1:
            x = tf.tan(x)
        return x

    graph = graphlens.trace(nested, tf.ones(4))
    sine, cosine, tangent = (costs_of(graph)[graph.find(t)[0].path] for t in ("Sin", "Cos", "Tan"))

    assert (sine.runs, sine.flops, sine.bytes, sine.total_bytes) == (12, 48, 16, 192)
    assert (cosine.runs, cosine.flops_per_run, cosine.flops, tangent.runs) == (None, 4, None, None)


@pytest.mark.slow
def test_a_training_step_counts_no_optimizer_state_and_knows_its_gradient_loop():
    model = keras.Sequential(
        [keras.Input((5, 2)), layers.LSTM(3), layers.BatchNormalization(), layers.Dropout(0.5)]
    )
    model.compile("adam", "mse", metrics=["mae"])
    batch = tf.ones((2, 5, 2)), tf.ones((2, 3))
    model.train_on_batch(*batch)
    graph = graphlens.trace(model.train_step, batch)

    assert summed(graph, "parameters") == (model.count_params(), 0)
    assert costs_of(graph)[graph.find("TanhGrad")[0].path].runs == 5


@pytest.mark.slow
def test_files_have_costs(tmp_path):
    dense = [layers.Dense(16, bias_initializer="he_normal"), layers.Dense(12, use_bias=False)]
    model = keras.Sequential([keras.Input((8,)), *dense])
    model.export(tmp_path / "saved", verbose=False, input_signature=[tf.TensorSpec([1, 8])])
    lite = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")).convert()
    (tmp_path / "model.tflite").write_bytes(lite)

    for name in ("saved", "model.tflite"):
        graph = graphlens.load(tmp_path / name)
        assert summed(graph, "parameters") == (model.count_params(), 0)
        assert summed(graph, "flops") == (2 * 8 * 16 + 16 + 2 * 16 * 12, 0)
