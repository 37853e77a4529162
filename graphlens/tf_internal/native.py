"""Reads the op registry and infers shapes, through TensorFlow's C API.

Its library loads in a tenth of the time that `import tensorflow` takes. Loading it fixes settings
that the user chooses, such as the log level, so call these in a child process.
"""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from graphlens.tf_internal.generated import package_folder

Shape = tuple[int | None, ...] | None
# The dtype's enum and the shape of each output of each op.
Outputs = dict[str, tuple[tuple[int, Shape], ...]]

# On Linux and macOS, then on Windows.
_LIBRARIES = ("libtensorflow_cc.*", "python/_pywrap_tensorflow_common.dll", "python/*_internal.pyd")
# `import tensorflow` adds the op type in this.
_MORE_OPS = "lite/experimental/microfrontend/python/ops/*.so"


class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t))


class _Output(ctypes.Structure):
    _fields_ = (("op", c_void_p), ("index", c_int))


# The result's type, then those of the arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "TF_GetAllOpList": (POINTER(_Buffer),),
    "TF_LoadLibrary": (c_void_p, c_char_p, c_void_p),
    "TF_NewStatus": (c_void_p,),
    "TF_GetCode": (c_int, c_void_p),
    "TF_NewGraph": (c_void_p,),
    "TF_DeleteGraph": (None, c_void_p),
    "TF_NewBufferFromString": (c_void_p, c_char_p, c_size_t),
    "TF_DeleteBuffer": (None, c_void_p),
    "TF_NewImportGraphDefOptions": (c_void_p,),
    "TF_GraphImportGraphDef": (None, c_void_p, c_void_p, c_void_p, c_void_p),
    "TF_GraphNextOperation": (c_void_p, c_void_p, c_void_p),
    "TF_OperationName": (c_char_p, c_void_p),
    "TF_OperationNumOutputs": (c_int, c_void_p),
    "TF_OperationOutputType": (c_int, _Output),
    "TF_GraphGetTensorNumDims": (c_int, c_void_p, _Output, c_void_p),
    "TF_GraphGetTensorShape": (None, c_void_p, _Output, c_void_p, c_int, c_void_p),
}


def library_path() -> Path:
    """Return the path of TensorFlow's C library."""
    for pattern in _LIBRARIES:
        for path in package_folder().glob(pattern):
            return path
    raise FileNotFoundError("TensorFlow's C library")


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(library_path()))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    for path in package_folder().glob(_MORE_OPS):
        library.TF_LoadLibrary(bytes(path), library.TF_NewStatus())
    return library


def op_list() -> bytes:
    """Return all registered op types as a serialized OpList."""
    buffer = _library().TF_GetAllOpList().contents
    return ctypes.string_at(buffer.data, buffer.length)


def outputs_in(graph_def: bytes) -> Outputs:
    """Return the dtype and shape of each op's outputs; nothing if TensorFlow refuses the graph."""
    c = _library()
    graph, status = c.TF_NewGraph(), c.TF_NewStatus()
    buffer = c.TF_NewBufferFromString(graph_def, len(graph_def))
    c.TF_GraphImportGraphDef(graph, buffer, c.TF_NewImportGraphDefOptions(), status)
    c.TF_DeleteBuffer(buffer)

    def described(output: _Output) -> tuple[int, Shape]:
        dtype = c.TF_OperationOutputType(output)
        if (rank := c.TF_GraphGetTensorNumDims(graph, output, status)) < 0:
            return dtype, None
        sizes = (c_int64 * rank)()
        c.TF_GraphGetTensorShape(graph, output, sizes, rank, status)
        return dtype, tuple(size if size >= 0 else None for size in sizes)

    found: Outputs = {}
    position, is_refused = c_size_t(), c.TF_GetCode(status)
    while not is_refused and (op := c.TF_GraphNextOperation(graph, byref(position))):
        ports = range(c.TF_OperationNumOutputs(op))
        found[c.TF_OperationName(op).decode()] = tuple(described(_Output(op, i)) for i in ports)
    c.TF_DeleteGraph(graph)
    return found
