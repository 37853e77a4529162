"""Converts a snapshot of a graph to a `Program`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphlens.errors import optional
from graphlens.graphdef import attributes, graph_def, op_types, resources, tf1_control_flow
from graphlens.graphdef.names import InputResolver, gradient_scopes, own_names, plain_name
from graphlens.graphdef.op_sources import OpSource, OpSources
from graphlens.graphdef.raw import RawFunction, RawOp, Snapshot
from graphlens.graphdef.redaction import Redactor
from graphlens.graphdef.unrolling import unrolled_loops
from graphlens.ir import nesting, op_categories
from graphlens.ir.constants import UNKNOWN_TYPE, Attribute, Constant, TensorType
from graphlens.ir.model import Body, Function, LoopSyntax, Node, Program, Variable
from graphlens.ir.op_categories import BodyKind
from graphlens.ir.order import producers_first
from graphlens.ir.repetition import RepetitionFinder
from graphlens.source import documents
from graphlens.source.statements import Statement
from graphlens.tf_internal import MOVED, generated
from graphlens.tf_internal.stacks import Stack


def program(snapshot: Snapshot, is_from_file: bool = False) -> Program:
    """Convert a graph in memory. Its data is left out, unless the graph came from a model file."""
    with documents.as_traced_at(snapshot.taken_at):
        converted = _ProgramConverter(snapshot, ConversionCache(snapshot.library)).run(
            hides_data=not is_from_file
        )
    return tf1_control_flow.rebuilt(converted)


def stored_program(snapshot: Snapshot, shared: ConversionCache | None = None) -> Program:
    """Convert a graph from a file. Its data is kept, and its TF1 control flow is not rebuilt."""
    return _ProgramConverter(snapshot, shared or ConversionCache(snapshot.library)).run()


@dataclass(frozen=True, slots=True)
class _Settings:
    """A NodeDef without its name and inputs. Most of a graph's ops share theirs with others."""

    proto: Any
    type: str
    attributes: tuple[Attribute, ...]
    constant: Constant | None
    checksum: int
    has_effect: bool
    # `(role, attribute, function name)`
    functions: list[tuple[str, str, str]]
    # Set only if the op is a variable.
    variable_type: TensorType | None


class ConversionCache:
    """Holds the functions and op settings that the graphs of one file share."""

    def __init__(
        self, library: Mapping[str, Any], first_duplicate: Callable[[str], str] = str
    ) -> None:
        """`first_duplicate` gives one name for all the copies of a function."""
        self._library, self._first_duplicate = library, first_duplicate
        self._reader = graph_def.OpReader(library)
        self._functions: dict[str, RawFunction] = {}
        self.settings: dict[bytes, _Settings] = {}

    def read(self, name: str) -> RawFunction:
        """Return the ops of the FunctionDef with this name."""
        if (first := self._first_duplicate(name)) not in self._functions:
            raw = graph_def.read_function(self._library[name], self._reader, {})
            self._functions[first] = replace(raw, ops=tuple(map(_split, raw.ops)))
        return self._functions[first]


