"""Puts the user's functions in place of ops, or after them, and checks what they return."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.errors import InputError
from graphlens.formatting import kind_of
from graphlens.graphdef.attributes import tensor_type
from graphlens.instrument.replay import addresses
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.copying import Copy, Replay
from graphlens.instrument.replay.source_graph import SourceLibrary, SourceOp
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Program
from graphlens.tf_internal import graph_building as private


class Rewrite(NamedTuple):
    """Holds the user's function for one op."""

    path: str
    function: Callable[..., Any]


class Rewrites(NamedTuple):
    """Holds all the edits of one `graphlens.edit` call, by the address of their op."""

    after: dict[Address, Rewrite]
    replace: dict[Address, Rewrite]


def changes(program: Program, after: Any, replace: Any) -> Rewrites:
    """Check the `after` and `replace` arguments, and find their ops."""
    found = Rewrites(_read(program, "after", after), _read(program, "replace", replace))
    for address, change in (*found.after.items(), *found.replace.items()):
        for end in range(1, len(address), 2):
            if outer := found.replace.get(address[:end]):
                raise InputError(
                    f"'{change.path}' is inside '{outer.path}', which is replaced, so its edit "
                    "would never run. Leave one of the two out."
                )
    return found


def _read(program: Program, argument: str, given: Any) -> dict[Address, Rewrite]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(
            f"`{argument}` takes a dict from ops to functions, not a {type(given).__name__}. "
            f"Write {argument}={{op: function for op in graph.find(...)}}."
        )
    found = {}
    for instance, function in zip(addresses.locate(program, given), given.values(), strict=True):
        if not callable(function):
            raise InputError(
                f"`{argument}` has a {type(function).__name__} for '{instance.path}', where it "
                "takes a function of tensors, such as lambda x: tf.round(x)."
            )
        found[addresses.address_of(instance)] = Rewrite(instance.path, _with_autograph(function))
    return found


def _with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    if getattr(function, "__name__", "") == "<lambda>":
        try:
            tf.autograph.to_code(function)
        except Exception:
            return function  # AutoGraph cannot tell two lambdas on one line apart, and would warn.
    converted = private.with_autograph(function)

    def call(*args: Any) -> Any:
        return converted(*args)

    call.__wrapped__ = function  # type: ignore[attr-defined]
    return call


