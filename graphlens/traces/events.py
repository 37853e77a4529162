"""What happens in and around a trace, besides its graph."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal, NamedTuple

from graphlens.ir.constants import TensorType
from graphlens.location import Source


class SideEffect(NamedTuple):
    """Python that did something while tracing, which no run of the graph does again."""

    kind: Literal["draw", "clock", "next", "counter", "append"]
    source: Source
    # What was called, or the counter or list, as it is written.
    text: str
    # For a draw or the clock its real name, such as `numpy.uniform`. For a counter, the class of
    # the object that has it.
    detail: str = ""
    # Whether it stands in a loop of the graph, so that one call repeats it.
    is_in_a_loop: bool = False
    # The dtype that `tf.constant` would give a counter.
    dtype: str = ""


class GradientBreak(NamedTuple):
    """Where the way from a loss back to some weights ends."""

    how: Literal["op", "after_tape", "before_tape", "unwatched", "unused"]
    weights: tuple[str, ...]
    # How many weights the gradient was asked for.
    asked: int
    asked_at: Source | None
    op_type: str = ""
    op_name: str = ""
    source: Source | None = None


class LargeConstant(NamedTuple):
    bytes: int
    type: TensorType
    op_name: str
    source: Source | None


class Fallback(NamedTuple):
    """An op that `vectorized_map` or a Jacobian runs in a While."""

    op_type: str
    op_name: str
    reason: str
    source: Source | None


class Creation(NamedTuple):
    """The user's call of a library that made the traced `tf.function`."""

    source: Source
    function: str
    # For a method: its object's class, and what tells that object from others.
    holder: str = ""
    holder_id: Hashable = None


Event = SideEffect | GradientBreak | LargeConstant | Fallback | Creation


class Compile(NamedTuple):
    seconds: float
    # Each tensor argument's shape by name. For values that came from inside the graph, XLA's own.
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    # A checksum of each small integer argument, which XLA may have needed as a constant.
    values: tuple[tuple[str, int], ...]
    is_keras: bool
    # Equal for the compiles of one `tf.function`, over all its traces.
    function: Hashable = None
    # Numbers the call of `fit`, `evaluate` or `predict`, if this came after its first batch.
    keras_run: int | None = None


class UnsupportedOp(NamedTuple):
    by: Literal["XLA", "TFLite"]
    # "kernel": the op is unknown there. "constant": an input must be known when compiling.
    # "list": a TensorList needs a fixed size. "flex": only TensorFlow's own kernel will do.
    why: Literal["kernel", "constant", "list", "flex"]
    op_type: str
    op_name: str
    # The graph that has the op, if it is known.
    graph_key: str = ""
