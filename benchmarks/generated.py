"""A model's graph of any size: an LSTM, then stages of residual blocks with their own weights.

Tracing 100,000 ops takes a minute, so each kind of block is traced once and then copied. The kinds
follow each other at random, so that the graph is not one step repeated.
"""

import collections
import functools
import random

import keras
import tensorflow as tf

_WIDTH = 128
_BLOCKS_IN_A_STAGE = 24


def _weight(name, *shape):
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=shape, name=name)
    read = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32, name=f"read_{name}")
    read.set_shape(shape)
    return read


def _dense(name, x, width=_WIDTH):
    with tf.name_scope(name):
        return x @ _weight("kernel", x.shape[-1], width) + _weight("bias", width)


def _norm(x):
    with tf.name_scope("norm"):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        scaled = (x - mean) * tf.math.rsqrt(variance + 1e-6)
        return scaled * _weight("gamma", _WIDTH) + _weight("beta", _WIDTH)


def _attention(x):
    with tf.name_scope("attention"):
        query, key, value = (_dense(name, x) for name in ("query", "key", "value"))
        scores = tf.matmul(query, key, transpose_b=True) / _WIDTH**0.5
        return _dense("output", tf.nn.softmax(scores) @ value)


def _convolution(x):
    with tf.name_scope("convolution"):
        wide = tf.nn.conv1d(x, _weight("kernel", 5, _WIDTH, _WIDTH), 1, "SAME")
        return _dense("pointwise", tf.nn.relu(wide))


def _feed_forward(x):
    with tf.name_scope("feed_forward"):
        return _dense("down", tf.nn.gelu(_dense("up", x, 4 * _WIDTH)))


def _gated(x):
    with tf.name_scope("gated"):
        return _dense("down", tf.sigmoid(_dense("gate", x)) * _dense("up", x))


@functools.cache
def _blocks():
    """Each kind of block as its nodes. The first is its input, and the last its output."""
    kinds = []
    for mixer in (_attention, _convolution):
        for network in (_feed_forward, _gated):
            with tf.Graph().as_default() as graph:
                x = tf.compat.v1.placeholder(tf.float32, [None, None, _WIDTH], name="input")
                x += mixer(_norm(x))
                x += network(_norm(x))
            kinds.append(graph.as_graph_def(add_shapes=True).node)
    return kinds


@functools.cache
def _lstm():
    layers = [
        keras.Input((None,), dtype="int32"),
        keras.layers.Embedding(1000, 64, name="embedding"),
        keras.layers.LSTM(_WIDTH, return_sequences=True, name="lstm"),
    ]
    encoder = keras.Sequential(layers, name="encoder")
    function = tf.function(lambda tokens: encoder(tokens))
    graph = function.get_concrete_function(tf.TensorSpec([None, None], tf.int32)).graph
    return graph.as_graph_def(add_shapes=True), graph.outputs[0].op.name


def scoped(ops):
    """At least this many ops, under names such as `stage_3/block_7/attention/query/matmul`."""
    start, latest = _lstm()
    graph = tf.compat.v1.GraphDef()
    graph.CopyFrom(start)
    choices = random.Random(0)
    count = 0
    while len(graph.node) < ops:
        stage, block = divmod(count, _BLOCKS_IN_A_STAGE)
        first, *nodes = choices.choice(_blocks())
        names = {node.name: f"stage_{stage}/block_{block}/{node.name}" for node in nodes}
        names[first.name] = latest
        for node in nodes:
            copy = graph.node.add()
            copy.CopyFrom(node)
            _rename(copy, names)
        latest = names[nodes[-1].name]
        count += 1
    return graph


def flat(ops):
    """The same graph as code with no name scopes would leave it: `MatMul_4711`."""
    graph = scoped(ops)
    counts = collections.Counter()
    names = {}
    for node in graph.node:
        names[node.name] = f"{node.op}_{counts[node.op]}" if counts[node.op] else node.op
        counts[node.op] += 1
    for node in graph.node:
        _rename(node, names)
    return graph


def _rename(node, names):
    node.name = names[node.name]
    if node.op == "VarHandleOp":
        node.attr["shared_name"].s = node.name.encode()
    for index, tensor in enumerate(node.input):
        name, colon, port = tensor.removeprefix("^").partition(":")
        node.input[index] = "^" * tensor.startswith("^") + names[name] + colon + port
