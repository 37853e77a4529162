"""Builds models of a realistic size and style. Each gives what to show, and its inputs."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

TOKENS = np.ones((2, 12), "int32")


def resnet50():
    """178 layers side by side: its stages and blocks are only in the names and the wiring."""
    return (keras.applications.ResNet50(weights=None),)


def functional_transformer():
    """Six identical blocks with Keras's own layer names, so only the wiring separates them."""
    tokens = keras.Input((12,), dtype="int32")
    x = layers.Embedding(100, 32)(tokens)
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 16)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(100, name="logits")(x)), TOKENS


class Block(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.query, self.entry, self.output_layer = (layers.Dense(32) for _ in range(3))
        self.norm = layers.LayerNormalization()

    def call(self, x, past):
        seen = tf.concat([past[:, 1:], self.entry(x)], axis=1)
        weights = tf.nn.softmax(tf.matmul(self.query(x), seen, transpose_b=True))
        return self.norm(x + self.output_layer(weights @ seen)), seen


def generate():
    """A decoding loop over six subclassed blocks, with their caches in a dict."""
    embed, head = layers.Embedding(100, 32), layers.Dense(100)
    blocks = {f"block_{n}": Block(name=f"block_{n}") for n in range(6)}

    def step(token, cache):
        x, updated = embed(token), {}
        for name, block in blocks.items():
            x, updated[name] = block(x, cache[name])
        return tf.argmax(head(x), -1, tf.int32), updated

    @tf.function
    def generate(token):
        cache = {name: tf.zeros((2, 8, 32)) for name in blocks}
        text = tf.TensorArray(tf.int32, 8)
        for position in tf.range(8):
            token, cache = step(token, cache)
            text = text.write(position, token)
        return text.stack()

    step(TOKENS[:, :1], {name: tf.zeros((2, 8, 32)) for name in blocks})
    return generate, TOKENS[:, :1]


def bilstm_train_step():
    """Four loops, their four gradient loops, a loss, Adam and a metric."""
    model = keras.Sequential(
        [
            keras.Input((12,), dtype="int32"),
            layers.Embedding(100, 16),
            layers.Bidirectional(layers.LSTM(16, return_sequences=True)),
            layers.Bidirectional(layers.LSTM(16)),
            layers.Dense(1, "sigmoid"),
        ]
    )
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    batch = (tf.constant(TOKENS), tf.ones((2, 1)))
    model.train_on_batch(*batch)
    return model.train_step, batch


def dense_stack_train_step():
    """No loop at all: eight identical pairs of layers, each with weights of its own."""
    pairs = [layer for _ in range(8) for layer in (layers.Dense(8), layers.BatchNormalization())]
    model = keras.Sequential([keras.Input((8,)), *pairs])
    model.compile("adam", "mse")
    batch = (tf.ones((4, 8)), tf.ones((4, 8)))
    model.train_on_batch(*batch)
    return model.train_step, batch


def autoencoder_step():
    """A custom step that returns nothing, so its loss reaches no output."""
    encoder = keras.Sequential([keras.Input((16,)), layers.Dense(8, "relu"), layers.Dense(4)])
    decoder = keras.Sequential([keras.Input((2,)), layers.Dense(8, "relu"), layers.Dense(16)])
    weights = encoder.trainable_variables + decoder.trainable_variables
    optimizer = keras.optimizers.Adam()
    optimizer.build(weights)

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            mean, log_variance = tf.split(encoder(x), 2, axis=1)
            z = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
            divergence = tf.reduce_mean(mean**2 + tf.exp(log_variance) - log_variance)
            loss = tf.reduce_mean((decoder(z) - x) ** 2) + divergence
        optimizer.apply(tape.gradient(loss, weights), weights)

    return step, tf.ones((4, 16))


ALL = [
    resnet50,
    functional_transformer,
    generate,
    bilstm_train_step,
    dense_stack_train_step,
    autoencoder_step,
]


def u_net():
    """Its shortcuts leave no place that all data passes through."""
    image = x = keras.Input((32, 32, 3))
    shortcuts = []
    for filters in (4, 8, 16):
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same")(x)
        shortcuts.append(x)
        x = layers.MaxPooling2D()(x)
    for _ in range(2):
        x = layers.Conv2D(32, 3, padding="same")(x)
    for shortcut in reversed(shortcuts):
        x = layers.Concatenate()([layers.UpSampling2D()(x), shortcut])
        for _ in range(2):
            x = layers.Conv2D(shortcut.shape[-1], 3, padding="same")(x)
    return (keras.Model(image, x),)


def encoder_decoder():
    """Every decoder block reads the encoder's output."""
    source, target = (keras.Input((6, 8), name=name) for name in ("source", "target"))

    def attend(x, memory):
        attended = layers.MultiHeadAttention(2, 4)(x, memory)
        return layers.LayerNormalization()(layers.Add()([x, attended]))

    memory, x = source, target
    for _ in range(4):
        memory = layers.Dense(8)(attend(memory, memory))
    for _ in range(3):
        x = layers.Dense(8)(attend(attend(x, x), memory))
    return (keras.Model([source, target], layers.Dense(5, name="logits")(x)),)


def gan_step():
    """Two models, two tapes and two optimizers."""
    generator = keras.Sequential([keras.Input((2,)), layers.Dense(8), layers.Dense(4)])
    critic = keras.Sequential([keras.Input((4,)), layers.Dense(8), layers.Dense(1)])
    for_generator, for_critic = keras.optimizers.Adam(), keras.optimizers.SGD()
    for_generator.build(generator.weights)
    for_critic.build(critic.weights)

    @tf.function
    def step(real):
        noise = tf.random.normal([3, 2])
        with tf.GradientTape(persistent=True) as tape:
            fooled = tf.reduce_mean(critic(generator(noise)))
            critic_loss = fooled - tf.reduce_mean(critic(real))
            generator_loss = -fooled
        generator_gradients = tape.gradient(generator_loss, generator.weights)
        critic_gradients = tape.gradient(critic_loss, critic.weights)
        for_generator.apply(generator_gradients, generator.weights)
        for_critic.apply(critic_gradients, critic.weights)

    return step, tf.ones((3, 4))
