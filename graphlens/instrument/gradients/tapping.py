"""Collects the gradient at chosen ops. A copy of the graph gets a reporting op after each one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.errors import InputError
from graphlens.instrument.gradients.target import CHECK_SCOPE, GradientTarget, choose
from graphlens.instrument.replay import addresses
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.copying import Copy
from graphlens.instrument.replay.example import call_of
from graphlens.instrument.replay.instrumented_run import InstrumentedRun
from graphlens.instrument.replay.source_graph import SourceLibrary, SourceOp
from graphlens.instrument.replay.tapping import Rows, Tapped, name_ops
from graphlens.ir.model import Ref
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.walk import OpInstance
from graphlens.tf_internal import calls
from graphlens.tf_internal import graph_building as private

_TOKEN = "_graphlens_token"


def tap_gradients(
    resolved: ResolvedGraph, ops: Iterable[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Tapped, list[str]]:
    """Run the graph once, and return the gradients by path, with warnings for the user."""
    __tracebackhide__ = True
    library = SourceLibrary(resolved, "tapped")
    instances = addresses.locate(resolved.program, ops)
    rows = Rows((instance, float_ports(instance)) for instance in instances)
    example = call_of(resolved, args, kwargs)
    target = choose(library, example)
    runner = GradientRun(library, target, GradientRows(rows))
    notes = [*rows.fill(runner, example), *target.warnings]
    if others := [instance.path for instance in instances if not float_ports(instance)]:
        notes.append(
            f"{name_ops(others)} gives no array of floats, so it has no gradient, and each of "
            "its rows is None."
        )
    tapped = rows.tapped(runner)
    tapped.target = target.name
    return tapped, notes


def float_ports(instance: OpInstance) -> list[int]:
    """Return the op's outputs that hold floats or complex numbers."""
    outputs = enumerate(instance.node.outputs)
    return [port for port, held in outputs if "float" in held.dtype or "complex" in held.dtype]


class GradientRows:
    """Keeps each gradient whole. A row stays zero if its value does not affect the loss."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self.ports = rows, rows.ports

    def begin(self, path: str, shapes: Sequence[list[int]], dtypes: Sequence[Any]) -> int:
        """Add a row of zeros when the op runs forward, and return the row's number."""
        typed = list(zip(shapes, dtypes, strict=True))
        if not self._rows.reserve(path, sum(math.prod(s) * dtype.itemsize for s, dtype in typed)):
            return -1
        self._rows.arrays[path].append([np.zeros(*each) for each in typed])
        return len(self._rows.arrays[path]) - 1

    def receive(self, path: str, row: int, position: int, gradient: Any) -> None:
        """Store the gradient of one output in its row."""
        if rows := self._rows.arrays.get(path):
            rows[row][position][...] = gradient


class GradientSizes:
    """Keeps only two sums for each op, so it can take in a whole model."""

    def __init__(self, instances: Iterable[OpInstance]) -> None:
        self.ports = {instance.path: (instance, float_ports(instance)) for instance in instances}
        self._counts = dict.fromkeys(self.ports, 0)
        self._sums = dict.fromkeys(self.ports, 0.0)

    def begin(self, path: str, shapes: Sequence[list[int]], dtypes: Sequence[Any]) -> int:
        """Count the elements of the op's outputs when it runs forward."""
        self._counts[path] += sum(map(math.prod, shapes))
        return 0

    def receive(self, path: str, row: int, position: int, gradient: Any) -> None:
        """Add the gradient's absolute values to the op's sum."""
        self._sums[path] += float(np.abs(gradient).astype(np.float64).sum())

    def means(self) -> dict[str, float]:
        """Return the mean absolute gradient of each op that ran."""
        return {path: self._sums[path] / count for path, count in self._counts.items() if count}


