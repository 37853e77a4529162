"""Folding of unrolled steps, and chunks: what is merged, what is not, and that nothing is lost."""

import random

import keras
import networkx as nx
import pytest
import tensorflow as tf

import graphlens
from graphlens.diagram import chunks
from graphlens.diagram.drawing import draw
from tests import pictures, stories
from tests.importers.samples import PUBLIC_FILES

KERNEL, OTHER_KERNEL = tf.Variable(tf.eye(4)), tf.Variable(tf.eye(4))


def repeats(obj, *args):
    return [run.repeats for subgraph in pictures.levels(obj, *args) for run in subgraph.runs]


def unrolled(step, rounds=21):
    def function(x):
        y = x + 1
        for number in range(rounds):
            x, y = step(number, x, y)
        return x, y

    return graphlens.trace(tf.function(function, autograph=False), tf.TensorSpec([4, 4]))


def test_an_unrolled_loop_is_one_box_with_its_count_line_and_carried_value():
    graph = graphlens.trace(stories.unrolled_rnn(100))
    [subgraph] = pictures.levels(graph)
    line = graph.find(type="ConcatV2")[0].source.line - 1
    assert pictures.lines(subgraph, "")[-2] == f"× 100, unrolled at stories.py line {line}"
    items = draw(subgraph, "folded").items
    [box] = [item for item in items if item.steps]
    assert box.notes == ("carries state", "reads kernel, bias")
    inside = [item for item in items if item.parent == box.id and item.step in (None, 41)]
    assert [item.label or item.title for item in inside] == [
        *("state", "frames", "ConcatV2", "MatMul", "BiasAdd", "Tanh", "next state"),
    ]
    assert len(graph.find(type="Tanh")) == 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "odd",
    [
        lambda x, y: (tf.sigmoid(x @ KERNEL * 2.0 + y), x),
        lambda x, y: (tf.tanh(tf.matmul(x, KERNEL, transpose_b=True) * 2.0 + y), x),
        lambda x, y: (tf.tanh(x @ OTHER_KERNEL * 2.0 + y), x),
        lambda x, y: (tf.tanh(x @ KERNEL * 3.0 + y), x),
        lambda x, y: (tf.tanh(y @ KERNEL * 2.0 + x), x),
        lambda x, y: (tf.tanh(x @ KERNEL * 2.0 + x), x),
    ],
    ids=["op", "attribute", "weight", "constant", "swapped", "wiring"],
)
def test_a_step_that_differs_is_not_merged_with_its_neighbours(odd):
    def usual(x, y):
        return tf.tanh(x @ KERNEL * 2.0 + y), x

    assert repeats(unrolled(lambda _, x, y: usual(x, y))) == [21]
    [subgraph] = pictures.levels(unrolled(lambda n, x, y: (odd if n == 10 else usual)(x, y)))
    assert len(subgraph.runs) == 2
    # A step that only starts from other values may be the first step of the next run.
    assert subgraph.runs[0].repeats == 10 and subgraph.runs[1].repeats in (10, 11)


def test_steps_whose_bodies_differ_are_not_merged():
    def step(odd):
        def take(number, x, y):
            then = tf.cos if number == odd else tf.sin
            return tf.cond(tf.reduce_sum(x) > 0, lambda: then(x), lambda: -x), y

        return take

    assert repeats(unrolled(step(None))) == [21]
    assert repeats(unrolled(step(10))) == [10, 10]


def test_layers_with_their_own_weights_and_growing_shapes_are_not_an_unrolled_loop():
    model = keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(4) for _ in range(12))])
    assert repeats(model) == []
    assert repeats(unrolled(lambda _, x, y: (tf.concat([tf.sin(x), y], 0), y))) == []


def test_an_index_that_counts_up_and_a_start_from_a_variable_are_the_same_step():
    assert repeats(unrolled(lambda n, x, y: (tf.tanh(x + y[n % 4]), y))) == [21]

    def from_variable(x):
        state = KERNEL
        for _ in range(9):
            state = tf.tanh(state @ x)
        return state

    assert repeats(from_variable, tf.TensorSpec([4, 4])) == [9]


