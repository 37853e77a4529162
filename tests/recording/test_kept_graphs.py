"""A copied graph stays right when equal code runs elsewhere, or when its variables are gone."""

import gc
import runpy

import pytest
import tensorflow as tf

import graphlens
from graphlens.tf_internal.graphs import output_types

SCRIPT = """import numpy as np
import tensorflow as tf
table = np.ones((3000, 1000), "float32")

@tf.function
def scale(x):
    return x * table

scale(tf.ones(1000))
"""


def test_equal_code_in_other_files_keeps_its_own_lines_and_patch(tmp_path):
    recordings = {}
    for path in (tmp_path / f"{name}.py" for name in ("first", "second", "third")):
        path.write_text(SCRIPT)
        with graphlens.watch() as recordings[str(path)]:
            runpy.run_path(str(path))

    for file, recording in recordings.items():
        (finding,) = recording.findings
        assert (finding.kind, finding.file, finding.line) == ("large_constant", file, 7)
        assert "table_tensor" in finding.patch
        (product,) = graphlens.trace(recording).find(type="Mul")
        assert (product.source.file, product.source.line) == (file, 7)


def test_a_trace_is_shown_after_its_variables_are_deleted(tmp_path):
    def traced():
        weight = tf.Variable(tf.ones(3), name="weight")
        return tf.function(lambda x: x * weight).get_concrete_function(tf.ones(3))

    concrete = traced()
    gc.collect()
    with pytest.raises(AssertionError, match="deleted"):
        assert concrete.variables

    graph = graphlens.trace(concrete)
    assert len(graph.find(type="Mul")) == 1
    assert "weight" in graphlens.show(graph).save(tmp_path / "picture.svg").read_text()


@pytest.mark.parametrize("shape", [None, (), (None, 2)])
def test_an_ops_types_are_the_same_before_and_after_tensorflow_has_made_the_shape(shape):
    with tf.Graph().as_default():
        tensor = tf.raw_ops.Placeholder(dtype=tf.int8, shape=shape)
    before = output_types(tensor.op)
    assert tensor.shape == shape
    assert before == output_types(tensor.op) == ((tf.int8.as_datatype_enum, shape),)
