"""The diagrams of loops, branches, names and scopes."""

import copy

import keras
import pytest
import tensorflow as tf
import tf_keras

from graphlens.diagram.drawing import draw
from graphlens.diagram.items import rows_behind
from tests import stories
from tests.pictures import levels, lines, loops, roles
from tests.programs import random_nest

VECTOR = tf.TensorSpec([3])


@pytest.mark.parametrize("build", [stories.text_lstm, stories.tf_keras_lstm, stories.train_step])
def test_an_lstm_reads_like_its_equations(build):
    loop = loops(build())[0]
    named = {"i = Sigmoid", "f = Sigmoid", "o = Sigmoid", "c = AddV2", "h = Mul"}
    assert named <= set(lines(loop))
    assert lines(loop).count("Tanh") == 2
    assert loop.caption.startswith("time < ")
    assert roles(loop).items() >= {
        ("time", "counter"),
        ("h", "carried"),
        ("c", "carried"),
        ("all h", "accumulator"),
        ("recurrent_kernel", "read-only"),
    }
    diagram = draw(loop, "folded")
    weights = [item.notes[0].split()[0] for item in diagram.items if item.label == "MatMul"]
    assert weights == ["kernel", "recurrent_kernel"]
    titles = {item.id: item.title for item in diagram.items}
    back = {(titles[e.source], titles[e.target]) for e in diagram.edges if e.kind == "back"}
    assert back == {("next h", "h"), ("next c", "c")}


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_a_masked_lstm_still_carries_h_and_c(library):
    layers = [library.layers.Embedding(9, 4, mask_zero=True), library.layers.LSTM(4)]
    (loop,) = loops(library.Sequential([library.Input((None,), dtype="int32"), *layers]))
    assert [s.value.name for s in loop.loop_vars if s.role == "carried"] == ["output", "h", "c"]


def test_values_with_no_name_are_named_by_their_role():
    (loop,) = loops(lambda rows: tf.scan(tf.add, rows), tf.TensorSpec([None, 3]))
    assert roles(loop).items() >= {("step", "counter"), ("state", "carried")}


def test_a_variable_that_is_passed_in_is_a_weight():
    main = levels(lambda weight, x: weight * x, tf.Variable([1.0, 2.0, 3.0]), VECTOR)[0]
    assert [item.notes for item in draw(main, "folded").items] == [(), ("weight [3]",), ()]


@pytest.mark.slow
def test_a_model_opens_at_its_layers_with_no_helper_ops():
    keras.backend.clear_session()
    main = levels(stories.text_lstm())[0]
    names = [line.split()[0].removesuffix("_1") for line in lines(main, parent="")]
    assert names == ["inputs", "embedding", "lstm", "dense", "output"]
    drawn = {item.label for item in draw(main, "folded").items}
    assert not drawn & {"Const", "Identity", "ReadVariableOp", "Shape", "Sigmoid", "NoOp"}


def test_a_gradient_loop_names_its_values_after_the_forward_loops():
    forward, backward = loops(stories.train_step())
    assert roles(backward).items() >= {
        ("grad h", "carried"),
        ("grad c", "carried"),
        ("grad kernel", "accumulator"),
    }
    assert "TensorListPushBack" not in lines(forward)
    notes = {note for item in draw(backward, "folded").items for note in item.notes}
    assert {"saved f", "saved i", "saved o", "saved c"} <= notes


def test_autograph_loops_and_branches_keep_their_python_names():
    captions = {
        subgraph.caption: subgraph for subgraph in levels(stories.nested_control_flow())[1:]
    }
    assert set(captions) == {"i < n", "i % 2 == 0", "j < i + 1"}
    assert roles(captions["i < n"]).items() >= {("i", "counter"), ("total", "carried")}
    assert lines(captions["i % 2 == 0"], parent="else") == ["total = Sub total - 1"]


