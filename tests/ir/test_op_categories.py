import pytest

from graphlens.graphdef.names import tensor_name
from graphlens.ir import op_categories
from graphlens.ir.order import in_order


@pytest.mark.parametrize(
    ("lite", "own"),
    [
        ("LESS_EQUAL", "LessEqual"),
        ("LOGISTIC", "Sigmoid"),
        ("READ_VARIABLE", "ReadVariableOp"),
        ("CONCATENATION", "ConcatV2"),
        ("SELECT_V2", "SelectV2"),
        ("WHILE", "StatelessWhile"),
        ("ADD", "AddV2"),
    ],
)
def test_a_tflite_op_is_in_the_families_of_its_tensorflow_twin(lite, own):
    def traits(op_type):
        tables = [
            each
            for each in vars(op_categories).values()
            if isinstance(each, op_categories.OpPattern)
        ]
        readers = op_categories.category_of, op_categories.operator_of, op_categories.body_kind
        return [op_type in each for each in tables] + [read(op_type) for read in readers]

    assert traits(lite) == traits(own)


def test_each_form_of_a_tensors_name():
    names = ["a/b", "a/b:2", "^a/b", "a/b:output:1", "a:b"]
    assert [tuple(tensor_name(name)) for name in names] == [
        ("a/b", 0, "", False),
        ("a/b", 2, "", False),
        ("a/b", 0, "", True),
        ("a/b", 1, "output", False),
        ("a:b", 0, "", False),
    ]


def test_the_order_puts_producers_first_and_passes_a_cycle():
    assert in_order(range(4), [[2], [], [3], []].__getitem__) == [3, 2, 0, 1]
    assert sorted(in_order(range(3), [[1], [2], [0]].__getitem__)) == [0, 1, 2]
