"""A cuDNN op cannot run here, so values are compared with those under use_cudnn=False."""

import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.layers import GRU, LSTM, Bidirectional

import graphlens
from graphlens.ir.graph import resolved_graph_of
from graphlens.ir.walk import walk_ops
from tests import pictures, stories

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gpu")]

TOKENS = np.array([[5, 3, 9, 1], [2, 7, 0, 0]], "int32")
LABELS = np.ones((2, 3), "float32")
SPEC = tf.TensorSpec([None, None], tf.int32)
LAYERS = {
    "lstm": (lambda **options: LSTM(4, **options), 1, 3),
    "gru": (lambda **options: GRU(4, **options), 1, 2),
    "bidirectional": (lambda **options: Bidirectional(LSTM(4, **options)), 2, 6),
}


def model_of(layer, mask_zero=False):
    embedding = keras.layers.Embedding(10, 3, mask_zero=mask_zero)
    return keras.Sequential(
        [keras.Input((None,), dtype="int32"), embedding, layer, keras.layers.Dense(3)]
    )


def form(program):
    """Count the loops that are marked as a loop form, and the cuDNN ops."""
    nodes = [instance.node for instance in walk_ops(program)]
    return sum(n.replaces_cudnn for n in nodes), sum(n.type == "CudnnRNNV3" for n in nodes)


def form_of(*args):
    return form(resolved_graph_of(graphlens.trace(*args)).program)


def uses_cudnn(concrete):
    return "CudnnRNNV3" in str(concrete.graph.as_graph_def())


@pytest.mark.parametrize(("kind", "mask_zero"), [("lstm", 0), ("gru", 1), ("bidirectional", 1)])
def test_a_model_gets_its_loop_with_the_values_and_gradients_of_a_plain_run(kind, mask_zero):
    make, loops, sigmoids = LAYERS[kind]
    model, plain = (model_of(make(use_cudnn=each), mask_zero) for each in ("auto", False))
    plain.set_weights(model.get_weights())
    with tf.GradientTape() as tape:
        state = plain.layers[1](plain.layers[0](TOKENS))
        scores = plain.layers[2](state)

    graph = graphlens.trace(model)

    assert form_of(graph) == (loops, 0)
    gates = graphlens.tap(graph, graph.find(type="Sigmoid", in_loop=True), TOKENS)
    assert [each.shape for each in gates.values()] == [(4, 2, 4)] * sigmoids
    np.testing.assert_allclose(graphlens.edit(graph)(TOKENS), scores, atol=1e-6)
    (gradient,) = graphlens.tap_gradients(graph, graph.find("MatMul")[-1:], TOKENS).values()
    np.testing.assert_allclose(gradient[0], tape.gradient(scores, scores))
    assert uses_cudnn(tf.function(model).get_concrete_function(SPEC))


def test_a_gate_can_be_edited_and_a_nan_in_the_loop_is_found():
    model = model_of(LSTM(4))
    graph = graphlens.trace(model)
    *_, output_gate = graph.find(type="Sigmoid", in_loop=True)

    shut = graphlens.edit(graph, after={output_gate: tf.zeros_like})

    assert not shut(TOKENS).numpy().any()
    assert np.any(graphlens.tap_gradients(graph, output_gate, TOKENS)[output_gate.path])
    assert form_of(shut) == (0, 0)
    assert graphlens.find_nan(graph, TOKENS) is None
    kernel = model.layers[1].cell.recurrent_kernel
    kernel.assign(kernel * np.nan)
    assert "recurrent_kernel" in graphlens.find_nan(graph, TOKENS).message


def test_each_entry_point_gives_the_loop(tmp_path):
    model = model_of(LSTM(4, use_cudnn=True))
    model.compile("adam", "mse")
    untraced = tf.function(lambda tokens: model(tokens))
    model.save(tmp_path / "model.keras")
    with pytest.raises(tf.errors.OpError, match="Cudnn"):
        model.fit(TOKENS, LABELS, verbose=0)

    assert form_of(model) == (1, 0)
    assert form_of(model.layers[1]) == (1, 0)
    assert form_of(model.train_step, (TOKENS, LABELS)) == (1, 0)
    assert form_of(lambda tokens: tf.argmax(model(tokens)), TOKENS) == (1, 0)
    assert form_of(untraced, TOKENS) == (1, 0)
    assert form_of(tmp_path / "model.keras") == (1, 0)
    assert untraced.experimental_get_tracing_count() == 0
    assert form_of(model.train_function) == (0, 1)


def test_the_picture_says_which_loops_are_a_loop_form():
    layers = [LSTM(4, return_sequences=True), LSTM(4, activation="relu")]
    model = keras.Sequential([keras.Input((None, 2)), *layers])

    loops = [item for item in pictures.main_diagram(model).items if item.title == "While"]

    assert ["loop form of one cuDNN op" in each.notes for each in loops] == [True, False]
    assert "forward pass, loop form" in repr(graphlens.show(model))


