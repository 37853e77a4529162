"""Defines a traced program as plain, frozen data. Every other package uses these types."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

from graphlens.ir import op_categories
from graphlens.ir.constants import UNKNOWN_TYPE, Attribute, Constant, TensorType, describe_change
from graphlens.ir.notes import Note
from graphlens.ir.op_categories import BodyKind
from graphlens.location import Source

PATH_SEPARATOR = " > "
# A loop with fewer steps costs little and is often unrolled on purpose, so it is not reported.
LEAST_UNROLLED_REPEATS = 20

# The part of Keras's training code that made an op.
TrainingRole = Literal["", "loss", "optimizer", "metrics"]
# What differs between two matched ops.
Aspect = Literal[
    "",
    "wiring",
    "order",
    "position",
    "variable",
    "attribute",
    "constant",
    "dtype",
    "weight",
    "shape",
]


class Ref(NamedTuple):
    """Points to one output of a node, by the node's position in its function."""

    node: int
    port: int


class Variable(NamedTuple):
    """Names a variable or a table, and gives its type."""

    path: str
    type: TensorType


class Operation(NamedTuple):
    """Describes an op between the layers of a Keras 3 Functional model, such as `x + y`."""

    class_name: str
    # Where Keras defines the method that runs it.
    file: str
    lines: range
    # The user's line that made it.
    source: Source | None


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    """Describes a Keras layer, model or optimizer, as it was when the graph was traced."""

    name: str
    # The Python variable or attribute that holds it, if Keras generated its name.
    title: str
    class_name: str
    config: tuple[tuple[str, Any], ...] = ()
    weights: tuple[Variable, ...] = ()
    sublayers: tuple[Layer, ...] = ()
    is_optimizer: bool = False
    # The user's line that made it.
    source: Source | None = None
    # The names of its constructor's positional parameters.
    parameters: tuple[str, ...] = ()
    has_generated_name: bool = False
    has_user_call: bool = False
    # A Sequential or Functional model, which only calls the layers that it was given.
    is_container: bool = False
    # Keras makes it for an `Input`, or for an op between layers.
    is_implicit: bool = False
    # In the order in which they run.
    operations: tuple[Operation, ...] = ()
    # The paths of its own weights that have a regularizer.
    regularized: tuple[str, ...] = ()

    def flattened(self) -> Iterator[Layer]:
        """Yield this layer, then each of its sublayers at any depth, once."""
        found, seen = [self], {self}
        for layer in found:
            yield layer
            found += (each for each in layer.sublayers if each not in seen)
            seen.update(layer.sublayers)

    def all_weights(self) -> list[Variable]:
        """Return the weights of this layer and of all its sublayers, each once."""
        if not self.sublayers:
            return list(dict.fromkeys(self.weights))
        return list(dict.fromkeys(each for layer in self.flattened() for each in layer.weights))


class Body(NamedTuple):
    """Points to a function that a node runs, such as a loop's body or a branch."""

    role: str
    function: int
    # For each parameter, the calling node's input that feeds it. None where the op itself does.
    arguments: tuple[int | None, ...]


class LoopSyntax(NamedTuple):
    """Holds what the Python source says about the variables of a While."""

    # The parameters of a `tf.while_loop` body, by the While's input position.
    parameters: tuple[str, ...] = ()
    # The target of a `for` statement, and the names that a `for` or `while` statement assigns.
    target: str = ""
    assigned: frozenset[str] = frozenset()
    # TF2 puts a counter and a limit of its own ahead of the user's variables.
    has_bookkeeping: bool = True
    # By input position: the loop variable that it is a part of, and its key there, such as `.h`.
    keys: tuple[tuple[int, str], ...] = ()


class Change(NamedTuple):
    """Describes how a node differs from its counterpart in another graph."""

    kind: Literal["added", "removed", "changed"]
    aspect: Aspect = ""
    before: Constant | Attribute | TensorType | str | int | None = None
    after: Constant | Attribute | TensorType | str | int | None = None
    # What changed, such as an attribute's name or `input 0`.
    part: str = ""
    # The output whose type changed.
    port: int | None = None

    def __str__(self) -> str:
        if self.aspect == "wiring":
            return f"{self.part} comes from another op"
        if self.aspect == "order":
            return "runs after other ops"
        if self.aspect == "variable" and self.before == self.after:
            return "another variable or captured value"
        text = describe_change(self.before, self.after)
        return self.aspect and (f"{self.part}: {text}" if self.part else text)


