"""The files that every tool opens."""

import functools
from pathlib import Path
from typing import NamedTuple

import keras
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from benchmarks import generated
from tests import real_models, stories


class Workload(NamedTuple):
    name: str
    # A GraphDef file or a SavedModel folder.
    path: Path
    ops: int


def forward_pass(model):
    (given,) = model.inputs
    signature = [tf.TensorSpec(given.shape, given.dtype)]
    return tf.function(lambda inputs: model(inputs), input_signature=signature)


def resnet50():
    return keras.applications.ResNet50(weights=None)


def _traced(function, *examples):
    return function.get_concrete_function(*examples).graph.as_graph_def(add_shapes=True)


def _train_step():
    step, batch = real_models.bilstm_train_step()
    return _traced(tf.function(step), batch)


_GRAPHS = {
    "text_lstm": lambda: _traced(forward_pass(stories.text_lstm())),
    "resnet50": lambda: _traced(forward_pass(resnet50())),
    "generate": lambda: _traced(*real_models.generate()),
    "bilstm_train_step": _train_step,
    "unrolled_rnn_100": lambda: _traced(stories.unrolled_rnn(100)),
    "unrolled_rnn_1000": lambda: _traced(stories.unrolled_rnn(1000)),
    "lstm_alone": lambda: generated.scoped(0),
    "scoped_10k": lambda: generated.scoped(10_000),
    "scoped_100k": lambda: generated.scoped(100_000),
    "flat_10k": lambda: generated.flat(10_000),
    "flat_100k": lambda: generated.flat(100_000),
}
NAMES = (*_GRAPHS, "tf2_dtln_lstm_large")


@functools.cache
def prepare(name, folder, public=None):
    """None for a public file that is not on this machine."""
    if name in _GRAPHS:
        graph, path = _GRAPHS[name](), folder / f"{name}.pb"
        path.write_bytes(graph.SerializeToString())
    else:
        path = public and (public / name).resolve()
        if not path or not path.exists():
            return None
        model = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes())
        graph = model.meta_graphs[0].graph_def
    bodies = sum(len(function.node_def) for function in graph.library.function)
    return Workload(name, path, len(graph.node) + bodies)
