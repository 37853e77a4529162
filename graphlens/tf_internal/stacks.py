"""Keeps the Python stack of each op, and interprets TensorFlow's own frames in a stack."""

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
# Only in these does our copy of a stack differ from the op's own.
_LEFT_OUT = (_MAKES_AN_OP, "from_node_def")
# A frame with one of these flags can go on under another caller.
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# The inner part of a stack: the link that holds its caller, the depth at which it starts, and the
# code and instruction of each frame, innermost first. A tuple for each frame would keep the garbage
# collector busy.
_Link = tuple["_Link | None", int, tuple[CodeType, ...], tuple[int, ...]]
# The innermost link, AutoGraph's map back to the source, and the files that TensorFlow hides.
_CopiedStack = tuple[_Link, Mapping[tuple[str, int], tuple[str, int, str | None]], Container[str]]

_copied_stacks: MutableMapping[tf.Graph, dict[str, _CopiedStack]] = weakref.WeakKeyDictionary()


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


class OpStackRecorder:
    """Copies the stack of each op of one trace. It holds live frames until `end`.

    Once read, an op's own stack holds some 10 kB of text for as long as the op lives. Asking
    TensorFlow for a second stack would add a twelfth to a trace, as it looks up the line of every
    frame. Our copy shares its outer part with the op before, and its lines are found when it is
    read.
    """

    def __init__(self) -> None:
        # The last op's frames, outermost first, and the link that holds each.
        self._frames: list[FrameType] = []
        self._links: list[_Link] = []
        self._held: set[FrameType] = set()
        self._unmoved = 0
        self._graph: tf.Graph | None = None
        self._by_name: dict[str, _CopiedStack] = {}

    def keep(self, op: tf.Operation, frame: FrameType) -> None:
        """Copy the stack of a new op. `frame` is the one that added the op to its graph."""
        link = self._follow(frame.f_back)
        # An imported op has the stack of its file, or none.
        if frame.f_code.co_name != _MAKES_AN_OP:
            return
        if op.graph is not self._graph:
            self._graph, self._by_name = op.graph, _copied_stacks.setdefault(op.graph, {})
        tf_stack, thread = sys.modules["tensorflow.python.util.tf_stack"], threading.get_ident()
        self._by_name[op.name] = (
            link,
            tf_stack._source_mapper_stacks[thread][-1].get_effective_source_map(),
            tf_stack._source_filter_stacks[thread][-1].get_filtered_filenames(),
        )

    def _follow(self, frame: FrameType | None) -> _Link:
        frames, held = self._frames, self._held
        moved, codes, instructions = [], [], []
        while frame:
            code = frame.f_code
            moved.append(frame)
            codes.append(code)
            instructions.append(frame.f_lasti)
            if frame in held and not code.co_flags & _RESUMABLE:
                # It has been running since an earlier op, so its callers are where they were.
                break
            frame = frame.f_back
        while frames:
            last = frames.pop()
            held.remove(last)
            if last is frame:
                break
        depth = len(frames)
        link = self._links[depth - 1] if depth else None, depth, tuple(codes), tuple(instructions)
        held.update(moved)
        frames += moved[::-1]
        self._links[depth:] = [link] * len(moved)
        if depth < self._unmoved:
            self._unmoved = depth
        return link

    def moved_frames(self) -> Iterator[FrameType]:
        """Return the last op's frames that have run since the previous call, innermost first."""
        first, self._unmoved = self._unmoved, len(self._frames)
        return reversed(self._frames[first:])

    def end(self) -> None:
        """Release the live frames."""
        self._frames, self._held, self._graph = [], set(), None


def drop_copied_stack(op: tf.Operation) -> None:
    """Forget our copy of an op's stack, so that the op's own stack is used."""
    _copied_stacks.get(op.graph, {}).pop(op.name, None)


def take_stacks(graph: tf.Graph, ops: Sequence[tf.Operation]) -> Callable[[], list[Stack]]:
    """Return a function that reads the stack of each op, even after the graph is freed."""
    by_name = _copied_stacks.pop(graph, {})
    copies = [by_name.get(op.name) for op in ops]
    packed = _pack({number: op for number, op in enumerate(ops) if copies[number] is None})

    def read() -> list[Stack]:
        own, reader = _unpack(packed), _StackReader()
        return [reader.stack(*each) if each else own.get(n, ()) for n, each in enumerate(copies)]

    return read


class _StackReader:
    """Reads copied stacks. It caches by id, as code objects and nested tuples are slow to hash."""

    def __init__(self) -> None:
        self._frames: dict[tuple[int, int], Frame] = {}
        # For each frame of a link, the stack that ends there.
        self._by_link: dict[tuple[int, int], dict[int, list[Stack]]] = {}
        # Equal stacks are one object, as in each step of an unrolled loop.
        self._longer: dict[tuple[int, Frame], Stack] = {}

    def stack(self, link: _Link, source_map: Mapping[Any, Any], hidden: Container[str]) -> Stack:
        known, unread = self._by_link.setdefault((id(source_map), id(hidden)), {}), [link]
        while (caller := unread[-1][0]) and id(caller) not in known:
            unread.append(caller)
        for each in reversed(unread):
            caller, depth, codes, instructions = each
            stack = known[id(caller)][depth - 1 - caller[1]] if caller else ()
            stacks = known[id(each)] = []
            for frame in map(self._frame, reversed(codes), reversed(instructions)):
                if frame.file not in hidden and frame.function not in _LEFT_OUT:
                    if origin := source_map.get(frame[:2]):
                        frame = Frame(origin[0], origin[1], origin[2] or "")
                    key = id(stack), frame
                    stack = self._longer.get(key) or self._longer.setdefault(key, (*stack, frame))
                stacks.append(stack)
        return stack

    def _frame(self, code: CodeType, instruction: int) -> Frame:
        if (id(code), instruction) not in self._frames:
            line = next((line for _, end, line in code.co_lines() if instruction < end), None)
            self._frames[id(code), instruction] = Frame(code.co_filename, line or 0, code.co_name)
        return self._frames[id(code), instruction]


def _pack(ops: Mapping[int, tf.Operation]) -> bytes:
    """Serialize the ops' own stacks. Interning them in C++ is far faster than reading each frame.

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
    """Return the stacks by op number, in a form that a new op can own."""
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
