"""Collects the frames of the user's code that are running whenever a trace makes an op.

`sys.settrace` would see every call, but slows them all, and displaces a debugger or coverage.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

from graphlens.source import user_code
from graphlens.tf_internal.stacks import Conversion, conversion_of, is_loop_body

# An unrolled loop makes new frames in each step, and they add no information.
_MOST_FRAMES = 2_000

Line = tuple[str, int]


class UsersFrame(NamedTuple):
    """Holds a frame that runs the user's code."""

    frame: FrameType
    # A line of the source that it runs, and whether it runs AutoGraph's version of that.
    line: Line
    is_converted: bool


@functools.lru_cache(maxsize=4096)
def _may_be_users(file: str) -> bool:
    return user_code.is_generated(file) or user_code.is_users(file)


class Frames:
    """Collects the user's frames during one trace."""

    def __init__(self, start: FrameType | None) -> None:
        self._start = start
        self._frames: dict[FrameType, UsersFrame] = {}
        self._origins: dict[Line, Line | None] = {}
        # The lines that were running when an op was made in the body of a While.
        self.in_loops: set[Line] = set()
        self._conversions: dict[str, Conversion | None] = {}

    @property
    def lines(self) -> set[Line]:
        """Return the user's lines that were running when an op was made."""
        return set(filter(None, self._origins.values()))

    def __iter__(self) -> Iterator[UsersFrame]:
        return iter(self._frames.values())

    def note(self, moved: Iterable[FrameType], graph: object) -> None:
        """Keep the user's frames for a new op in `graph`. The frames come innermost first."""
        for frame in moved:
            if frame is self._start:
                break
            if _may_be_users(frame.f_code.co_filename):
                line = self.add(frame, frame.f_lineno)
                if line and is_loop_body(graph):
                    self.in_loops.add(line)

    def line_of(self, frame: FrameType) -> Line | None:
        """Return the line of the user's source that a frame is running, or None for a library."""
        return self.add(frame, frame.f_lineno) if _may_be_users(frame.f_code.co_filename) else None

    def add(self, frame: FrameType, number: int) -> Line | None:
        """Keep a frame at this line. Return the line in the user's source, or None."""
        line = frame.f_code.co_filename, number
        if line not in self._origins:
            origin = self._origin(frame, line) if user_code.is_generated(line[0]) else line
            self._origins[line] = origin if user_code.is_users(origin[0]) else None
        origin_line = self._origins[line]
        if origin_line and frame not in self._frames and len(self._frames) < _MOST_FRAMES:
            self._frames[frame] = UsersFrame(frame, origin_line, origin_line != line)
        return origin_line

    def _origin(self, frame: FrameType, line: Line) -> Line:
        if line[0] not in self._conversions:
            self._conversions[line[0]] = conversion_of(frame)
        conversion = self._conversions[line[0]]
        origin = conversion and conversion.origins.get(line[1])
        return (conversion.file, origin[1]) if conversion and origin else line

    def hand_over(self, outer: Frames | None) -> None:
        """Pass the frames to the outer trace, in which they ran too, and release them."""
        if outer is not None:
            outer.take_in(self._origins, self._frames)
        self._frames, self._start = {}, None

    def take_in(
        self, origins: dict[Line, Line | None], frames: dict[FrameType, UsersFrame]
    ) -> None:
        """Add the lines and frames of a nested trace."""
        self._origins.update(origins)
        self._frames.update(frames)
