"""Work that is done once for equal blocks gives what doing it for each block would."""

import random

import pytest
import tensorflow as tf

from graphlens.analysis.subgraphs.subgraph import shortest_suffixes
from graphlens.diagram.drawing import draw
from graphlens.diagram.structure.blocks import Blocks
from tests.pictures import levels, main_diagram


def weight(*shape):
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=shape)
    read = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
    read.set_shape(shape)
    return read


def block(x, is_tied, skipped):
    """Blocks have the same ops, and differ in their weights or in where a shortcut starts."""
    kernel, seen = weight(4, 4), [x]
    for _ in range(6):
        seen.append(tf.tanh(seen[-1] @ (kernel if is_tied else weight(4, 4)) + weight(4)))
    return x + seen[-1] * seen[skipped]


@pytest.mark.parametrize("mode", ["folded", "full"])
def test_a_block_is_grouped_as_it_would_be_without_its_earlier_copies(mode, monkeypatch):
    choices = random.Random(0)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 4])
        for _ in range(12):
            x = block(x, choices.random() < 0.4, choices.choice([1, 3]))
    main = levels(graph.as_graph_def(add_shapes=True))[0]
    once = draw(main, mode)
    monkeypatch.setattr(Blocks, "_block_key", lambda self, boxes: None)
    assert once == draw(main, mode)
    roles = {item.id: item.role for item in once.items}
    assert sum(roles.get(item.parent) == "block" for item in once.items if item.role) >= 12


def test_a_scope_of_an_unknown_kind_names_its_weights():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 4])
        for name in ("first", "second"):
            with tf.name_scope(name):
                x = tf.tanh(x * weight(1, 4))
        tf.nn.softmax(x)
    diagram = main_diagram(graph.as_graph_def(add_shapes=True))
    notes = [item.notes for item in diagram.items if item.kind == "scope"]
    assert notes == [("reads VarHandleOp · ?×4 · 4 params",)] * 2


def test_each_weight_gets_the_shortest_end_of_its_path_that_no_other_has():
    choices = random.Random(0)
    for _ in range(200):
        words = ["a", "b", "ab", "a.b", "a_1"]
        paths = {"/".join(choices.choices(words, k=choices.randint(1, 4))) for _ in range(12)}
        for path, short in shortest_suffixes(paths).items():
            parts = path.split("/")
            ends = ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]
            free = [e for e in ends if not any(f"/{o}".endswith(f"/{e}") for o in paths - {path})]
            assert short == [*free, path][0]
