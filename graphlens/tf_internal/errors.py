"""Finds, in the frames of TensorFlow's own checks, the value that an error is about."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.tf_internal.stacks import Frame

_MOST_CAUSES = 50


class RawCulprit(NamedTuple):
    """Holds the live value that an error is about."""

    # The Python variable, where TensorFlow knows it.
    name: str
    # The value; for a loop's variable, as it enters a step and as it leaves.
    values: tuple[Any, ...]
    # The stack of the op that made it, innermost first.
    made_at: tuple[Frame, ...] = ()
    # For each variable of a `tf.while_loop`, whether it is this one.
    among: tuple[bool, ...] = ()


def frames_of(error: BaseException | None) -> Iterator[FrameType]:
    """Yield the frames of an error and its causes, innermost first.

    TensorFlow and Keras raise new errors, and the first error has the most frames.
    """
    chain: list[BaseException] = []
    while error is not None and len(chain) < _MOST_CAUSES:
        chain.append(error)
        error = error.__cause__ or error.__context__
    for each in reversed(chain):
        yield from reversed([frame for frame, _ in traceback.walk_tb(each.__traceback__)])


def culprits(error: BaseException) -> Iterator[RawCulprit]:
    """Yield the values that TensorFlow's checks of captures, loops and branches refused."""
    frames = {frame.f_code.co_name: frame for frame in reversed(list(frames_of(error)))}
    if frame := frames.get("capture_by_value"):
        tensor = frame.f_locals["tensor"]
        yield RawCulprit(
            "", (tensor,), stack_of(tensor.op if tf.is_symbolic_tensor(tensor) else None)
        )
    if frame := frames.get("_verify_single_loop_var"):
        names = frame.f_locals
        yield RawCulprit(names["name"], (names["entry"], names["exit_"]))
    if frame := frames.get("_check_shapes_compat"):
        names = frame.f_locals
        is_it = tuple(each is names["input_t"] for each in names["flat_input_tensors"])
        yield RawCulprit("", (names["input_t"], names["t"]), among=is_it)
    if (frame := frames.get("_verify_tf_cond_branch_vars")) and "_tf_if_stmt" in frames:
        name, outer = frame.f_locals["name"], frames["_tf_if_stmt"].f_locals
        branches = (outer.get(each, [None])[0] for each in ("new_body_vars_", "new_orelse_vars_"))
        position = outer["symbol_names"].index(name)
        yield RawCulprit(name, tuple(each[position] for each in branches if each))
    if frame := frames.get("verify_loop_init_vars"):
        yield RawCulprit(frame.f_locals["name"], ())


def saved_signatures(error: BaseException) -> list[dict[str, Any]]:
    """Return the arguments of a call that a loaded function refused, then each saved signature."""
    frame = next(
        (f for f in frames_of(error) if f.f_code.co_name == "restored_function_body"), None
    )
    if frame is None or "signature_descriptions" not in frame.f_locals:
        return []
    known = frame.f_locals
    saved = (
        known["concrete_functions"][name] for name in known["saved_function"].concrete_functions
    )
    calls = [(known["args"], known["kwargs"]), *(each.structured_input_signature for each in saved)]
    names = [getattr(each, "name", None) for each in calls[-1][0]]
    return [
        {
            (names[i] if i < len(names) else None) or f"argument {i + 1}": each
            for i, each in enumerate(args)
        }
        | kwargs
        for args, kwargs in calls
    ]


def stack_of(op: tf.Operation | None) -> tuple[Frame, ...]:
    """Return the Python stack that made the op, innermost frame first."""
    stack = op and op.traceback
    frames = (stack[index] for index in reversed(range(len(stack)))) if stack else ()
    return tuple(Frame(each.filename, each.lineno, each.name) for each in frames)
