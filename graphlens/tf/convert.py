"""Turns a snapshot into the plain model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from graphlens.analysis.order import producers_first
from graphlens.errors import optional
from graphlens.model import (
    Body,
    BodyKind,
    Function,
    LoopSyntax,
    Node,
    Program,
    Ref,
    TensorType,
    UnrolledLoop,
    Variable,
)
from graphlens.tf import _private, attributes, graph_def, op_types
from graphlens.tf.origins import Origin, Origins
from graphlens.tf.snapshot import RawFunction, RawOp, Snapshot
from graphlens.tf.unrolling import unrolled_loops

_GENERATED_PARTS = re.compile(r"^(__(inference|forward|backward)_)+|(_\d+)?(_rewritten)*$")
_VARIABLE_TYPES = ("VarHandleOp", "VariableV2", "Variable")


def program(snapshot: Snapshot) -> Program:
    return _Conversion(snapshot).run()


class _Conversion:
    """Converts the functions that the main one reaches, each once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._library = snapshot.library
        self._origins = Origins()
        self._numbers: dict[str, int] = {}
        # Each with the prefix that its caller puts on its ops' names. Grows as calls are found.
        self._reached: list[tuple[RawFunction, str]] = [(snapshot.main, "")]

    def run(self) -> Program:
        return Program(tuple(self._function(raw, prefix) for raw, prefix in self._reached))

    def _reach(self, name: str, prefix: str) -> int:
        if name not in self._numbers:
            raw = self._library[name]
            if not isinstance(raw, RawFunction):
                raw = graph_def.read_function(raw, self._library, {})
            self._numbers[name] = len(self._reached)
            self._reached.append((raw, prefix))
        return self._numbers[name]

    def _function(self, raw: RawFunction, prefix: str) -> Function:
        protos = [tf.compat.v1.NodeDef.FromString(op.node_def) for op in raw.ops]
        try:
            stacks = _private.unpack_stacks(raw.stacks, len(protos))
        except _private.MOVED:
            stacks = [()] * len(protos)
        origins = self._origins.of(stacks, [(proto.name, proto.op) for proto in protos])
        names = _own_names([proto.name for proto in protos], prefix, raw)
        wiring = _Wiring(protos)
        nodes = [
            self._node(proto, op, origin, name, wiring, raw)
            for proto, op, origin, name in zip(protos, raw.ops, origins, names, strict=True)
        ]
        results = None if raw.results is None else tuple(map(wiring.tensor, raw.results))
        parameters = tuple(wiring.tensor(name).node for name in raw.parameters)
        nodes += [Node(name, name, "Missing") for name in wiring.missing]
        name = _GENERATED_PARTS.sub("", raw.name)
        if raw.name.startswith("__backward_"):
            name = "gradient of " + re.sub(r"_\d+$", "", name)
        unrolled: tuple[UnrolledLoop, ...] = ()
        with optional("The search for unrolled loops"):
            unrolled = unrolled_loops(stacks, nodes)
        function = Function(name, tuple(nodes), parameters, results, raw.result_names, unrolled)
        return producers_first(function)

    def _node(
        self, proto: Any, op: RawOp, origin: Origin, name: str, wiring: _Wiring, raw: RawFunction
    ) -> Node:
        described = attributes.describe_all(proto)
        constant = dict(described).get("value") if proto.op == "Const" else None
        variable = raw.captures.get(proto.name) or _declared_variable(proto)
        if proto.name in raw.captures and variable is None:
            constant = (
                "captured resource" if op.outputs[0].dtype == "resource" else "captured tensor"
            )
        node = Node(
            name=name,
            tensorflow_name=proto.name,
            type=proto.op,
            inputs=tuple(wiring.tensor(each) for each in proto.input if each[:1] != "^"),
            # TensorFlow's order of control inputs differs from run to run.
            controls=tuple(sorted(wiring.node(e[1:]) for e in proto.input if e[:1] == "^")),
            outputs=op.outputs,
            attributes=described,
            source=origin.source,
            assigned=origin.targets if len(origin.targets) == len(op.outputs) else (),
            constant=constant,
            fingerprint=attributes.fingerprint(proto),
            variable=variable,
            has_effect=op_types.has_effect(proto.op),
        )
        return self._with_bodies(node, proto, origin)

    def _with_bodies(self, node: Node, proto: Any, origin: Origin) -> Node:
        kind: BodyKind = op_types.body_kind(proto.op)
        functions = op_types.functions_of(proto)
        if proto.op in self._library and op_types.definition(proto.op) is None:
            # Old graphs call a function by using its name as the op type.
            kind, functions = "call", [("body", "f", proto.op)]
        if not functions or any(name not in self._library for _, _, name in functions):
            return node
        bodies = []
        for role, attribute, name in functions:
            number = self._reach(name, f"{proto.name}/")
            count = len(self._reached[number][0].parameters)
            fed = op_types.arguments(proto, kind, attribute, len(node.inputs), count)
            bodies.append(Body(role, number, fed))
        syntax = LoopSyntax()
        if kind == "loop":
            body = self._reached[bodies[-1].function][0]
            sizes = {len(body.parameters), len(body.results or ()), len(node.inputs)}
            if len(bodies) != 2 or len(sizes) != 1:
                kind = "function"
            elif origin.statement:
                names = _by_position(origin.statement.body_parameters, body.argument_sizes)
                syntax = LoopSyntax(
                    names, origin.statement.loop_target, origin.statement.loop_assigns
                )
        return replace(node, kind=kind, bodies=tuple(bodies), loop_syntax=syntax)


class _Wiring:
    """Resolves the names in a node's inputs. A name that no node has gets a stand-in."""

    def __init__(self, protos: Sequence[Any]) -> None:
        self._numbers = {proto.name: number for number, proto in enumerate(protos)}
        self._count = len(protos)
        self.missing: list[str] = []

    def node(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = self._count + len(self.missing)
            self.missing.append(name)
        return self._numbers[name]

    def tensor(self, name: str) -> Ref:
        node, _, port = name.rpartition(":")
        if node and port.isdecimal() and name not in self._numbers:
            return Ref(self.node(node), int(port))
        return Ref(self.node(name), 0)


def _own_names(names: Sequence[str], prefix: str, raw: RawFunction) -> list[str]:
    """Unique names that are the same in every run."""
    taken: set[str] = set()
    reserved = set(names)
    own = []
    for name in names:
        short = name.removeprefix(prefix) or name
        if name in raw.captures:
            # A capture may be named after a number that counts all tensors in the process.
            short = re.sub(r"(^|/)\d+$", r"\1resource", short)
        candidate, attempt = short, 0
        while candidate in taken or (candidate != name and candidate in reserved):
            attempt += 1
            candidate = f"{short}_{attempt}"
        taken.add(candidate)
        own.append(candidate)
    return own


def _declared_variable(proto: Any) -> Variable | None:
    if proto.op not in _VARIABLE_TYPES:
        return None
    dtype, shape = proto.attr["dtype"].type, proto.attr["shape"].shape
    return Variable(
        proto.name, TensorType(attributes.dtype_name(dtype), attributes.shape_of(shape))
    )


def _by_position(parameters: Sequence[str], sizes: Sequence[int]) -> tuple[str, ...]:
    """Spreads a body's parameter names over the While's inputs, after its counter and limit."""
    if not parameters:
        return ()
    names = ["", ""]
    for name, size in zip(parameters, sizes[2:], strict=False):
        names += [name] * size if size == 1 or not name else [f"{name}[{i}]" for i in range(size)]
    return tuple(names)
