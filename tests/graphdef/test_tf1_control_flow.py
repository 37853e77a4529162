import collections
import random
import re

import networkx as nx
import pytest
import tensorflow as tf

import graphlens
from graphlens.ir.walk import walk_ops
from graphlens.source import literals
from tests import pictures, stories
from tests.importers.samples import v1, v1_control_flow

PRIMITIVES = {"Enter", "Merge", "Switch", "NextIteration", "Exit", "LoopCond"}


def test_the_inner_loop_shows_inside_the_outer(samples):
    graph = graphlens.load(samples["v1/model"])
    assert [op.path for op in graph.find(type="While")] == ["outer", "outer > body > inner"]
    inner, outer = pictures.loops(graph)
    assert (outer.caption, inner.caption) == ("step < rounds", "step < outer step")
    assert pictures.roles(inner) == {
        "step": "counter",
        "state": "carried",
        "outer step": "read-only",
        "scale": "read-only",
    }
    assert "Mul  (scale)" in repr(graphlens.show(graph))


def test_all_ops_is_the_stored_graph_under_the_same_paths(samples):
    graph = graphlens.load(samples["loops.pb"])
    stored = v1.GraphDef.FromString(samples["loops.pb"].read_bytes())
    [start] = pictures.parts(graph)
    rows = start["rows"][start["roots"]["full"]]
    names = [name or path for path, _, name, *_ in rows]
    assert {
        name: sorted(names[index] for index, _ in row[3])
        for name, row in zip(names, rows, strict=True)
    } == {
        node.name: sorted(each.partition(":")[0] for each in node.input if each[0] != "^")
        for node in stored.node
    }
    assert {row[0] for row in rows} == {op.path for op in graph.find(dead=True)} - {"while"}


def test_shapes_are_inferred_through_a_loop_but_not_where_a_round_changes_them():
    with v1_control_flow() as graph:
        x = v1.placeholder(tf.float32, [2, 4])
        tf.while_loop(
            lambda same, _: tf.reduce_sum(same) < 9,
            lambda same, growing: (tf.tanh(same), tf.concat([growing, same], 0)),
            (x, x),
            shape_invariants=(x.shape, tf.TensorShape([None, 4])),
        )
    [loop] = pictures.loops(graph.as_graph_def())
    assert [str(slot.value.type) for slot in loop.loop_vars] == ["float32[2, 4]", "float32[?, 4]"]


def test_a_conditional_becomes_an_if_with_each_op_in_its_branch():
    with v1_control_flow() as graph:
        x = v1.placeholder(tf.float32, [], name="x")
        tf.cond(x > 0, lambda: (tf.sin(x), x), lambda: (tf.cos(x), tf.constant(1.0)))
    traced = graphlens.trace(graph)
    assert [op.path for op in traced.find(type="If")] == ["cond"]
    assert traced.find(type="Sin")[0].path == "cond > then > Sin"
    assert traced.find(type="Cos")[0].path == "cond > else > Cos"
    assert pictures.levels(traced)[1].caption == "x > 0"


def test_one_predicate_that_chooses_twice_gives_two_ifs():
    with tf.Graph().as_default() as graph:
        value, flag = v1.placeholder(tf.float32, []), v1.placeholder(tf.bool, [])
        for _ in range(2):
            no, yes = tf.raw_ops.Switch(data=value, pred=flag)
            value = tf.raw_ops.Merge(inputs=[tf.cos(no), tf.sin(yes)]).output
    traced = graphlens.trace(graph)
    assert len(traced.find(type="If")) == 2
    assert nx.is_directed_acyclic_graph(traced.to_networkx())


def test_wrap_function_gets_its_loop_rebuilt():
    def count(n):
        return tf.while_loop(lambda i: i < n, lambda i: i + 2, [0])

    with v1_control_flow() as graph:
        count(v1.placeholder(tf.int32, [], name="n"))
    wrapped = v1.wrap_function(lambda: tf.import_graph_def(graph.as_graph_def(), name=""), [])
    [loop] = pictures.loops(wrapped.prune("n:0", "while/Exit:0"))
    assert (loop.caption, loop.loop_vars[0].step) == ("step < n", "+2")


