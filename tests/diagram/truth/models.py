"""Builds the Keras models that the picture is compared with."""

import inspect
import os
import re

import keras
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

WHOLE_RANGE = os.environ.get("GRAPHLENS_PICTURES") == "all"

# Base classes, and wrappers around other frameworks or around a file.
_NOT_TRIED = {"Layer", "Wrapper", "InputLayer", "TFSMLayer"}
_NOT_TRIED |= {"FlaxLayer", "JaxLayer", "TorchModuleWrapper"}
_IMAGE = (8, 8, 3)
_WORDS = {"vocabulary": ["a", "b"]}
# By a pattern for the class's name: a function that gives its arguments. The first match counts.
_ARGUMENTS = {
    "Activation": lambda: {"activation": "gelu"},
    "GroupQueryAttention|GroupedQueryAttention": lambda: {
        **{"head_dim": 2, "num_query_heads": 4, "num_key_value_heads": 2}
    },
    "MultiHeadAttention": lambda: {"num_heads": 2, "key_dim": 3, "dropout": 0.1},
    "Attention": lambda: {"use_scale": True},
    "DepthwiseConv.D": lambda: {"kernel_size": 3, "depth_multiplier": 2},
    "(Separable)?Conv(LSTM)?.D(Transpose)?": lambda: {"filters": 2, "kernel_size": 3},
    "EinsumDense": lambda: {"equation": "abc,cd->abd", "output_shape": (6, 2), "bias_axes": "d"},
    ".*Dense|(GRU|LSTM|SimpleRNN)(Cell)?": lambda: {"units": 5},
    ".*Embedding": lambda: {"input_dim": 9, "output_dim": 4},
    "Lambda": lambda: {"function": tf.sin, "output_shape": lambda shape: shape},
    "Dot": lambda: {"axes": 2},
    "GroupNormalization": lambda: {"groups": 2},
    "SpectralNormalization|TimeDistributed": lambda: {"layer": layers.Dense(3)},
    "Bidirectional": lambda: {"layer": layers.LSTM(3)},
    "RNN": lambda: {"cell": layers.GRUCell(3)},
    "StackedRNNCells": lambda: {"cells": [layers.LSTMCell(3), layers.GRUCell(2)]},
    "Adaptive.*": lambda: {"output_size": 2},
    "(Average|Max)Pooling.D": lambda: {"pool_size": 2},
    "CategoryEncoding": lambda: {"num_tokens": 9},
    "Discretization": lambda: {"bin_boundaries": [0.0, 1.0]},
    "Hashing|HashedCrossing": lambda: {"num_bins": 4},
    "IntegerLookup": lambda: {"vocabulary": [1, 2]},
    "StringLookup": lambda: _WORDS,
    "TextVectorization": lambda: {**_WORDS, "output_sequence_length": 3},
    "CenterCrop|Resizing": lambda: {"height": 4, "width": 4},
    # Outside training it does not crop, although Keras's symbolic shape says that it does.
    "RandomCrop": lambda: {"height": 8, "width": 8},
    "MaxNumBoundingBoxes": lambda: {"max_number": 2},
    "RandomPosterization": lambda: {"factor": 4},
    "Random(Translation|Zoom)": lambda: {"height_factor": 0.2, "width_factor": 0.2},
    "RandomColorJitter": lambda: {"brightness_factor": 0.2, "hue_factor": 0.2},
    "Random(Brightness|ColorDegeneration|Contrast|Hue|Rotation|Saturation|Sharpness)": lambda: {
        "factor": 0.2
    },
    # With its default chains, Keras takes minutes to trace it.
    "AugMix": lambda: {"num_chains": 1, "chain_depth": 1, "all_ops": False},
    "ContrastLimited.*": lambda: {"tile_grid_size": (2, 2)},
    "MelSpectrogram": lambda: {"fft_length": 16, "sequence_stride": 8, "num_mel_bins": 4},
    "STFTSpectrogram": lambda: {"frame_length": 4, "frame_step": 2, "fft_length": 4},
    "Pipeline": lambda: {"layers": [layers.Rescaling(2.0), layers.RandomFlip()]},
    "Rescaling": lambda: {"scale": 2.0},
    "ActivityRegularization": lambda: {"l2": 0.1},
    ".*Dropout(.D)?": lambda: {"rate": 0.2},
    "GaussianNoise": lambda: {"stddev": 0.2},
    "Permute": lambda: {"dims": (2, 1)},
    "RepeatVector": lambda: {"n": 2},
    "Reshape": lambda: {"target_shape": (4, 6)},
}
# By a pattern for the class's name: the shape of one example.
_SHAPES = {
    "ConvLSTM1D": (3, 6, 2),
    "ConvLSTM2D": (3, 6, 6, 2),
    "ConvLSTM3D": (3, 4, 4, 4, 2),
    ".*2D(Transpose)?": _IMAGE,
    ".*3D(Transpose)?": (4, 4, 4, 2),
    "RepeatVector|CategoryEncoding": (4,),
    "MelSpectrogram": (32,),
    "STFTSpectrogram": (16, 1),
    "HashedCrossing|TextVectorization": (1,),
    "Pipeline": _IMAGE,
}
_DTYPES = {
    ".*Embedding|CategoryEncoding|Hash.*|IntegerLookup": "int32",
    "StringLookup|TextVectorization": "string",
}
_TWO_INPUTS = "Add|Average|Concatenate|Dot|Maximum|Minimum|Multiply|Subtract|HashedCrossing"

