"""Finds the user's line that made an op or a layer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphlens.errors import optional
from graphlens.location import Source
from graphlens.source import layer_lines, locating, user_code
from graphlens.tf_internal.stacks import Frame, current_stack, starts_function

if TYPE_CHECKING:
    import tensorflow as tf


def line_of(op: tf.Operation) -> Source | None:
    """Return the user's line that made the op, or None if a library's layer made it."""
    # Rules import this module, and must load without TensorFlow.
    from graphlens.tf_internal.errors import stack_of

    for frame in stack_of(op):
        if user_code.is_entry_point(frame.file) or user_code.calls_layer(
            frame.file, frame.function
        ):
            break
        if user_code.is_users(frame.file):
            return locating.locate(frame.file, frame.line)
        if (
            starts_function(frame)
            and op.graph.outer_graph is not None
            and not op.graph.outer_graph.building_function
        ):
            break
    return None


def current_line() -> Source | None:
    """Return the innermost line of the user's code that is running now."""
    frame: Frame | None = next(
        (each for each in current_stack() if user_code.is_users(each.file)), None
    )
    return locating.locate(frame.file, frame.line) if frame else None


def note_layer(layer: Any) -> None:
    """Remember the user's line that is creating this layer."""
    with optional("The line that made a layer"):
        if line := _creating_line():
            layer_lines.note(layer, line)


def _creating_line() -> Source | None:
    """Return None for a layer that another layer builds, or that graphlens loads."""
    for frame in current_stack():
        if user_code.is_users(frame.file):
            return locating.locate(frame.file, frame.line)
        if user_code.is_entry_point(frame.file) or frame.function in ("build", "call"):
            break
    return None
