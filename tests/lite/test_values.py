"""`compare_values` against real LiteRT: sound files give no finding, and bad ones their op."""

import functools
import runpy

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import graphlens
from graphlens.errors import InputError
from tests.lite import conversions
from tests.lite.conversions import converted, seeded, uniform

FIRST, SECOND = uniform((64, 32), 1, 0.3), uniform((32, 40), 2, 0.3)
X = uniform((4, 64))
CALIBRATION = [uniform(X.shape, seed) for seed in range(1, 60)]
slow = pytest.mark.slow


def net(x):
    return tf.tanh(tf.nn.relu(x @ FIRST) @ SECOND)


def lite(function, kind, calibration=CALIBRATION, **options):
    concrete = tf.function(function).get_concrete_function(tf.TensorSpec(X.shape))
    return converted(concrete, kind, calibration, **options)


@functools.cache
def int8_net():
    return lite(net, "int8")


def plain_run(data, x):
    interpreter = Interpreter(model_content=data)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def test_a_calibrated_model_agrees_and_its_error_is_that_of_a_plain_run():
    found = graphlens.compare_values(net, int8_net(), X)
    assert not found and found.finding is None
    wanted = net(tf.constant(X)).numpy()
    error = np.linalg.norm(plain_run(int8_net(), X) - wanted) / np.linalg.norm(wanted)
    assert found.by_op["Tanh"].error == pytest.approx(error, rel=0.2)
    assert {"x", "Relu", "matmul_1"} <= set(found.by_op)


def test_values_outside_the_calibrated_range_are_placed_where_they_are_first_clipped():
    found = graphlens.compare_values(net, int8_net(), 5 * X)
    assert found.op.path == "x" and "calibrated range" in found.finding.message
    # Each input is in range, but together they exceed what the first layer saw.
    found = graphlens.compare_values(net, int8_net(), np.sign(FIRST[:, :4].T).copy())
    assert found.op.path in ("matmul", "Relu") and "calibrated range" in found.finding.message


def test_a_path_and_an_interpreter_give_what_the_bytes_give(tmp_path):
    (path := tmp_path / "net.tflite").write_bytes(int8_net())
    used = Interpreter(model_content=int8_net())
    used.allocate_tensors()
    used.set_tensor(used.get_input_details()[0]["index"], X)
    given = [int8_net(), path, str(path), used, Interpreter(model_path=str(path))]
    assert len({graphlens.compare_values(net, each, 5 * X).summary for each in given}) == 1
    assert np.array_equal(used.get_tensor(used.get_input_details()[0]["index"]), X)


def test_bad_input_is_refused_with_its_cause():
    with pytest.raises(InputError, match=r"takes \(x: float32\[4, 64\]\).*float32\[2, 64\]"):
        graphlens.compare_values(net, int8_net(), X[:2])
    with pytest.raises(InputError, match="cut short"):
        graphlens.compare_values(net, int8_net()[:900], X)
    with pytest.raises(InputError, match="not a TFLite model"):
        graphlens.compare_values(net, b"something else", X)
    with pytest.raises(InputError, match="such a shape"):
        graphlens.compare_values(tf.sin, int8_net(), X)


@slow
def test_float_inputs_are_quantised_for_an_int8_input():
    def with_int8_ends(converter):
        converter.inference_input_type = converter.inference_output_type = tf.int8

    data = lite(net, "int8", edit=with_int8_ends)
    assert not graphlens.compare_values(net, data, X)
    assert graphlens.compare_values(net, data, 5 * X).op.path == "x"


@slow
@pytest.mark.parametrize(
    ("build", "kind", "changed"),
    [
        (conversions.residual, "int8", ["stem", "depthwise", "dilated", "up", "head"]),
        (conversions.signal, "int8", ["causal"]),
        (conversions.attention, "dynamic", ["wide", "narrow"]),
        (conversions.recurrent, "float16", ["head"]),
    ],
)
def test_a_sound_file_agrees_until_a_layer_gets_other_weights(build, kind, changed, tmp_path):
    source = seeded(build)
    (path := tmp_path / "m.tflite").write_bytes(
        converted(source, kind, conversions.samples(source))
    )
    # A second build has other generated names than the file.
    model, x = seeded(build), uniform(source.input_shape)
    graph = graphlens.trace(model, x)
    assert not graphlens.compare_values(graph, path, x)
    assert not graphlens.diff(graph, path)
    for name in changed:
        kernel = model.get_layer(name).kernel
        kept = kernel.numpy()
        kernel.assign(uniform(kept.shape, 9, 3 * kept.std()))
        found = graphlens.compare_values(graph, path, x)
        assert f"/{name}/" in found.op.path and "other weights" in found.finding.message
        assert graphlens.diff(graph, path).summary.endswith(f"{name}/kernel.")
        kernel.assign(kept)


@slow
def test_a_loop_is_compared_in_each_step():
    def repeat(late_factor):
        def loop(x):
            for step in tf.range(6):
                x = tf.tanh(x) * tf.gather([1.5, 1.5, 1.5, late_factor, 1.5, 1.5], step)
            return x

        return loop

    data = lite(repeat(1.5), "float")
    assert not graphlens.compare_values(repeat(1.5), data, X)
    found = graphlens.compare_values(repeat(1.2), data, X)
    assert (found.op.type, found.steps) == ("GatherV2", (3,))


@slow
def test_an_input_that_int8_weights_round_away_is_found_in_its_step():
    model = seeded(lambda: keras.Sequential([keras.Input((5, 16), 1), keras.layers.GRU(32)]))
    kernel = model.layers[0].cell.kernel
    kernel.assign(kernel.numpy() * (np.arange(16) > 0)[:, None])
    data, x = converted(model, "dynamic"), uniform((1, 5, 16))
    assert not graphlens.compare_values(model, data, x)
    x[0, 3:, 0] = 500
    found = graphlens.compare_values(model, data, x)
    assert (found.op.type, found.steps) == ("MatMul", (3,))