LAYERS = {
    kind.__name__: kind
    for kind in vars(layers).values()
    if inspect.isclass(kind) and issubclass(kind, layers.Layer) and kind.__name__ not in _NOT_TRIED
}
# The smallest member of each family, and the side of its smallest image.
APPLICATIONS = {
    **dict.fromkeys(("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0"), 32),
    **dict.fromkeys(("MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile"), 32),
    **dict.fromkeys(("ResNet50", "ResNet50V2", "VGG16"), 32),
    **{"InceptionResNetV2": 75, "InceptionV3": 75, "Xception": 71},
}


def cases(names, sample):
    """Returns test parameters, of which only those in `sample` run by default."""
    skip = pytest.mark.skipif(not WHOLE_RANGE, reason="`make test-pictures` runs the whole range.")
    return [pytest.param(name, marks=() if name in sample else skip) for name in names]


def _first_match(table, name, default):
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, name)), default)


def around_layer(name):
    """Builds a model with the named layer between two others, so that gradients pass through it."""
    kind = LAYERS[name]
    layer = kind(**_first_match(_ARGUMENTS, name, dict)())
    shape = _first_match(_SHAPES, name, _IMAGE if "image_" in kind.__module__ else (6, 4))
    dtype = _first_match(_DTYPES, name, "float32")
    count = 2 if re.fullmatch(f"{_TWO_INPUTS}|.*Attention", name) else 1
    inputs = [keras.Input(shape, dtype=dtype) for _ in range(count)]
    # Most preprocessing layers have no gradient.
    is_first = dtype != "float32" or "preprocessing" in kind.__module__
    values = inputs if is_first else [layers.Dense(shape[-1])(each) for each in inputs]
    if name.endswith(("Cell", "Cells")):
        layer = layers.RNN(layer)
    if count == 2 and "value" in inspect.signature(layer.call).parameters:
        result = layer(*values)
    else:
        result = layer(values if count == 2 else values[0])
    # Some layers do nothing outside training, and a model of one layer is drawn without its box.
    result = layers.Dense(2)(layers.Dense(3)(result))
    return keras.Model(inputs if count == 2 else inputs[0], result)


def application(name):
    side = APPLICATIONS[name]
    build = getattr(keras.applications, name)
    return build(weights=None, input_shape=(side, side, 3), include_top=False, pooling="avg")


def _chain(shape, *parts, library=keras, dtype="float32"):
    return library.Sequential([library.Input(shape, dtype=dtype), *parts])


def shared_tower(library=keras):
    tower = _chain((8,), library.layers.Dense(16), library.layers.Dense(4), library=library)
    pair = [library.Input((8,), name=name) for name in ("left", "right")]
    return library.Model(pair, library.layers.Dot(1)([tower(each) for each in pair]))


