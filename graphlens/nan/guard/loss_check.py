"""Computes the loss of a step that neither returns it nor keeps it in a variable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphlens.instrument.gradients.training import LiveStep
from graphlens.instrument.replay import addresses
from graphlens.instrument.replay.copying import Copy, copy_of_main
from graphlens.instrument.replay.effects import skip
from graphlens.instrument.replay.source_graph import SourceLibrary, SourceOp
from graphlens.instrument.replay.uncompiled import Uncompiled
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.tf_internal import calls
from graphlens.tf_internal import graph_building as private


class LossCheck(Uncompiled):
    """Runs a copy of the step to see its loss. A new output could change the step's rounding."""

    has_gradients = False

    def __init__(self, library: SourceLibrary, inputs: Sequence[tf.Tensor], written: Sequence[int]):
        training = LiveStep(library)
        self._losses = {
            (addresses.address_of(OpInstance(each.call, index, False)), port)
            for each in training.objectives
            for index, port in each.values
        }
        # Without its updates, TensorFlow prunes the step to its forward pass.
        is_single = len(training.objectives) == 1 and not training.objectives[0].call.in_loop
        updates = {
            addresses.address_of(instance)
            for instance in walk_ops(library.program)
            if is_single and instance.path in training.updates
        }
        super().__init__(
            library, addresses.enclosing_bodies([*updates, *(a for a, _ in self._losses)])
        )
        self.skipped |= updates
        results: list[bool] = []
        self._results, self._note = results, lambda is_finite: results.append(bool(is_finite))
        self._entry = copy_of_main(self, inputs, {})
        self._scratch = {each: private.copy_of_variable(inputs[each]) for each in written}
        # The guard must not keep the user's function alive.
        del self.library

    def is_bad(self, inputs: Sequence[Any], before: Mapping[int, tf.Tensor]) -> bool:
        """True if the loss is NaN or Inf when the step runs on the variables' earlier values."""
        swapped = list(inputs)
        for position, value in before.items():
            swapped[position] = self._scratch[position].handle
            tf.raw_ops.AssignVariableOp(resource=swapped[position], value=value)
        self._results.clear()
        self._entry.call_flat(*swapped)
        return not all(self._results)

    def make(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Copy the op, and report whether it is finite if it is a loss."""
        if old.node.op == "PrintV2":
            return skip(copy, old)
        outputs = super().make(copy, old, inputs)
        for port, tensor in enumerate(outputs):
            if ((*copy.address, old.node.name), port) in self._losses:
                calls.call_back(self._note, [tf.reduce_all(tf.math.is_finite(tensor))])
        return outputs