def test_while_loop_variables_take_the_names_of_the_bodys_parameters():
    def repeat(x):
        def body(count, pair):
            return count + 1, (pair[1], pair[0] * 2)

        return tf.while_loop(lambda n, _: n < 9, body, (0, (x, x)), maximum_iterations=4)

    (loop,) = loops(repeat, VECTOR)
    assert list(roles(loop)) == ["count", "pair[0]", "pair[1]"]
    assert loop.caption == "count < 9, at most 4 steps"


def test_a_loop_over_a_tensor_counts_an_index_and_names_the_element():
    def total_of(rows):
        total = tf.zeros(3)
        for row in rows:
            total += row
        return total

    (loop,) = loops(total_of, tf.TensorSpec([None, 3]))
    assert roles(loop).items() >= {
        ("index", "counter"),
        ("total", "carried"),
        ("rows", "read-only"),
    }


def test_a_condition_keeps_its_brackets():
    def shrink(a, b):
        while (a - (b - 1.0)) * 2.0 > b:
            a = a / 2.0
        return a

    (loop,) = loops(shrink, tf.TensorSpec([]), tf.TensorSpec([]))
    assert loop.caption == "(a - (b - 1)) * 2 > b"


def test_and_or_and_break_read_as_they_were_written():
    def grow(a, b):
        while a < 9.0 and (b > 0.0 or a < 1.0):
            if a > 5.0:
                break
            a = a * 2.0
        return a

    (loop,) = loops(grow, tf.TensorSpec([]), tf.TensorSpec([]))
    assert loop.caption == "not break and a < 9 and (b > 0 or a < 1)"


def test_only_the_op_that_ends_an_assignment_takes_its_name():
    def squash(value):
        return tf.tanh(value)

    def step(x):
        y = tf.sin(x) + squash(
            x,
        )
        z = squash(y)
        both = [tf.exp(z), tf.cos(z)]
        halve = lambda value: tf.sqrt(value)  # noqa: E731
        return both, halve(z)

    found = lines(levels(step, VECTOR)[0])
    assert found[1:8] == ["Sin", "Tanh", "y = AddV2", "z = Tanh", "Exp", "Cos", "Sqrt"]


def test_a_variable_with_no_name_takes_its_python_name():
    class Cell(tf.Module):
        def __init__(self):
            self.scale = tf.Variable(2.0)
            self.shifts = [tf.Variable(1.0)]

        @tf.function(input_signature=[VECTOR])
        def __call__(self, x):
            return x * self.scale + self.shifts[0]

    notes = [note for item in draw(levels(Cell())[0], "folded").items for note in item.notes]
    assert notes == ["scale", "shifts[0]"]


def test_one_function_called_with_different_weights_shows_each():
    first, second = tf.Variable(1.0, name="first"), tf.Variable(2.0, name="second")
    scale = tf.function(lambda x, weight: x * weight)
    spec = tf.TensorSpec([])
    _, *calls = levels(lambda x: scale(scale(scale(x, first + 0), first), second), spec)
    notes = [n for call in calls for item in draw(call, "folded").items for n in item.notes]
    assert notes == ["first", "second"]


def test_a_branch_that_computes_nothing_still_shows():
    choice = levels(lambda x: tf.cond(x[0] > 0, lambda: x, lambda: -x), VECTOR)[1]
    assert lines(choice, parent="then") == ["x unchanged"]
    assert choice.caption == "x[0] > 0"


def test_a_shape_that_is_the_result_is_drawn():
    main = levels(lambda x: tf.shape(x)[0] * 2, tf.TensorSpec([None]))[0]
    assert [item.label for item in draw(main, "folded").items][1:4] == [
        "Shape",
        "StridedSlice",
        "Mul",
    ]


def test_an_explicit_control_dependency_is_drawn():
    def checked(x):
        with tf.control_dependencies([tf.print(x)]):
            return tf.identity(x) + 1

    edges = draw(levels(checked, VECTOR)[0], "folded").edges
    assert [(e.source, e.target) for e in edges if e.kind == "control"] == [("PrintV2", "add")]