class _ProgramConverter:
    """Converts the functions that the main one reaches, each once."""

    def __init__(self, snapshot: Snapshot, shared: ConversionCache) -> None:
        self._shared = shared
        self._library = snapshot.library
        self._origins = OpSources()
        self._numbers: dict[str, int] = {}
        self._known_settings = shared.settings
        # Each with the prefix that its caller puts on its ops' names. Grows as calls are found.
        self._reached: list[tuple[RawFunction, str]] = [(snapshot.main, "")]

    def run(self, hides_data: bool = False) -> Program:
        """Convert the functions, and add their layers' lines and their unrolled loops."""
        converted = [self._function(raw, prefix) for raw, prefix in self._reached]
        program = nesting.checked(Program(tuple(each[0] for each in converted)))
        with optional("The line that made each layer"):
            origins = [each[2] for each in converted]
            program = Program(tuple(self._origins.with_layer_lines(program.functions, origins)))
        if hides_data:
            raws, all_stacks = (each[0] for each in self._reached), (e[1] for e in converted)
            known = list(zip(raws, program.functions, all_stacks, strict=True))
            program = Program(tuple(Redactor(known).run()))
        repetition = RepetitionFinder(program.functions, is_exact=False)
        functions = []
        for number, function in enumerate(program.functions):
            if stacks := converted[number][1]:
                with optional("The search for unrolled loops"):
                    found = unrolled_loops(stacks, function.nodes, repetition.runs(number))
                    function = replace(function, unrolled=found)
            functions.append(producers_first(function))
        return Program(tuple(functions))

    def _reach(self, name: str, prefix: str) -> int:
        if name not in self._numbers:
            raw = self._library[name]
            if not isinstance(raw, RawFunction):
                raw = self._shared.read(name)
            self._numbers[name] = len(self._reached)
            self._reached.append((raw, prefix))
        return self._numbers[name]

    def _settings(self, key: bytes) -> _Settings:
        if key not in self._known_settings:
            proto = generated.proto("NodeDef").FromString(key)
            op_types.add_defaults(proto)
            described = attributes.attributes_of(proto)
            values = (each for each in described if isinstance(each.value, Constant))
            value = next(values, None) if proto.op == "Const" else None
            functions = op_types.functions_of(proto)
            if proto.op in self._library and op_types.definition(proto.op) is None:
                # Old graphs call a function by using its name as the op type.
                functions = [("body", "", proto.op)]
            self._known_settings[key] = _Settings(
                proto,
                proto.op,
                described,
                value.value if value else None,
                value.checksum if value else 0,
                op_types.has_effect(proto.op),
                functions,
                declared_type(proto) if proto.op in op_categories.VARIABLES else None,
            )
        return self._known_settings[key]

    def _function(
        self, raw: RawFunction, prefix: str
    ) -> tuple[Function, Sequence[Stack], Sequence[OpSource]]:
        ops = [op if op.name is not None else _split(op) for op in raw.ops]
        full_names, inputs = [op.name or "" for op in ops], [op.inputs for op in ops]
        settings = [self._known_settings.get(e.node_def) or self._settings(e.node_def) for e in ops]
        stacks: list[Stack] = []
        scopes = gradient_scopes(full_names)
        marks = [name.startswith(scopes) for name in full_names]
        unknown = OpSource(), OpSource(is_gradient=True)
        origins = [unknown[mark] for mark in marks]
        with contextlib.suppress(*MOVED):
            if stacks := raw.stacks():
                types = (each.type for each in settings)
                origins = self._origins.of(stacks, list(zip(marks, types, strict=True)))
        names = own_names(full_names, prefix, raw)
        wiring = InputResolver(full_names)
        node = functools.partial(self._node, raw, wiring)
        nodes = list(map(node, names, full_names, inputs, settings, raw.ops, origins))
        results = None if raw.results is None else tuple(map(wiring.tensor, raw.results))
        parameters = tuple(wiring.tensor(name).node for name in raw.parameters)
        absent = own_names([*names, *wiring.missing], "", raw) if wiring.missing else names
        nodes += [Node(name, name, "Missing") for name in absent[len(names) :]]
        function = Function(
            plain_name(raw.name),
            tuple(nodes),
            parameters,
            results,
            raw.result_names,
            (),
            raw.layers,
            raw.notes,
        )
        return resources.with_tables(function), stacks, origins

    def _node(
        self,
        raw: RawFunction,
        wiring: InputResolver,
        name: str,
        full_name: str,
        inputs: Sequence[str],
        settings: _Settings,
        op: RawOp,
        origin: OpSource,
    ) -> Node:
        constant, described, variable = settings.constant, settings.attributes, None
        if full_name in raw.captures:
            variable = raw.captures[full_name]
            if variable is None:
                held = op.outputs[0] if op.outputs else UNKNOWN_TYPE
                what = "resource" if held.dtype == "resource" else "tensor"
                constant = Constant(held, stands_for=f"captured {what}")
            elif constant is not None:
                # The values of a frozen weight stay out of the page, however few they are.
                constant, described = None, tuple(e for e in described if e.name != "value")
        elif settings.variable_type:
            variable = Variable(full_name, settings.variable_type)
        data, controls = wiring.inputs(inputs)
        node = Node(
            name,
            full_name,
            settings.type,
            data,
            controls,
            op.outputs,
            described,
            origin.source,
            origin.targets if len(origin.targets) == len(op.outputs) else (),
            constant,
            settings.checksum,
            # A damaged op may have no output to stand for it.
            variable if op.outputs else None,
            settings.has_effect,
            origin.is_gradient,
            origin.role,
            origin.user_source,
            origin.library_source,
            origin.call_source,
        )
        return self._with_bodies(node, settings, origin) if settings.functions else node

    def _with_bodies(self, node: Node, settings: _Settings, origin: OpSource) -> Node:
        proto, functions = settings.proto, settings.functions
        kind: BodyKind = op_categories.body_kind(node.type) if functions[0][1] else "call"
        if missing := [name for _, _, name in functions if name not in self._library]:
            return node.replaced(missing_functions=", ".join(missing))
        bodies = []
        for role, attribute, name in functions:
            number = self._reach(name, f"{node.tensorflow_name}/")
            count = len(self._reached[number][0].parameters)
            fed = op_types.arguments(proto, kind, attribute, len(node.inputs), count)
            bodies.append(Body(role, number, fed))
        syntax = LoopSyntax()
        if kind == "loop":
            body = self._reached[bodies[-1].function][0]
            sizes = {len(body.parameters), len(body.results or ()), len(node.inputs)}
            sizes.add(len(self._reached[bodies[0].function][0].parameters))
            if [each.role for each in bodies] != ["cond", "body"] or len(sizes) != 1:
                kind = "function"
            elif origin.statement:
                syntax = _loop_syntax(origin.statement, body.argument_keys)
        return node.replaced(kind=kind, bodies=tuple(bodies), loop_syntax=syntax)


def _split(op: RawOp) -> RawOp:
    """Take an op's name and inputs out of its NodeDef."""
    proto = generated.proto("NodeDef").FromString(op.node_def)
    name, inputs = proto.name, proto.input[:]
    return RawOp(attributes.settings_of(proto), op.outputs, name, inputs)


def declared_type(variable: Any) -> TensorType:
    """Return the dtype and the shape that a variable's NodeDef declares."""
    stored = variable.attr
    dtype, shape = stored["dtype"].type, stored["shape"].shape
    return TensorType(attributes.dtype_name(dtype), attributes.shape_of(shape))


def _loop_syntax(statement: Statement, arguments: Sequence[Sequence[str]]) -> LoopSyntax:
    """Match a body's parameter names to the While's inputs, after its counter and limit."""
    names = ["", ""] if statement.body_parameters else []
    for name, own in zip(statement.body_parameters, arguments[2:], strict=False):
        names += [name and name + key for key in own]
    keys = tuple((number, key) for number, own in enumerate(arguments) for key in own)
    return LoopSyntax(tuple(names), statement.loop_target, statement.loop_assigns, keys=keys)
