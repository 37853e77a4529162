"""The pictures of many Keras models, and of their training steps, agree with the models."""

import keras
import pytest
import tensorflow as tf

import graphlens
from tests.diagram.truth import checks, models

pytestmark = pytest.mark.slow


def check_model(model, optimizer="adam"):
    weights = list(model.weights)
    # Keras 3's Sequential keeps its symbolic tensors in a Functional model.
    wired = getattr(model, "_functional", model)
    forward = checks.Drawn(graphlens.trace(model))
    checks.check_drawing(forward)
    checks.check_ends(forward, "input", tf.nest.flatten(wired.input))
    checks.check_ends(forward, "output", tf.nest.flatten(wired.output))
    checks.check_layers(forward, model, weights)

    def batch_of(tensor):
        return tf.TensorSpec([2, *tensor.shape[1:]], tensor.dtype)

    x, y = (tf.nest.map_structure(batch_of, each) for each in (wired.input, wired.output))
    model.compile(optimizer, tf.nest.map_structure(lambda _: "mse", wired.output))
    model.optimizer.build(model.trainable_variables)
    step = checks.Drawn(graphlens.trace(model.train_step, (x, y)))
    checks.check_drawing(step)
    checks.check_layers(step, model, weights)
    checks.check_step(step, len(model.trainable_weights))
    if bodies := checks.loop_bodies(step):
        alone = graphlens.trace(lambda x: model(x, training=True), x)
        assert bodies == checks.loop_bodies(checks.Drawn(alone))


@pytest.mark.parametrize(
    "name",
    models.cases(
        models.LAYERS, ("Conv1D", "GRU", "MultiHeadAttention", "Normalization", "StringLookup")
    ),
)
def test_a_built_in_layer(name):
    check_model(models.around_layer(name))


@pytest.mark.parametrize(
    "name",
    models.cases(
        models.COMPOSED,
        (
            *("three_convolutions", "mixed_precision", "masked_lstm", "shared_tower"),
            *("nested_three_deep", "inputs_and_outputs_by_key", "tf_keras_shared_tower"),
        ),
    ),
)
def test_a_shared_nested_or_multi_input_model(name):
    check_model(models.COMPOSED[name]())


@pytest.mark.parametrize("name", models.cases(models.APPLICATIONS, ("VGG16",)))
def test_a_family_of_applications(name):
    check_model(models.application(name), "sgd")


OPTIMIZERS = {
    "weight_decay": lambda: keras.optimizers.AdamW(global_clipnorm=1.0),
    "moving_average": lambda: keras.optimizers.RMSprop(use_ema=True, ema_overwrite_frequency=2),
    "accumulation": lambda: keras.optimizers.SGD(momentum=0.9, gradient_accumulation_steps=2),
    "loss_scaling": lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam()),
    "schedule": lambda: keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 9)),
}


@pytest.mark.parametrize("name", models.cases(OPTIMIZERS, ("loss_scaling",)))
def test_an_optimizer(name):
    check_model(models.COMPOSED["three_convolutions"](), OPTIMIZERS[name]())