class GradientRun(InstrumentedRun):
    """Runs a copy of a graph that also differentiates the target, and reports to `sink`."""

    has_gradients = True

    def __init__(
        self,
        library: SourceLibrary,
        target: GradientTarget,
        sink: GradientRows | GradientSizes,
        bodies: Iterable[Address] = (),
    ) -> None:
        self._sink = sink
        self._tagged = {
            addresses.address_of(instance): instance for instance, _ in sink.ports.values()
        }
        self._target, self._objective = target, target.objective
        inside = addresses.address_of_call(self._objective.call)
        nodes = self._objective.call.function.nodes
        last = max([*self._objective.values, *self._objective.weights.values()])
        self._last = (*inside, nodes[last.node].tensorflow_name)
        super().__init__(library, {}, [*bodies, inside, *(each[:-1] for each in self._tagged)])

    def begin(self) -> None:
        """Create the value that the target is differentiated against."""
        # Every tag takes this, so its gradient passes through all of them.
        self._origin = tf.identity(0.0, "graphlens_origin")

    def make(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Copy the op, tag it if it was chosen, and add the gradient after the target's last op."""
        outputs = list(super().make(copy, old, inputs))
        address = (*copy.address, old.node.name)
        if instance := self._tagged.get(address):
            self._tag(copy, instance.path, outputs)
        if address == self._last:
            # This must come before a training step changes the weights.
            self._differentiate(copy, copy.outputs | {old.node.name: outputs})
        return outputs

    def _tag(self, copy: Copy, path: str, outputs: list[tf.Tensor]) -> None:
        """Pass the outputs through an IdentityN whose gradient function reports to the sink."""
        sink, ports = self._sink, self._sink.ports[path][1]
        values = [outputs[port] for port in ports]
        dtypes = [np.dtype(value.dtype.as_numpy_dtype) for value in values]

        def forward(*shapes: Any) -> Any:
            return np.int64(sink.begin(path, [each.tolist() for each in shapes], dtypes))

        def backward(row: Any, position: Any, gradient: Any) -> Any:
            sink.receive(path, int(row), int(position), gradient)
            return np.float32(0)

        shapes = [tf.shape(value, tf.int64) for value in values]
        (row,) = calls.call_back(self.keep(forward), shapes, [tf.int64]).outputs
        row.set_shape(())
        inputs = [copy.graph.capture(self._origin), row, *values]
        node = tf.compat.v1.NodeDef(name=copy.graph.unique_name("graphlens_tag"), op="IdentityN")
        node.attr["T"].list.type.extend(each.dtype.as_datatype_enum for each in inputs)
        node.attr["_gradient_op_type"].s = _TAG_GRADIENT.encode()
        node.attr[_TOKEN].s = calls.token_of(self.keep(backward)).encode()
        tagged = private.make_op(node, inputs, [], None).outputs[2:]
        for port, tensor in zip(ports, tagged, strict=True):
            outputs[port] = tensor

    def _differentiate(self, copy: Copy, outputs: Mapping[str, Sequence[tf.Tensor]]) -> None:
        nodes = self._objective.call.function.nodes

        def tensor(ref: Ref) -> tf.Tensor:
            return outputs[nodes[ref.node].tensorflow_name][ref.port]

        values, given = self._objective.values, self._objective.weights
        losses = [self._target.prepare(tensor(each), outputs) for each in values]
        weights = [tensor(given[each]) if each in given else None for each in values]
        try:
            tf.gradients(losses, copy.graph.capture(self._origin), weights, "graphlens_gradients")
        except LookupError as error:
            reason = str(error).partition(". ")[0]
            raise InputError(
                f"TensorFlow cannot differentiate {self._target.name}: {reason}. Choose an op "
                "after that one, or give it a tf.custom_gradient."
            ) from None


def _tag_gradient(op: tf.Operation, *upstream: Any) -> list[tf.Tensor | None]:
    if CHECK_SCOPE in tf.get_current_name_scope():
        return [None, None, *upstream[2:]]
    token, zeros = op.get_attr(_TOKEN).decode(), []
    for position, gradient in enumerate(upstream[2:]):
        if gradient is not None:
            sent = [op.inputs[1], tf.constant(position), tf.convert_to_tensor(gradient)]
            zeros += calls.call_token(token, sent, [tf.float32]).outputs
    return [tf.reshape(tf.add_n(zeros), ()) if zeros else None, None, *upstream[2:]]


_TAG_GRADIENT = private.register_gradient(_tag_gradient)
