import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import graphlens
from tests import stories
from tests.fresh_python import run_python

VECTOR = tf.TensorSpec([3])
LIBRARIES = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])


def types(obj, /, *args, **kwargs):
    return {op.type for op in graphlens.trace(obj, *args, **kwargs).find()}


def entries(explorer):
    return [(entry["name"], entry["note"]) for entry in explorer._catalog["entries"]]


class Counter(tf.Module):
    def __init__(self):
        self.runs = 0

    @tf.function
    def scale(self, x):
        self.runs += 1
        return 2 * x

    @tf.function(input_signature=[VECTOR])
    def shift(self, x):
        return x + 1


def test_showing_a_traced_function_runs_no_user_code_and_changes_nothing():
    counter = Counter()
    before = [counter.scale(tf.ones(size)).numpy() for size in (2, 3)]
    explorer = graphlens.show(counter.scale)
    graphlens.show(counter.scale, tf.ones(2))
    assert entries(explorer) == [("scale", "trace 1 of 2"), ("scale", "trace 2 of 2")]
    assert explorer._catalog["first"]["signature"] == "(x: float32[3])"
    for size, result in zip((2, 3), before, strict=True):
        np.testing.assert_array_equal(counter.scale(tf.ones(size)), result)
    assert (counter.runs, counter.scale.experimental_get_tracing_count()) == (2, 2)


def test_example_inputs_win_run_the_python_once_and_leave_the_cache_alone():
    counter = Counter()
    counter.scale(tf.ones(2))
    assert "int32[7]" in repr(graphlens.trace(counter.scale, np.ones(7, "int32")))
    assert (counter.runs, counter.scale.experimental_get_tracing_count()) == (2, 1)
    assert "AddV2" in types(counter.shift)
    assert counter.shift.experimental_get_tracing_count() == 0


@pytest.mark.parametrize("start", [lambda row: tf.zeros(3), lambda row: row - 1])
def test_a_function_that_makes_variables_still_works_afterwards(start):
    class Total(tf.Module):
        total = None

        @tf.function
        def add(self, row):
            if self.total is None:
                self.total = tf.Variable(start(row))
            return self.total.assign_add(row)

    total = Total()
    assert "AssignAddVariableOp" in types(total.add, VECTOR)
    assert [total.add(tf.ones(3)).numpy()[0] for _ in range(2)] == [1, 2]


@pytest.mark.slow
def test_a_graph_keeps_its_variables_alive():
    import gc
    import weakref

    model = stories.gru()
    weight, graph = weakref.ref(model.weights[0].value), graphlens.trace(model)
    del model
    gc.collect()
    assert weight() is not None and graph.find(type="Sigmoid")


def test_a_module_lists_each_function():
    counter = Counter()
    assert entries(graphlens.show(counter)) == [("shift", "")]
    counter.scale(1.0)
    assert entries(graphlens.show(counter)) == [("scale", ""), ("shift", "traced when chosen")]


@pytest.mark.slow
@LIBRARIES
def test_a_keras_model_lists_its_forward_pass_and_each_step(library):
    model = library.Sequential([library.Input((4,)), library.layers.Dense(1)])
    model.compile("sgd", "mse")
    x, y = np.ones((4, 4), "float32"), np.ones((4, 1), "float32")
    model.fit(x, y, validation_data=(x, y), verbose=0)
    model.predict(x, verbose=0)
    found = entries(graphlens.show(model))
    assert found[0] == (model.name, "forward pass")
    assert {name for name, _ in found[1:]} == {"train step", "test step", "predict step"}


@LIBRARIES
def test_the_forward_pass_is_not_in_training_unless_asked(library):
    model = library.Sequential([library.Input((4,)), library.layers.Dropout(0.5)])
    assert not [each for each in types(model) if "Random" in each]
    assert [each for each in types(model, training=True) if "Random" in each]


@LIBRARIES
def test_named_and_nested_inputs_are_known(library):
    inputs = {name: library.Input((2,), name=name) for name in ("left", "right")}
    model = library.Model(inputs, library.layers.Add()(list(inputs.values())))
    found = graphlens.trace(model).find(type="Placeholder")
    assert [op.name for op in found] == ["left", "right"]


@pytest.mark.slow
@LIBRARIES
def test_example_inputs_build_a_model_or_layer_which_then_needs_none(library):
    class Tagger(library.Model):
        def __init__(self):
            super().__init__()
            self.embed, self.recur = library.layers.Embedding(9, 4), library.layers.GRU(3)

        def call(self, tokens):
            return self.recur(self.embed(tokens))

    model, tokens = Tagger(), np.ones((2, 5), "int32")
    with pytest.raises(ValueError, match=r"is not built.*graphlens.show\(model, x\)"):
        graphlens.show(model)
    assert "Sigmoid" in types(model, tokens)
    assert model(tokens).shape == (2, 3)
    assert "Sigmoid" in types(model)
    layer = library.layers.LSTM(2)
    assert "Tanh" in types(layer, tf.TensorSpec([None, None, 3]), mask=tf.ones((1, 4), tf.bool))


