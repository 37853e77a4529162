"""Python stacks as TensorFlow keeps them, and what its own frames in them mean."""

from __future__ import annotations

import inspect
import re
import sys
import threading
import weakref
from collections.abc import Callable, Container, Iterator, Mapping, MutableMapping, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import tensorflow as tf

_HOUSEKEEPING = re.compile(r"tensorflow.python.(saved_model.save|checkpoint.|distribute.)")
_PASSING_ON = re.compile(r"tensorflow.python.(eager.polymorphic_function|autograph|util.traceback)")
_MAKES_AN_OP = "_create_op_internal"
# Only in these does a spare stack differ from the op's own.
_LEFT_OUT = (_MAKES_AN_OP, "from_node_def")
# A frame with one of these flags can go on under another caller.
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# A frame's code, its instruction, and its caller.
_Link = tuple[CodeType, int, "_Link"] | None
# The innermost frame, AutoGraph's map back to the source, and the files that TensorFlow hides.
_Spare = tuple[_Link, Mapping[tuple[str, int], tuple[str, int, str | None]], Container[str]]

_spares: MutableMapping[tf.Graph, dict[str, _Spare]] = weakref.WeakKeyDictionary()


class Frame(NamedTuple):
    file: str
    line: int
    function: str


# Outermost frame first.
Stack = tuple[Frame, ...]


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


class SpareKeeper:
    """Notes a second stack for each op of one trace. It holds live frames until `end`.

    Once read, an op's own stack holds some 10 kB of text for as long as the op lives. Having
    TensorFlow take another would add a twelfth to a trace, as it looks up the line of every frame.
    Ours shares its outer part with the op before, and its lines are found when it is read.
    """

    def __init__(self) -> None:
        # The last op's frames, outermost first, each with its caller.
        self._callers: dict[FrameType, _Link] = {}

    def keep(self, op: tf.Operation, frame: FrameType | None) -> None:
        """`frame` has added the op to its graph."""
        # An imported op has the stack of its file, or none.
        if frame is None or frame.f_code.co_name != _MAKES_AN_OP:
            return
        tf_stack = sys.modules["tensorflow.python.util.tf_stack"]
        callers, new = self._callers, []
        while frame and (frame not in callers or frame.f_code.co_flags & _RESUMABLE):
            new.append(frame)
            frame = frame.f_back
        link = None
        while callers:
            last, caller = callers.popitem()
            if last is frame:
                new.append(last)
                link = caller
                break
        for each in reversed(new):
            callers[each] = link
            link = each.f_code, each.f_lasti, link
        thread = threading.get_ident()
        _spares.setdefault(op.graph, {})[op.name] = (
            link,
            tf_stack._source_mapper_stacks[thread][-1].get_effective_source_map(),
            tf_stack._source_filter_stacks[thread][-1].get_filtered_filenames(),
        )

    def end(self) -> None:
        self._callers.clear()


def drop_spare(op: tf.Operation) -> None:
    _spares.get(op.graph, {}).pop(op.name, None)


def take_stacks(graph: tf.Graph, ops: Sequence[tf.Operation]) -> Callable[[], list[Stack]]:
    """Gives what reads the stack of each op, also when the graph is gone."""
    by_name = _spares.pop(graph, {})
    spares = [by_name.get(op.name) for op in ops]
    packed = _pack({number: op for number, op in enumerate(ops) if spares[number] is None})

    def read() -> list[Stack]:
        own, reader = _unpack(packed), _SpareReader()
        return [reader.stack(*each) if each else own.get(n, ()) for n, each in enumerate(spares)]

    return read


class _SpareReader:
    """Goes by ids, as code objects and nested tuples are slow to hash."""

    def __init__(self) -> None:
        self._frames: dict[tuple[int, int], Frame] = {}
        self._by_link: dict[tuple[int, int], dict[int, Stack]] = {}
        # Equal stacks are one object, as in each step of an unrolled loop.
        self._longer: dict[tuple[int, Frame], Stack] = {}

    def stack(self, link: _Link, source_map: Mapping[Any, Any], hidden: Container[str]) -> Stack:
        known, unread = self._by_link.setdefault((id(source_map), id(hidden)), {}), []
        while link and id(link) not in known:
            unread.append(link)
            link = link[2]
        stack = known[id(link)] if link else ()
        for each in reversed(unread):
            frame = self._frame(each[0], each[1])
            if frame.file not in hidden and frame.function not in _LEFT_OUT:
                if origin := source_map.get(frame[:2]):
                    frame = Frame(origin[0], origin[1], origin[2] or "")
                key = id(stack), frame
                stack = self._longer.get(key) or self._longer.setdefault(key, (*stack, frame))
            known[id(each)] = stack
        return stack

    def _frame(self, code: CodeType, instruction: int) -> Frame:
        if (id(code), instruction) not in self._frames:
            line = next((line for _, end, line in code.co_lines() if instruction < end), None)
            self._frames[id(code), instruction] = Frame(code.co_filename, line or 0, code.co_name)
        return self._frames[id(code), instruction]


def _pack(ops: Mapping[int, tf.Operation]) -> bytes:
    """The ops' own stacks. Interning them in C++ is far faster than reading each frame.

    `op.traceback` must not be kept: it points into the graph without owning it, and once the graph
    is freed it makes a later, unrelated trace fail. A function's `graph_debug_info` is quicker, but
    leaves out TensorFlow's own frames, which tell apart the ops that one line makes.
    """
    from tensorflow.python.util import _tf_stack

    # Its Python subclass would parse the bytes, only for us to serialize them again.
    builder = _tf_stack.GraphDebugInfoBuilder()
    for number, op in ops.items():
        if (stack := op.traceback) is not None:
            builder.AccumulateStackTrace("", str(number), stack)
    return bytes(builder.Build())


def _unpack(packed: bytes) -> dict[int, Stack]:
    from tensorflow.core.framework import graph_debug_info_pb2

    info = graph_debug_info_pb2.GraphDebugInfo.FromString(packed)
    files = list(info.files)
    frames = {
        key: Frame(files[each.file_index], each.line, each.func)
        for key, each in info.frames_by_id.items()
        if each.func not in _LEFT_OUT
    }
    traces = {
        key: tuple(filter(None, map(frames.get, trace.frame_id)))
        for key, trace in info.traces_by_id.items()
    }
    return {int(name.partition("@")[0]): traces[key] for name, key in info.name_to_trace_id.items()}


def for_new_ops(stacks: Sequence[Stack]) -> dict[int, Any]:
    """By op number, in a form that a new op can own."""
    from tensorflow.core.framework import graph_debug_info_pb2
    from tensorflow.python.util import _tf_stack

    info = graph_debug_info_pb2.GraphDebugInfo()
    traces = {stack: key for key, stack in enumerate(dict.fromkeys(filter(None, stacks)))}
    frames = {frame: key for key, frame in enumerate({f for stack in traces for f in stack})}
    files = {file: key for key, file in enumerate({frame.file for frame in frames})}
    info.files.extend(files)
    for frame, key in frames.items():
        entry = info.frames_by_id[key]
        entry.file_index, entry.line, entry.func = files[frame.file], frame.line, frame.function
    for stack, key in traces.items():
        info.traces_by_id[key].frame_id.extend([frames[frame] for frame in stack])
    info.name_to_trace_id.update({str(n): traces[stack] for n, stack in enumerate(stacks) if stack})
    loaded = _tf_stack.LoadTracesFromDebugInfo(info.SerializeToString())
    return {int(name): trace for name, trace in loaded.items()}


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
