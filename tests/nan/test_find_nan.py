import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens


def find(function, *args):
    return graphlens.find_nan(graphlens.trace(function, *args), *args)


def line_of(finding):
    with open(finding.file) as file:
        return file.readlines()[finding.line - 1].strip()


def training(loss_of, weight):
    def step(*args):
        with tf.GradientTape() as tape:
            loss = loss_of(weight, *args)
        weight.assign_sub(0.1 * tape.gradient(loss, weight))
        return loss

    return step


def test_a_nan_that_where_drops_does_not_hide_the_one_in_the_output():
    def both(x):
        safe = tf.where(x > 0, tf.sqrt(x), 0.0)
        bad = tf.acos(safe + 2)
        return bad

    def harmless(x):
        return tf.where(x > 0, tf.sqrt(x), 0.0), tf.where(x > 0, x, -np.inf)

    x = tf.constant([-1.0, 1.0])
    found = find(both, x)

    assert (found.kind, line_of(found)) == ("non_finite", "bad = tf.acos(safe + 2)")
    assert found.message == "The op `bad = Acos` made a NaN. It propagated to the output."
    assert find(harmless, x) is None


def test_a_dropped_nan_that_comes_back_through_the_gradient_is_explained():
    def loss(weight):
        roots = weight**0.5
        return tf.reduce_sum(tf.where(weight > 0, roots, 0.0))

    found = find(training(loss, tf.Variable([-1.0, 1.0], name="w")))

    assert line_of(found) == "roots = weight**0.5"
    assert found.message.endswith("It propagated to `w`.")
    assert "the gradient still passes through it" in found.fix


def test_an_inf_is_blamed_for_the_nan_that_it_became():
    def entropy(p):
        logs = tf.math.log(p)
        return tf.reduce_sum(p * logs)

    found = find(entropy, tf.constant([0.0, 1.0]))

    assert line_of(found) == "logs = tf.math.log(p)"
    assert [each.text for each in found.related] == ["return tf.reduce_sum(p * logs)"]


def in_a_loop(weight, xs):
    total = tf.sqrt(weight)
    for x in xs:
        total += tf.sqrt(weight * 4)
        total += tf.sqrt(weight * x)
    return total


def unrolled(weight, xs):
    total = tf.sqrt(weight)
    for x in tf.unstack(xs):
        total += tf.sqrt(weight * x)
    return total


def in_a_branch_of_a_call(weight, xs):
    @tf.function
    def add(total, x):
        if x < 5:
            total += tf.sqrt(weight * x)
        return total

    total = weight * 1
    for x in xs:
        total = add(total, x)
    return total


@pytest.mark.slow
@pytest.mark.parametrize("loss", [in_a_loop, unrolled, in_a_branch_of_a_call])
def test_a_gradient_is_blamed_on_its_forward_line_and_step(loss):
    xs = tf.constant([1.0, 1, 0, 1, 1, 1, 1, 1, 1, 1])

    found = find(training(loss, tf.Variable(1.0)), xs)

    assert line_of(found) == "total += tf.sqrt(weight * x)"
    assert found.message.startswith("The gradient of `Sqrt` at step 2 made an Inf.")


def test_a_loss_that_is_not_returned_is_still_looked_at():
    inner = training(lambda weight, x: weight / x, tf.Variable(1.0, name="w"))

    found = find(lambda x: [inner(x)][:0], tf.constant(0.0))

    assert found.message == "The op `RealDiv` made an Inf. It propagated to the loss and `w`."


@pytest.mark.slow
@pytest.mark.parametrize("unroll", [False, True])
def test_a_layer_that_goes_backwards_is_named_with_the_step_in_the_sequence(unroll):
    layer = keras.layers.LSTM(4, go_backwards=True, unroll=unroll, name="back")
    model = keras.Sequential([keras.Input((10, 3)), layer], name="net")
    x = np.ones((2, 10, 3), "float32")
    x[1, 2, 0] = np.nan

    found = find(model, x)

    assert "data already held a NaN, in `inputs` at [1, 2, 0]" in found.message
    assert "in `net/back" in found.message
    assert "at step 2 (the loop runs from the last step)" in found.message


@pytest.mark.slow
def test_a_weight_that_holds_a_nan_is_named_and_the_op_that_reads_it_is_not_dead():
    model = keras.Sequential([keras.Input((5, 3)), keras.layers.LSTM(4, name="lstm")], name="net")
    kernel = model.layers[0].cell.recurrent_kernel
    kernel.assign(kernel * np.nan)

    found = find(model, np.ones((2, 5, 3), "float32"))

    assert found.message.startswith(f"The weight `{kernel.path}` already held a NaN.")


def test_a_metric_that_is_nan_is_harmless_and_an_update_that_overflows_is_not():
    weight, ratio = tf.Variable(3e38, name="w"), tf.Variable(0.0, trainable=False)

    def step(rate):
        with tf.GradientTape() as tape:
            loss = -weight
        weight.assign_sub(rate * tape.gradient(loss, weight))
        return loss, ratio.assign((loss - loss) / (rate - rate))

    assert find(step, tf.constant(1.0)) is None
    assert "`AssignSubVariableOp` made an Inf" in find(step, tf.constant(3e38)).message


@pytest.mark.slow
@pytest.mark.parametrize("step", [0, 4_321, 4_999])
def test_a_nan_is_placed_among_thousands_of_steps_that_each_hold_a_harmless_inf(step):
    scale = tf.Variable([1.0, 1.0])

    def run(frames):
        total = tf.zeros(2)
        for frame in frames:
            weights = tf.nn.softmax(tf.where([True, False], frame, -np.inf))
            total += tf.sqrt(frame) * weights * scale
        return total

    frames = np.ones((5_000, 2), "float32")
    assert find(run, tf.constant(frames)) is None
    frames[step, 1] = -1
    found = find(run, tf.constant(frames))
    assert "Sqrt" in found.message and f"at step {step} made" in found.message


@pytest.mark.slow
def test_a_nan_that_a_loop_writes_to_a_weight_is_followed_in_later_steps():
    weight = tf.Variable(1.0, name="w")

    def run(count):
        total = 0.0
        for _ in tf.range(count):
            total += weight * 2
            weight.assign(tf.math.log(weight))
        return total

    assert find(run, tf.constant(1)) is None
    assert "Log" in find(run, tf.constant(4)).message
    weight.assign(np.nan)
    assert (
        "`w`" in find(lambda n: tf.map_fn(lambda x: x * weight, tf.ones(n)), tf.constant(3)).message
    )
