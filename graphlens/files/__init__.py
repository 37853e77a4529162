"""Opens a model file of any format. TensorFlow is imported only once a file could hold a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphlens.files.sniffing import Sniffed, sniff
from graphlens.program.model_file import ModelFile, Subject

__all__ = ["Sniffed", "read", "sniff"]


def read(found: Sniffed, name: str, trace: Callable[[Any], Subject]) -> ModelFile:
    """`name` is what messages call the file. A Keras file holds no ops, so it needs `trace`."""
    path = found.path
    if found.kind in ("keras", "hdf5"):
        from graphlens.files import keras_file

        return keras_file.read(path, name, found.kind == "hdf5", trace)
    if found.kind == "tflite":
        from graphlens.files import lite_file

        return lite_file.read(path, name)
    from graphlens.files import meta_graphs, protos

    return meta_graphs.describe(*protos.parse(found, name), path, name)
