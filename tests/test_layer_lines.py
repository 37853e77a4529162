"""An op of a built-in layer has the line that made the layer. A comment marks each such line."""

import contextlib
import linecache

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import graphlens
from graphlens.ir.graph import resolved_graph_of
from graphlens.ir.walk import walk_ops
from graphlens.tf_internal.errors import culprits
from tests.lite.conversions import converter_of

X = np.ones((2, 4), "float32")


@pytest.fixture(params=[keras, tf_keras], ids=["keras", "tf_keras"])
def k(request):
    return request.param


@pytest.fixture(params=[graphlens.watch, contextlib.nullcontext], ids=["recorded", "unrecorded"])
def maybe_recording(request):
    with request.param():
        yield


def mark(source):
    """Return the comment on the line of a source or a finding, or else all of the line."""
    text = source and linecache.getline(source.file, source.line).strip()
    return text and text.rpartition("  # ")[2]


def marks(graph, *types):
    """Return the mark on the user's line of each live op of these types."""
    every = walk_ops(resolved_graph_of(graph).program)
    return [mark(e.node.user_source) for e in every if e.node.type in types and not e.is_dead]


def test_each_layer_of_a_sequential_model_has_its_own_line(k, maybe_recording):
    model = k.Sequential(
        [
            k.Input((4,)),
            k.layers.Dense(4),  # first
            k.layers.Dense(4),  # second
        ]
    )
    model.add(k.layers.Dense(2, name="head"))  # third
    graph = graphlens.trace(model)
    assert [mark(op.source) for op in graph.find("MatMul")] == ["first", "second", "third"]


@pytest.mark.slow
def test_a_second_call_is_not_taken_for_the_layer_with_that_number(k, maybe_recording):
    k.backend.clear_session()
    twice = k.layers.Activation("tanh")  # twice
    once = k.layers.Activation("sigmoid")  # once
    shared = k.layers.Dense(4)  # shared
    last = k.layers.Dense(4)  # last
    inputs = k.Input((4,))
    model = k.Model(inputs, once(last(twice(shared(twice(shared(inputs)))))))
    graph = graphlens.trace(model)
    assert marks(graph, "MatMul") == ["shared", "shared", "last"]
    first, second, third = marks(graph, "Tanh", "Sigmoid")
    assert (first, third) == ("twice", "once") and second in ("twice", None)


@pytest.mark.slow
def test_a_subclassed_model_has_lines_for_its_layers_and_for_its_own_ops(k, maybe_recording):
    class Block(k.layers.Layer):
        def __init__(self):
            super().__init__()
            self.up = k.layers.Dense(4)  # up
            self.down = k.layers.Dense(4)  # down

        def call(self, x):
            return tf.sin(self.down(self.up(x)))  # own

    class Net(k.Model):
        def __init__(self):
            super().__init__()
            self.blocks = [Block(), Block()]
            self.attention = k.layers.MultiHeadAttention(1, 2)  # attention

        def call(self, x):
            for block in self.blocks:
                x = block(x)
            return self.attention(x[:, None], x[:, None])

    graph = graphlens.trace(Net(), X)
    assert marks(graph, "MatMul", "Sin") == ["up", "down", "own"] * 2
    assert set(marks(graph, "Einsum", "Softmax")) == {"attention"}


@pytest.mark.slow
def test_the_gates_have_the_line_of_their_lstm(k, maybe_recording):
    inputs = k.Input((3, 2))
    x = k.layers.LSTM(2, return_sequences=True)(inputs)  # lower
    x = k.layers.Bidirectional(k.layers.LSTM(2))(x)  # upper
    graph = graphlens.trace(k.Model(inputs, x))
    assert marks(graph, "Sigmoid") == ["lower"] * 3 + ["upper"] * 6


def test_an_op_between_layers_has_the_line_that_wrote_it(k):
    with graphlens.watch():
        inputs = k.Input((4,))
        x = k.layers.Dense(4)(inputs)
        x = x + inputs  # first
        y = x * x  # square
        x = k.layers.Dense(4)(y)
        x = x + y  # second
        model = k.Model(inputs, x)
    assert marks(graphlens.trace(model), "AddV2", "Mul") == ["first", "square", "second"]


def test_layers_of_one_name_in_two_models_are_told_apart_by_their_weights():
    with graphlens.watch():
        a = keras.Sequential([keras.layers.Dense(4, name="fc")], name="net")  # a
        b = keras.Sequential([keras.layers.Dense(4, name="fc")], name="net")  # b
    a(X), b(X)
    assert marks(graphlens.trace(lambda x: a(b(x)), X), "MatMul") == ["b", "a"]


def test_no_line_is_given_where_two_could_have_made_the_layer():
    layers = []
    for number in range(2):
        if number:
            layers.append(keras.layers.Dense(4))
        else:
            layers.append(keras.layers.Dense(4))
    assert marks(graphlens.trace(keras.Sequential(layers), X), "MatMul") == [None, None]


