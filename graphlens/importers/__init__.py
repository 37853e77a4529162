"""Opens a model file of any format. Only tracing a Keras model imports TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from graphlens.importers.format_detection import DetectedFile, detect_format
from graphlens.ir.model_file import ModelFile, ResolvedGraph

__all__ = ["DetectedFile", "Tracer", "detect_format", "read"]

_LARGE_FILE_BYTES = 4 << 20


class Tracer(NamedTuple):
    """Holds the callbacks that turn a Keras file, which stores no ops, into a graph.

    `library` imports Keras by its package name, and `trace` traces a loaded model.
    """

    library: Callable[[str], Any]
    trace: Callable[[Any], ResolvedGraph]


def read(found: DetectedFile, name: str, tracer: Tracer) -> ModelFile:
    """Read a file with the reader for its format. `name` is what messages call the file."""
    if found.kind in ("keras", "hdf5", "keras_json"):
        from graphlens.importers.keras.reader import read_keras

        return read_keras(found, name, tracer)
    if found.kind == "tflite":
        from graphlens.importers.lite.reader import read_lite

        return read_lite(found.path, name)
    from graphlens.importers import meta_graph_file, protos

    file = meta_graph_file.describe(*protos.parse(found.path, name), found.path, name)
    if found.size > _LARGE_FILE_BYTES:
        protos.return_freed_memory()
    return file
