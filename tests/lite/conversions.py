"""Small seeded models, and their conversion to TFLite."""

import contextlib
import io
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers


def uniform(shape, seed=0, size=1.0):
    return np.random.default_rng(seed).uniform(-size, size, shape).astype("float32")


def converter_of(model):
    if tf.__version__.startswith("2.16."):
        pytest.skip("This converter aborts the process on a model of Keras 3.")
    return tf.lite.TFLiteConverter.from_keras_model(model)


def converted(model, kind, calibration=(), edit=lambda converter: None):
    """Convert a Keras model or a concrete function. `kind` is float, float16, dynamic or int8."""
    if isinstance(model, tf.types.experimental.ConcreteFunction):
        converter = tf.lite.TFLiteConverter.from_concrete_functions([model], tf.Module())
    else:
        converter = converter_of(model)
    converter.optimizations = [] if kind == "float" else [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind == "int8":
        converter.representative_dataset = lambda: ([each] for each in calibration)
    edit(converter)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return converter.convert()


def samples(model, count=60):
    return [uniform([size or 2 for size in model.input_shape], seed) for seed in range(1, count)]


def seeded(build):
    """Build a model whose biases and statistics are not the zeros and ones that they start as."""
    keras.utils.set_random_seed(0)
    model = build()
    weights = enumerate(model.get_weights())
    model.set_weights([w + uniform(w.shape, n, 0.2) if w.ndim == 1 else w for n, w in weights])
    return model


def residual():
    image = keras.Input((8, 8, 3), batch_size=2)
    x = layers.Conv2D(8, 3, padding="same", use_bias=False, name="stem")(image)
    x = layers.ReLU(6.0)(layers.BatchNormalization()(x))
    y = layers.DepthwiseConv2D(3, padding="same", name="depthwise")(x)
    y = layers.Conv2D(8, 3, padding="same", dilation_rate=2, name="dilated")(layers.ReLU()(y))
    x = layers.Activation("swish")(layers.Add()([x, layers.BatchNormalization()(y)]))
    x = layers.Conv2DTranspose(4, 2, strides=2, activation="relu", name="up")(x)
    return keras.Model(image, layers.Dense(6, name="head")(layers.Flatten()(x)))


def attention():
    tokens = keras.Input((8, 32), batch_size=2)
    x = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(2, 16)(tokens, tokens))
    x = layers.Dense(32, name="narrow")(layers.Dense(64, activation="gelu", name="wide")(x))
    return keras.Model(tokens, layers.Dense(4)(layers.GlobalAveragePooling1D()(x)))


def signal():
    return keras.Sequential(
        [
            keras.Input((32, 4), batch_size=2),
            layers.Conv1D(16, 3, activation="relu"),
            layers.MaxPooling1D(),
            layers.Conv1D(16, 3, padding="causal", name="causal"),
            layers.BatchNormalization(),
            layers.Activation("relu"),
            layers.Flatten(),
            # The converter moves this bias into the next.
            layers.Dense(8),
            layers.Dense(6),
        ]
    )


def recurrent():
    lstm = layers.LSTM(32, name="lstm")
    return keras.Sequential([keras.Input((6, 4), batch_size=1), lstm, layers.Dense(3, name="head")])
