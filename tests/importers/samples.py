"""One small file of each format, written with TensorFlow."""

import contextlib
import csv
import functools
from pathlib import Path

import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

from tests import stories

v1 = tf.compat.v1

PUBLIC_FILES = Path(__file__).parents[3] / "shared" / "files"
FORMATS = {
    "lstm": "saved_model",
    "module": "saved_model",
    "v1/model": "saved_model",
    "v1_text": "saved_model",
    "loops.pb": "graphdef",
    "loops.pbtxt": "graphdef",
    "loops.meta": "metagraph",
    "lstm.tflite": "tflite",
    "lstm.keras": "keras",
    "lstm.h5": "keras_h5",
    "lstm.json": "keras_json",
    "keras2.keras": "keras",
    "keras2.h5": "keras_h5",
}


def public_rows(without=None):
    """The rows of the index of public files, which are not part of this repository."""
    if not PUBLIC_FILES.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip("needs ../shared/files"))]
    with (PUBLIC_FILES / "index.tsv").open(encoding="utf-8") as index:
        rows = csv.DictReader(index, delimiter="\t")
        return [pytest.param(row, id=row["name"]) for row in rows if row["format"] != without]


@contextlib.contextmanager
def v1_control_flow():
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        v1.enable_control_flow_v2()


class Vocabulary(tf.Module):
    def __init__(self, words):
        self.inner = tf.Module()
        self.inner.factor = tf.Variable(2.0)
        self.offset = tf.Variable(1, name="shift")
        index = tf.lookup.TextFileIndex
        source = tf.lookup.TextFileInitializer(
            str(words), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        self.table = tf.lookup.StaticHashTable(source, -1)

    @tf.function
    def scale(self, x, times=1):
        return x * self.inner.factor * times

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look_up(self, words):
        return {"ids": self.table.lookup(words), "count": tf.size(words) + self.offset}


class Samples:
    """Each file is written when it is first asked for."""

    def __init__(self, folder):
        self.folder = folder

    @functools.cached_property
    def lstm(self):
        return stories.text_lstm()

    def __getitem__(self, name):
        path = self.folder / name
        if not path.exists():
            self._write(name, path)
        return path

    def _write(self, name, path):
        if name == "lstm":
            self.lstm.export(str(path))
        elif name == "lstm.tflite":
            forward = tf.function(lambda tokens: self.lstm(tokens))
            concrete = forward.get_concrete_function(tf.TensorSpec([1, None], tf.int32))
            path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert())
        elif name == "lstm.json":
            path.write_text(self.lstm.to_json())
        elif name.startswith("lstm."):
            self.lstm.save(path)
        elif name.startswith("keras2."):
            stories.tf_keras_lstm().save(str(path))
        elif name == "module":
            module = Vocabulary(self["v1/model"].parent / "words.txt")
            module.scale(tf.ones([2]))
            module.scale(tf.ones([3, 3]), 2)
            tf.saved_model.save(module, str(path), signatures=module.look_up)
        elif name == "v1/model":
            stories.write_v1_saved_model(path.parent)
        elif name == "v1_text":
            stored = (self["v1/model"] / "saved_model.pb").read_bytes()
            path.mkdir()
            text = text_format.MessageToString(saved_model_pb2.SavedModel.FromString(stored))
            (path / "saved_model.pbtxt").write_text(text)
        elif name == "loops.meta":
            with stories.v1_graph(control_flow_v2=False).as_default():
                v1.train.export_meta_graph(str(path))
        else:
            graph = stories.v1_graph(control_flow_v2=False)
            tf.io.write_graph(graph, str(path.parent), name, as_text=name.endswith("txt"))