def shared_recurrent_layer():
    encoder, pair = layers.GRU(3), [keras.Input((5, 2)) for _ in range(2)]
    return keras.Model(pair, layers.Concatenate()([encoder(each) for each in pair]))


def one_layer_three_times():
    dense, x = layers.Dense(4, activation="relu"), keras.Input((4,))
    return keras.Model(x, layers.Dense(1)(dense(dense(dense(x)))))


def nested_three_deep():
    inner = _chain((4,), layers.Dense(4), layers.BatchNormalization())
    x = keras.Input((4,))
    middle = keras.Model(x, layers.Add()([x, inner(x)]))
    return _chain((6,), layers.Dense(4), middle, layers.Dense(2))


def inputs_and_outputs_by_key():
    inputs = {
        "tokens": keras.Input((5,), dtype="int32", name="tokens"),
        "image": keras.Input(_IMAGE, name="image"),
    }
    text = layers.GlobalAveragePooling1D()(layers.Embedding(9, 4)(inputs["tokens"]))
    image = layers.Flatten()(layers.Conv2D(2, 3)(inputs["image"]))
    both = layers.Concatenate()([text, image])
    return keras.Model(inputs, {"price": layers.Dense(1)(both), "kind": layers.Dense(3)(both)})


def many_inputs():
    inputs = [keras.Input((3,)) for _ in range(6)]
    return keras.Model(inputs, layers.Add()([layers.Dense(2)(each) for each in inputs]))


def encoder_and_decoder():
    source, target = keras.Input((5, 2)), keras.Input((4, 2))
    _, *state = layers.LSTM(3, return_state=True)(source)
    decoded = layers.LSTM(3, return_sequences=True)(target, initial_state=state)
    return keras.Model([source, target], layers.Dense(2)(decoded))


def masked(make, library=keras):
    parts = library.layers.Embedding(9, 4, mask_zero=True), make(), library.layers.Dense(1)
    return _chain((5,), *parts, library=library, dtype="int32")


def frozen_base():
    base = _chain((4,), layers.Dense(4), layers.BatchNormalization())
    base.trainable = False
    return _chain((4,), base, layers.Dense(2))


class _Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.attention = layers.MultiHeadAttention(2, 2)
        self.norm = layers.LayerNormalization()
        self.gain = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        return self.norm(x + keras.ops.exp(self.gain) * self.attention(x, x))


def _convolutions(**options):
    return _chain((8, 8, 1), *(layers.Conv2D(2, 3, **options) for _ in range(3)))


COMPOSED = {
    "three_convolutions": _convolutions,
    "mixed_precision": lambda: _convolutions(dtype="mixed_float16"),
    "regularised": lambda: _convolutions(kernel_regularizer="l2", activity_regularizer="l1"),
    "masked_lstm": lambda: masked(lambda: layers.LSTM(4)),
    "masked_simple_rnn": lambda: masked(lambda: layers.SimpleRNN(4)),
    "masked_bidirectional_gru": lambda: masked(
        lambda: layers.Bidirectional(layers.GRU(4, return_sequences=True))
    ),
    "lstm_with_dropout": lambda: _chain(
        (5, 2), layers.LSTM(3, dropout=0.1, recurrent_dropout=0.1), layers.Dense(1)
    ),
    "unrolled_gru": lambda: _chain((8, 2), layers.GRU(3, unroll=True), layers.Dense(1)),
    "transformer_blocks": lambda: _chain((5, 4), *(_Block() for _ in range(3))),
    "twelve_equal_layers": lambda: _chain((4,), *(layers.Dense(4) for _ in range(12))),
    "tf_keras_shared_tower": lambda: shared_tower(tf_keras),
    "tf_keras_masked_lstm": lambda: masked(lambda: tf_keras.layers.LSTM(4), tf_keras),
    **{
        build.__name__: build
        for build in (
            *(shared_tower, shared_recurrent_layer, one_layer_three_times, nested_three_deep),
            *(inputs_and_outputs_by_key, many_inputs, encoder_and_decoder, frozen_base),
        )
    },
}