def test_a_while_that_freezing_has_lowered_reads_as_it_did():
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = stories.text_lstm()
    concrete = tf.function(lambda x: model(x)).get_concrete_function(
        tf.TensorSpec([2, 5], tf.int32)
    )
    frozen = convert_variables_to_constants_v2(concrete).graph.as_graph_def()
    assert "LoopCond" in {node.op for node in frozen.node}
    [loop] = pictures.loops(frozen)
    assert loop.caption == "time < 5"
    # The one Identity is the graph's output.
    assert re.findall("loop_counter|Const|Identity", repr(graphlens.show(frozen))) == ["Identity"]


def test_a_training_graph_hides_its_saver_and_names_its_gradient_loop():
    graph = stories.v1_graph(control_flow_v2=False)
    v1.disable_control_flow_v2()
    try:
        with graph.as_default():
            v1.train.GradientDescentOptimizer(0.1).minimize(graph.get_tensor_by_name("loss:0"))
            v1.train.Saver()
    finally:
        v1.enable_control_flow_v2()
    outline = repr(graphlens.show(graph.as_graph_def()))
    assert outline.count("While") == 2 and "While (gradient)" in outline
    assert not re.findall(rf"Save|Restore|Push|\b({'|'.join(PRIMITIVES)})\b", outline)


def random_v1_nest(seed):
    """Each Tanh is named after the loops and branches that it is in."""
    choose = random.Random(seed)

    def build(x, way):
        for _ in range(choose.randint(1, 2)):
            kind = choose.choice(["op", "while", "if"] if len(way) < 3 else ["op"])
            if kind == "op":
                x = tf.tanh(x * weight, name="_".join(["in", *way]) + ".")
            elif kind == "if":
                branches = [lambda r=r, x=x: build(x, [*way, r]) for r in ("then", "else")]
                x = tf.cond(tf.reduce_sum(x) > 0, *branches)
            else:
                x = tf.while_loop(
                    lambda i, _: i < 2, lambda i, y: (i + 1, build(y, [*way, "body"])), (0, x)
                )[1]
        return x

    with v1_control_flow() as graph:
        weight = v1.Variable([1.0, 2.0], use_resource=seed % 4 < 2, name="weight")
        first = v1.placeholder(tf.float32, [2])
        result = build(tf.cond(first[0] > 0, lambda: first, lambda: -first), [])
        if seed % 2:
            tf.gradients(result, [first, weight])
    return graph


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_random_nests_are_rebuilt_with_every_op_in_its_place(seed):
    graph = random_v1_nest(seed)
    stored = graph.as_graph_def()
    shuffled = list(stored.node)
    random.Random(seed).shuffle(shuffled)
    # The names of the Tanh ops are computed, so they would be hidden as data.
    with literals.from_a_model_file(True):
        traced = graphlens.trace(v1.GraphDef(node=shuffled) if seed % 3 == 0 else graph)
    seen = [instance.node for instance in walk_ops(traced._program)]
    own = (node for node in seen if not node.is_rebuilt and node.type != "FakeParam")
    assert collections.Counter(node.tensorflow_name for node in own) == collections.Counter(
        node.name for node in stored.node
    )
    left = [n for n in seen if n.type.removeprefix("Ref") in PRIMITIVES and not n.only_routes]
    # The gradient of conditionals three deep mixes guards, and keeps its Merges.
    assert all(node.name.endswith("_grad/cond_grad") for node in left)
    assert not left or max(len(re.findall("then|else", n.name)) for n in seen) > 2
    frames = {node.attr["frame_name"].s for node in stored.node if node.op == "Enter"}
    assert len(traced.find(type="While", dead=True)) == len(frames)
    for op in traced.find(type="Tanh", dead=True):
        way = op.name.rpartition("/")[2].partition(".")[0].split("_")[1:]
        assert op.path.split(" > ")[1::2] == way
    for function in traced._program.functions:
        assert all(r.node < i for i, node in enumerate(function.nodes) for r in node.inputs)
    assert pictures.parts(traced)[0]["subgraphs"]
