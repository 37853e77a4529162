"""What `info` says of a TFLite file, and example inputs for a Keras file."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from graphlens import cli
from graphlens.errors import InputError

X = np.ones((3, 64), "float32")


@pytest.fixture(scope="module")
def model():
    layers = [keras.layers.Dense(size, "relu", bias_initializer="normal") for size in (32, 40)]
    return keras.Sequential([keras.Input((64,)), *layers])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "quantisation"),
    [
        ("plain", "none"),
        ("float16", "float16 weights, float32 activations"),
        ("dynamic", "int8 and float32 weights, float32 activations"),
        ("integer", "int8 weights, int8 and float32 activations"),
    ],
)
def test_info_gives_the_signature_size_parameters_and_quantisation(
    model, kind, quantisation, tmp_path, capsys
):
    weights = model.get_weights()

    def forward(x):
        return tf.nn.relu(tf.nn.relu(x @ weights[0] + weights[1]) @ weights[2] + weights[3])

    # A bare function gets no signature.
    concrete = tf.function(forward).get_concrete_function(tf.TensorSpec([3, 64]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete])
    converter.optimizations = [] if kind == "plain" else [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind == "integer":
        converter.representative_dataset = lambda: [[X], [-X]]
    size = (tmp_path / "m.tflite").write_bytes(converter.convert())
    capsys.readouterr()
    assert cli.main(["info", str(tmp_path / "m.tflite"), "--json"]) == 0
    contents = json.loads(capsys.readouterr().out)["contents"]
    assert contents["Subgraphs"] == {"m.tflite": "x: float32[3, 64] → Identity: float32[3, 40]"}
    assert contents["Model"]["size"] == f"{size:,} bytes"
    assert contents["Model"]["parameters"].split()[0] == f"{model.count_params():,}"
    assert contents["Model"]["quantisation"] == quantisation


def test_a_keras_file_takes_example_inputs(model, tmp_path):
    model.save(path := tmp_path / "m.keras")
    graph = graphlens.trace(path, X)
    last = graph.find(type="Relu")[-1]
    (values,) = graphlens.tap(graph, [last], X)[last.path]
    np.testing.assert_allclose(values, model(X), atol=1e-5)
    assert graphlens.show(path, X)._probe is not None
    with pytest.raises(ValueError, match="64"):
        graphlens.show(path, X[:, :5])


def test_a_file_that_cannot_run_refuses_example_inputs(model, tmp_path):
    (tmp_path / "m.json").write_text(model.to_json())
    with pytest.raises(InputError, match="cannot be run on example inputs"):
        graphlens.show(tmp_path / "m.json", X)
    (tmp_path / "g.pbtxt").write_text('node { name: "x" op: "Placeholder" }')
    with pytest.raises(InputError, match="takes no example inputs"):
        graphlens.show(tmp_path / "g.pbtxt", X)
