"""The user's line behind an op or a layer."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from graphlens.errors import optional
from graphlens.location import Source
from graphlens.source import layer_lines, locating, owners
from graphlens.tf_private.errors import stack_of
from graphlens.tf_private.stacks import Frame, current_stack, starts_function


def line_of(op: tf.Operation) -> Source | None:
    """The innermost of the user's, if the traced code has any: the call that traced it is not."""
    for frame in stack_of(op):
        if owners.is_users(frame.file):
            return locating.locate(frame.file, frame.line)
        if (
            starts_function(frame)
            and op.graph.outer_graph is not None
            and not op.graph.outer_graph.building_function
        ):
            break
    return None


def current_line() -> Source | None:
    frame: Frame | None = next(
        (each for each in current_stack() if owners.is_users(each.file)), None
    )
    return locating.locate(frame.file, frame.line) if frame else None


def note_layer(layer: Any) -> None:
    with optional("The line that made a layer"):
        name = vars(layer).get("name") or vars(layer).get("_name")
        if isinstance(name, str) and (line := current_line()):
            layer_lines.note(name, line)