def test_a_scope_with_one_child_becomes_a_label_and_cut_labels_differ():
    def wrapped(x):
        with tf.name_scope("outer"), tf.name_scope("inner"):
            x = tf.sin(x)
        for middle in "ab":
            with tf.name_scope("s" * 30 + middle + "s" * 30):
                x = tf.cos(tf.cos(x))
        return x

    _, single, one, other, _ = lines(levels(wrapped, VECTOR)[0], parent="")
    assert single == "outer/inner Sin"
    assert one != other


def test_a_slice_at_the_counter_is_one_op_but_a_computed_index_keeps_its_edge():
    def total(frames):
        state = frames[:, 0]
        for t in tf.range(5):
            state = state * frames[:, t] - frames[:, tf.argmax(state, output_type=tf.int32)]
        return state

    [loop] = loops(total, tf.TensorSpec([2, 5]))
    drawn = lines(loop)
    assert "StridedSlice [:, t]" in drawn and "ArgMax" in drawn
    assert not [line for line in drawn if "t + 1" in line]


def test_a_fused_gpu_lstm_says_how_to_get_the_loop():
    def fused(x):
        return tf.raw_ops.CudnnRNN(input=x, input_h=x, input_c=x, params=tf.ones(9)).output

    items = draw(levels(fused, tf.TensorSpec([1, 1, 1]))[0], "folded").items
    assert "show(model)" in next(item for item in items if item.label == "CudnnRNN").notes[-1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_full_picture_has_every_op_and_the_folded_one_loses_no_work(seed):
    for subgraph in levels(random_nest(seed)):
        full, folded = draw(subgraph, "full"), draw(subgraph, "folded")
        rows = [item.row for item in full.items if item.row is not None]
        assert sorted(rows) == list(range(len(subgraph.rows)))
        assert sum(e.kind == "data" for e in full.edges) == sum(
            len(r.inputs) for r in subgraph.rows
        )
        ids = [item.id for item in folded.items]
        assert len(ids) == len(set(ids))
        assert {end for e in folded.edges for end in (e.source, e.target)} <= set(ids)
        assert {row.id for row in subgraph.rows if row.has_effect} <= set(ids)
        assert not [row for row in subgraph.rows if row.is_dead and row.id in ids]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conjugate_gradient", "gradients", "my_gradients", "no_grad"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_name_does_not_make_a_loop_a_gradient(name, is_stored):
    def solve(x):
        with tf.GradientTape() as tape, tf.name_scope(name):
            tape.watch(x)
            (y,) = tf.while_loop(lambda y: y[0] < 9, lambda y: (y * y,), [x], name=name)
        return tape.gradient(y, x)

    concrete = tf.function(solve).get_concrete_function(VECTOR)
    forward, backward = loops(concrete.graph.as_graph_def() if is_stored else concrete)
    assert (forward.caller.is_gradient, backward.caller.is_gradient) == (False, True)
    found = [line for line in lines(levels(concrete)[0]) if "While" in line]
    assert ["(gradient)" in line for line in found] == [False, True]


def test_a_string_constant_is_never_read_as_an_expression_or_a_list():
    def last(x):
        return tf.cond(tf.equal(tf.constant(["a, b", "c or d"])[1], x), lambda: 1, lambda: 2)

    assert levels(last, tf.TensorSpec([], tf.string))[1].caption == '"c or d" == x'


def test_drawing_does_not_change_its_subgraph_and_each_box_knows_its_ops():
    (subgraph,) = levels(lambda x: tf.sin(x * 2.0), VECTOR)
    before = copy.deepcopy(subgraph.rows)
    diagram = draw(subgraph, "folded")
    assert diagram == draw(subgraph, "folded") and subgraph.rows == before
    behind = rows_behind(subgraph, diagram)
    assert [subgraph.rows[row].node.type for row in behind["mul"]] == ["Const", "Mul"]
