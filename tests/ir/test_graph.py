import collections
import re

import keras
import networkx as nx
import pytest
import tensorflow as tf

import graphlens
from tests import stories
from tests.programs import random_nest


@pytest.fixture(scope="module")
def lstm():
    keras.backend.clear_session()
    return graphlens.trace(stories.text_lstm())


def test_find_reaches_the_gates_and_leaves_out_the_unused_cell_call(lstm):
    gates = lstm.find(type="Sigmoid")
    assert [gate.source.text[0] for gate in gates] == ["i", "f", "o"]
    assert gates == lstm.find(type="Sigmoid", in_loop=True)
    assert len(lstm.find(type="Sigmoid", dead=True)) == 6
    assert len(lstm.find(type="MatMul", in_loop=False)) == 1


def test_a_path_is_the_chain_of_calls_then_the_ops_own_name(lstm):
    gate = lstm.find(type="Sigmoid")[0]
    plain = re.sub(r"_\d+(?=/)", "", gate.path)
    assert plain == "sequential/lstm/while > body > lstm_cell/Sigmoid"
    assert gate.path.endswith(f" > {gate.name}")
    assert gate.source.file.endswith("lstm.py") and gate.source.line > 0


@pytest.mark.slow
def test_name_is_a_glob_on_the_own_name_and_the_full_one():
    graph = graphlens.trace(stories.bidirectional_lstm())
    assert len(graph.find(name="lstm_cell*/Sigmoid*")) == 6
    assert len(graph.find(name="*backward*", type="Sigmoid")) == 3
    assert graph.find(name="Sigmoid") == []


def test_find_refuses_a_type_that_is_not_text(lstm):
    with pytest.raises(ValueError, match="takes text"):
        lstm.find(type=tf.sigmoid)


@pytest.mark.slow
@pytest.mark.parametrize("build", [stories.tf_keras_lstm, stories.pipeline, stories.train_step])
def test_paths_are_unique_and_the_same_for_each_build(build):
    import tf_keras

    paths = []
    for _ in range(2):
        keras.backend.clear_session()
        tf_keras.backend.clear_session()
        paths.append([op.path for op in graphlens.trace(build()).find(dead=True)])
    assert paths[0] == paths[1]
    assert len(set(paths[0])) == len(paths[0])


def test_bodies_are_named_by_their_roles():
    paths = {op.path for op in graphlens.trace(stories.nested_control_flow()).find()}
    assert "while > body > cond > then > while > cond > Less" in paths
    assert "while > body > cond > else > sub" in paths
    paths = {op.path for op in graphlens.trace(stories.pipeline()).find()}
    assert {"MapDataset > body > mul", "FilterDataset > predicate > Greater"} <= paths
    assert "switch_case/indexed_case > branch 1 > PartitionedCall > body > mul" in paths


def test_an_op_with_an_effect_is_alive_and_so_is_the_call_around_it():
    count = tf.Variable(0)
    bump = tf.function(lambda: count.assign_add(1))
    idle = tf.function(lambda x: tf.sin(x))

    @tf.function
    def step(x):
        bump()
        idle(x)
        tf.random.normal([2])
        return x

    graph = graphlens.trace(step, tf.ones(2))
    alive = {op.type for op in graph.find()}
    assert "AssignAddVariableOp" in alive
    assert {"Sin", "RandomStandardNormal"} <= {op.type for op in graph.find(dead=True)} - alive


def test_networkx_has_edges_into_and_out_of_the_body(lstm):
    network = lstm.to_networkx()
    assert isinstance(network, nx.MultiDiGraph)
    assert set(network) == {op.path for op in lstm.find(dead=True)}
    gate = lstm.find(type="Sigmoid")[1].path
    assert nx.has_path(network, "inputs", gate) and nx.has_path(network, gate, "Identity")
    recurrent = lstm.find(type="MatMul", in_loop=True)[1].path
    edges = network.in_edges(recurrent, data=True)
    assert {e["kind"]: e["shape"] for _, _, e in edges if e["input"] == 0} == {
        "enter": (None, 128),
        "carried": (None, 128),
    }


def expected_ops(graph_def):
    """`(type, name, inputs)` for each op at each call, read from the GraphDef alone."""
    library = {function.signature.name: function for function in graph_def.library.function}

    def walk(nodes):
        names = {node.name for node in nodes}
        for node in nodes:
            producers = [re.match(r"\^?[^:]*", each).group() for each in node.input]
            yield (
                node.op,
                node.name,
                [each if each.lstrip("^") in names else None for each in producers],
            )
            for value in node.attr.values():
                for function in [value.func] if value.HasField("func") else value.list.func:
                    yield from walk(library[function.name].node_def)

    return walk(graph_def.node)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["live", "GraphDef"])
@pytest.mark.parametrize("seed", range(12))
def test_every_op_and_edge_of_a_random_nest_is_there_exactly_once(seed, form):
    from graphlens.ir.walk import walk_ops

    concrete = random_nest(seed)
    graph_def = concrete.graph.as_graph_def()
    graph = graphlens.trace(concrete if form == "live" else graph_def)
    network = graph.to_networkx()
    full_names = {
        instance.path: instance.node.tensorflow_name for instance in walk_ops(graph._program)
    }
    ops = graph.find(dead=True)
    assert len(ops) == len(full_names) == len(network)

    found, position = collections.Counter(), {op.path: index for index, op in enumerate(ops)}
    for op in ops:
        own, crossing = [], set()
        for producer, _, edge in network.in_edges(op.path, data=True):
            is_sibling = producer.rpartition(" > ")[0] == op.path.rpartition(" > ")[0]
            if edge["kind"] in ("data", "control") and is_sibling:
                own.append("^" * (edge["kind"] == "control") + full_names[producer])
                assert position[producer] < position[op.path]
            elif edge["kind"] in ("enter", "carried"):
                crossing.add(edge["input"])
        found[(op.type, full_names[op.path], *sorted(own), len(crossing))] += 1
    assert found == collections.Counter(
        (op_type, name, *sorted(filter(None, inputs)), inputs.count(None))
        for op_type, name, inputs in expected_ops(graph_def)
    )
