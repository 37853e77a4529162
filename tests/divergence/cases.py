"""Pairs of models. Each function returns the arguments of `compare_values`.

`# at fault` marks the line that the finding must name. The docstring has words that its message
must hold, and then the steps.
"""

import types

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

import graphlens


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def with_half(build, policy="mixed_float16"):
    full = build()
    keras.config.set_dtype_policy(policy)
    try:
        half = build()
    finally:
        keras.config.set_dtype_policy("float32")
    half.set_weights(full.get_weights())
    return full, half


def around(*middle):
    return keras.Sequential([keras.Input((6,)), layers.Dense(8, "relu"), *middle, layers.Dense(3)])


def in_dtypes(function):
    def cast(dtype):
        return lambda x: tf.cast(function(tf.cast(x, dtype)), "float32")

    return cast("float32"), cast("float16")


# A graph against its eager run


def frozen_direction():
    """another constant: -1 in the graph, and 1 in the eager run | 1"""
    state = types.SimpleNamespace()

    def sweep(x):
        state.sign = -state.sign
        return 0.5 * x + tf.roll(x, state.sign, 0)  # at fault

    def smooth(x):
        state.sign = 1
        for _ in tf.range(4):
            x = sweep(x)
        return x

    return tf.function(smooth), "eager", normal(8)


def stale_flag():
    """the eager run runs Abs, AddV2. So the Python code took another branch"""
    state = types.SimpleNamespace(is_on=True)

    @tf.function
    def rectify(x):
        if state.is_on:
            return tf.nn.relu(2 * x) + 1  # at fault
        return tf.abs(2 * x) + 1

    graph = graphlens.trace(rectify, normal(5))
    state.is_on = False
    return graph, "eager", normal(5)


def stale_flag_in_a_method():
    """The eager run also runs Abs after it"""

    class Rectify(tf.Module):
        is_on = False

        @tf.function
        def __call__(self, x):
            x = tf.tanh(x)
            if self.is_on:
                x = tf.abs(x)  # at fault
            return x * 3

    rectify = Rectify()
    rectify(normal(4))
    rectify.is_on = True
    return rectify, "eager", normal(4)


def own_draws():
    """random numbers of its own"""

    def noisy(x):
        noise = tf.random.normal([3])  # at fault
        return tf.tanh(x + noise)

    return noisy, "eager", normal(3)


def rewritten_by_the_optimizer():
    """rewrites this op together with the ops before it"""

    def tiny(x):
        small = tf.abs(x) * 1e-9
        logged = tf.math.log(1 + small)  # at fault
        return logged * 1e9

    return tiny, "eager", normal(5)


def saturated_probabilities():
    """take the logits from behind their activation"""

    def loss(logits, labels):
        return keras.losses.binary_crossentropy(labels, tf.sigmoid(logits))  # at fault

    return loss, "eager", np.float32([[30, -2, 1]]), np.float32([[0, 1, 1]])


# Under XLA


def argmax_of_nan():
    """holds a NaN or an Inf | 2"""

    def decode(budget):
        total = tf.zeros([2], tf.int64)
        for _ in tf.range(4):
            scores = tf.math.log(budget)
            total += tf.argmax(scores, axis=-1)  # at fault
            budget -= 1.0
        return total

    return decode, "xla", np.float32([[5, 1.5, 9], [7, 8, 1.5]])


def index_out_of_range():
    """The graph raised an error at the GatherV2"""

    def pick(x, indices):
        return tf.gather(x, indices)  # at fault

    return pick, "xla", normal(5), np.array([1, 7])


def refused_by_xla():
    """XLA raised an error at `text = AsString`"""

    def through_text(x):
        text = tf.strings.as_string(x)  # at fault
        return tf.strings.to_number(text)

    return through_text, "xla", normal(5)


# In half precision


def overflow():
    """float16 overflows"""

    def shares(x):
        squares = x * x  # at fault
        return squares / tf.reduce_max(squares)

    return *in_dtypes(shares), 300 * normal(4, 6)


def lost_epsilon():
    """as small as 1e-12, which float16 rounds to 0"""

    def unit(x):
        length = tf.norm(x, axis=-1, keepdims=True) + 1e-12  # at fault
        return x / length

    return *in_dtypes(unit), normal(2, 6) * np.float32([[1], [0]])


def cancellation():
    """large values cancel"""

    def variance(x):
        squares = tf.reduce_mean(x * x, -1)
        squared = tf.square(tf.reduce_mean(x, -1))
        return squares - squared  # at fault

    return *in_dtypes(variance), normal(8, 4) + 60