def test_nested_functions_give_the_loop_and_keep_cudnn_and_their_other_traces():
    scale = [2.0]

    class Encoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.lstm = LSTM(4)
            self.scaled = tf.function(lambda x: x * scale[0])

        @tf.function
        def call(self, x):
            return self.scaled(self.lstm(x))

    model, x = Encoder(), tf.ones((2, 4, 3))
    assert form_of(lambda x: model(x), x) == (1, 0)
    before = tf.function(model).get_concrete_function(x)
    traces = model.call.experimental_get_tracing_count()
    scale[0] = 0.0

    graph = graphlens.trace(lambda x: model(x), x)

    assert form_of(graph) == (1, 0)
    assert graphlens.edit(graph)(x).numpy().all()
    assert model.call.experimental_get_tracing_count() == traces
    assert uses_cudnn(before) and uses_cudnn(tf.function(model).get_concrete_function(x))


def test_a_method_with_a_signature_gives_the_loop_inside_its_own_loop():
    class Reader(tf.Module):
        layer = LSTM(2)

        @tf.function(input_signature=[tf.TensorSpec([None, None, 3])])
        def read(self, x):
            for _ in tf.range(2):
                x += tf.reduce_sum(self.layer(x))
            return x

    reader = Reader()
    reader.layer.build((None, None, 3))

    assert form_of(reader) == form_of(reader.read, tf.ones((1, 2, 3))) == (1, 0)
    assert uses_cudnn(reader.read.get_concrete_function())
    entries = graphlens.show(reader)._content.entries
    assert [form(each.graph.program()) for each in entries] == [(0, 1), (1, 0)]


def test_a_function_that_builds_its_layer_in_our_trace_keeps_cudnn():
    layer, x = LSTM(4), tf.ones((2, 4, 3))
    made = []

    @tf.function
    def step(x):
        made.extend([] if made else [tf.Variable(1.0)])
        return layer(x) * made[0]

    assert form_of(step, x) == (1, 0)
    assert uses_cudnn(step.get_concrete_function(x))


def test_another_thread_keeps_cudnn_during_our_trace():
    model, traced = model_of(GRU(4)), []

    def trace_elsewhere():
        traced.append(tf.function(model).get_concrete_function(SPEC))

    def forward(tokens):
        thread = threading.Thread(target=trace_elsewhere)
        thread.start()
        thread.join()
        return model(tokens)

    assert form_of(forward, TOKENS) == (1, 0)
    assert traced and all(map(uses_cudnn, traced))


def test_a_recorded_trace_is_shown_as_it_is_and_its_loop_form_is_listed():
    model = model_of(LSTM(4))
    model.compile("adam", "mse")
    step = tf.function(lambda tokens, gain, options: model(tokens) * gain * options["scale"])
    gain = tf.Variable(2.0)
    with graphlens.watch() as recording:
        step.get_concrete_function(SPEC, gain, options={"scale": 3})
        with pytest.raises(tf.errors.OpError):
            model.fit(TOKENS, LABELS, verbose=0)

        traces = sum(site.traces for site in recording.sites)

        for obj, count in ((step, 1), (model, 1), (recording, 2)):
            entries = graphlens.show(obj)._content.entries
            loops = [each for each in entries if each.name.startswith("Loop form of")]
            # Keras 3.12 has a second function around its step.
            assert len(loops) >= count and {form(e.graph.program()) for e in loops} == {(1, 0)}

    assert form_of(step) == (0, 1) and recording.findings == []
    assert step.experimental_get_tracing_count() == 1
    assert not tf.compat.v1.get_default_graph().get_operations()
    inputs = TOKENS, gain, {"scale": 3}
    graph = graphlens.trace(step.python_function, *inputs)
    ((scaled,),) = graphlens.tap(graph, graph.find("Mul")[-1], *inputs).values()
    np.testing.assert_allclose(scaled, 6 * graphlens.edit(graphlens.trace(model))(TOKENS), 1e-5)
    assert sum(site.traces for site in recording.sites) == traces
    assert "graphlens.show(model)" in repr(graphlens.show(step))


def test_tf_keras_has_its_loop_already():
    graph = graphlens.trace(stories.tf_keras_lstm())

    assert form_of(graph) == (0, 0) and len(graph.find("Sigmoid", in_loop=True)) == 3


def test_a_step_is_traced_for_xla_where_keras_would_compile_it():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    for jit_compile in ("auto", False):
        model.compile("sgd", "mse", jit_compile=jit_compile)
        graph = graphlens.trace(model.train_step, (tf.ones((2, 2)), LABELS))
        attributes = resolved_graph_of(graph).runtime.concrete.function_def.attr
        assert attributes["_XlaMustCompile"].b == bool(jit_compile)
