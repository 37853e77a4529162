import pytest

from graphlens.graphdef.names import tensor_name
from graphlens.ir import op_categories
from graphlens.ir.order import dependency_order, shortest_paths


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
def test_a_tflite_op_is_in_the_same_categories_as_its_tensorflow_op(lite, own):
    def traits(op_type):
        tables = [
            each
            for each in vars(op_categories).values()
            if isinstance(each, op_categories.OpPattern)
        ]
        readers = op_categories.category_of, op_categories.operator_of, op_categories.body_kind
        return [op_type in each for each in tables] + [read(op_type) for read in readers]

    assert traits(lite) == traits(own)


def test_every_form_of_a_tensor_name_is_parsed():
    names = ["a/b", "a/b:2", "^a/b", "a/b:output:1", "a:b"]
    assert [tuple(tensor_name(name)) for name in names] == [
        ("a/b", 0, "", False),
        ("a/b", 2, "", False),
        ("a/b", 0, "", True),
        ("a/b", 1, "output", False),
        ("a:b", 0, "", False),
    ]


def test_each_object_is_found_once_by_its_shortest_path():
    children = {0: [("a", 1), ("b", 2)], 1: [("c", 2), ("d", 3)], 2: [("back", 0)], 3: []}
    found = shortest_paths(0, children.get, key=int)
    assert found == [((), 0), (("a",), 1), (("b",), 2), (("a", "d"), 3)]


def test_the_order_puts_producers_first_and_accepts_a_cycle():
    assert dependency_order(range(4), [[2], [], [3], []].__getitem__) == [3, 2, 0, 1]
    assert sorted(dependency_order(range(3), [[1], [2], [0]].__getitem__)) == [0, 1, 2]
