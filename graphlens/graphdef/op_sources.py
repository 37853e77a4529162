"""Reads from ops' stacks the line that made each, and the Python variable that took its value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphlens.location import Source
from graphlens.source import locating, owners
from graphlens.source.statements import Statement, Statements
from graphlens.tf_private.stacks import Frame, differentiates, starts_function


class OpSource(NamedTuple):
    source: Source | None = None
    statement: Statement | None = None
    targets: tuple[str, ...] = ()
    is_gradient: bool = False


class _Running(NamedTuple):
    file: str
    statement: Statement


class _Stack(NamedTuple):
    source: Source | None
    # The statements that were running inside the op's own function, outermost first.
    running: tuple[_Running, ...]
    is_gradient: bool


class OpSources:
    def __init__(self) -> None:
        self._statements = Statements()
        self._stacks: dict[tuple[Frame, ...], _Stack] = {}
        self._sources: dict[tuple[str, int], Source] = {}

    def of(
        self, stacks: Sequence[tuple[Frame, ...]], nodes: Sequence[tuple[OpSource, str]]
    ) -> list[OpSource]:
        """`nodes` has what its name tells of each op, and its type, as they were made."""
        origins = []
        following: tuple[_Running, ...] = ()
        for frames, (named, op_type) in zip(reversed(stacks), reversed(nodes), strict=True):
            source, running, is_gradient = self._stack(frames)
            is_gradient |= named.is_gradient
            targets: tuple[str, ...] = ()
            # A captured value's placeholder is made in the middle of some other statement.
            if op_type != "Placeholder":
                targets = () if is_gradient else _targets(running, following, op_type)
                following = running
            origins.append(
                OpSource(source, running[-1].statement if running else None, targets, is_gradient)
            )
        return origins[::-1]

    def _stack(self, frames: tuple[Frame, ...]) -> _Stack:
        if frames not in self._stacks:
            useful: list[Frame] = []
            outside = 0
            for frame in frames:
                if starts_function(frame):
                    outside = len(useful)
                elif owners.explains_ops(frame.file):
                    useful.append(frame)
            running = [
                _Running(f.file, self._statements.at(f.file, f.line)) for f in useful[outside:]
            ]
            source = self._source(useful[-1]) if useful else None
            self._stacks[frames] = _Stack(source, (*running,), any(map(differentiates, frames)))
        return self._stacks[frames]

    def _source(self, frame: Frame) -> Source:
        place = frame.file, frame.line
        if place not in self._sources:
            self._sources[place] = locating.locate(*place)
        return self._sources[place]


def _targets(
    running: Sequence[_Running], following: Sequence[_Running], op_type: str
) -> tuple[str, ...]:
    """An op ends each statement that the next op is no longer in.

    The user's own name wins over a library's, so `y = dense(x)` reads `y`.
    """
    shared = 0
    while shared < min(len(running), len(following)) and running[shared] == following[shared]:
        shared += 1
    from_library: tuple[str, ...] = ()
    for depth in reversed(range(shared, len(running))):
        file, statement = running[depth]
        # An op inside `f = lambda x: 2 * x` is on the line of the assignment, but is not `f`.
        is_in_lambda = statement.has_lambda and not op_type.endswith(("Identity", "Dataset"))
        targets = () if is_in_lambda else statement.targets
        if not owners.is_users(file):
            from_library = targets if depth == len(running) - 1 else from_library
        elif len(targets) == 1 or (targets and depth == len(running) - 1):
            return targets
        elif not statement.returns:
            break
    return from_library
