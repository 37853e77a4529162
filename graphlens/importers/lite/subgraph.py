"""Turns a TFLite model's subgraphs into functions."""

from __future__ import annotations

import collections
import os
import re
from collections.abc import Mapping
from typing import Any

from graphlens.importers.lite.model import LiteModel, numbers, text_of
from graphlens.importers.lite.tensors import constant_of, quantization_of
from graphlens.ir import op_categories
from graphlens.ir.constants import Attribute, TensorType
from graphlens.ir.model import (
    PATH_SEPARATOR,
    Body,
    Function,
    LoopSyntax,
    Node,
    Program,
    Ref,
    Variable,
)
from graphlens.ir.order import producers_first


def program_of(
    model: LiteModel, entry: int, inputs: Mapping[int, str], outputs: Mapping[int, str]
) -> Program:
    """Return the subgraph `entry` and all that it calls. The mappings give its tensors' keys."""
    reached = [entry]
    functions = [_SubgraphConverter(model, entry, reached).function(inputs, outputs)]
    while len(functions) < len(reached):
        functions.append(
            _SubgraphConverter(model, reached[len(functions)], reached).function(None, {})
        )
    return Program(tuple(functions))


def _present(tensors: Any) -> list[int]:
    """Return the tensor numbers without -1, which marks an optional tensor that is absent."""
    return [each for each in numbers(tensors) if each >= 0]


class _SubgraphConverter:
    def __init__(self, model: LiteModel, number: int, reached: list[int]) -> None:
        self._model, self._reached = model, reached
        self._stored = model.subgraphs[number]
        self._tensors = self._stored.tensors or []
        self._ops = self._stored.operators or []
        self._made: dict[int, Ref] = {}
        self._sources: list[Node] = []
        self._names: collections.Counter[str] = collections.Counter()
        scopes = [self._tensor_name(_present(op.outputs)[:1]).split("/")[:-1] for op in self._ops]
        # A body's tensors repeat the name of the op that runs it.
        shared = (
            os.path.commonprefix([each for each in scopes if each]) if number != reached[0] else []
        )
        self._prefix = "".join(f"{part}/" for part in shared)

    def function(self, keys: Mapping[int, str] | None, outputs: Mapping[int, str]) -> Function:
        """Return the subgraph as a function. `keys` names its inputs, and is None for a body."""
        inputs, results = numbers(self._stored.inputs), numbers(self._stored.outputs)
        for index, op in enumerate(self._ops):
            self._made |= {
                tensor: Ref(index, port) for port, tensor in enumerate(_present(op.outputs))
            }
        parameters = []
        for tensor in inputs:
            name = self._tensor_name([tensor]) or "input"
            node = Node(
                self._unique(name),
                name,
                "Placeholder",
                outputs=(self._type(tensor),),
                attributes=quantization_of(self._tensors[tensor]),
                assigned=() if keys is None else (keys.get(tensor) or name,),
            )
            parameters.append(self._add_source(tensor, node).node)
        read = {t for op in self._ops for t in numbers(op.inputs)} | set(results)
        nodes = [self._op(op, read) for op in self._ops]
        ends = tuple(map(self._producer, results))
        names = tuple(outputs.get(t) or self._tensor_name([t]) for t in results)
        name = text_of(self._stored.name) or "subgraph"
        return producers_first(
            Function(name, (*nodes, *self._sources), tuple(parameters), ends, names)
        )

    def _op(self, op: Any, read: set[int]) -> Node:
        model, outputs = self._model, _present(op.outputs)
        op_type, attributes = model.op_type(op), model.attributes_of(op)
        attributes += quantization_of(self._tensors[outputs[0]]) if outputs else ()
        inputs = tuple(map(self._producer, _present(op.inputs)))
        is_mutating = any(numbers(op.mutatingVariableInputs))
        name = self._tensor_name(outputs[:1])
        is_variable = op_type in op_categories.VARIABLES
        shared = text_of(model.options_of(op).get("sharedName")) if is_variable else ""
        kind, bodies = model.kind_of(op), model.bodies_of(op)
        if missing := [f"subgraph {n}" for _, n in bodies if not 0 <= n < len(model.subgraphs)]:
            bodies = []
        ends = [
            (numbers(s.inputs), numbers(s.outputs)) for s in (model.subgraphs[n] for _, n in bodies)
        ]
        if kind == "loop" and ends and {len(ends[0][0]), *map(len, ends[-1])} != {len(inputs)}:
            kind = "function"
        first = {"choice": 1, "function": len(inputs)}.get(kind, 0)
        return Node(
            self._unique(name.removeprefix(self._prefix) or op_type.lower()),
            text_of(self._tensors[outputs[0]].name) if outputs else op_type.lower(),
            op_type,
            inputs,
            outputs=tuple(map(self._type, outputs)),
            attributes=attributes,
            variable=Variable(shared, TensorType("resource", ())) if shared else None,
            # TFLite runs every op, whether its output is read or not.
            has_effect=is_mutating or not read.intersection(outputs),
            missing_functions=", ".join(missing),
            kind=kind if bodies else None,
            bodies=tuple(
                Body(
                    role,
                    self._function_number(number),
                    tuple(i if i < len(inputs) else None for i in range(first, first + len(taken))),
                )
                for (role, number), (taken, _) in zip(bodies, ends, strict=True)
            ),
            loop_syntax=LoopSyntax(has_bookkeeping=False),
        )

    def _function_number(self, number: int) -> int:
        if number not in self._reached:
            self._reached.append(number)
        return self._reached.index(number)

    def _producer(self, tensor: int) -> Ref:
        return self._made.get(tensor) or self._add_source(tensor, self._constant(tensor))

    def _add_source(self, tensor: int, node: Node) -> Ref:
        self._made[tensor] = Ref(len(self._ops) + len(self._sources), 0)
        self._sources.append(node)
        return self._made[tensor]

    def _constant(self, number: int) -> Node:
        tensor, tensor_type = self._tensors[number], self._type(number)
        name = self._tensor_name([number]) or "constant"
        constant, checksum = constant_of(self._model, tensor)
        weight = re.sub(r"/ReadVariableOp\d*(/resource)?$", "", name)
        if re.fullmatch(r"((arith|std)\.constant|tfl\.pseudo_q?const)\d*", weight):
            weight = re.sub(r"\D+", "weights ", weight).strip()
        value = [Attribute("value", constant, checksum)] if constant else []
        return Node(
            self._unique(name.removeprefix(self._prefix)),
            text_of(tensor.name),
            "Const",
            outputs=(tensor_type,),
            attributes=(*value, *quantization_of(tensor)),
            constant=constant,
            checksum=checksum,
            variable=None if constant else Variable(weight, tensor_type),
        )

    def _type(self, tensor: int) -> TensorType:
        return self._model.type_of(self._tensors[tensor])

    def _tensor_name(self, tensors: list[int]) -> str:
        """Return the first tensor's name. A fused op lists several names; the first is used."""
        name = text_of(self._tensors[tensors[0]].name).partition(";")[0] if tensors else ""
        return name.replace(PATH_SEPARATOR, ">").strip("#/").removesuffix(":0")

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self._names:
            self._names[name] += 1
            unique = f"{name}_{self._names[name]}"
        self._names[unique] = 0
        return unique