@slow
def test_ops_that_only_one_side_has_are_placed_between_their_layers():
    def between(change):
        return lambda x: change(x @ FIRST + 1) @ SECOND

    def loop(change):
        def run(x):
            for step in tf.range(5):
                x = change(tf.tanh(x @ uniform((64, 64), 3, 0.2)), step)
            return x

        return run

    found = graphlens.compare_values(between(tf.nn.relu), lite(between(tf.tanh), "float"), X)
    assert found.op.type == "Relu" and "runs TANH, where the model runs Relu" in str(found)
    halved = lite(loop(lambda x, step: x * tf.where(step >= 2, 0.5, 1.0)), "float")
    found = graphlens.compare_values(loop(lambda x, _: x), halved, X)
    assert (found.op.type, found.steps) == ("Tanh", (2,)) and "just after" in found.summary


@slow
def test_features_of_unlike_size_are_lost_at_the_input_and_not_where_they_are_scaled():
    def normalised(x):
        return tf.tanh(x / SIZES) @ FIRST

    data = lite(normalised, "int8", [each * SIZES for each in CALIBRATION])
    found = graphlens.compare_values(normalised, data, X * SIZES)
    assert found.op.path == "x" and "one scale for unlike parts" in found.finding.message


@slow
def test_outputs_that_are_rounded_to_zero_are_not_said_to_agree():
    def flat(x):
        return tf.nn.softmax(x @ uniform((64, 1000), 4, 0.01))

    summary = graphlens.compare_values(flat, lite(flat, "int8"), X).summary
    assert "differ by 100%" in summary and "agree" not in summary


@slow
def test_the_line_is_found_in_a_script_that_was_run_and_not_imported(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import keras\n"
        "def build():\n"
        "    x = keras.layers.Rescaling(0.125)(image := keras.Input((4, 4, 2), 2))\n"
        "    return keras.Model(image, keras.layers.MaxPool2D(name='only_here')(x))\n"
    )
    model = (_names := runpy.run_path(str(script)))["build"]()
    data = converted(model, "int8", conversions.samples(model, 5))
    found = graphlens.compare_values(model, data, uniform((2, 4, 4, 2), size=9)).finding
    assert (found.file, found.line) == (str(script), 3)


def scaled(factor):
    return lambda x: tf.sin(x) * factor + tf.cos(x)


def with_bias(bias):
    return lambda x: tf.tanh(x @ FIRST + bias)


def with_small_epsilon(x):
    return 1e-5 * x * tf.math.rsqrt(tf.square(1e-5 * x) + 1e-9)


def masked(x):
    return tf.nn.softmax(x + tf.cast(x > 0, tf.float32) * -1e9)


SIZES = np.float32([2000] + [1] * 63)


def on_unlike_features(x):
    return tf.tanh((x * tf.abs(x) * SIZES + tf.sin(x)) @ (FIRST / SIZES[:, None]))


def looked_up(x):
    return tf.gather(np.vstack([FIRST, 100 * FIRST[:1]]), tf.argmax(x, 1))


@slow
@pytest.mark.parametrize(
    ("source", "reference", "kind", "op", "why"),
    [
        (scaled(1e6), None, "float16", "Mul", "clamped it to 65504"),
        (with_small_epsilon, None, "float16", "AddV2", "1e-09 is too small for float16"),
        (scaled(2.0), scaled(3.0), "float", "Mul", "2, where the model has 3"),
        (with_bias(FIRST[0]), with_bias(3 * FIRST[1]), "int8", None, "another bias"),
        (on_unlike_features, None, "dynamic", "MatMul", "one scale for unlike parts"),
        (looked_up, None, "dynamic", "GatherV2", "table has one scale for all rows"),
    ],
)
def test_the_reason_comes_from_the_files_constants(source, reference, kind, op, why):
    found = graphlens.compare_values(reference or source, lite(source, kind), X)
    assert why in found.finding.message and op in (None, found.op.type)


@slow
def test_a_constant_that_the_converter_moves_into_a_bias_is_no_difference():
    def twice(x):
        return 2 * tf.nn.relu(x @ FIRST + 1), tf.sin(tf.nn.relu((x + 1) @ FIRST + 1))

    found = graphlens.compare_values(twice, lite(twice, "float"), X)
    assert not found and max(each.error for each in found.by_op.values()) < 1e-5


@slow
def test_a_side_that_litert_cannot_run_is_not_said_to_agree():
    def with_flex(converter):
        converter.target_spec.supported_ops = [tf.lite.OpsSet.SELECT_TF_OPS]

    found = graphlens.compare_values(tf.math.erf, lite(tf.math.erf, "float", edit=with_flex), X)
    assert found and "Flex" in str(found)


@slow
def test_a_clamped_mask_that_changes_no_output_is_no_finding():
    assert not graphlens.compare_values(masked, lite(masked, "float16"), X)


@slow
def test_inputs_and_outputs_of_one_shape_are_paired_though_the_converter_sorts_them():
    def build():
        inputs = [keras.Input((6,), name=name) for name in ("right", "left")]
        x = keras.layers.Dense(4)(inputs[0] - 2 * inputs[1])
        return keras.Model(inputs, {"z": x, "a": keras.ops.tanh(x)})

    model = seeded(build)
    inputs = [uniform((3, 6), seed) for seed in range(2)]
    assert not graphlens.compare_values(model, converted(model, "float"), inputs)
