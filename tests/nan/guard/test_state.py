"""The guard changes nothing, whatever a step touches, and still reports a bad one."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf

from tests.nan.guard.test_guard import guarded


def table(_):
    counts = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 1.0)
    key = tf.constant(0, tf.int64)

    def scale():
        counts.insert(key, counts.lookup(key) * 1.5)
        return counts.lookup(key)

    return scale


def queue(_):
    numbers = tf.queue.FIFOQueue(99, tf.float32, shapes=[()])
    numbers.enqueue_many([tf.range(1.0, 50)])
    return numbers.dequeue


def callback(_):
    numbers = iter(np.arange(1, 50, dtype="float32"))
    return lambda: tf.reshape(tf.numpy_function(lambda: next(numbers), [], tf.float32), ())


def iterator_and_seeded_op(_):
    numbers = iter(tf.data.Dataset.range(1, 50, output_type=tf.float32))
    return lambda: next(numbers) * tf.random.uniform((), 1, 2, seed=1)


def reshuffled_dataset(_):
    numbers = tf.data.Dataset.range(1, 50, output_type=tf.float32).shuffle(50, seed=1)
    return lambda: next(iter(numbers))


def file(folder):
    path = str(folder / "count")
    tf.io.write_file(path, "1")

    def scale():
        text = tf.io.read_file(path)
        tf.io.write_file(path, text + "1")
        return tf.cast(tf.strings.length(text), tf.float32)

    return scale


def train(state, folder, guard):
    """The guard watches only the middle calls. Its batch 2 has an infinite loss."""
    tf.random.set_seed(0)
    weight, scale = tf.Variable(1.0, name="w"), state(folder)

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.sin(weight * scale()) + tf.math.log(x)
        weight.assign_sub(0.1 * tape.gradient(loss, weight))
        return loss, (x - x) / (x - x)

    step(tf.constant(1.0))
    with guard as caught:
        losses = [step(tf.constant(x))[0].numpy() for x in (1.0, 2.0, 0.0, 3.0)]
    step(tf.constant(1.0))
    tf.random.set_seed(None)
    return [*losses, weight.numpy()], caught


@pytest.mark.parametrize(
    "state", [table, queue, callback, iterator_and_seeded_op, reshuffled_dataset, file]
)
def test_training_ends_with_the_same_bits_and_the_bad_batch_is_named(state, tmp_path):
    plain, _ = train(state, tmp_path, contextlib.nullcontext())
    watched, caught = train(state, tmp_path, guarded())

    assert watched == plain
    (message,) = [each.finding.message for each in caught]
    assert message.startswith("In batch 2 of `step`") and "the loss" in message
    assert ("`Log`" if state is iterator_and_seeded_op else "did not replay") in message


def test_the_end_of_an_iterator_and_its_errors_reach_the_caller():
    weight = tf.Variable(1.0)
    dataset = tf.data.Dataset.from_tensor_slices([1.0, np.inf, 2.0, 3.0])
    numbers = iter(dataset.map(lambda x: tf.debugging.check_numerics(x, "my check")))

    @tf.function
    def step(source):
        return weight.assign_add(next(source))

    with guarded():
        step(numbers)
        with pytest.raises(tf.errors.InvalidArgumentError, match="my check"):
            step(numbers)
        assert next(numbers) == 2
        assert step(numbers) == 5
        with pytest.raises(tf.errors.OutOfRangeError):
            step(numbers)
