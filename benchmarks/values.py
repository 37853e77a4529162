"""`compare_values` on MobileNetV2 and its int8 file, against first runs and TensorFlow's debugger.

Each figure comes from a new process, in which nothing has been traced or run.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import graphlens
from benchmarks.scaling import growth_of
from benchmarks.tables import RATIO_HEADS, ratio_row, size, table

_SHAPE = (1, 224, 224, 3)


def _image(seed):
    """Coarse blocks of colour, so that late layers differ between images too."""
    blocks = np.random.default_rng(seed).uniform(-1, 1, (1, 7, 7, 3)).astype("float32")
    return blocks.repeat(32, axis=1).repeat(32, axis=2)


def _calibration():
    return ([_image(seed)] for seed in range(8))


def _model():
    keras.utils.set_random_seed(0)
    return keras.applications.MobileNetV2(_SHAPE[1:], weights=None)


def _prepare(folder):
    """Write the weights, the int8 file, and the same with the checks that the debugger needs."""
    model = _model()
    # With its initial statistics, an untrained network's values fade to nothing.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(np.concatenate([image for (image,) in _calibration()]), training=True)
    np.savez(folder / "weights.npz", *model.get_weights())
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = _calibration
    with contextlib.redirect_stdout(sys.stderr):
        (folder / "int8.tflite").write_bytes(converter.convert())
        debugger = tf.lite.experimental.QuantizationDebugger(
            converter=converter, debug_dataset=_calibration
        )
    (folder / "debug.tflite").write_bytes(debugger.get_debug_quantized_model())
    return sum(4 * int(np.prod(layer.output.shape[1:])) for layer in model.layers)


def _first_runs(model, folder, image):
    tf.function(model)(image)
    interpreter = Interpreter(str(folder / "int8.tflite"))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    interpreter.invoke()


def _compare_values(model, folder, image):
    graphlens.compare_values(model, folder / "int8.tflite", image)


def _debugger(model, folder, image):
    path = str(folder / "debug.tflite")
    tf.lite.experimental.QuantizationDebugger(path, debug_dataset=lambda: [[image]]).run()


_WORK = {each.__name__: each for each in (_first_runs, _compare_values, _debugger)}


def _measured(name, folder):
    model, image = _model(), _image(0)
    model.set_weights(list(np.load(folder / "weights.npz").values()))
    with growth_of(os.getpid()) as grown:
        started = time.perf_counter()
        _WORK[name](model, folder, image)
        return time.perf_counter() - started, grown()


def measure(run):
    activations = _prepare(run.folder)

    def in_new_process(name):
        command = [sys.executable, "-m", __name__, name, run.folder]
        return json.loads(subprocess.check_output(command).splitlines()[-1])

    rounds = [[in_new_process(name) for name in _WORK] for _ in range(run.rounds)]
    plain, ours, debugger = (
        [statistics.median(figures) for figures in zip(*each, strict=True)]
        for each in zip(*rounds, strict=True)
    )
    against = "against tracing and a first run of each side"
    rows = [
        ratio_row(f"`compare_values`, {against}", ours[0], plain[0], 3),
        ratio_row(f"`QuantizationDebugger.run`, {against}", debugger[0], plain[0], None),
        ratio_row(
            "Memory that `compare_values` adds, against the activations",
            ours[1],
            activations,
            2,
            size,
        ),
    ]
    return [table(RATIO_HEADS, rows)]


if __name__ == "__main__":
    print(json.dumps(_measured(sys.argv[1], Path(sys.argv[2]))))