class UnrolledLoopInfo(NamedTuple):
    """Describes a Python loop that made the same ops in each of its steps."""

    source: Source
    repeats: int
    ops: int
    # The dtype that most of its ops give.
    dtype: str
    names: frozenset[str]


class Node(Struct, frozen=True, gc=False):
    """Describes one op, or one parameter, of a function."""

    # Unique in its function, and without the calling op's name as a prefix.
    name: str
    tensorflow_name: str
    type: str
    inputs: tuple[Ref, ...] = ()
    controls: tuple[int, ...] = ()
    outputs: tuple[TensorType, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    source: Source | None = None
    # The Python variable that each output was assigned to; "" for none.
    assigned: tuple[str, ...] = ()
    constant: Constant | None = None
    # A checksum of a constant's whole value, of which `constant` may be only a summary.
    checksum: int = 0
    variable: Variable | None = None
    has_effect: bool = False
    # Whether TensorFlow made it while differentiating.
    is_gradient: bool = False
    training_role: TrainingRole = ""
    # The user's line that explains the op: for a library's layer, the line that made the layer.
    user_source: Source | None = None
    # The library's line that made the op, if the user's own line did not.
    library_source: Source | None = None
    # The innermost line of the user's that was running.
    call_source: Source | None = None
    # The names of the functions that it runs but that are not in the file.
    missing_functions: str = ""
    kind: BodyKind | None = None
    bodies: tuple[Body, ...] = ()
    loop_syntax: LoopSyntax = LoopSyntax()
    change: Change | None = None
    # A While or If that graphlens rebuilt from TF1 control flow.
    is_rebuilt: bool = False
    # A TF1 primitive inside such an op, such as a Switch, which only passes a value on.
    only_routes: bool = False
    # A While that graphlens traced in place of the cuDNN op that really runs.
    replaces_cudnn: bool = False
    # An input of a Keras model that stored the input's shape but not its dtype.
    has_guessed_dtype: bool = False
    # Whether `tensorflow_name` holds a string from the user's data, and must not be shown.
    has_hidden_name: bool = False

    def replaced(self, **changes: Any) -> Node:
        """Return a copy with other values in some fields."""
        return structs.replace(self, **changes)

    def output(self, port: int) -> TensorType:
        """Return the type of an output, or the unknown type if the node lists no such output."""
        return self.outputs[port] if port < len(self.outputs) else UNKNOWN_TYPE

    def assigned_to(self, port: int) -> str:
        """Return the Python variable that an output was assigned to, or ""."""
        return self.assigned[port] if port < len(self.assigned) else ""

    def attribute(self, name: str) -> Any:
        """Return the value of an attribute, or None if the node does not have it."""
        return next((each.value for each in self.attributes if each.name == name), None)

    def text_attribute(self, name: str) -> str:
        """Return a string attribute as text, or "" if the node has no such string."""
        value = self.attribute(name)
        return value.decode(errors="replace") if isinstance(value, bytes) else ""

    @property
    def is_weight(self) -> bool:
        """True for a variable. In a body, that is a parameter with the dtype `resource`."""
        is_handle = self.type == "Placeholder" and self.output(0).dtype == "resource"
        return is_handle or self.variable is not None

    @property
    def is_copy(self) -> bool:
        """True if each output only passes on the input at the same position."""
        return (self.only_routes or self.type in op_categories.IDENTITIES) and bool(self.inputs)


@dataclass(frozen=True, slots=True)
class Function:
    """Holds one function's nodes, producers first. A body's parameters are nodes, but not ops."""

    name: str
    nodes: tuple[Node, ...]
    parameters: tuple[int, ...]
    # None for a `tf.Graph`, in which any op may be fetched.
    results: tuple[Ref, ...] | None
    result_names: tuple[str, ...] = ()
    unrolled: tuple[UnrolledLoopInfo, ...] = ()
    # For the main function: the outermost layers and the optimizers that it can reach.
    layers: tuple[Layer, ...] = field(default=(), compare=False)
    notes: tuple[Note, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Program:
    """Holds each function of a graph once. The first is the one that was traced."""

    functions: tuple[Function, ...]
    # For the result of `diff`: the titles of the two programs, and a summary of what differs.
    compared: tuple[str, str, str] | None = None
    # If TF1 control flow was rebuilt: the graph as it is stored.
    raw: Program | None = None

    @property
    def main(self) -> Function:
        """Return the function that was traced."""
        return self.functions[0]
