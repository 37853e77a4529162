import json

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers
from tensorflow.lite.python import schema_py_generated as schema

import graphlens
from graphlens import cli
from graphlens.errors import InputError
from graphlens.ir.graph import resolved_graph_of


def converter_of(function, spec):
    concrete = tf.function(function).get_concrete_function(spec)
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete])


def written(path, data):
    path.write_bytes(data)
    return graphlens.load(path)


def node_of(graph, op_type):
    [node] = [each for each in resolved_graph_of(graph).program.main.nodes if each.type == op_type]
    return node


@pytest.fixture(scope="module")
def product():
    return converter_of(lambda x: x * 2.0, tf.TensorSpec([3])).convert()


def changed(data, path, change):
    """`change` takes the model, its one op and its one constant."""
    model = schema.ModelT.InitFromPackedBuf(data)
    [op] = model.subgraphs[0].operators
    change(model, op, model.subgraphs[0].tensors[op.inputs[1]])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return written(path, builder.Output())


def table(kind, **fields):
    made = kind()
    vars(made).update(fields)
    return made


def test_constants_that_follow_the_flatbuffer_are_read(tmp_path):
    graphs = []
    for factor in (2.0, 3.0):
        converter = converter_of(lambda x, factor=factor: x * factor, tf.TensorSpec([3]))
        converter._experimental_use_buffer_offset = True
        data = converter.convert()
        graphs.append(written(tmp_path / "m", data))
    buffers = schema.ModelT.InitFromPackedBuf(data).buffers
    assert graphlens.diff(*graphs).summary == "Same graph, only the constant differs: 2 -> 3."
    with pytest.raises(InputError, match="cut short"):
        written(tmp_path / "m", data[: min(each.offset for each in buffers if each.offset > 1)])


def test_an_unknown_rank_is_not_a_scalar(tmp_path):
    for shape, text in ((None, "float32[…]"), ([], "float32[]")):
        data = converter_of(tf.sin, tf.TensorSpec(shape)).convert()
        assert str(node_of(written(tmp_path / "m", data), "SIN").output(0)) == text


def test_a_quantised_constant_has_its_real_value(tmp_path):
    converter = converter_of(lambda x: x * 0.5, tf.TensorSpec([3]))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[np.float32([-1, 0, 1])]]
    graph = written(tmp_path / "m", converter.convert())
    assert node_of(graph, "Const").constant.value == pytest.approx(0.5)
    assert node_of(graph, "MUL").attribute("scale") == pytest.approx(1 / 255)


def test_flex_ops_are_listed_and_have_their_attributes(tmp_path, capsys):
    converter = converter_of(lambda x: tf.linalg.inv(x, adjoint=True), tf.TensorSpec([3, 3]))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.SELECT_TF_OPS]
    node = node_of(written(tmp_path / "m", converter.convert()), "FlexMatrixInverse")
    assert (node.attribute("adjoint"), node.attribute("T")) == (True, "float32")
    capsys.readouterr()
    assert cli.main(["info", str(tmp_path / "m"), "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["contents"]["Flex ops"]
    assert listed["FlexMatrixInverse"] == "1 op; needs the Flex delegate"


def test_a_custom_op_has_its_options(product, tmp_path):
    def custom(options):
        def change(model, op, _):
            code = schema.BuiltinOperator.CUSTOM
            model.operatorCodes = [table(schema.OperatorCodeT, builtinCode=code, customCode="Mine")]
            op.customOptions = list(options)

        return changed(product, tmp_path / "m", change)

    assert node_of(custom(flexbuffers.Dumps({"boxes": 10})), "Mine").attribute("boxes") == 10
    assert graphlens.diff(custom(b"raw 1"), custom(b"raw 2")).changed


def quantised(scale, zero):
    return table(schema.QuantizationParametersT, scale=[scale], zeroPoint=[zero])


@pytest.mark.parametrize(
    ("data", "fields", "text"),
    [
        (b"\1\0\0\0\x0c\0\0\0\x0e\0\0\0hi", {"type": schema.TensorType.STRING}, '"hi"'),
        pytest.param(
            b"\xc0\x3f",
            {"type": 18},
            "1.5",
            marks=pytest.mark.skipif(
                not hasattr(schema.TensorType, "BFLOAT16"), reason="No bfloat16 yet."
            ),
        ),
        (bytes(12), {"shape": [3]}, "zeros"),
        (bytes(12), {"shape": [3], "isVariable": True}, "None"),
        (bytes(12), {"shape": [9], "sparsity": schema.SparsityParametersT()}, "None"),
        (bytes(3), {"shape": [3], "type": 9, "quantization": quantised(0.5, -128)}, "None"),
        (bytes(1), {"type": 9, "quantization": quantised(0.5, -128)}, "64"),
        (b"", {"shape": [0], "type": schema.TensorType.INT32}, "[]"),
    ],
)
def test_a_constant_is_read_as_its_fields_say(data, fields, text, product, tmp_path):
    def change(model, _, tensor):
        model.buffers[tensor.buffer].data = list(data)
        vars(tensor).update(fields)

    assert str(node_of(changed(product, tmp_path / "m", change), "Const").constant) == text


def test_options_have_the_names_of_their_enumeration(tmp_path):
    data = converter_of(lambda x: tf.pad(x, [[1, 1]], "SYMMETRIC"), tf.TensorSpec([3])).convert()
    assert node_of(written(tmp_path / "m", data), "MIRROR_PAD").attribute("mode") == "SYMMETRIC"