class Editor(Replay):
    """Copies a graph with the user's edits. If one changes a shape, later shapes are inferred."""

    def __init__(self, library: SourceLibrary, wanted: Rewrites) -> None:
        super().__init__(library, addresses.enclosing_bodies([*wanted.after, *wanted.replace]))
        self._changes = wanted
        # For each tensor that depends on a changed shape, a description of that change.
        self._reshaped: dict[Any, str] = {}

    def make(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Copy or replace the op, then apply its `after` function."""
        address = (*copy.address, old.node.name)
        if change := self._changes.replace.get(address):
            outputs = self._replace(copy, old, change, inputs)
        else:
            outputs = self._copy(copy, old, inputs)
        if change := self._changes.after.get(address):
            if not outputs:
                raise InputError(
                    f"'{change.path}' ({old.node.op}) has no output for `after` to map. "
                    "Edit the op that gives its input, or use `replace`."
                )
            is_spread = len(outputs) == 1 or _takes_several(change.function)
            given = list(outputs) if is_spread else [list(outputs)]
            outputs = self._apply(copy, old, "after", change, given, outputs)
        return outputs

    def check_type(self, copy: Copy, tensor: tf.Tensor, wanted: TensorType, what: str) -> tf.Tensor:
        """Raise an error if an edit has changed a shape that a loop or a branch must keep."""
        cause = self._cause([tensor])
        shape = tf.TensorShape(wanted.shape)
        if cause and not tensor.shape.is_compatible_with(shape):
            raise InputError(
                f"{cause}. That makes {what} {_type_of(tensor)}, and it must stay {wanted}. "
                "Return the shape that the op had."
            )
        is_unsure = cause and not tensor.shape.is_subtype_of(shape)
        return tf.ensure_shape(tensor, shape) if is_unsure else tensor

    def keeps_shapes(self, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> bool:
        """True if no edit has reshaped these inputs. Otherwise mark the outputs as reshaped."""
        if cause := self._cause(inputs):
            self._reshaped |= {tensor.ref(): cause for tensor in outputs}
        return not cause

    def _cause(self, tensors: Sequence[tf.Tensor]) -> str:
        causes = (self._reshaped.get(tensor.ref()) for tensor in tensors if self._reshaped)
        return next(filter(None, causes), "")

    def _copy(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        try:
            return copy.make_op(old, inputs)
        except ValueError as error:
            cause = self._cause(inputs)
            if not cause or isinstance(error, InputError):
                raise
            reason = str(error).partition(" for '{{node")[0]
            raise InputError(
                f"{cause}, which the {old.node.op} '{old.node.name}' cannot take "
                f"({reason}). Return the shape that the op had."
            ) from None

    def _replace(
        self, copy: Copy, old: SourceOp, change: Rewrite, inputs: list[tf.Tensor]
    ) -> Sequence[tf.Tensor]:
        controls = copy.controls_of(old)
        known = copy.graph.num_operations()
        outputs = self._apply(copy, old, "replace", change, inputs, inputs)
        parameters = {tensor.op for tensor in copy.graph.inputs}
        made = [op for op in copy.graph.get_operations()[known:] if op not in parameters]
        for op in made:
            private.add_controls(op, controls)
        copy.ops[old.node.name] = made or controls
        return outputs

    def _apply(
        self,
        copy: Copy,
        old: SourceOp,
        verb: str,
        change: Rewrite,
        given: Sequence[Any],
        sources: Sequence[tf.Tensor],
    ) -> Sequence[tf.Tensor]:
        _check_call(change, verb, old.node.op, given)
        scope, slash, name = old.node.name.rpartition("/")
        label = "after" if verb == "after" else "instead_of"
        with copy.graph.name_scope(f"{scope}{slash}{label}_{name}"):
            known = copy.graph.num_operations()
            returned = change.function(*given)
            if not old.outputs:
                return []
            is_several = len(old.outputs) > 1 and isinstance(returned, list | tuple)
            values = list(returned) if is_several else [returned]
            if len(values) != len(old.outputs):
                raise InputError(
                    f"'{change.path}' has {len(old.outputs)} outputs, but its edit returns "
                    f"{len(values)}. Return one tensor for each."
                )
            outputs = [_tensor(change, *each) for each in zip(values, old.outputs, strict=True)]
            outputs = _distinct(copy.graph, outputs, known, sources if verb == "after" else ())
            if not self.keeps_shapes(sources, outputs):
                return outputs
            return [self._shaped(change, *each) for each in zip(outputs, old.outputs, strict=True)]

    def _shaped(self, change: Rewrite, tensor: tf.Tensor, traced: TensorType) -> tf.Tensor:
        shape = tf.TensorShape(traced.shape)
        if _type_of(tensor).shape == traced.shape:
            return tensor
        if shape.is_subtype_of(tensor.shape):
            return tf.ensure_shape(tensor, shape)
        self._reshaped[tensor.ref()] = (
            f"The edit of '{change.path}' turns {traced} into {_type_of(tensor)}"
        )
        return tensor


def _type_of(tensor: tf.Tensor) -> TensorType:
    return tensor_type(tensor.dtype, tensor.shape)


def _distinct(
    graph: Any, returned: Sequence[tf.Tensor], known: int, own: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    """Add an Identity to each tensor that is already in use as another value.

    An If that is given the same tensor twice has no gradient.
    """
    made = graph.get_operations()[known:]
    free = {tensor.ref() for tensor in (*own, *(each for op in made for each in op.outputs))}
    distinct = []
    for tensor in map(graph.capture, returned):
        distinct.append(tensor if tensor.ref() in free else tf.identity(tensor))
        free.discard(tensor.ref())
    return distinct


def _tensor(change: Rewrite, value: Any, traced: TensorType) -> tf.Tensor:
    if isinstance(value, list | tuple) and len(value) == 1 and tf.is_tensor(value[0]):
        (value,) = value
    try:
        tensor = tf.convert_to_tensor(value, dtype_hint=tf.as_dtype(traced.dtype))
    except (TypeError, ValueError):
        raise InputError(
            f"The edit of '{change.path}' returns {kind_of(value)}, where the op gave {traced}. "
            "Return a tensor."
        ) from None
    if tensor.dtype.name != traced.dtype:
        raise InputError(
            f"The edit of '{change.path}' turns {traced} into {_type_of(tensor)}, but the ops "
            f"after it take {traced.dtype}. Cast the result back: tf.cast(x, tf.{traced.dtype})."
        )
    return tensor


def _parameters(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _takes_several(function: Callable[..., Any]) -> bool:
    signature = _parameters(function)
    parameters = signature.parameters.values() if signature else ()
    required = [each for each in parameters if each.default is each.empty]
    return len(required) > 1 or any(each.kind is each.VAR_POSITIONAL for each in required)


def _check_call(change: Rewrite, verb: str, op_type: str, given: Sequence[Any]) -> None:
    signature = _parameters(change.function)
    try:
        if signature:
            signature.bind(*given)
    except TypeError as error:
        types = ", ".join(str(_type_of(tensor)) for tensor in tf.nest.flatten(list(given)))
        raise InputError(
            f"`{verb}` passes the {'outputs' if verb == 'after' else 'inputs'} of "
            f"'{change.path}' ({op_type}) to its function: {types or 'none'}. The function "
            f"cannot take them ({error}). Give it one parameter for each."
        ) from None
