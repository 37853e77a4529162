"""Copies the Python stack of each op as it is made, and reads those stacks later."""

from __future__ import annotations

import bisect
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from graphlens.tf_internal.stacks import Frame, Stack

if TYPE_CHECKING:
    import tensorflow as tf

_MAKES_AN_OP = "_create_op_internal"
# Only in these does our copy of a stack differ from the op's own.
_LEFT_OUT = (_MAKES_AN_OP, "from_node_def")
# A frame with one of these flags can go on under another caller.
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# The inner part of an op's stack. It is one flat tuple, since more objects for each op would keep
# the garbage collector busy. It has the link that holds its caller, the depth at which it starts,
# AutoGraph's map back to the source, the files that TensorFlow hides, and then the code and the
# instruction of each frame, innermost first.
_Link = tuple[Any, ...]

# By the id of the op, which lives as long as its graph, and whose name is slow to get.
_copied_stacks: MutableMapping[tf.Graph, dict[int, _Link]] = weakref.WeakKeyDictionary()
# By the id of a live code object: where each range of its instructions ends, and that range's line.
_line_tables: dict[int, tuple[list[int], list[int]]] = {}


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
        self._tf_stack: Any = sys.modules.get("tensorflow.python.util.tf_stack")
        self._library = os.path.dirname(sys.modules["tensorflow"].__file__ or "") + os.sep
        self._unmoved = 0
        self._graph: tf.Graph | None = None
        self._by_op: dict[int, _Link] = {}

    def keep(self, op: tf.Operation, graph: tf.Graph, maker: FrameType) -> None:
        """Copy the stack of a new op. `maker` is the frame that added the op to its graph.

        This runs for every op, and is most of what recording adds to a trace.
        """
        frames, held, library = self._frames, self._held, self._library
        steps: list[CodeType | int] = []
        moved, frame = [], maker.f_back
        # TensorFlow's innermost frames end before the next op, and a held frame is slow to end.
        while frame and (code := frame.f_code).co_filename.startswith(library):
            steps += code, frame.f_lasti
            frame = frame.f_back
        while frame:
            steps += (code := frame.f_code), frame.f_lasti
            if frame in held and not code.co_flags & _RESUMABLE:
                # It has been running since an earlier op, so its callers are where they were.
                break
            moved.append(frame)
            frame = frame.f_back
        while frames and frames[-1] is not frame:
            held.remove(frames.pop())
        depth, thread = len(frames) - 1 if frames else 0, threading.get_ident()
        link = (
            self._links[depth - 1] if depth else None,
            depth,
            self._tf_stack._source_mapper_stacks[thread][-1].get_effective_source_map(),
            self._tf_stack._source_filter_stacks[thread][-1].get_filtered_filenames(),
            *steps,
        )
        if moved:
            held.update(moved)
            frames += moved[::-1]
        self._links[depth:] = [link] * (len(frames) - depth)
        if depth < self._unmoved:
            self._unmoved = depth
        if graph is not self._graph:
            self._graph, self._by_op = graph, _copied_stacks.setdefault(graph, {})
        # An imported op has the stack of its file, or none.
        if maker.f_code.co_name == _MAKES_AN_OP:
            self._by_op[id(op)] = link

    def moved_frames(self) -> list[FrameType]:
        """Return the last op's frames that have run since the previous call, innermost first."""
        first, self._unmoved = self._unmoved, len(self._frames)
        return self._frames[first:][::-1]

    def end(self) -> None:
        """Release the live frames."""
        self._frames, self._held, self._graph = [], set(), None


def drop_copied_stack(op: tf.Operation) -> None:
    """Forget our copy of an op's stack, so that the op's own stack is used."""
    _copied_stacks.get(op.graph, {}).pop(id(op), None)


def take_stacks(graph: tf.Graph, ops: Sequence[tf.Operation]) -> Callable[[], list[Stack]]:
    """Return a function that reads the stack of each op, even after the graph is freed."""
    copies = list(map(_copied_stacks.pop(graph, {}).get, map(id, ops)))
    missing = {number: op for number, op in enumerate(ops) if copies[number] is None}
    packed = _pack(missing) if missing else b""

    def read() -> list[Stack]:
        own, reader = _unpack(packed), _StackReader()
        return [reader.stack(each) if each else own.get(n, ()) for n, each in enumerate(copies)]

    return read


class _StackReader:
    """Reads copied stacks. It caches by id, as code objects and nested tuples are slow to hash."""

    def __init__(self) -> None:
        self._frames: dict[tuple[int, int], Frame] = {}
        # For each frame of a link, the stack that ends there.
        self._by_link: dict[tuple[int, int], dict[Hashable, list[Stack]]] = {}
        # Equal stacks are one object, as in each step of an unrolled loop.
        self._longer: dict[tuple[int, Frame], Stack] = {}

    def stack(self, link: _Link) -> Stack:
        source_map, hidden = link[2:4]
        known, unread = self._by_link.setdefault((id(source_map), id(hidden)), {}), [link]
        while (caller := unread[-1][0]) and id(caller) not in known:
            unread.append(caller)
        for each in reversed(unread):
            caller, depth = each[:2]
            stack = known[id(caller)][depth - 1 - caller[1]] if caller else ()
            # Most links hold the same frames as an earlier one, under the same caller.
            content = id(stack), each[5::2], *map(id, each[4::2])
            stacks = known[id(each)] = known.setdefault(content, [])
            if stacks:
                continue
            for frame in map(self._frame, each[-2:3:-2], each[-1:3:-2]):
                if frame.file not in hidden and frame.function not in _LEFT_OUT:
                    if origin := source_map.get(frame[:2]):
                        frame = Frame(origin[0], origin[1], origin[2] or "")
                    key = id(stack), frame
                    stack = self._longer.get(key) or self._longer.setdefault(key, (*stack, frame))
                stacks.append(stack)
        return stacks[-1]

    def _frame(self, code: CodeType, instruction: int) -> Frame:
        if (id(code), instruction) not in self._frames:
            line = _line_at(code, instruction)
            self._frames[id(code), instruction] = Frame(code.co_filename, line, code.co_name)
        return self._frames[id(code), instruction]


def _line_at(code: CodeType, instruction: int) -> int:
    """Return an instruction's line. A script's code is long, and is in the stack of every trace."""
    if id(code) not in _line_tables:
        ranges = list(code.co_lines())
        _line_tables[id(code)] = [e[1] for e in ranges], [*(e[2] or 0 for e in ranges), 0]
        weakref.finalize(code, _line_tables.pop, id(code), None)
    ends, lines = _line_tables[id(code)]
    return lines[bisect.bisect_right(ends, instruction)]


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