@pytest.mark.slow
def test_a_model_from_elsewhere_does_not_take_the_line_of_a_similar_layer(tmp_path):
    saved = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), keras.layers.Dense(3)])
    saved.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    model = keras.Sequential([loaded, keras.layers.Dense(4)])  # head
    assert marks(graphlens.trace(model, X), "MatMul") == [None, None, "head"]


@pytest.mark.slow
def test_no_op_has_the_call_of_graphlens_as_its_line(maybe_recording):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    for graph in graphlens.trace(model), graphlens.trace(model.train_step, (X, X[:, :1])):
        nodes = [each.node for each in walk_ops(resolved_graph_of(graph).program)]
        lines = [*(op.source for op in graph.find(dead=True)), *(n.user_source for n in nodes)]
        assert {each.text[:5] for each in lines if each and each.file == __file__} == {"model"}
        assert not any("_pytest" in each.file for each in lines if each)


@pytest.mark.slow
@pytest.mark.parametrize("loaded_at", [0, 3])
def test_in_a_notebook_the_line_is_in_the_cell_that_last_made_the_model(loaded_at):
    cells = [
        "import keras",
        "model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])",
        "\n%time n = 4\nmodel = keras.Sequential([keras.Input((4,))])\n"
        "model.add(keras.layers.Dense(4))",
        "graphlens.trace(model)",
    ]
    cells.insert(loaded_at, "%load_ext graphlens")
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"hist_file": ":memory:"}}))
    try:
        results = [shell.run_cell(each, store_history=True) for each in cells]
        (op,) = results[-1].result.find("MatMul")
    finally:
        shell.run_cell("%unload_ext graphlens")
        InteractiveShell.clear_instance()
    assert str(op.source) == f"Cell [{3 if loaded_at else 4}] line 4"
    assert op.source.text == "model.add(keras.layers.Dense(4))"


def test_find_nan_names_the_line_that_made_the_layer(maybe_recording):
    model = keras.Sequential(
        [
            keras.Input((4,)),
            keras.layers.Rescaling(1000.0),
            keras.layers.Activation("exponential"),  # overflows
        ]
    )
    assert mark(graphlens.find_nan(graphlens.trace(model), X)) == "overflows"


def only_finding(recording, kind):
    (found,) = [each for each in recording.findings if each.kind == kind]
    return found


@pytest.mark.slow
@pytest.mark.parametrize("in_function", [False, True])
def test_an_op_that_xla_rejects_names_the_layer_and_its_line(k, in_function):
    model = k.Sequential(
        [
            k.layers.UpSampling2D(),
            k.layers.UpSampling2D(interpolation="bicubic", name="smooth"),  # bicubic
        ]
    )
    images = np.ones((1, 2, 2, 1), "float32")
    model.compile(jit_compile=True)
    run = tf.function(lambda x: model(x), jit_compile=True) if in_function else model.predict
    with graphlens.watch() as recording, pytest.raises(tf.errors.OpError):
        run(images)
    found = only_finding(recording, "unsupported_op")
    assert mark(found) == "bicubic" and "layer `smooth`" in found.message


@pytest.mark.slow
def test_an_op_that_the_converter_rejects_names_the_layer_and_its_line():
    with graphlens.watch() as recording:
        inputs = keras.Input((5, 3))
        summary = keras.layers.LSTM(4, name="reader")(inputs)  # lstm
        model = keras.Model(inputs, keras.layers.Dense(1)(summary))
        with pytest.raises(Exception, match="TensorListReserve"):
            converter_of(model).convert()
    found = only_finding(recording, "unsupported_op")
    assert mark(found) == "lstm" and "layer `reader`" in found.message


def resized(x):
    x = tf.image.resize(x, (3, 3))  # small
    return tf.image.resize(tf.sin(x), (4, 4))  # large


@pytest.mark.slow
@pytest.mark.parametrize("forward", [resized, tf.function(resized)], ids=["inline", "called"])
def test_a_gradient_that_is_not_vectorized_has_the_line_of_its_forward_op(forward):
    @tf.function
    def jacobian(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = forward(x)
        return tape.jacobian(y, x)

    with graphlens.watch() as recording:
        jacobian(tf.ones((1, 2, 2, 1)))
    found = [mark(each) for each in recording.findings if each.kind == "not_vectorized"]
    assert sorted(found) == ["large", "small"]


@pytest.mark.slow
def test_the_gradient_of_a_built_in_layer_has_the_line_that_made_the_layer():
    layer = keras.layers.UpSampling2D(interpolation="bilinear", name="smooth")  # layer

    @tf.function
    def jacobian(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return tape.jacobian(y, x)

    with graphlens.watch() as recording:
        jacobian(tf.ones((1, 2, 2, 1)))
    found = only_finding(recording, "not_vectorized")
    assert mark(found) == "layer" and "layer `smooth`" in found.message


def test_the_variable_that_a_loop_needs_first_is_read_from_tensorflows_check():
    @tf.function
    def last_of(values):
        for value in values:
            last = {"value": value, "text": object()}
        return last

    with pytest.raises(ValueError, match="must be defined before the loop") as caught:
        last_of(tf.range(3))
    assert [each.name for each in culprits(caught.value)] == ["last"]