def stalled_total():
    """the drift adds up | 10"""

    def total(x):
        level = tf.ones_like(x) * 256
        for _ in tf.range(100):
            inflow = tf.sigmoid(x) * 0.24
            level += inflow  # at fault
        return level

    return *in_dtypes(total), np.zeros(4, "float32")


# A second model


def retrained():
    """has other weights for"""
    middle = layers.Dense(8, "tanh")  # at fault
    model = around(middle)
    other = keras.models.clone_model(model)
    other.set_weights([each + 0.05 * (n == 2) for n, each in enumerate(model.get_weights())])
    return model, other, normal(4, 6)


def dropout():
    """Only `a` draws random numbers"""
    layer = layers.Dropout(0.5)  # at fault
    model = around(layer)
    return graphlens.trace(model, normal(4, 6), training=True), model, normal(4, 6)


def dropout_in_b():
    """Only `b` draws random numbers"""
    layer = layers.Dropout(0.5)  # at fault
    model = around(layer)
    return model, graphlens.trace(model, normal(4, 6), training=True), normal(4, 6)


def recurrent_dropout():
    """Only `a` draws random numbers | 1"""
    gru = layers.GRU(8, recurrent_dropout=0.5)  # at fault
    model = keras.Sequential([keras.Input((3, 4)), gru])
    return graphlens.trace(model, normal(2, 3, 4), training=True), model, normal(2, 3, 4)


def lagging_statistics():
    """`a` uses moving statistics, which lag"""
    layer = layers.BatchNormalization()  # at fault
    model = around(layer)
    return model, graphlens.trace(model, normal(4, 6), training=True), normal(4, 6)


def other_setting():
    """alpha is 0.1 in `a`, 0.3 in `b`"""
    one = layers.LeakyReLU(0.1)  # at fault
    return one, layers.LeakyReLU(0.3), normal(4, 6)


def rounded_gate():
    """`b` also runs Round after it | 1"""
    lstm = layers.LSTM(4)  # at fault
    graph = graphlens.trace(keras.Sequential([keras.Input((5, 3)), lstm]), normal(2, 5, 3))
    # In step 0 the forget gate meets a state of zeros.
    gate = graph.find(type="Sigmoid", in_loop=True)[1]
    return graph, graphlens.edit(graph, after={gate: tf.round}), normal(2, 5, 3)


def other_threshold():
    """So `b` takes another branch"""

    def with_threshold(threshold):
        def gated(x):
            is_large = tf.reduce_sum(x) > threshold  # at fault
            return tf.tanh(tf.cond(is_large, lambda: 2 * x, lambda: x - 1))

        return gated

    return with_threshold(-100.0), with_threshold(100.0), normal(4)


def small_part():
    """a small part of their outputs differs"""

    def with_slope(slope):
        def detect(x):
            scores = tf.sigmoid(slope * x)  # at fault
            return tf.concat([x * 1e6, scores], 0)

        return detect

    return with_slope(1.0), with_slope(1.1), normal(4)


def large_change_after_a_tiny_one():
    """another constant: 2 in `a`, and 3 in `b`"""

    def with_constants(tiny, large):
        def scaled(x):
            x = tf.tanh(x * tiny)
            return x * large  # at fault

        return scaled

    return with_constants(1.0, 2.0), with_constants(1.001, 3.0), normal(4)


def harmless_epsilon_after_a_change():
    """another constant: 1 in `a`, and 1.2 in `b`"""

    def with_constants(gain, epsilon):
        def scaled(x):
            x = tf.exp(x * gain)  # at fault
            return tf.math.rsqrt(x + epsilon)

        return scaled

    return with_constants(1.0, 1e-5), with_constants(1.2, 1e-3), normal(4)


def overflow_in_one_row():
    """float16 overflows"""

    def rms_norm(x):
        squares = tf.square(x)  # at fault
        return x * tf.math.rsqrt(tf.reduce_mean(squares, -1, keepdims=True))

    x = normal(32, 16)
    x[3, 2] = 400
    return *in_dtypes(rms_norm), x


def change_under_a_mask():
    """another constant: 1 in `a`, and 2 in `b`"""

    def with_scale(scale):
        def attend(x):
            logits = x * scale  # at fault
            return tf.nn.softmax(tf.where(tf.range(8) < 2, logits, -1e30))

        return attend

    return with_scale(1.0), with_scale(2.0), normal(4, 8)


def lost_column():
    """which float16 rounds to 0"""

    def scaled(x):
        x = x * [1, 1e-4]
        return x * [1, 1e-4]  # at fault

    return *in_dtypes(scaled), normal(6, 2)


def other_op_in_a_small_part():
    """`a` runs Sigmoid where `b` runs Tanh"""

    def with_activation(activation):
        def detect(x):
            scores = activation(x)  # at fault
            return tf.concat([x * 1e6, scores], 1)

        return detect

    return with_activation(tf.sigmoid), with_activation(tf.tanh), normal(6, 2)


