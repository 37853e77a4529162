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


@pytest.mark.slow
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
    queue = tf.queue.FIFOQueue(9, tf.float32)
    writer = tf.summary.create_file_writer(str(tmp_path / "logs"))
    (events,) = (tmp_path / "logs").iterdir()
    size = events.stat().st_size

    def noisy(x):
        queue.enqueue(x)
        tf.io.write_file(str(tmp_path / "written"), "text")
        tf.print(x, output_stream=f"file://{tmp_path / 'printed'}")
        with writer.as_default():
            tf.summary.write("x", x, step=0)
        return -x

    assert run_each(noisy, X).tolist() == [[-1, -2]]
    writer.flush()
    assert (int(queue.size()), events.stat().st_size) == (0, size)
    assert [each.name for each in tmp_path.iterdir()] == ["logs"]


def test_what_cannot_be_undone_is_refused_with_advice():
    numbers, queue = iter(tf.data.Dataset.range(5, 9)), tf.queue.FIFOQueue(9, tf.float32)
    queue.enqueue(X)
    shuffled = tf.data.Dataset.from_tensor_slices(X).shuffle(2, seed=0)
    for function, message in [
        (lambda x: -x * float(next(numbers)), r"an iterator.*next\(iter\(dataset\)\)"),
        (lambda x: -x * queue.dequeue(), "changes a queue"),
        (lambda x: -x * shuffled.reduce(0.0, tf.add), "reshuffles"),
    ]:
        graph = graphlens.trace(function, X)
        for run in (graphlens.tap, graphlens.tap_gradients):
            with pytest.raises(ValueError, match=message):
                run(graph, graph.find(type="Neg"), X)
        with pytest.raises(ValueError, match=message):
            graphlens.find_nan(graph, X)
    assert (int(next(numbers)), int(queue.size())) == (5, 1)


@pytest.mark.slow
def test_a_dataset_without_state_and_a_stateless_callback_are_run():
    dataset = tf.data.Dataset.from_tensor_slices(X)

    def total(x):
        factor = tf.numpy_function(np.sqrt, [4.0], tf.float32, stateful=False)
        return -(x * factor * next(iter(dataset)))

    assert run_each(total, X).tolist() == [[-2, -4]]


@pytest.mark.slow
def test_each_run_calls_python_as_one_call_does_and_a_profile_never():
    calls = []

    def logged(x):
        for step in tf.range(2):
            tf.numpy_function(lambda step: calls.append(int(step)), [step], [])
        return -x

    assert run_each(logged, X).tolist() == [[-1, -2]]
    graphlens.profile(tf.function(logged), X)
    assert calls == [0, 1] * 3


def _largest(y):
    return tf.reduce_max(y, -1)


@pytest.mark.parametrize(
    ("head", "target", "name"),
    [
        (tf.sin, tf.identity, "the sum"),
        (tf.nn.softmax, lambda y: tf.math.log(_largest(y)), "the log-probability"),
        (tf.function(tf.nn.softmax), lambda y: tf.math.log(_largest(y)), "the log-probability"),
        (lambda z: z - tf.reduce_mean(z), _largest, "the largest value"),
    ],
)
@pytest.mark.slow
def test_a_gradient_passes_through_a_callback_that_is_called_once(head, target, name):
    calls = []

    def square(x):
        calls.append(1)
        return x * x

    def model(x):
        return head(tf.exp(tf.ensure_shape(tf.py_function(square, [-x], tf.float32), [2]) / 4))

    graph = graphlens.trace(model, X)
    before, after = *graph.find(type="Neg"), *graph.find(type="Exp")
    gradients = graphlens.tap_gradients(graph, [before, after], X)

    with tf.GradientTape() as tape:
        tape.watch(negated := -X)
        raised = tf.exp(negated**2 / 4)
        value = target(head(raised))
    for op, wanted in zip((before, after), tape.gradient(value, [negated, raised]), strict=True):
        np.testing.assert_allclose(gradients[op.path][0], wanted, rtol=1e-5)
    assert gradients.target.startswith(name)
    assert calls == [1]


@pytest.mark.slow
def test_a_seeded_random_op_keeps_its_sequence():
    def add_noise(x):
        return -(x * tf.random.uniform([2], seed=1))

    plain, tapped = tf.function(add_noise), tf.function(add_noise)
    plain(X), tapped(X)
    run_each(tapped, X)

    assert np.array_equal(plain(X), tapped(X))


@pytest.mark.slow
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_tap_gets_the_same_random_numbers_as_xla(is_nested):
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


def test_an_edit_of_a_variable_argument_leaves_the_default_graph_alone():
    def add(totals, x):
        return totals["sum"].assign_add(-x)

    totals = {"sum": tf.Variable(X)}
    graph = graphlens.trace(add, totals, X)
    before = tf.compat.v1.get_default_graph().get_operations()
    edited = graphlens.edit(graph, after={graph.find(type="Neg")[0]: tf.square})

    assert edited(totals, X).numpy().tolist() == totals["sum"].numpy().tolist() == [2, 6]
    assert tf.compat.v1.get_default_graph().get_operations() == before
    assert not edited.variables
