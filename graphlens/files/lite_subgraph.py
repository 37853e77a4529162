"""Turns a TFLite model's subgraphs into functions."""

from __future__ import annotations

import collections
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphlens.program import families
from graphlens.program.constants import (
    MOST_ELEMENTS,
    Attribute,
    Constant,
    TensorType,
    attribute_of,
    cut_short,
)
from graphlens.program.families import BodyKind
from graphlens.program.model import (
    PATH_SEPARATOR,
    Body,
    Function,
    LoopSyntax,
    Node,
    Program,
    Ref,
    Variable,
)
from graphlens.program.order import producers_first

_ROLE_ORDER = {"cond": 0, "then": 0}
# Options that hold a number of one of the schema's enumerations.
_ENUMERATIONS = {
    "fusedActivationFunction": "ActivationFunctionType",
    "padding": "Padding",
    **dict.fromkeys(("inDataType", "outDataType", "outputType", "outType"), "TensorType"),
}


def text_of(raw: Any) -> str:
    return raw.decode(errors="replace") if isinstance(raw, bytes) else str(raw or "")


def _numbers(vector: Any) -> list[int]:
    return [] if vector is None else [int(each) for each in vector]


class LiteModel:
    def __init__(self, stored: Any, schema: Any) -> None:
        self.stored = stored
        self.subgraphs = stored.subgraphs
        self._enumerations = {
            name: {v: k for k, v in vars(getattr(schema, name)).items() if isinstance(v, int)}
            for name in ("BuiltinOperator", *_ENUMERATIONS.values())
        }

    def operators(self) -> Iterator[Any]:
        return (op for subgraph in self.subgraphs for op in subgraph.operators or ())

    def op_type(self, op: Any) -> str:
        code = self.stored.operatorCodes[op.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        builtin = self._enumerations["BuiltinOperator"].get(number, f"BUILTIN_{number}")
        return text_of(code.customCode) or builtin

    def kind_of(self, op: Any) -> BodyKind:
        return families.body_kind(self.op_type(op))

    def type_of(self, tensor: Any) -> TensorType:
        dtype = self._enumerations["TensorType"].get(tensor.type, "unknown").lower()
        sizes = _numbers(tensor.shapeSignature) or _numbers(tensor.shape)
        return TensorType(dtype, tuple(size if size >= 0 else None for size in sizes[:32]))

    def options_of(self, op: Any) -> dict[str, Any]:
        options = op.builtinOptions or getattr(op, "builtinOptions2", None)
        return vars(options) if options else {}

    def bodies_of(self, op: Any) -> list[tuple[str, int]]:
        """Sniffed by the options' names, so that an op that is new to us opens too."""
        found = []
        for name, value in self.options_of(op).items():
            role, is_body, rest = name.partition("SubgraphInd")
            if rest == "ices":
                found += [(f"{role} {i}", number) for i, number in enumerate(_numbers(value))]
            elif is_body or name == "subgraph":
                found.append(("body" if self.kind_of(op) == "call" else role, int(value)))
        return sorted(found, key=lambda each: _ROLE_ORDER.get(each[0], 1))

    def attributes_of(self, op: Any) -> tuple[Attribute, ...]:
        described = []
        for name, value in self.options_of(op).items():
            if "ubgraph" in name or value is None or name.endswith("Attributes"):
                continue
            if name in _ENUMERATIONS and isinstance(value, int):
                value = self._enumerations[_ENUMERATIONS[name]].get(value, value)
            value = value.tolist() if isinstance(value, np.ndarray) else value
            described.append(attribute_of(re.sub("([A-Z])", r"_\1", name).lower(), value))
        return tuple(described)

    def program(self, entry: int, inputs: Mapping[int, str], outputs: Mapping[int, str]) -> Program:
        reached = [entry]
        functions = [_Subgraph(self, entry, reached).function(inputs, outputs)]
        while len(functions) < len(reached):
            functions.append(_Subgraph(self, reached[len(functions)], reached).function(None, {}))
        return Program(tuple(functions))


class _Subgraph:
    def __init__(self, model: LiteModel, number: int, reached: list[int]) -> None:
        self._model, self._reached = model, reached
        self._stored = model.subgraphs[number]
        self._tensors = self._stored.tensors or []
        self._ops = self._stored.operators or []
        self._made: dict[int, Ref] = {}
        self._sources: list[Node] = []
        self._names: collections.Counter[str] = collections.Counter()
        scopes = [self._tensor_name(_numbers(op.outputs)[:1]).split("/")[:-1] for op in self._ops]
        # A body's tensors repeat the name of the op that runs it.
        shared = (
            os.path.commonprefix([each for each in scopes if each]) if number != reached[0] else []
        )
        self._prefix = "".join(f"{part}/" for part in shared)

    def function(self, keys: Mapping[int, str] | None, outputs: Mapping[int, str]) -> Function:
        """`keys` is None for a body."""
        inputs, results = _numbers(self._stored.inputs), _numbers(self._stored.outputs)
        for index, op in enumerate(self._ops):
            self._made |= {
                tensor: Ref(index, port) for port, tensor in enumerate(_numbers(op.outputs))
            }
        parameters = []
        for tensor in inputs:
            name = self._tensor_name([tensor]) or "input"
            node = Node(
                self._unique(name),
                name,
                "Placeholder",
                outputs=(self._type(tensor),),
                assigned=() if keys is None else (keys.get(tensor) or name,),
            )
            parameters.append(self._add_source(tensor, node).node)
        read = {t for op in self._ops for t in _numbers(op.inputs)} | set(results)
        nodes = [self._op(op, read) for op in self._ops]
        ends = tuple(map(self._producer, results))
        names = tuple(outputs.get(t) or self._tensor_name([t]) for t in results)
        name = text_of(self._stored.name) or "subgraph"
        return producers_first(
            Function(name, (*nodes, *self._sources), tuple(parameters), ends, names)
        )

    def _op(self, op: Any, read: set[int]) -> Node:
        model, outputs = self._model, _numbers(op.outputs)
        op_type, attributes = model.op_type(op), model.attributes_of(op)
        # An input that the op can do without is -1.
        inputs = tuple(self._producer(each) for each in _numbers(op.inputs) if each >= 0)
        name = self._tensor_name(outputs[:1])
        is_variable = op_type in families.VARIABLES
        shared = text_of(model.options_of(op).get("sharedName")) if is_variable else ""
        kind, bodies = model.kind_of(op), model.bodies_of(op)
        if missing := [f"subgraph {n}" for _, n in bodies if not 0 <= n < len(model.subgraphs)]:
            bodies = []
        ends = [
            (_numbers(s.inputs), _numbers(s.outputs))
            for s in (model.subgraphs[n] for _, n in bodies)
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
            has_effect=not read.intersection(outputs),
            missing_functions=", ".join(missing),
            kind=kind if bodies else None,
            bodies=tuple(
                Body(
                    role,
                    self._reach(number),
                    tuple(i if i < len(inputs) else None for i in range(first, first + len(taken))),
                )
                for (role, number), (taken, _) in zip(bodies, ends, strict=True)
            ),
            loop_syntax=LoopSyntax(has_bookkeeping=False),
        )

    def _reach(self, number: int) -> int:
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
        tensor, held = self._tensors[number], self._type(number)
        name = self._tensor_name([number]) or "constant"
        data = self._model.stored.buffers[tensor.buffer].data
        count = math.prod(size or 1 for size in held.shape or ())
        scales = tensor.quantization and tensor.quantization.scale
        is_plain = held.dtype in ("int32", "int64", "bool") and scales is None
        constant, checksum = None, 0 if data is None else zlib.crc32(data)
        if data is not None and count <= (MOST_ELEMENTS if is_plain else 1):
            constant = _elements(data, held)
        elif data is not None and not data.any():
            constant = Constant(held, fill=0)
        weight = re.sub(r"/ReadVariableOp\d*(/resource)?$", "", name)
        if re.fullmatch(r"((arith|std)\.constant|tfl\.pseudo_q?const)\d*", weight):
            weight = re.sub(r"\D+", "weights ", weight).strip()
        return Node(
            self._unique(name.removeprefix(self._prefix)),
            text_of(tensor.name),
            "Const",
            outputs=(held,),
            attributes=(Attribute("value", constant, checksum),) if constant else (),
            constant=constant,
            checksum=checksum,
            variable=None if constant else Variable(weight, held),
        )

    def _type(self, tensor: int) -> TensorType:
        return self._model.type_of(self._tensors[tensor])

    def _tensor_name(self, tensors: list[int]) -> str:
        """A fused op's tensor lists the names of all its parts."""
        name = text_of(self._tensors[tensors[0]].name).partition(";")[0] if tensors else ""
        return name.replace(PATH_SEPARATOR, ">").strip("#/").removesuffix(":0")

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self._names:
            self._names[name] += 1
            unique = f"{name}_{self._names[name]}"
        self._names[unique] = 0
        return unique


def _elements(data: Any, held: TensorType) -> Constant:
    try:
        return Constant(held, cut_short(data.view(held.dtype).reshape(held.shape).tolist()))
    except (TypeError, ValueError):
        return Constant(held)
