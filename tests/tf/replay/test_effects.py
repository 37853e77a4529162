"""A tap, a gradient or a search leaves the user's state as it was, or is refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens

X = tf.constant([1.0, 2.0])


def run_each(function, *args):
    graph = graphlens.trace(function, *args)
    (op,) = graph.find(type="Neg")
    graphlens.tap_gradients(graph, op, *args)
    assert graphlens.find_nan(graph, *args) is None
    return graphlens.tap(graph, op, *args)[op.path]


def test_a_table_is_read_as_in_a_call_and_then_put_back():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    table.insert(["kept", "gone"], [5.0, 7.0])

    def count(x):
        table.remove(tf.constant(["gone"]))
        for _ in tf.range(2):
            table.insert("kept", table.lookup(tf.constant("kept")) + 1)
        return -(x * table.lookup(tf.constant("kept")))

    assert run_each(count, X).tolist() == [[-7, -14]]
    assert table.lookup(tf.constant(["kept", "gone"])).numpy().tolist() == [5, 7]


def test_writes_that_the_graph_never_reads_are_left_out(tmp_path):
    queue, calls = tf.queue.FIFOQueue(9, tf.float32), []
    writer = tf.summary.create_file_writer(str(tmp_path / "logs"))
    (events,) = (tmp_path / "logs").iterdir()
    size = events.stat().st_size

    def noisy(x):
        queue.enqueue(x)
        tf.numpy_function(calls.append, [x], [])
        tf.io.write_file(str(tmp_path / "written"), "text")
        tf.print(x, output_stream=f"file://{tmp_path / 'printed'}")
        with writer.as_default():
            tf.summary.write("x", x, step=0)
        return -x

    assert run_each(noisy, X).tolist() == [[-1, -2]]
    writer.flush()
    assert (int(queue.size()), calls, events.stat().st_size) == (0, [], size)
    assert [each.name for each in tmp_path.iterdir()] == ["logs"]


def test_what_cannot_be_undone_is_refused_with_the_way_round():
    numbers, queue, calls = iter(tf.data.Dataset.range(5, 9)), tf.queue.FIFOQueue(9, tf.float32), []
    queue.enqueue(X)
    shuffled = tf.data.Dataset.from_tensor_slices(X).shuffle(2, seed=0)
    for function, message in [
        (lambda x: -x * float(next(numbers)), r"an iterator.*next\(iter\(dataset\)\)"),
        (lambda x: -x * queue.dequeue(), "changes a queue"),
        (lambda x: -tf.py_function(calls.append, [x], tf.float32), "calls Python.*stateful=False"),
        (lambda x: -x * shuffled.reduce(0.0, tf.add), "reshuffles"),
    ]:
        graph = graphlens.trace(function, X)
        for run in (graphlens.tap, graphlens.tap_gradients):
            with pytest.raises(ValueError, match=message):
                run(graph, graph.find(type="Neg"), X)
        with pytest.raises(ValueError, match=message):
            graphlens.find_nan(graph, X)
    assert (int(next(numbers)), int(queue.size()), calls) == (5, 1, [])


def test_a_dataset_without_state_and_a_stateless_callback_are_run():
    dataset = tf.data.Dataset.from_tensor_slices(X)

    def total(x):
        factor = tf.numpy_function(np.sqrt, [4.0], tf.float32, stateful=False)
        return -(x * factor * next(iter(dataset)))

    assert run_each(total, X).tolist() == [[-2, -4]]


def test_a_seeded_random_op_keeps_its_sequence():
    def draw(x):
        return -(x * tf.random.uniform([2], seed=1))

    plain, tapped = tf.function(draw), tf.function(draw)
    plain(X), tapped(X)
    run_each(tapped, X)

    assert np.array_equal(plain(X), tapped(X))


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_tap_draws_the_numbers_that_xla_will(is_nested):
    dropout, generator = keras.layers.Dropout(0.5, seed=1), tf.random.Generator.from_seed(2)

    @tf.function(jit_compile=True)
    def noisy(x):
        for _ in tf.range(2):
            x = dropout(x, training=True)
        return tf.negative(x + generator.uniform([64]))

    function = tf.function(lambda x: noisy(x)) if is_nested else noisy
    x = tf.ones(64)
    graph = graphlens.trace(function, x)
    (op,) = graph.find(type="Neg")

    with pytest.warns(RuntimeWarning, match="without compilation"):
        (tapped,) = graphlens.tap(graph, op, x)[op.path]
    np.testing.assert_allclose(tapped, function(x), rtol=1e-6)
