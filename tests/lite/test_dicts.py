"""`spec_like` and `lite_runner`, through the real converter and LiteRT."""

import collections
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import graphlens
from tests import pictures


def twelve_weights():
    """More than ten weights, so `weights_10` sorts before `weights_2` as text."""
    layers = [keras.layers.Dense(width, activation="tanh") for width in (7, 6, 5, 4, 3, 2)]
    return keras.Sequential([keras.Input((8,)), *layers])


def converted(module, folder, *names):
    signatures = {name: getattr(module, name) for name in names}
    tf.saved_model.save(module, str(folder), signatures=signatures)
    return tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()


def numbered_specs(value):
    return tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), value)


Served = collections.namedtuple("Served", "model weights content is_named")


@pytest.fixture(scope="module", params=[graphlens.spec_like, numbered_specs])
def served(request, tmp_path_factory):
    model = twelve_weights()
    pairs = [(f"{weight.path}:0", weight) for weight in model.weights]
    random.Random(0).shuffle(pairs)
    weights = dict(pairs)

    class Server(tf.Module):
        def __init__(self):
            self.tracked = [weight.value for weight in model.weights]

        @tf.function(input_signature=[request.param(weights)])
        def set_weights(self, weights):
            for key, weight in pairs:
                weight.assign(weights[key])
            return {"count": tf.constant(len(pairs))}

        @tf.function(input_signature=[tf.TensorSpec([None, 8])])
        def predict(self, x):
            return {"y": model(x), **{key: tf.identity(weight.value) for key, weight in pairs}}

    content = converted(Server(), tmp_path_factory.mktemp("served"), "set_weights", "predict")
    return Served(model, weights, content, request.param is graphlens.spec_like)


def fresh_values(served):
    numbers = np.random.default_rng(0)
    return {key: numbers.normal(size=weight.shape) for key, weight in served.weights.items()}


@pytest.mark.slow
def test_every_weight_is_set_under_its_own_key(served):
    interpreter = Interpreter(model_content=served.content)
    inputs = interpreter.get_signature_list()["set_weights"]["inputs"]
    assert ("weights_10" in inputs) != served.is_named
    values, x = fresh_values(served), np.ones((3, 8), "float32")

    graphlens.lite_runner(interpreter, "set_weights")(weights=values)
    outputs = graphlens.lite_runner(interpreter, "predict")(x=x)

    for key, value in values.items():
        np.testing.assert_array_equal(outputs[key], value.astype("float32"))
        served.weights[key].assign(value)
    np.testing.assert_allclose(outputs["y"], served.model(x), atol=1e-5)


@pytest.mark.slow
def test_bad_weights_are_refused_by_key_before_any_is_set(served):
    interpreter = Interpreter(model_content=served.content)
    run = graphlens.lite_runner(interpreter, "set_weights")
    predict = graphlens.lite_runner(interpreter, "predict")
    before = predict(x=[[1.0] * 8])["y"]
    values = fresh_values(served)
    key, following = sorted(values)[5:7]

    with pytest.raises(ValueError, match=rf"weights\['{key}'\] has shape \[2, 2\], but the model"):
        run(weights=values | {key: np.ones((2, 2))})
    with pytest.raises(ValueError, match=rf"weights\['{key}'\] is None"):
        run(weights=values | {key: None})
    with pytest.raises(ValueError, match=r"weights\['z'\]"):
        run(weights=values | {"z": 1.0})
    del values[key]
    missing = f"no value for '{key}'" if served.is_named else rf"missing before .*'{following}'"
    with pytest.raises(ValueError, match=missing):
        run(weights=values)
    with pytest.raises(ValueError, match="by name only"):
        run(values)

    np.testing.assert_array_equal(predict(x=[[1.0] * 8])["y"], before)


