"""Holds the wiring of a TFLite subgraph, and reads its tensors after a run."""

from __future__ import annotations

import collections
import math
from collections.abc import Container, Iterable, Set
from typing import Any, NamedTuple

import numpy as np

from graphlens.divergence.lite.flat_graph import Role, fusable_after, role_of
from graphlens.divergence.side import Precision
from graphlens.importers.lite.model import LiteModel, numbers, text_of
from graphlens.importers.lite.tensors import dequantized
from graphlens.ir import op_categories

# How many tensors are tried for one op of the reference.
_MOST_CANDIDATES = 64
_MOST_SAMPLED = 4096


def sampled(array: Any) -> Any:
    """Return a few thousand of an array's elements. An odd stride does not keep to one channel."""
    return array.reshape(-1)[:: (array.size // _MOST_SAMPLED) | 1]


class LiteOp(NamedTuple):
    """Describes one op. Tensors are given by their numbers."""

    type: str
    role: Role
    # Without the constants, which are apart.
    inputs: tuple[int, ...]
    constants: tuple[int, ...]
    outputs: tuple[int, ...]
    stored: Any


class Subgraph:
    """Describes the ops of one subgraph that depend on its inputs."""

    def __init__(self, model: LiteModel, number: int) -> None:
        self.model, self.number = model, number
        stored = model.subgraphs[number]
        self.tensors = stored.tensors
        self.inputs, self.outputs = numbers(stored.inputs), numbers(stored.outputs)
        self.producer: dict[int, LiteOp] = {}
        self.readers: dict[int, list[int]] = collections.defaultdict(list)
        self.loops: list[LiteOp] = []
        self.has_state = False
        # A float16 constant is read through a DEQUANTIZE.
        stored_as: dict[int, int] = {}
        varying = set(self.inputs)
        for op in stored.operators or ():
            kind, outputs = model.op_type(op), tuple(numbers(op.outputs))
            given = [each for each in numbers(op.inputs) if each >= 0]
            inputs = tuple(each for each in given if each in varying)
            self.has_state |= kind == "VAR_HANDLE" or any(self.tensors[e].isVariable for e in given)
            if kind == "DEQUANTIZE" and not inputs:
                stored_as[outputs[0]] = given[0]
            if (inputs or kind == "WHILE") and kind not in op_categories.SHAPE_READS:
                constants = tuple(stored_as.get(e, e) for e in given if e not in varying)
                made = LiteOp(kind, role_of(kind, len(inputs)), inputs, constants, outputs, op)
                self.producer |= dict.fromkeys(outputs, made)
                self.loops += [made] * (kind == "WHILE")
                varying.update(outputs)
                for each in inputs:
                    self.readers[each] += outputs

    def name(self, tensor: int) -> str:
        """Return a tensor's name. That of a fused op is several, with semicolons between."""
        return text_of(self.tensors[tensor].name)

    def dtype(self, tensor: int) -> str:
        """Return a tensor's dtype."""
        return self.model.type_of(self.tensors[tensor]).dtype

    def fusable_after(self, tensor: int) -> list[Role]:
        """Return the roles of the ops after a tensor that the converter has left unfused."""
        return fusable_after(tensor, self.readers.__getitem__, lambda e: self.producer[e].role)

    def as_read(self, tensor: int) -> int:
        """Return the quantised copy of a float tensor, if the later ops read nothing else."""
        readers = self.readers[tensor]
        is_quantised = readers and all(self.producer[e].type == "QUANTIZE" for e in readers)
        is_float = self.dtype(tensor).startswith("float") and tensor not in self.outputs
        return readers[0] if is_quantised and is_float else tensor

    def after(self, sources: Set[int], known: Container[int], most_linear: int) -> list[int]:
        """Return the tensors that follow `sources`, nearest first.

        The search ends at known tensors, and after `most_linear` convolutions or products.
        """
        depths = dict.fromkeys(sorted(sources), 0)
        pending = list(depths)
        for tensor in pending:
            for each in self.readers[tensor] if tensor in sources or tensor not in known else ():
                depth = depths[tensor] + (self.producer[each].role == "linear")
                if each not in depths and depth <= most_linear:
                    depths[each] = depth
                    pending.append(each)
            if len(pending) > len(sources) + _MOST_CANDIDATES:
                break
        return pending[len(sources) :]

    def part(self, tensor: int, known: Container[int]) -> tuple[list[LiteOp], set[int]]:
        """Return the ops from known tensors to this one, last first, and those known tensors."""
        ops, sources, pending = {}, set(), [tensor]
        for each in pending:
            op = self.producer.get(each)
            if op is None or (each != tensor and each in known):
                sources.add(each)
            elif op.outputs not in ops:
                ops[op.outputs] = op
                pending += op.inputs if len(ops) < _MOST_CANDIDATES else ()
        return list(ops.values()), sources

    def precision(self, tensor: int, ops: Iterable[LiteOp] = ()) -> Precision:
        """Return how exactly a tensor is held, and how coarse the constants of `ops` are."""
        kinds = {
            "float16" if self.dtype(each) == "float16" else "int8"
            for op in ops
            for each in op.constants
            if self._step(each) or self.dtype(each) == "float16"
        }
        found = Precision(self.dtype(tensor), weights=max(kinds, default=""))
        if not (step := self._step(tensor)) or "int" not in found.dtype:
            return found
        zero = (numbers(self.tensors[tensor].quantization.zeroPoint) or [0])[0]
        held = np.iinfo(found.dtype)
        return found._replace(
            step=step, low=(held.min - zero) * step, high=(held.max - zero) * step
        )

    def _step(self, tensor: int) -> float:
        """Return a quantised tensor's largest scale, or else 0."""
        scales = getattr(self.tensors[tensor].quantization, "scale", None)
        return 0.0 if scales is None else float(scales.max(initial=0))


class Values:
    """Reads the real values of one subgraph's tensors from an interpreter that has kept them."""

    def __init__(self, graph: Subgraph, interpreter: Any) -> None:
        self.graph, self.interpreter = graph, interpreter

    def raw(self, tensor: int) -> Any:
        """Return a copy of the tensor as it is held."""
        return self.interpreter.get_tensor(tensor, self.graph.number)

    def real(self, tensor: int) -> Any:
        """Return the real numbers that the tensor stands for, or None if it is no array."""
        try:
            return dequantized(self.raw(tensor), self.graph.tensors[tensor])
        except ValueError:
            return None  # It holds a handle or a list, or nothing.

    def sample(self, tensor: int, size: int) -> Any:
        """Return `sampled` real values, or None if the tensor does not have `size` elements."""
        if not self._may_have_size(tensor, size):
            return None
        try:
            raw = self.raw(tensor)
            return (
                dequantized(sampled(raw), self.graph.tensors[tensor]) if raw.size == size else None
            )
        except ValueError:
            return None

    def _may_have_size(self, tensor: int, size: int) -> bool:
        shape = self.graph.model.type_of(self.graph.tensors[tensor]).shape or (None,)
        stated = math.prod(each for each in shape if each is not None)
        return size == stated or (None in shape and size % max(stated, 1) == 0)
