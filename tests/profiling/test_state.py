"""A profile leaves the user's state as it was, or is refused before anything has run."""

import pytest
import tensorflow as tf

import graphlens


def test_an_iterator_a_queue_and_a_python_callback_are_refused_untouched():
    iterator, calls = iter(tf.data.Dataset.range(100)), []
    queue = tf.queue.FIFOQueue(10, tf.int32, shapes=[()])
    queue.enqueue_many([[1, 2, 3]])

    def count(x):
        return tf.numpy_function(lambda x: calls.append(1) or x, [x], x.dtype)

    for function, args, advice in (
        (lambda source: next(source), [iterator], "Take one batch"),
        (lambda: next(iterator), [], "Take one batch"),
        (lambda: queue.dequeue(), [], "Take one batch"),
        (count, [tf.ones(1)], "stateful=False"),
    ):
        with pytest.raises(ValueError, match=advice):
            graphlens.profile(function, *args)

    assert (next(iterator), queue.size(), calls) == (0, 3, [])


def test_tables_files_and_summaries_stay_as_they_were(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    writer = tf.summary.create_file_writer(str(tmp_path / "logs"))
    writer.flush()
    before = {path: path.read_bytes() for path in tmp_path.glob("logs/*")}

    def step(key):
        table.insert(key, table.lookup(key) + 1)
        tf.io.write_file(str(tmp_path / "out.txt"), "text")
        with writer.as_default():
            tf.summary.write("count", table.size(), step=0)
        return table.lookup(key)

    profile = graphlens.profile(step, tf.constant([1], tf.int64))

    writer.flush()
    assert table.size() == 0 and "left out" in repr(profile)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.slow
def test_random_numbers_go_on_as_if_there_had_been_no_profile():
    def random_numbers(is_profiled):
        generator = tf.random.Generator.from_seed(1)
        inner = tf.function(lambda: tf.random.uniform([], seed=2))

        @tf.function
        def step(x):
            for _ in tf.range(2):
                x += tf.random.normal([], seed=3)
            return x, inner(), generator.normal([]), tf.random.uniform([], seed=4)

        step(tf.zeros([]))
        if is_profiled:
            graphlens.profile(step, tf.zeros([]))
        return list(map(float, step(tf.zeros([]))))

    assert random_numbers(is_profiled=True) == random_numbers(is_profiled=False)
