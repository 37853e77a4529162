"""Input pipelines, and other ops that hand their inputs to a function."""

import keras
import pytest
import tensorflow as tf

import graphlens
from tests.pictures import children, levels, main_diagram


def test_a_pipeline_is_drawn_stage_by_stage_without_its_data():
    def darken(image):
        return tf.sqrt(image)

    images = tf.data.Dataset.from_tensor_slices(tf.fill((9, 4), 0.125)).shuffle(7).map(darken)
    dataset = tf.data.Dataset.zip((images, tf.data.Dataset.range(9))).batch(3, drop_remainder=True)
    *stages, _ = children(main_diagram(dataset))
    assert [(each.label or each.title).removesuffix("Dataset") for each in stages] == [
        *("TensorSlice", "Shuffle", "Map", "Range", "Zip", "Batch"),
    ]
    assert stages[2].detail == "darken"
    assert stages[-1].notes == ("batch_size 3, drop_remainder", "float32[3, 4], int64[3]")
    (root,) = graphlens.trace(dataset).find(type="Sqrt")
    assert (root.path, root.source.text) == ("MapDataset > body > Sqrt", "return tf.sqrt(image)")
    assert not graphlens.trace(dataset).find(type="Const", dead=True)


def last_notes(dataset):
    *_, stage, _ = children(main_diagram(dataset))
    return stage.notes


def test_a_cache_names_its_file_only_if_the_path_is_a_literal(tmp_path):
    numbers = tf.data.Dataset.range(3)
    assert last_notes(numbers.cache()) == ("int64[]",)
    assert last_notes(numbers.cache("train.cache"))[0] == "caches to file 'train.cache'"
    one, other = (numbers.cache(str(tmp_path / name)) for name in "ab")
    assert last_notes(one)[0] == "caches to file <string>"
    assert graphlens.diff(one, other) and not graphlens.diff(one, one)


@pytest.mark.parametrize("form", [list, tuple, tf.TensorShape])
def test_a_sparse_batch_shows_its_row_shape(form):
    rows = tf.data.Dataset.from_tensors(tf.ones((2, 3)))
    assert last_notes(rows.sparse_batch(2, form([None, 6])))[0] == "batch_size 2, row_shape [?, 6]"


def test_labels_passed_to_a_model_get_a_clear_error():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    with pytest.raises(ValueError, match="takes 1 input by position, and got 2. Leave the labels"):
        graphlens.show(model, tf.ones((1, 2)), tf.ones(1))


SINE = tf.function(lambda x: tf.sin(x)).get_concrete_function(tf.TensorSpec([2]))
STEP = tf.function(lambda _, x: tf.sin(x)).get_concrete_function(
    tf.TensorSpec([], tf.int32), tf.TensorSpec([2])
)
BATCHING = {"num_batch_threads": 1, "max_batch_size": 2, "batch_timeout_micros": 1}
CALLS = {
    "RemoteCall": lambda x: {"target": "/cpu:0", "args": [x], "Tout": [x.dtype], "f": SINE},
    "For": lambda x: {"start": 0, "limit": 2, "delta": 1, "input": [x], "body": STEP},
    "MapDefun": lambda x: {
        **{"arguments": [x], "captured_inputs": [], "f": SINE},
        **{"output_types": [x.dtype], "output_shapes": [[]]},
    },
    "BatchFunction": lambda x: {
        **{"in_tensors": [x], "captured_tensors": [], "f": SINE, "Tout": [x.dtype], **BATCHING}
    },
}


@pytest.mark.parametrize("op_type", CALLS)
def test_the_inputs_of_an_op_reach_its_function(op_type):
    def call(signal):
        return getattr(tf.raw_ops, op_type)(**CALLS[op_type](signal))

    _, body = levels(call, tf.TensorSpec([2]))
    (sine,) = (row for row in body.rows if row.node and row.node.type == "Sin")
    assert sine.incoming[0].name == "signal"
