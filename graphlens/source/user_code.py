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
_KERAS_PLUMBING = re.compile(
    _KERAS.pattern
    + r"(backend|ops|activations|tree|random|utils[\\/](traceback|control_flow)_util)"
)
_TREE_LIBRARIES = re.compile(r"-packages[\\/](optree|tree|wrapt)[\\/]")


def _is_machinery(file: str) -> bool:
    return (
        file.startswith((_OWN, "<frozen ", "<decorator-gen"))
        or is_generated(file)
        or (file.startswith(_STANDARD) and not _INSTALLED.search(file))
        or bool(_TENSORFLOW.search(file))
    )


def is_ours(file: str) -> bool:
    return file.startswith(_OWN)


def is_entry_point(file: str) -> bool:
    """Returns whether the frames outside one in this file only called graphlens."""
    return file.startswith(_ENTRY_POINTS)


def calls_layer(file: str, function: str) -> bool:
    """Returns whether this is the frame in which Keras calls a layer."""
    return function == "__call__" and file.endswith("layer.py") and is_keras(file)


def runs_operation(file: str, function: str) -> bool:
    """Returns whether this frame runs one of `keras.ops` as a step of a Functional model."""
    return function == "call" and bool(_KERAS_OPS.search(file))


def is_generated(file: str) -> bool:
    return "__autograph_generated_file" in file


def is_keras(file: str) -> bool:
    return bool(_KERAS.search(file))


@functools.lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    return not (_is_machinery(file) or _INSTALLED.search(file) or is_keras(file))


@functools.lru_cache(maxsize=4096)
def explains_ops(file: str) -> bool:
    """Whether a line here says what an op is for: a layer's `call` does, `ops.matmul` does not."""
    return not (_is_machinery(file) or _KERAS_PLUMBING.search(file) or _TREE_LIBRARIES.search(file))
