"""Tells the user's files from those of libraries."""

import functools
import os
import re
import sysconfig

_OWN = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_ENTRY_POINTS = tuple(_OWN + each for each in (f"api{os.sep}", f"cli{os.sep}", "magics.py"))
_STANDARD = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib")})
_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
_TENSORFLOW = re.compile(r"[\\/]tensorflow[\\/](python|core|_api|lite|compiler)[\\/]")
_KERAS = re.compile(r"[\\/](tf_)?keras[\\/]src[\\/]")
_KERAS_OPS = re.compile(_KERAS.pattern + r"ops[\\/]")
_KERAS_LOW_LEVEL = re.compile(
    _KERAS.pattern
    + r"(backend|ops|activations|tree|random|utils[\\/](traceback|control_flow)_util)"
)
_TREE_LIBRARIES = re.compile(r"-packages[\\/](optree|tree|wrapt)[\\/]")
# All modules are checked in turn, so a cache smaller than their number would never have a hit.
# TensorFlow and Keras alone import about 4,000.
_MOST_FILES = 50_000


def _is_infrastructure(file: str) -> bool:
    return (
        file.startswith((_OWN, "<frozen ", "<decorator-gen"))
        or is_generated(file)
        or (file.startswith(_STANDARD) and not _INSTALLED.search(file))
        or bool(_TENSORFLOW.search(file))
    )


def is_ours(file: str) -> bool:
    """True for a file of graphlens."""
    return file.startswith(_OWN)


def is_entry_point(file: str) -> bool:
    """True for a file where the user calls graphlens. Frames further out made no ops."""
    return file.startswith(_ENTRY_POINTS)


def calls_layer(file: str, function: str) -> bool:
    """True for the frame in which Keras calls a layer."""
    return function == "__call__" and file.endswith("layer.py") and is_keras(file)


def runs_operation(file: str, function: str) -> bool:
    """True for a frame that runs one of `keras.ops` as a step of a Functional model."""
    return function == "call" and bool(_KERAS_OPS.search(file))


def is_generated(file: str) -> bool:
    """True for a file that AutoGraph wrote."""
    return "__autograph_generated_file" in file


def is_keras(file: str) -> bool:
    """True for a file of Keras or tf_keras."""
    return bool(_KERAS.search(file))


@functools.lru_cache(maxsize=_MOST_FILES)
def is_users(file: str) -> bool:
    """True for a file or cell that is not part of Python or of an installed library."""
    return not (_is_infrastructure(file) or _INSTALLED.search(file) or is_keras(file))


def is_from_a_string(file: str) -> bool:
    """True for code that Python compiled from a string, such as a named tuple's `__new__`."""
    return file == "<string>"


@functools.lru_cache(maxsize=_MOST_FILES)
def explains_ops(file: str) -> bool:
    """True if a line of this file says what an op is for.

    A layer's `call` does, and `ops.matmul` does not.
    """
    return not (
        _is_infrastructure(file) or _KERAS_LOW_LEVEL.search(file) or _TREE_LIBRARIES.search(file)
    )
