import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework import types_pb2

from graphlens.graphdef import elements
from graphlens.graphdef.attributes import dtype_name

DTYPES = "bool bfloat16 float16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8"


def test_dtypes_have_tensorflows_names():
    for number in filter(None, types_pb2.DataType.values()):
        assert dtype_name(number) == tf.as_dtype(number).base_dtype.name


@pytest.mark.parametrize("name", [*DTYPES.split(), "uint16", "uint32", "uint64", "string"])
def test_elements_are_those_that_tensorflow_reads(name):
    dtype = tf.as_dtype(name)
    values = np.arange(6).astype("S" if name == "string" else dtype.as_numpy_dtype)
    tensors = [tf.make_tensor_proto(each, dtype) for each in (values.reshape(2, 3), values[3])]
    tensors.append(tf.make_tensor_proto(values[1:2], dtype, [2, 2]))
    tensors.append(type(tensors[0])(dtype=tensors[0].dtype, tensor_shape=tensors[0].tensor_shape))
    for tensor in tensors[: 3 if name == "string" else 4]:
        sizes = [dim.size for dim in tensor.tensor_shape.dim]
        found = elements.of_proto(tensor, name, sizes)
        assert repr(found) == repr(tf.make_ndarray(tensor).tolist())