def other_padding():
    """padding is SAME in `a`, VALID in `b`"""

    def with_padding(padding):
        def pooled(x):
            x = tf.nn.max_pool2d(x, 3, 1, padding)  # at fault
            return tf.reduce_mean(tf.tanh(x), [1, 2])

        return pooled

    return with_padding("SAME"), with_padding("VALID"), normal(2, 5, 5, 2)


def swapped_gates():
    """goes on with another result of Split"""

    def with_order(first):
        def gated(x):
            parts = tf.split(x, 2, 1)  # at fault
            return tf.sigmoid(parts[first]) * tf.tanh(parts[1 - first])

        return gated

    return with_order(0), with_order(1), normal(3, 4)


def wrong_in_every_step():
    """1 in the graph, and 2 in the eager run | 1"""

    def weighted(rows):
        total, seen = tf.zeros(2), []
        for row in rows:
            seen.append(None)
            total += row / len(seen)  # at fault
        return total

    return weighted, "eager", np.float32([[1, 1], [1, 1], [90, 90]])


def dropout_under_xla():
    """XLA draws other random numbers"""

    def dropped(x):
        return tf.nn.dropout(x, 0.5, seed=1)  # at fault

    return dropped, "xla", normal(4, 8)


DIFFERENT = [
    *(stale_flag_in_a_method, recurrent_dropout),
    *(overflow_in_one_row, change_under_a_mask, lost_column, other_op_in_a_small_part),
    *(other_padding, swapped_gates, wrong_in_every_step, dropout_under_xla, dropout_in_b),
    *(frozen_direction, stale_flag, own_draws, rewritten_by_the_optimizer, saturated_probabilities),
    *(argmax_of_nan, index_out_of_range, refused_by_xla),
    *(overflow, lost_epsilon, cancellation, stalled_total),
    *(retrained, dropout, lagging_statistics, other_setting, rounded_gate, other_threshold),
    *(small_part, large_change_after_a_tiny_one, harmless_epsilon_after_a_change),
]

# Sound look-alikes


def attention():
    tokens = keras.Input((5,), dtype="int32")
    x = layers.Embedding(9, 8, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    return keras.Model(tokens, layers.Dense(1)(layers.GRU(4)(x)))


def attention_in_half():
    return *with_half(attention), np.int32([[1, 5, 3, 0, 0], [2, 3, 4, 5, 6]])


def attention_eagerly():
    return attention(), "eager", np.int32([[1, 5, 3, 0, 0], [2, 3, 4, 5, 6]])


def dense_in_bfloat16():
    return *with_half(lambda: around(layers.BatchNormalization()), "mixed_bfloat16"), normal(4, 6)


def mask_that_overflows_harmlessly():
    def masked(x):
        return ops.softmax(ops.where(x > -0.5, x, tf.cast(-1e9, x.dtype)))

    return *in_dtypes(masked), normal(8, 16)


def zero_but_for_rounding():
    def residual(x):
        return tf.reduce_mean(x - tf.reduce_mean(x))

    return residual, "xla", normal(5000)


def other_ops_for_the_same_loss():
    def loss(logits, labels):
        return keras.losses.binary_crossentropy(labels, tf.sigmoid(logits))

    return loss, "eager", normal(4, 3), np.float32(normal(4, 3) > 0)


def strings_tables_and_datasets():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0)

    def encode(words):
        numbers, total = table.lookup(tf.strings.lower(words)), 0
        for number in tf.data.Dataset.from_tensor_slices(numbers):
            total += number
        rows = tf.RaggedTensor.from_row_lengths(numbers, [1, 1])
        return {"total": total, "words": tf.strings.upper(words), "rows": rows}

    return encode, "eager", tf.constant(["A", "b"])


def class_that_is_never_likely():
    return *in_dtypes(lambda x: 2 * tf.nn.softmax(x)), normal(8, 3) - np.float32([40, 0, 0])


def change_that_is_cut_off():
    def with_gain(gain, dtype):
        def first_half(x):
            x = tf.cast(x, dtype)
            return tf.cast(tf.concat([tf.tanh(x), x * gain], 0)[:4], "float32")

        return first_half

    return with_gain(1, "float32"), with_gain(2, "float16"), normal(4)


ALIKE = [
    *(class_that_is_never_likely, change_that_is_cut_off),
    *(attention_in_half, attention_eagerly, dense_in_bfloat16, mask_that_overflows_harmlessly),
    *(zero_but_for_rounding, other_ops_for_the_same_loss, strings_tables_and_datasets),
]
