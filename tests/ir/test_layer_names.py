import keras
import pytest
import tensorflow as tf

import graphlens
from graphlens.ir.graph import resolved_graph_of
from graphlens.ir.layer_names import LayerNames


@pytest.mark.parametrize("is_opened_before", [False, True])
def test_a_numbered_scope_gets_the_name_of_its_own_layer(is_opened_before):
    first, second = keras.layers.Dense(2, name="part"), keras.layers.Dense(2, name="part_1")
    unused = keras.layers.Dense(2, name="spare")
    last = keras.layers.Dense(2, name="spare_1")
    for layer in (first, second, unused, last):
        layer.build((1, 2))

    def chain(x):
        for layer in (first, second, last) if unused else ():
            if is_opened_before:
                with tf.name_scope(layer.name):
                    pass
            x = layer(x)
        return x

    graph = graphlens.trace(chain, tf.ones((1, 2)))
    names = LayerNames(resolved_graph_of(graph).program)
    scopes = [op.name.rpartition("/")[0] for op in graph.find(type="MatMul")]
    assert list(map(names.of, scopes)) == ["part", "part_1", "spare_1"]