def test_an_unrolled_loop_is_found_with_no_names_no_source_and_no_order():
    stored = stories.unrolled_rnn(30).get_concrete_function().graph.as_graph_def()
    nodes = list(stored.node)
    random.Random(0).shuffle(nodes)
    names = {node.name: f"n{number}" for number, node in enumerate(nodes)}
    for node in nodes:
        node.name = names[node.name]
        parts = [name.partition(":") for name in node.input if name[0] != "^"]
        node.input[:] = [names[name] + colon + port for name, colon, port in parts]
    assert repeats(tf.compat.v1.GraphDef(node=nodes)) in ([29], [30])


@pytest.mark.skipif(not PUBLIC_FILES.is_dir(), reason="needs ../shared/files")
def test_a_frozen_lstm_folds_into_its_28_steps():
    outline = repr(graphlens.show(PUBLIC_FILES / "frozen_unrolled_lstm.pb"))
    assert "× 28, unrolled  (carries state, state (2); reads kernel, bias)" in outline


def training_step():
    layer = keras.layers.LSTM(3, unroll=True, return_sequences=True)
    model = keras.Sequential([keras.Input((8, 2)), layer])

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x))
        return tape.gradient(loss, model.trainable_variables)

    return graphlens.trace(step, tf.TensorSpec([1, 8, 2]))


def flat_graph():
    choose = random.Random(0)
    graph = tf.compat.v1.GraphDef(node=[{"name": "n0", "op": "Placeholder"}])
    for number in range(1, 5000):
        inputs = [f"n{max(0, number - choose.randint(1, 9))}" for _ in range(2)]
        graph.node.add(name=f"n{number}", op=f"Op{choose.randrange(50)}", input=inputs)
    return graph


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        training_step,
        flat_graph,
        lambda: unrolled(lambda _, x, y: (tf.tanh(x + y), x)),
        lambda: stories.unrolled_rnn(12),
    ],
)
def test_every_op_has_one_box_and_every_edge_is_drawn_or_passes_an_end(build):
    [subgraph] = pictures.levels(build())
    diagram = draw(subgraph, "full")
    assert sorted(i.row for i in diagram.items if i.row is not None) == list(
        range(len(subgraph.rows))
    )
    assert len({item.id for item in diagram.items}) == len(diagram.items)
    ends = {item.id for item in diagram.items if item.row is None}
    drawn = nx.DiGraph((edge.source, edge.target) for edge in diagram.edges)
    for row in subgraph.rows:
        for source in (subgraph.rows[ref.node].id for ref in row.inputs):
            assert nx.has_path(drawn.subgraph({source, row.id, *ends}), source, row.id)


@pytest.mark.slow
def test_a_flat_graph_is_cut_into_small_chunks_in_the_order_of_its_flow():
    [subgraph] = pictures.levels(flat_graph())
    items = draw(subgraph, "folded").items
    by_parent = {}
    for item in items:
        assert item.parent == "" or item.parent in by_parent
        by_parent.setdefault(item.parent, []).append(item)
        by_parent.setdefault(item.id, [])
    assert len(by_parent[""]) <= 9 and max(map(len, by_parent.values())) < chunks.MOST_CHILDREN / 4
    assert by_parent[""][0].title.startswith("1 to ") and by_parent[""][-1].title.endswith("5,000")


@pytest.mark.slow
def test_a_large_graph_starts_without_its_large_body_and_its_raw_diagrams():
    graph = tf.compat.v1.GraphDef(node=[{"name": f"call{n}", "op": f"f{n}"} for n in (0, 1)])
    for name, nodes in (("f0", flat_graph().node), ("f1", flat_graph().node[:9])):
        graph.library.function.add(signature={"name": name}, node_def=nodes)
    start, bodies, full = pictures.parts(graph)
    assert [len(rows) for rows in start["rows"].values()] == [2, 9]
    assert [len(rows) for rows in bodies["rows"].values()] == [5000]
    assert (full["rows"], full["modes"]) == ({}, ["full"] * 3)
    assert len(pictures.parts(stories.text_lstm())) == 1
