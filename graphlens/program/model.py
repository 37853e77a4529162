"""A traced program as plain, frozen data. Every other part reads or writes these types."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

from graphlens.location import Source

PATH_SEPARATOR = " > "
# The attribute that names a function which an op runs but the file lacks.
MISSING_FUNCTION = "missing function"
# Fewer copies of a step cost little, and unrolling them is often meant, so they are no finding.
LEAST_UNROLLED_REPEATS = 20

BodyKind = Literal["loop", "choice", "call", "function"]


def is_gradient(op_name: str) -> bool:
    """Whether TensorFlow made the op while differentiating."""
    return "gradient_tape/" in op_name or "gradients/" in op_name


class TensorType(NamedTuple):
    dtype: str
    shape: tuple[int | None, ...] | None

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype}[…]"
        return f"{self.dtype}[{', '.join(self._sizes())}]"

    @property
    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def brief(self) -> str:
        """The form that fits beside an edge: `?×128`."""
        if self.dtype in ("variant", "resource"):
            return ""
        if self.shape is None:
            return "any shape"
        if len(self.shape) == 1:
            return f"[{self._sizes()[0]}]"
        return "×".join(self._sizes()) or "scalar"

    def _sizes(self) -> list[str]:
        return ["?" if size is None else str(size) for size in self.shape or ()]


UNKNOWN_TYPE = TensorType("unknown", None)


class Ref(NamedTuple):
    """One output of a node, by the node's position in its function."""

    node: int
    port: int


class Variable(NamedTuple):
    path: str
    type: TensorType


class Body(NamedTuple):
    """A function that a node runs."""

    role: str
    function: int
    # For each parameter, the calling node's input that feeds it. None where the op itself does.
    arguments: tuple[int | None, ...]


class LoopSyntax(NamedTuple):
    """What the Python source says about a While's variables."""

    # The parameters of a `tf.while_loop` body, by the While's input position.
    parameters: tuple[str, ...] = ()
    # The target of a `for` statement, and the names that a `for` or `while` statement assigns.
    target: str = ""
    assigned: frozenset[str] = frozenset()
    # TF2 puts a counter and a limit of its own ahead of the user's variables.
    has_bookkeeping: bool = True


class Change(NamedTuple):
    """How a node differs from its counterpart in another graph."""

    kind: Literal["added", "removed", "changed"]
    aspect: str = ""
    text: str = ""


class UnrolledLoop(NamedTuple):
    """A Python loop that made the same ops in each of its rounds."""

    source: Source
    repeats: int
    ops: int
    # The dtype that most of its ops give.
    dtype: str
    names: frozenset[str]


@dataclass(frozen=True, slots=True)
class Node:
    # Unique in its function, and without the calling op's name as a prefix.
    name: str
    tensorflow_name: str
    type: str
    inputs: tuple[Ref, ...] = ()
    controls: tuple[int, ...] = ()
    outputs: tuple[TensorType, ...] = ()
    attributes: tuple[tuple[str, str], ...] = ()
    source: Source | None = None
    # The Python variable that each output was assigned to; "" for none.
    assigned: tuple[str, ...] = ()
    constant: str | None = None
    # A checksum of a constant's whole value, of which `constant` may be only a summary.
    fingerprint: int = 0
    variable: Variable | None = None
    has_effect: bool = False
    kind: BodyKind | None = None
    bodies: tuple[Body, ...] = ()
    loop_syntax: LoopSyntax = LoopSyntax()
    change: Change | None = None
    # A While or If that stands for TF1 control flow, and one of the primitives that it stands for.
    is_rebuilt: bool = False
    only_routes: bool = False

    def rewired(self, inputs: tuple[Ref, ...], controls: tuple[int, ...]) -> Node:
        """Several times faster than `dataclasses.replace`, which counts in a large graph."""
        if inputs == self.inputs and controls == self.controls:
            return self
        return Node(self.name, self.tensorflow_name, self.type, inputs, controls, *_rest(self))

    def output(self, port: int) -> TensorType:
        return self.outputs[port] if port < len(self.outputs) else UNKNOWN_TYPE

    def assigned_to(self, port: int) -> str:
        return self.assigned[port] if port < len(self.assigned) else ""

    def attribute(self, name: str) -> str:
        return next((value for key, value in self.attributes if key == name), "")


_rest = operator.attrgetter(*(field.name for field in fields(Node)[5:]))


@dataclass(frozen=True, slots=True)
class Function:
    """Nodes come producers first. A body's parameters are nodes here, but are not ops."""

    name: str
    nodes: tuple[Node, ...]
    parameters: tuple[int, ...]
    # None for a `tf.Graph`, in which any op may be fetched.
    results: tuple[Ref, ...] | None
    result_names: tuple[str, ...] = ()
    unrolled: tuple[UnrolledLoop, ...] = ()


@dataclass(frozen=True, slots=True)
class Program:
    """Each function once; the first is the one that was traced."""

    functions: tuple[Function, ...]
    # Where this is two programs in one: the title of each, and what differs in a sentence.
    compared: tuple[str, str, str] | None = None
    # Where TF1 control flow was rebuilt: the graph as it is stored.
    raw: Program | None = None

    @property
    def main(self) -> Function:
        return self.functions[0]
