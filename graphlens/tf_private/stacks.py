"""Python stacks as TensorFlow keeps them, and what its own frames in them mean."""

from __future__ import annotations

import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import tensorflow as tf

_HOUSEKEEPING = re.compile(r"tensorflow.python.(saved_model.save|checkpoint.|distribute.)")
_PASSING_ON = re.compile(r"tensorflow.python.(eager.polymorphic_function|autograph|util.traceback)")
_MAKES_AN_OP = "_create_op_internal"

# Once read, an op's own stack holds some 10 kB of text for as long as the op lives. So a second
# one is taken where we hear the op being made, and is let go when it has been read.
_spares: MutableMapping[tf.Graph, dict[str, Any]] = weakref.WeakKeyDictionary()


class Frame(NamedTuple):
    file: str
    line: int
    function: str


def current_stack() -> Iterator[Frame]:
    """Innermost first, with AutoGraph's generated files mapped back to their source."""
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
    # The file of the function that AutoGraph was asked to convert.
    file: str
    # For each generated line, where it came from. AutoGraph reuses its work for equal code, as in a
    # cell that was edited elsewhere, and then these are lines of the earlier file.
    origins: dict[int, tuple[str, int]]


def conversion_of(frame: FrameType) -> Conversion | None:
    """For a frame of generated code."""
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


def spare_keeper() -> Callable[[tf.Graph, tf.Operation], None]:
    """For a hook to call, two frames inside the method that makes the op."""
    from tensorflow.python.util.tf_stack import extract_stack

    extract_stack(stacklevel=3)  # If this has moved, setting the hook fails, and not a trace.

    def keep(graph: tf.Graph, op: tf.Operation) -> None:
        # An imported op has the stack of its file, or none.
        if sys._getframe(2).f_code.co_name == _MAKES_AN_OP:
            _spares.setdefault(graph, {})[op.name] = extract_stack(stacklevel=3)

    return keep


def drop_spare(op: tf.Operation) -> None:
    _spares.get(op.graph, {}).pop(op.name, None)


def pack_stacks(graph: tf.Graph, ops: Sequence[tf.Operation]) -> bytes:
    """The stack of each op. Interning them in C++ is far faster than reading each frame.

    `op.traceback` must not be kept: it points into the graph without owning it, and once the graph
    is freed it makes a later, unrelated trace fail. A function's `graph_debug_info` is quicker, but
    leaves out TensorFlow's own frames, which tell apart the ops that one line makes.
    """
    from tensorflow.python.util import _tf_stack

    # Its Python subclass would parse the bytes, only for us to serialize them again.
    builder = _tf_stack.GraphDebugInfoBuilder()
    spares = _spares.pop(graph, {})
    for index, op in enumerate(ops):
        spare = spares.pop(op.name, None)
        if (stack := op.traceback if spare is None else spare) is not None:
            builder.AccumulateStackTrace("", str(index), stack)
    return bytes(builder.Build())


def unpack_stacks(packed: bytes, count: int) -> list[tuple[Frame, ...]]:
    """Outermost frame first."""
    from tensorflow.core.framework import graph_debug_info_pb2

    info = graph_debug_info_pb2.GraphDebugInfo.FromString(packed)
    files = list(info.files)
    frames = {
        key: Frame(files[each.file_index], each.line, each.func)
        for key, each in info.frames_by_id.items()
        # Only in these does a spare stack differ from the op's own.
        if each.func not in (_MAKES_AN_OP, "from_node_def")
    }
    traces = {
        key: tuple(filter(None, map(frames.get, trace.frame_id)))
        for key, trace in info.traces_by_id.items()
    }
    expanded: list[tuple[Frame, ...]] = [()] * count
    for name, key in info.name_to_trace_id.items():
        expanded[int(name.partition("@")[0])] = traces[key]
    return expanded


def starts_function(frame: Frame) -> bool:
    """Frames inside this one ran while a function or a body was being built."""
    return frame.function == "func_graph_from_py_func"


def is_loop_body(graph: object) -> bool:
    return type(graph).__name__ == "WhileBodyFuncGraph"


def differentiates(frame: Frame) -> bool:
    """A tape and `tf.gradients` make all their ops inside these."""
    return frame.function in ("imperative_grad", "_GradientsHelper")


def builds_dataset_function(frame: Frame) -> bool:
    return frame.file.endswith("structured_function.py")


def does_housekeeping(frame: Frame) -> bool:
    """Saving and distributing trace small functions of TensorFlow's, which no user can avoid."""
    return bool(_HOUSEKEEPING.search(frame.file))


def calls_function(frame: Frame) -> bool:
    return frame.file.endswith("polymorphic_function.py")


def passes_a_call_on(frame: Frame) -> bool:
    return bool(_PASSING_ON.search(frame.file))


def autograph_frames(error: BaseException) -> list[tuple[str, int]]:
    """Where an error was raised in converted code, innermost first."""
    frames = getattr(getattr(error, "ag_error_metadata", None), "translated_stack", ())
    return [(frame.filename, frame.lineno) for frame in frames]
