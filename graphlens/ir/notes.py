"""Defines what a recording notes about training while a function is traced.

None of it leaves a mark in the graph. A tensor is given by its TensorFlow name, `op:port`, and a
variable or a layer by a number that identifies the live object.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from graphlens.location import Source


class GradientCall(NamedTuple):
    """Describes one call of `tape.gradient` that gave gradients for variables."""

    targets: tuple[str, ...]
    # The variables that got a gradient, and the tensors that stand for them.
    variables: frozenset[int]
    handles: tuple[str, ...]
    gradients: tuple[str, ...]
    tape_line: Source | None
    line: Source | None
    # The first size of each array that the traced call got. The graph may leave them open.
    lengths: frozenset[int]


class LayerCall(NamedTuple):
    """Describes the call of one layer or model."""

    layer: Hashable
    # The user's line that made the call. None if Keras made it.
    line: Source | None
    # What was passed as `training`, and the default of that parameter. A tensor counts as True.
    given: bool | None
    default: bool | None


class ModalCall(NamedTuple):
    """Describes the call of a layer that works differently in training, such as a Dropout."""

    layer: Hashable
    name: str
    normalizes: bool
    outputs: tuple[str, ...]
    # Outermost first, down to the layer's own call. Empty if it ran in training mode.
    calls: tuple[LayerCall, ...] = ()
    # The variables of the layer, or else of the nearest model around it that has any.
    variables: frozenset[int] = frozenset()


class AddedLoss(NamedTuple):
    """Describes one call of a layer's `add_loss`."""

    layer: Hashable
    name: str
    outputs: tuple[str, ...]
    line: Source | None
    # As in `ModalCall`.
    variables: frozenset[int]
    # True if Keras made the call, for the layer's `activity_regularizer`.
    is_regularizer: bool


Note = GradientCall | ModalCall | AddedLoss
