"""Describes the exception of a failed trace as plain data, and keeps no reference to it."""

from __future__ import annotations

import itertools
import re
import traceback
from collections.abc import Iterator

from graphlens.capture import trace_types
from graphlens.location import Source
from graphlens.recording.execution.call_frames import CallFrames
from graphlens.source import locating, loops, user_code
from graphlens.tf_internal.errors import culprits, saved_signatures
from graphlens.tf_internal.stacks import autograph_frames
from graphlens.traces.arguments import Argument
from graphlens.traces.error_text import without_data
from graphlens.traces.records import Culprit, Failure

_LONGEST_SUMMARY = 500
_LONGEST_MESSAGE = 4_000
_MOST_CALLERS = 8
_COLOUR = re.compile(r"\x1b\[\d+m")


def failure_of(error: BaseException, call_frames: CallFrames | None) -> Failure:
    """Return the error's message without data, and the user's lines that led to it."""
    name = type(error).__name__
    try:
        message = _COLOUR.sub("", str(error))
    except Exception:
        message = ""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    lines = lines[_start(lines, name) :]
    # AutoGraph wraps the errors that it cannot make again.
    name = lines[0].partition(":")[0] if name == "StagingError" and lines else name
    body = "\n".join(lines).removeprefix(f"{name}: ")
    lines = without_data(body, error).splitlines()
    gist = lines[:2]
    text = " ".join(gist if gist and gist[0].startswith("Exception encountered") else gist[:1])

    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    innermost_first = [*autograph_frames(error), *reversed(frames)]
    own = (locating.locate(*f) for f in dict.fromkeys(innermost_first) if user_code.is_users(f[0]))
    sources = list(itertools.islice(own, _MOST_CALLERS))
    # The op that fails may be in a function that the loop calls.
    loop_line, state = next(
        ((each, found) for each in sources if (found := _loop_state(each, call_frames))), (None, ())
    )
    whole = "\n".join([name, *lines])[:_LONGEST_MESSAGE]
    place, culprit = next(iter(sources), None), next(_culprits(error), None)
    signatures = tuple(map(trace_types.of_call, saved_signatures(error)))
    known = state, loop_line, culprit, tuple(sources[1:]), signatures
    return Failure(name, text[:_LONGEST_SUMMARY], whole, place, *known)


def _start(lines: list[str], name: str) -> int:
    """Return the index of the message's first line. AutoGraph puts the user's stack before it."""
    named = (index for index, line in enumerate(lines) if line.startswith(f"{name}: "))
    places = [index for index, line in enumerate(lines) if line.startswith('File "')]
    after_stack = places[-1] + 2 if places and lines[0] == "in user code:" else 0
    return next(named, after_stack)


def _culprits(error: BaseException) -> Iterator[Culprit]:
    for each in culprits(error):
        types = (trace_types.of_tensor(value) for value in each.values)
        places = (
            locating.locate(f.file, f.line) for f in each.made_at if user_code.is_users(f.file)
        )
        known = tuple(one.tensor for one in types if one and one.tensor)
        yield Culprit(each.name, known, next(places, None), each.among)


def _loop_state(line: Source, call_frames: CallFrames | None) -> tuple[tuple[str, Argument], ...]:
    state = {}
    if assigned := loops.assigned_in_loops(line):
        for each in (found for call_frame in call_frames or () for found in call_frame.found):
            variable = trace_types.of_tensor(each.value)
            if variable and each.text in assigned:
                state[each.text] = variable
    return tuple(state.items())
