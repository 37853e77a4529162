"""One traced function as the guard sees it: what it writes, and how to keep and check that."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.program import families
from graphlens.program.walk import visits
from graphlens.tf.replay import addresses
from graphlens.tf.replay.addresses import Address
from graphlens.tf.replay.copying import Copy, Replay, copy_of_main
from graphlens.tf.replay.original import Library, OriginalOp
from graphlens.tf.replay.watching import DRAWS
from graphlens.tf.subjects import resolving
from graphlens.tf_private import calls
from graphlens.tf_private import copies as private
from graphlens.tf_private.graphs import variable_handles

Draws = dict[Address, list[Any]]


class Step:
    """It holds positions among the function's inputs, and none of the user's objects."""

    def __init__(self, concrete: Any, inputs: Sequence[tf.Tensor], arguments: int) -> None:
        read_only = private.read_only_parameters(concrete.graph)
        dtypes = {
            position: dtype
            for position, tensor in enumerate(inputs)
            if tensor.dtype == tf.resource and position not in read_only
            if (dtype := private.variable_dtype(tensor))
        }
        entries = [private.entry_of(concrete), *private.library_entries(concrete.graph).values()]
        nodes = [node for entry in entries for node in entry.cached_definition.node_def]
        types = {node.op for node in nodes}
        trainable = {id(h) for v in concrete.variables if v.trainable for h in variable_handles(v)}
        floats = [position for position, dtype in dtypes.items() if dtype.is_floating]
        weights = [p for p in floats if p < arguments or id(inputs[p]) in trainable]
        differentiates = any("gradient_tape/" in node.name for node in nodes)
        self.written = list(dtypes)
        self.weights = weights or floats * differentiates
        self.is_training = bool(self.weights or (differentiates and trainable)) and not any(
            each in families.SAVERS for each in types
        )
        self.checks_itself = any(each.startswith("CheckNumerics") for each in types)
        # One worker alone must not repeat or reorder what all of them do together.
        jobs = {tf.DeviceSpec.from_string(device).job for device in {n.device for n in nodes}}
        self.is_local = jobs <= {None, "localhost"}
        self._draws = self.is_local and any(each in DRAWS for each in types)
        self._dtypes = dtypes
        # Gradients that are returned stand in for the weights, which are updated elsewhere.
        self._is_watched: Callable[[tf.Tensor], bool] = lambda tensor: (
            tensor.dtype.is_floating and (tensor.shape.rank == 0 or not self.weights)
        )
        # Outputs that were not finite and did no harm, such as a metric's 0 / 0.
        self.excused: set[int] = set()
        self._reader: Any = None
        self._summer: Any = None
        self._recorder: _DrawRecorder | None = None

    def read(self, inputs: Sequence[tf.Tensor]) -> dict[int, tf.Tensor]:
        """Each value shares its memory with its variable, until that is assigned."""
        if not self.written:
            return {}
        self._reader = self._reader or self._function(self.written, list)
        values = self._reader.call_flat(*(inputs[each] for each in self.written))
        return dict(zip(self.written, values, strict=True))

    def may_have_bad_weights(self, inputs: Sequence[tf.Tensor]) -> bool:
        """A sum is the quickest test, and is only wrong where it overflows."""
        if not self.weights:
            return False
        self._summer = self._summer or self._function(self.weights, _sum)
        (summed,) = self._summer.call_flat(*(inputs[each] for each in self.weights))
        return not np.isfinite(summed.numpy())

    def bad_outputs(self, result: Any) -> set[int]:
        leaves = enumerate(tf.nest.flatten(result, expand_composites=True))
        return {
            position
            for position, leaf in leaves
            if isinstance(leaf, tf.Tensor) and position not in self.excused
            if self._is_watched(leaf) and not np.isfinite(leaf.numpy()).all()
        }

    def call(
        self, concrete: Any, inputs: Sequence[tf.Tensor], plain: Callable[[], Any], draws: Draws
    ) -> Any:
        """A batch that the graph takes from an iterator is gone, unless a copy hands it out."""
        __tracebackhide__ = True
        if self._recorder is None:
            return plain()
        return concrete.function_type.pack_output(self._recorder.call(inputs, draws))

    def prepare(self, concrete: Any, inputs: Sequence[tf.Tensor]) -> None:
        if self._draws and self._recorder is None:
            self._recorder = _DrawRecorder(concrete, inputs)

    def _function(
        self, positions: Sequence[int], combine: Callable[[list[tf.Tensor]], list[tf.Tensor]]
    ) -> Any:
        graph = private.new_graph("graphlens_guard", "function", "body")
        with private.building(graph):
            graph.inputs = [tf.compat.v1.placeholder(tf.resource, ()) for _ in positions]
            graph.outputs = combine(
                [
                    tf.raw_ops.ReadVariableOp(resource=handle, dtype=self._dtypes[position])
                    for handle, position in zip(graph.inputs, positions, strict=True)
                ]
            )
        return private.body_entry(graph, {})


def _sum(values: list[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.add_n([tf.reduce_sum(tf.cast(each, tf.float32)) for each in values])]


class _DrawRecorder(Replay):
    """The function, op for op, with one more op behind each that reads an iterator."""

    has_gradients = False

    def __init__(self, concrete: Any, inputs: Sequence[tf.Tensor]) -> None:
        library = Library(resolving.resolve(concrete, (), {}), "watched")
        drawing = [v for v in visits(library.program) if v.node.type in DRAWS]
        super().__init__(library, addresses.around(map(addresses.address_of, drawing)))
        self._draws: Draws = collections.defaultdict(list)
        self._lock = threading.Lock()
        self._kept: list[object] = []
        self._entry = copy_of_main(self, inputs, library.main.attributes)
        # The guard must not keep the user's function alive.
        del self.library

    def call(self, inputs: Sequence[tf.Tensor], draws: Draws) -> Sequence[tf.Tensor]:
        __tracebackhide__ = True
        with self._lock:
            try:
                outputs: Sequence[tf.Tensor] = self._entry.call_flat(*inputs)
                return outputs
            finally:
                draws.update(self._draws)
                self._draws.clear()

    def make(self, copy: Copy, old: OriginalOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        outputs = copy.make_op(old, inputs)
        if old.node.op in DRAWS:
            address, draws = (*copy.address, old.node.name), self._draws
            _, kept = calls.call_back_with_tensors(lambda *x: draws[address].append(x), outputs)
            self._kept.append(kept)
        return outputs