@pytest.mark.slow
def test_the_model_and_the_signature_are_checked(served, tmp_path):
    (tmp_path / "model.tflite").write_bytes(served.content)
    assert "'predict'" in repr(graphlens.lite_runner(tmp_path / "model.tflite", "predict"))
    with pytest.raises(ValueError, match="no signature 'train'. Name one of 'predict'"):
        graphlens.lite_runner(served.content, "train")
    with pytest.raises(ValueError, match="several signatures"):
        graphlens.lite_runner(served.content)
    with pytest.raises(ValueError, match="cannot open"):
        graphlens.lite_runner(tmp_path / "absent.tflite")
    with pytest.raises(ValueError, match="not a Sequential"):
        graphlens.lite_runner(served.model)


Pair = collections.namedtuple("Pair", "left right")


def test_awkward_keys_and_nests_survive_conversion(tmp_path):
    nest = {
        "a/b": np.float32(1),
        "a__b": np.float32(2),
        "A/B": tf.constant(3.0),
        "größe": tf.Variable(4.0),
        "lambda": [5.0, {"0": 6.0}],
        "_pair": Pair(np.float32(7), (np.float32(8),)),
    }
    rows = [np.float32([number]) for number in range(11)]
    same_keys = graphlens.spec_like({"old": {"k": 0}, "new": {"k": 0}})

    class Echo(tf.Module):
        @tf.function(input_signature=[*map(graphlens.spec_like, (nest, rows)), *same_keys.values()])
        def echo(self, nest, rows, old, new):
            flat = tf.stack(tf.nest.flatten(nest))
            return {"nest": flat, "rows": tf.concat(rows, 0), "change": new["k"] - old["k"]}

        @tf.function(input_signature=[graphlens.spec_like({"k": 0})] * 2)
        def unclear(self, old, new):
            return {"change": new["k"] - old["k"]}

    content = converted(Echo(), tmp_path, "echo", "unclear")
    echo = graphlens.lite_runner(content, "echo")

    outputs = echo(new={"k": 9}, old={"k": 2}, rows=rows, nest=nest)

    assert outputs["nest"].tolist() == [float(each) for each in tf.nest.flatten(nest)]
    assert outputs["rows"].tolist() == list(range(11))
    assert outputs["change"] == 7
    for lossy in (0.5, 2**40):
        with pytest.raises(ValueError, match=r"old\['k'\] is \w+64, but the model takes int32"):
            echo(new={"k": 9}, old={"k": lossy}, rows=rows, nest=nest)
    with pytest.raises(ValueError, match="cannot be told apart"):
        graphlens.lite_runner(content, "unclear")(new={"k": 9}, old={"k": 2})


def test_specs_keep_the_structure_and_take_the_keys_as_names():
    ragged = tf.ragged.constant([[1], []])
    value = {"dense/bias:0": np.zeros(3), "more": [tf.ones((2, 1), tf.int8), "text"], "r": ragged}

    specs = graphlens.spec_like(value)

    assert specs == {
        "dense/bias:0": tf.TensorSpec([3], tf.float64, "dense__bias"),
        "more": [
            tf.TensorSpec([2, 1], tf.int8, "more__0"),
            tf.TensorSpec([], tf.string, "more__1"),
        ],
        "r": tf.type_spec_from_value(ragged),
    }
    assert graphlens.spec_like(np.array(["a"])) == tf.TensorSpec([1], tf.string)
    with pytest.raises(ValueError, match=r"value\['a'\]\[1\] is None"):
        graphlens.spec_like({"a": [1, None]})


@pytest.mark.parametrize("describe", [graphlens.spec_like, numbered_specs])
def test_the_picture_labels_inputs_with_their_keys(describe):
    weights = {
        "dense/kernel:0": tf.ones(2),
        "dense/bias:0": tf.ones(1),
        "more": [{"a": tf.ones(3)}],
    }

    def total(x, weights, mode):
        return x + tf.concat(tf.nest.flatten(weights), 0)

    (level,) = pictures.levels(total, tf.ones(1), describe(weights), "on")

    assert {
        "x float32[1]",
        "dense/bias:0 float32[1]",
        "dense/kernel:0 float32[2]",
        "more[0].a float32[3]",
    } <= set(pictures.lines(level))
