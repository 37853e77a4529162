"""Reads from a trace's exception the user's line that raised. Keeps no part of the exception."""

from __future__ import annotations

import itertools
import traceback

from graphlens.location import Source
from graphlens.source import locating, loops, owners
from graphlens.tf.capture import trace_types
from graphlens.tf.capture.python_objects import Target
from graphlens.tf.recorder import outside
from graphlens.tf_private.stacks import autograph_frames
from graphlens.traces.arguments import Argument
from graphlens.traces.records import Failure

_LONGEST_SUMMARY = 500
_LONGEST_MESSAGE = 4_000
_MOST_CALLERS = 8


def failure_of(error: BaseException, target: Target) -> Failure:
    name = type(error).__name__
    try:
        message = str(error)
    except Exception:
        message = ""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    # AutoGraph puts the user's stack in front of the message, and Keras its layer's name.
    start = next((i for i, line in enumerate(lines) if line.startswith(f"{name}: ")), 0)
    gist = [line.removeprefix(f"{name}: ") for line in lines[start : start + 2]]
    text = " ".join(gist if gist and gist[0].startswith("Exception encountered") else gist[:1])
    text = text.replace("\x1b[1m", "").replace("\x1b[0m", "")[:_LONGEST_SUMMARY]

    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    innermost_first = [*autograph_frames(error), *reversed(frames)]
    own = (locating.locate(*f) for f in dict.fromkeys(innermost_first) if owners.is_users(f[0]))
    sources = list(itertools.islice(own, _MOST_CALLERS))
    # The op that fails may be in a function that the loop calls.
    loop_line, state = next(
        ((each, found) for each in sources if (found := _loop_state(each, target))), (None, ())
    )
    whole = "\n".join([name, *lines[start:]])[:_LONGEST_MESSAGE]
    return Failure(name, text, whole, next(iter(sources), None), state, loop_line)


def _loop_state(line: Source, target: Target) -> tuple[tuple[str, Argument], ...]:
    state = {}
    if assigned := loops.assigned_in_loops(line):
        for _, each in outside.through_calls(target):
            variable = trace_types.of_tensor(each.value)
            if variable and each.text in assigned:
                state[each.text] = variable
    return tuple(state.items())
