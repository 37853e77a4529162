"""`graphlens diff` on model files: what it prints, and its exit status."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import graphlens
from graphlens import cli
from tests.lite.conversions import converted, samples, seeded, uniform

slow = pytest.mark.slow


def classifier(units=8, classes=3, activation="relu", extra=(), batch=None):
    hidden = keras.layers.Dense(units, activation, name="hidden")
    head = keras.layers.Dense(classes, name="head")
    return keras.Sequential(
        [keras.Input((6,), batch), hidden, keras.layers.Dropout(0.1), *extra, head]
    )


def built(**options):
    return seeded(lambda: classifier(**options))


def changed(model, name, change):
    kernel = model.get_layer(name).kernel
    kernel.assign(change(kernel.numpy()))
    return model


def with_nan(kernel):
    kernel[0, :2] = np.nan
    return kernel


@pytest.fixture
def diff(tmp_path, capsys, monkeypatch):
    """Save two models in the formats that the suffixes name, and run the command on them."""
    monkeypatch.chdir(tmp_path)
    # The command sets this, and it must not outlast the test.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    np.savez("x.npz", uniform((2, 6)))

    def run(*arguments):
        capsys.readouterr()
        status = cli.main(["diff", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


def saved(model, path, **freezing):
    if path.endswith((".keras", ".h5")):
        model.save(path)
    elif path.endswith(".tflite"):
        kind = "int8" if "int8" in path else "float"
        with open(path, "wb") as file:
            file.write(converted(model, kind, samples(model) if kind == "int8" else ()))
    else:
        function = tf.function(lambda features: {"scores": model(features)})
        concrete = function.get_concrete_function(tf.TensorSpec([None, 6]))
        if path.endswith(".pb"):
            frozen = convert_variables_to_constants_v2(concrete, **freezing).graph
            tf.io.write_graph(frozen, ".", path, as_text=False)
        else:
            module = tf.Module()
            module.weights = [each.value for each in model.weights]
            tf.saved_model.save(module, path, concrete)
    return path


@pytest.mark.parametrize(
    "suffix", [".keras", *(pytest.param(e, marks=slow) for e in (".h5", "", ".pb", ".tflite"))]
)
def test_weights_that_changed_or_are_not_finite_are_named(diff, suffix):
    model = built()
    a = saved(model, f"a{suffix}")
    assert diff(a, saved(built() if suffix in (".keras", ".h5") else model, f"b{suffix}"))[0] == 0
    status, text = diff(a, c := saved(changed(model, "hidden", lambda k: 2 * k), f"c{suffix}"))
    (line,) = [each for each in text.splitlines() if "changed by" in each]
    assert status == 1 and "hidden" in line and line.endswith("50%")
    assert graphlens.diff(a, c) and graphlens.diff(a, c).summary in text
    status, text = diff(a, saved(changed(model, "hidden", with_nan), f"d{suffix}"))
    assert status == 1 and "in b: NaN or Inf in 2 of 48" in text


def test_changed_layers_and_outputs_are_named(diff):
    a = saved(built(), "a.keras")
    extra = [keras.layers.LayerNormalization(name="norm")]
    status, text = diff(a, saved(built(classes=5, activation="tanh", extra=extra), "b.keras"))
    assert status == 1
    layers = text.partition("\nLayers\n")[2].partition("\nWeights")[0]
    assert layers.split("\n  ") == [
        "  ~ hidden: activation: relu -> tanh",
        "+ norm: LayerNormalization",
        "~ head: units: 3 -> 5",
    ]
    assert "-> float32[?, 3]\n      becomes" in text and "-> float32[?, 5]" in text


@slow
def test_every_signature_of_a_saved_model_is_compared(diff):
    def export(path, **functions):
        specs = [tf.TensorSpec([None], name="x")]
        signatures = {key: tf.function(each, specs) for key, each in functions.items()}
        tf.saved_model.save(tf.Module(), path, signatures)
        return path

    def keyed(key):
        return lambda x: {key: x + 1}

    a = export("a", serving_default=keyed("y"), encode=keyed("code"), old=keyed("y"))
    status, text = diff(a, export("b", serving_default=keyed("y"), encode=keyed("vector")))
    assert status == 1 and "Signatures that differ: encode, old." in text
    assert "-> code: float32[?]" in text and "-> vector: float32[?]" in text and "- old:" in text


@slow
@pytest.mark.parametrize("is_in_file", [False, True])
def test_another_vocabulary_is_a_change(diff, tmp_path, is_in_file):
    def export(path, words):
        (file := tmp_path / f"{path}.txt").write_text("\n".join(words))
        lookup = keras.layers.StringLookup(vocabulary=str(file) if is_in_file else words)
        module = tf.Module()
        module.table = lookup.lookup_table
        function = tf.function(module.table.lookup, [tf.TensorSpec([None], tf.string)])
        tf.saved_model.save(module, path, function)
        return path

    a = export("a", ["rain", "sun"])
    assert diff(a, export("b", ["rain", "sun"]))[0] == 0
    status, text = diff(a, export("c", ["sun", "rain"]))
    assert status == 1 and "~ tables and assets: other contents" in text


@slow
def test_a_saved_model_that_lost_its_weights_is_not_the_same(diff):
    shutil.copytree(saved(built(), "a"), "b", ignore=shutil.ignore_patterns("*.data-*"))
    status, text = diff("a", "b", "--inputs", "x.npz")
    assert status == 1 and "missing from the file" in text and "Values were not compared" in text


@slow
def test_a_model_and_its_tflite_file_are_compared_by_kernels_and_by_values(diff, tmp_path):
    model = built(batch=2)
    a, b, c = (saved(model, each) for each in ("a.keras", "b.tflite", "int8.tflite"))
    status, text = diff(a, b)
    assert status == 0 and "4 weights, to rounding" in text and "added" not in text
    for pair in ((a, b), (c, a)):
        status, text = diff(*pair, "--inputs", "x.npz")
        assert status == 0 and "agree" in text
    assert "which is rounding" in diff(b, c, "--inputs", "x.npz")[1]
    np.savez("large.npz", features=uniform((2, 6), size=9))
    status, text = diff(a, c, "--inputs", "large.npz", "--html", "values.html")
    assert status == 1 and "calibrated range" in text and (tmp_path / "values.html").exists()
    assert "more than rounding" in diff(b, c, "--inputs", "large.npz")[1]
    status, text = diff(saved(changed(model, "head", np.flipud), "d.keras"), c, "--html", "d.html")
    assert status == 1 and "head/kernel: the TFLite file does not hold" in text
    assert (tmp_path / "d.html").exists()


@slow
def test_a_tflite_file_with_another_bias_activation_or_layer_is_not_the_same(diff):
    model, extra = built(), keras.layers.Dense(8, name="extra")
    a, b = saved(model, "a.keras"), saved(model, "b.tflite")
    model.export("exported")
    assert diff("exported", b)[0] == 0
    status, text = diff(saved(built(activation="tanh"), "c.keras"), b, "--inputs", "x.npz")
    assert status == 1 and "hidden: activation: tanh in the model, relu in the TFLite" in text
    assert "Values\n  The graph and TFLite begin to differ" in text
    status, text = diff(
        a, saved(keras.Sequential([keras.Input((6,)), *model.layers, extra]), "e.tflite")
    )
    assert status == 1 and "only the TFLite file has this layer" in text
    model.get_layer("head").bias.assign([0, 1, 0])
    assert "head/bias: the TFLite" in diff(saved(model, "d.keras"), b)[1]


@slow
def test_a_frozen_graph_is_compared_with_its_model_and_runs(diff):
    model = built()
    a, b = saved(model, "a.keras"), saved(model, "b.pb")
    status, text = diff(a, b, "--inputs", "x.npz")
    assert status == 0 and "agree exactly" in text
    assert "~ Tanh: 0 -> 1 op" in diff(a, saved(built(activation="tanh"), "c.pb"))[1]
    assert "-> float32[?, 5]" in diff(b, saved(built(classes=5), "d.pb"))[1].split("becomes")[1]
    status, text = diff(b, saved(changed(model, "head", np.flipud), "e.pb"), "--inputs", "x.npz")
    assert status == 1 and "head/MatMul" in text.partition("\nValues\n")[2]
    assert "head/kernel: the frozen graph does not hold" in diff(a, "e.pb")[1]


@slow
def test_values_are_compared_across_calling_conventions(diff):
    model = built()
    a, b = saved(model, "a.keras"), saved(model, "b")
    assert diff(a, b, "--inputs", "x.npz")[0] == 0
    c = saved(changed(model, "head", np.flipud), "c")
    for first in (a, b):
        status, text = diff(first, c, "--inputs", "x.npz")
        assert status == 1 and "head" in text.partition("\nValues\n")[2]


@slow
def test_no_code_from_a_file_runs(diff, tmp_path):
    def build():
        mark = keras.layers.Lambda(lambda x: open("ran", "w").close() or x, output_shape=(8,))
        return classifier(extra=[mark])

    model = seeded(build)
    a, b = saved(model, "a.keras"), saved(changed(model, "head", np.flipud), "b.keras")
    (tmp_path / "ran").unlink(missing_ok=True)
    status, text = diff(a, b, "--inputs", "x.npz")
    assert status == 1 and "~ head/weight 1" in text and "needs code of its own" in text
    assert diff(a, a)[0] == 0 and not (tmp_path / "ran").exists()


def lambda_from(text, file="model.py"):
    return keras.layers.Lambda(eval(compile(text, file, "eval")), output_shape=(8,))


def test_settings_that_the_picture_shortens_are_compared_whole(diff):
    def save(path, first=None, inner="tanh", policy="float32"):
        steps = keras.layers.TimeDistributed(keras.layers.Dense(2, inner), name="steps")
        rest = [keras.layers.Reshape((2, 4)), steps, keras.layers.Flatten(dtype=policy)]
        extra = [first or lambda_from("lambda x: x + 1"), *rest]
        return saved(built(extra=extra), path)

    a = save("a.keras")
    status, text = diff(a, save("b.keras", lambda_from("\n\nlambda t:  t+1", "other.py")))
    assert status == 0 and "does not hold (in lambda" in text
    status, text = diff(a, save("b.keras", lambda_from("lambda x: x - 1"), "relu", "float64"))
    layers = text.partition("\nLayers\n")[2].partition("\nOps")[0]
    assert status == 1 and "function: other values in a lambda's code" in layers
    assert "steps: layer: other values" in layers and "dtype: unset -> float64" in layers


@slow
def test_a_model_with_a_lambda_is_compared_with_its_tflite_file(diff):
    def build(activation):
        return built(activation=activation, extra=[lambda_from("lambda x: x / 3")])

    b = saved(model := build("relu"), "b.tflite")
    status, text = diff(saved(model, "a.keras"), b)
    assert status == 0 and "only kernels and activations were compared" in text
    assert "tanh in the model, relu in" in diff(saved(build("tanh"), "c.keras"), b)[1]


@slow
def test_another_vocabulary_in_a_keras_file_is_a_change(diff):
    def save(path, numbers):
        (lookup := keras.layers.IntegerLookup()).adapt(numbers)
        return saved(keras.Sequential([keras.Input((1,), dtype="int64"), lookup]), path)

    a = save("a.keras", [1, 2])
    assert (diff(a, save("b.keras", [1, 2]))[0], diff(a, save("c.keras", [1, 3]))[0]) == (0, 1)


@slow
@pytest.mark.parametrize("file", ["b.tflite", "int8.tflite", "b.pb"])
def test_factors_and_offsets_are_compared_however_they_were_folded(diff, file):
    def build(mean, epsilon=1e-3):
        scaled = keras.layers.Normalization(mean=mean, variance=[1, 2, 3] * 2, name="scaled")
        norm = keras.layers.BatchNormalization(epsilon=epsilon, name="norm")
        extra = [norm, keras.layers.Activation("tanh"), keras.layers.PReLU("ones", name="slope")]
        rest = classifier(activation="relu6", extra=extra).layers
        return keras.Sequential([keras.Input((6,)), scaled, *rest])

    saved(model := seeded(lambda: build([0.5] * 6)), file)
    status, text = diff(saved(model, "a.keras"), file)
    assert status == 0 and ("numbers of slope were not compared" in text or file == "b.pb")
    status, text = diff(saved(seeded(lambda: build([0.5] * 5 + [3], 1.0)), "c.keras"), file)
    assert status == 1 and "~ scaled or hidden: the " in text and "~ norm: the " in text


@slow
def test_a_frozen_loop_runs_only_if_it_was_not_lowered(diff):
    model = seeded(lambda: classifier(extra=[keras.layers.Reshape((4, 2)), keras.layers.GRU(2)]))
    a, b = saved(model, "a.keras"), saved(model, "b.pb")
    status, text = diff(a, b, "--inputs", "x.npz")
    assert status == 0 and "not compared" in text and "`lower_control_flow=False`" in text
    status, text = diff(a, saved(model, "c.pb", lower_control_flow=False), "--inputs", "x.npz")
    assert status == 0 and "agree" in text


@slow
def test_a_model_with_a_table_is_the_same_as_its_export(diff):
    words = keras.layers.TextVectorization(vocabulary=["cat", "dog"], output_sequence_length=3)
    model = keras.Sequential([keras.Input((1,), dtype="string"), words])
    model.export("b", verbose=False)
    status, text = diff(saved(model, "a.keras"), "b")
    assert status == 0 and "the contents of tables were not compared" in text


@slow
def test_an_operator_or_another_order_adds_no_layer(diff):
    def build(order):
        x = keras.Input((6,))
        both = [keras.layers.Dense(6, None, True, "ones", name=name)(x) for name in "uv"]
        return keras.Model(x, x + keras.layers.Subtract(name="minus")(both[::order]))

    a = saved(model := build(1), "a.keras")
    assert diff(a, saved(model, "a.h5"))[0] == 0
    status, text = diff(a, saved(build(-1), "b.keras"))
    assert status == 1 and "\nOps\n" in text and "Dense" not in text
    assert "another place in the order" in diff("a.h5", "b.keras")[1]


@slow
def test_tflite_files_with_another_slope_or_precision(diff, tmp_path):
    def build(slope):
        return built(activation=None, extra=[keras.layers.LeakyReLU(slope)])

    b = saved(model := build(0.1), "b.tflite")
    assert diff(saved(model, "a.keras"), b)[0] == 0
    assert (
        "leaky_relu(0.3) in the model, leaky_relu(0.1)" in diff(saved(build(0.3), "c.keras"), b)[1]
    )
    assert diff(saved(plain := build(1.0), "d.keras"), saved(plain, "d.tflite"))[0] == 0
    (tmp_path / "half.tflite").write_bytes(converted(model, "float16"))
    text = diff(b, "half.tflite")[1]
    assert text.count("changed by 0.0") == 4 and "shape [" not in text and "+ head" not in text


def test_bad_input_has_status_2(diff, tmp_path):
    a = saved(built(), "a.keras")
    np.savez("objects.npz", np.array([{}], object))
    np.savez("wide.npz", uniform((2, 7)))
    np.savez("two.npz", one=uniform((2, 6)), other=uniform((2, 6)))
    (tmp_path / "notes.txt").write_text("no model")
    for arguments in (
        [a],
        [a, "missing"],
        [a, "notes.txt"],
        [a, a, "--html", "out.txt"],
        *([a, a, "--inputs", each] for each in ("missing", "notes.txt", "objects.npz", a)),
        *([a, a, "--inputs", each] for each in ("wide.npz", "two.npz")),
    ):
        status, text = diff(*arguments)
        assert status == 2 and text.startswith("graphlens: "), arguments


def test_many_parallel_branches_are_matched_by_their_constants():
    def branches(is_edited):
        def function(x):
            plain = [tf.tanh(x * float(n)) for n in range(120) if not (is_edited and n % 2)]
            return tf.add_n([tf.add_n(plain), x])

        return graphlens.trace(function, tf.TensorSpec([3]))

    found = graphlens.diff(branches(False), branches(True))
    assert (len(found.removed), found.added) == (180, [])
    assert {op.type for op in found.changed} <= {"AddN"}
