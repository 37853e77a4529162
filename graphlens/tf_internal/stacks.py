"""Reads the running Python stack, and interprets TensorFlow's own frames in a stack."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

_HOUSEKEEPING = re.compile(r"tensorflow.python.(saved_model.save|checkpoint.|distribute.)")
_PASSING_ON = re.compile(r"tensorflow.python.(eager.polymorphic_function|autograph|util.traceback)")


class Frame(NamedTuple):
    """Describes one frame of a Python stack."""

    file: str
    line: int
    function: str


# Outermost frame first.
Stack = tuple[Frame, ...]


def current_stack() -> Iterator[Frame]:
    """Yield the frames, innermost first, with AutoGraph's files mapped back to their source."""
    from tensorflow.python.util import tf_stack

    mappers = getattr(tf_stack, "_source_mapper_stacks", {})
    if len(mappers.get(threading.get_ident(), ())) == 1:
        # With nothing to map, Python's frames do, and those further out need never be read.
        running: FrameType | None = sys._getframe(1)
        while running:
            yield Frame(running.f_code.co_filename, running.f_lineno, running.f_code.co_name)
            running = running.f_back
        return
    stack = tf_stack.extract_stack()
    for index in reversed(range(len(stack))):
        frame = stack[index]
        yield Frame(frame.filename, frame.lineno, frame.name)


class Conversion(NamedTuple):
    """Maps the code that AutoGraph generated for a function back to its source."""

    # The file of the function that AutoGraph was asked to convert.
    file: str
    # For each generated line, where it came from. AutoGraph reuses its work for equal code, as in a
    # cell that was edited elsewhere, and then these are lines of the earlier file.
    origins: dict[int, tuple[str, int]]


def conversion_of(frame: FrameType) -> Conversion | None:
    """Return the conversion that made this frame's generated code, or None."""
    generated, outer = frame.f_code.co_filename, frame.f_back
    while outer:
        names = outer.f_locals if outer.f_code.co_name == "converted_call" else {}
        converted = names.get("converted_f")
        if converted and converted.__code__.co_filename == generated:
            places = converted.ag_source_map.items()
            origins = {at.lineno: (of.loc.filename, of.loc.lineno) for at, of in places}
            return Conversion(names["target_entity"].__code__.co_filename, origins)
        outer = outer.f_back
    return None


def starts_function(frame: Frame) -> bool:
    """True if the frames inside this one ran while a function or a body was being built."""
    return frame.function == "func_graph_from_py_func"


def is_loop_body(graph: object) -> bool:
    """True for the graph of a While's body."""
    return type(graph).__name__ == "WhileBodyFuncGraph"


def differentiates(frame: Frame) -> bool:
    """True for the frame inside which a tape or `tf.gradients` makes all its ops."""
    return frame.function in ("imperative_grad", "_GradientsHelper")


def builds_dataset_function(frame: Frame) -> bool:
    """True for a frame in which `tf.data` traces a function."""
    return frame.file.endswith("structured_function.py")


def does_housekeeping(frame: Frame) -> bool:
    """True for a frame of saving or distributing, whose small traces no user can avoid."""
    return bool(_HOUSEKEEPING.search(frame.file))


def calls_function(frame: Frame) -> bool:
    """True for a frame of `tf.function` itself."""
    return frame.file.endswith("polymorphic_function.py")


def passes_a_call_on(frame: Frame) -> bool:
    """True for a frame of TensorFlow's wrappers between a caller and its `tf.function`."""
    return bool(_PASSING_ON.search(frame.file))


def autograph_frames(error: BaseException) -> list[tuple[str, int]]:
    """Return the files and lines where an error was raised in converted code, innermost first."""
    frames = getattr(getattr(error, "ag_error_metadata", None), "translated_stack", ())
    return [(frame.filename, frame.lineno) for frame in frames]
