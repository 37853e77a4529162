"""Opens a model file of any format. TensorFlow is imported only once a file could hold a model."""

from __future__ import annotations

from graphlens.analysis.model_file import ModelFile
from graphlens.tf.files.sniffing import Found, sniff

__all__ = ["Found", "read", "sniff"]


def read(found: Found, name: str) -> ModelFile:
    """`name` is what messages call the file."""
    path = found.path
    if found.kind in ("keras", "hdf5"):
        from graphlens.tf.files import keras_file

        return keras_file.read(path, name, is_hdf5=found.kind == "hdf5")
    if found.kind == "tflite":
        from graphlens.tf.files import lite_file

        return lite_file.read(path, name)
    from graphlens.tf.files import meta_graphs, protos

    return meta_graphs.describe(*protos.parse(found, name), path, name)
