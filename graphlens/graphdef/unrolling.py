"""Finds, from the ops' stacks, the Python loop behind each run of repeated steps."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlens.ir.model import LEAST_UNROLLED_REPEATS, Node, UnrolledLoopInfo
from graphlens.ir.periods import LEAST_REPEATS, RepeatedSteps
from graphlens.ir.repetition import leaves_of
from graphlens.source import locating, loops, syntax, user_code
from graphlens.tf_internal.stacks import Frame, Stack, starts_function


class _PythonLoop(NamedTuple):
    """One loop, as reached by one chain of calls."""

    callers: Stack
    file: str
    loop: syntax.Loop


class _Nest(NamedTuple):
    # Outermost first.
    loops: tuple[_PythonLoop, ...]
    # The line that was running in the innermost loop.
    line: int


def unrolled_loops(
    stacks: Sequence[Stack], nodes: Sequence[Node], runs: Sequence[RepeatedSteps]
) -> tuple[UnrolledLoopInfo, ...]:
    """Return the Python loops that made these runs of repeated ops."""
    repeated = {index for run in runs for index in run.ops}
    if not repeated:
        return ()
    # Of nested loops the long one is reported. A short one is found only to name its box.
    long = _loops(stacks, nodes, repeated, LEAST_UNROLLED_REPEATS)
    short = () if long else _loops(stacks, nodes, repeated, LEAST_REPEATS)
    return long or tuple(each for each in short if each.repeats < LEAST_UNROLLED_REPEATS)


def _loops(
    stacks: Sequence[Stack], nodes: Sequence[Node], repeated: set[int], least: int
) -> tuple[UnrolledLoopInfo, ...]:
    leaves = leaves_of(nodes)
    parse = functools.cache(syntax.parse)

    @functools.cache
    def loops_of(stack: Stack) -> _Nest:
        start = max((i for i, frame in enumerate(stack) if starts_function(frame)), default=0)
        own = tuple(frame for frame in stack[start:] if _may_unroll(frame))
        running: dict[syntax.Loop, _PythonLoop] = {}
        line = 0
        for depth, frame in enumerate(own):
            for loop in parse(frame.file).loops_around(frame.line):
                # AutoGraph adds frames for the loop and the `if`s in it; they are no callers.
                function = parse(frame.file).function_around(frame.line)
                callers = (
                    f
                    for f in own[:depth]
                    if not (function and f.file == frame.file and syntax.spans(function, f.line))
                )
                running.setdefault(loop, _PythonLoop(tuple(callers), frame.file, loop))
                line = frame.line
        return _Nest(tuple(running.values()), line)

    groups: dict[tuple[_PythonLoop, ...], list[int]] = {}
    for index, stack in enumerate(stacks):
        if chain := loops_of(stack).loops:
            groups.setdefault(chain, []).append(index)

    def iterations(chain: tuple[_PythonLoop, ...]) -> int:
        """Return how often the innermost loop's body ran: as often as its rarest regular op."""
        counts = collections.Counter((stacks[i], nodes[i].type) for i in groups.get(chain, ()))
        by_line = parse(chain[-1].file).by_line
        regular = [
            max(1, count // loops.copies_in_line(by_line.get(loops_of(stack).line)))
            for (stack, _), count in counts.items()
            if count >= least and loops.runs_every_iteration(chain[-1].loop, loops_of(stack).line)
        ]
        return min(regular, default=0)

    found: dict[_PythonLoop, UnrolledLoopInfo] = {}
    for chain in sorted(groups, key=len):
        total = iterations(chain)
        outer = max((found[each].repeats for each in chain if each in found), default=1)
        if total // outer < least:
            continue
        # In a loop over time around a loop over layers, it is the outer one that can change.
        reported = next(
            (each for each in reversed(chain) if loops.is_counting_loop(each.loop)), chain[-1]
        )
        repeats = total // outer
        # The first step often makes other ops, as when it adds to a Python 0.
        literal = loops.literal_iterations(reported.loop)
        if literal and (reported != chain[-1] or literal == repeats + 1):
            repeats = literal
        inside = [i for other, indexes in groups.items() if reported in other for i in indexes]
        work = [i for i in inside if i not in leaves]
        # A loop over layers, weights or gradients builds something new in each step.
        if repeats >= least and work and 2 * len(repeated.intersection(work)) >= len(work):
            dtypes = collections.Counter(_float_dtypes(nodes[i] for i in inside))
            source = locating.locate(reported.file, reported.loop.lineno)
            dtype = dtypes.most_common(1)[0][0] if dtypes else "int32"
            names = frozenset(nodes[i].name for i in work)
            found.setdefault(reported, UnrolledLoopInfo(source, repeats, len(inside), dtype, names))
    return tuple(found.values())


def _may_unroll(frame: Frame) -> bool:
    """True for the user's frames, and for Keras's `rnn`, which has the loop of `unroll=True`."""
    return user_code.is_users(frame.file) or (
        frame.function == "rnn" and user_code.is_keras(frame.file)
    )


def _float_dtypes(nodes: Iterator[Node]) -> Iterator[str]:
    return (each.dtype for node in nodes for each in node.outputs if "float" in each.dtype)