@pytest.mark.slow
def test_a_subclassed_model_takes_its_dtype_from_predict():
    class Lookup(keras.Model):
        def call(self, ids):
            return tf.gather(tf.range(9.0), ids)

    model = Lookup()
    model(np.ones((2, 3), "int32"))
    with pytest.raises(ValueError, match="not their dtypes"):
        graphlens.trace(model)
    model.predict(np.ones((2, 3), "int32"), verbose=0)
    assert "ids: int32[?, 3]" in repr(graphlens.trace(model))


@pytest.mark.slow
def test_plain_callables_concrete_functions_and_graphs():
    class Callable:
        def __call__(self, x):
            return tf.sin(x)

    concrete = tf.function(tf.sin).get_concrete_function(VECTOR)
    graph = graphlens.trace(concrete)
    for target in (concrete.graph, concrete.graph.as_graph_def(), graph):
        assert "Sin" in types(target) and "Sin" in repr(graphlens.show(target))
    for target in (tf.sin, lambda x: tf.sin(x), Callable(), functools.partial(tf.sin, name="s")):
        assert "Sin" in types(target, VECTOR)
    assert "Sin" in types(lambda: tf.sin(1.0))
    assert "Sin" in types(lambda obj: tf.sin(obj), obj=VECTOR)


def test_a_loaded_saved_model_shows_its_traces(tmp_path):
    module = tf.Module()
    module.run = stories.nested_control_flow()
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    for target in (loaded, loaded.run, loaded.signatures["serving_default"]):
        found = graphlens.trace(target).find(type="StatelessWhile")
        assert [op.source for op in found] == [None, None]
    assert "StatelessWhile" in types(loaded.run, tf.constant(3))
    assert loaded.run(3) == 2


@pytest.mark.parametrize("control_flow_v2", [True, False])
def test_v1_graphs_show_live_and_as_graph_defs(control_flow_v2):
    graph = stories.v1_graph(control_flow_v2)
    for target in (graph, graph.as_graph_def()):
        shown = repr(graphlens.show(target))
        assert "Tanh" in shown and "weights 4×4" in shown and "Initializer" not in shown
        assert "While" in shown and "NextIteration" not in shown


def test_an_odd_graph_def_still_shows():
    from google.protobuf import text_format

    graph_def = text_format.Parse(
        """
        node { name: "late" op: "Unheard" input: "nowhere:1" input: "call" }
        node { name: "call" op: "again" }
        library { function {
          signature { name: "again" output_arg { name: "y" type: DT_FLOAT } }
          node_def { name: "self" op: "again" }
          ret { key: "y" value: "self:y:0" }
        } }
        """,
        tf.compat.v1.GraphDef(),
    )
    paths = [op.path for op in graphlens.trace(graph_def).find()]
    assert paths == ["call", "call > body > self", "nowhere", "late"]
    assert "Unheard" in repr(graphlens.show(graph_def))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: [42], "int cannot be traced.*Pass a Keras model"),
        (lambda: [None], "NoneType cannot be traced"),
        (lambda: [tf.ones(2)], "is a value.*without calling it"),
        (lambda: [Counter], "is a class.*Pass an instance"),
        (lambda: ["model.keras"], "Cannot read 'model.keras'"),
        (lambda: [__file__], "is not a graph.*Pass a SavedModel"),
        (lambda: [tf.Module()], "has no tf.function"),
        (lambda: [Counter().scale], "'scale' has no traces and no input_signature. Call it once"),
        (lambda: [lambda x: x], "Pass example inputs"),
        (lambda: [Counter(), VECTOR], r"several functions \(scale, shift\)"),
        (lambda: [Counter().scale, VECTOR, VECTOR], "do not fit 'scale': too many"),
        (lambda: [stories.v1_graph(), VECTOR], "takes no example inputs"),
        (lambda: [tf.compat.v1.Session().graph], r"no ops.*graphlens.show\(model\)"),
        (lambda: [tf.compat.v1.GraphDef()], "no ops"),
    ],
)
@pytest.mark.parametrize("entry", [graphlens.show, graphlens.trace])
def test_bad_input_names_the_cause_and_the_next_step(entry, arguments, message):
    with pytest.raises(ValueError, match=message):
        entry(*arguments())


def test_an_error_in_the_users_code_comes_through_unchanged():
    class Refusal(Exception):
        pass

    class Refuses(keras.layers.Layer):
        def call(self, x):
            raise Refusal("not today")

    def mismatched(x):
        return tf.matmul(x, x)

    with pytest.raises(Refusal, match="not today") as caught:
        graphlens.show(Refuses(), VECTOR)
    assert "graphlens/" not in str(caught.value)
    messages = []
    for attempt in (tf.function(mismatched), lambda x: graphlens.show(mismatched, x)):
        with pytest.raises(ValueError) as caught:
            attempt(tf.ones(3))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.subprocess
def test_a_model_on_another_backend_is_told_how_to_switch():
    code = """
        import keras, graphlens
        try:
            graphlens.show(keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]))
        except ValueError as error:
            print(error)
    """
    printed = run_python(code, KERAS_BACKEND="jax")
    assert "jax backend" in printed and "KERAS_BACKEND" in printed
