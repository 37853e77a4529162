"""Flattens the inside of each op with bodies into a subgraph: its inputs, ops and outputs.

A subgraph is what opens in the diagram. It knows what its caller passes, so a body's parameter can
be called `kernel`. Calls that pass the same weights to the same function share one subgraph.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence

from graphlens.analysis.subgraphs import loop_variables
from graphlens.analysis.subgraphs.expressions import Expression, infix
from graphlens.analysis.subgraphs.shared import SharedSubgraphs
from graphlens.analysis.subgraphs.subgraph import Row, Subgraph, Unrolled
from graphlens.analysis.subgraphs.tensors import WEIGHT, Kind, Value, values_of
from graphlens.ir.constants import TensorType
from graphlens.ir.layer_names import unnumbered
from graphlens.ir.model import PATH_SEPARATOR, Body, Function, Node, Program, Ref
from graphlens.ir.order import Liveness
from graphlens.ir.periods import RepeatedSteps
from graphlens.ir.repetition import RepetitionFinder, step_positions

_BOOL = TensorType("bool", ())


def build_subgraphs(program: Program, shared: SharedSubgraphs | None = None) -> list[Subgraph]:
    """Return all the subgraphs of a program, the main one first."""
    return _Builder(program, shared).run()


class _Builder:
    def __init__(self, program: Program, shared: SharedSubgraphs | None) -> None:
        self._program = program
        self._shared = shared
        self._liveness = Liveness(program)
        self._repetition = RepetitionFinder(program.functions)
        self._subgraphs: dict[Hashable, Subgraph] = {}
        self._running: set[int] = set()
        self._layer_names = {each.name for root in program.main.layers for each in root.flattened()}

    def run(self) -> list[Subgraph]:
        main = self._program.main
        subgraph = Subgraph(has_results=main.results is not None, layers=main.layers)
        results = self._add_ops(subgraph, 0, "", {})
        for port, ref in enumerate(results):
            key = main.result_names[port] if port < len(main.result_names) else ""
            numbered = f"output {port}" if len(results) > 1 else "output"
            self._add_output(subgraph, port, [ref], key or numbered)
        return [subgraph, *_inside(subgraph, {})]

    def _add_ops(
        self, subgraph: Subgraph, number: int, role: str, given: dict[int, int]
    ) -> list[Ref]:
        """Add a row for each op of a function, and return the function's results.

        `given` has the row of each parameter.
        """
        function = self._program.functions[number]
        subgraph.notes += function.notes
        live = self._liveness.live_nodes(number)
        own = [index for index in range(len(function.nodes)) if index not in given]
        rows = given | dict(zip(own, itertools.count(len(subgraph.rows))))
        used = _used_outputs(function, live)
        # In the main subgraph rows and nodes have the same numbers.
        is_moved = bool(subgraph.rows)
        self._running.add(number)
        value, prefix = subgraph.value, f"{role}{PATH_SEPARATOR}" if role else ""
        for index in own:
            node = function.nodes[index]
            inputs, controls = node.inputs, node.controls
            if is_moved:
                inputs = tuple([Ref(rows[source], port) for source, port in inputs])
                controls = tuple([rows[each] for each in controls])
            incoming = tuple(map(value, inputs)) if inputs else ()
            row = Row(
                prefix + node.name, "op", values_of(node, incoming), node, role, inputs, controls
            )
            row.incoming, row.is_copy = incoming, bool(inputs) and node.is_copy
            for each in incoming:
                if each.kind is WEIGHT:
                    weights = tuple([each for each in incoming if each.kind is WEIGHT])
                    row.weights = incoming if len(weights) == len(incoming) else weights
                    break
            if subgraph.loop_vars and node.type == "TensorListGetItem":
                _name_element(subgraph, row)
            row.is_dead = index not in live and not node.change
            row.has_effect = self._liveness.has_effect(node) if node.kind else node.has_effect
            if node.bodies and not any(body.function in self._running for body in node.bodies):
                everything = range(len(node.outputs)) if function.results is None else ()
                row.inner = self._subgraph_of(node, incoming, frozenset(used[index] or everything))
                row.values = _caller_values(row.inner, row.values)
                subgraph.has_changes |= row.inner.has_changes
            if node.change:
                subgraph.has_changes = True
            subgraph.add(row)
        self._running.discard(number)
        if runs := [e for e in self._repetition.runs(number) if not self._is_layers(function, e)]:
            _place_steps(subgraph, role, function, runs, rows)
        return [Ref(rows[ref.node], ref.port) for ref in function.results or ()]

    def _is_layers(self, function: Function, run: RepeatedSteps) -> bool:
        """True if each step is another Keras layer, such as a Flatten for each of many inputs."""
        steps = [function.nodes[index].name.split("/")[:-1] for index in run.ops[:: run.period]]
        return any(
            len({frozenset(self._layer_names.intersection(map(read, e))) for e in steps})
            == run.repeats
            for read in (str, unnumbered)
        )

    def _subgraph_of(self, node: Node, incoming: Sequence[Value], used: frozenset[int]) -> Subgraph:
        if node.kind == "call":
            incoming = [each if _crosses_calls(each) else Value(each.type) for each in incoming]
        key = (node.bodies, tuple(incoming), used)
        if key not in self._subgraphs:
            build = functools.partial(self._build, node, incoming, used)
            self._subgraphs[key] = (
                self._shared.subgraph(self._program, node, key[1:], build)
                if self._shared
                else build()
            )
        return self._subgraphs[key]

    def _build(self, node: Node, incoming: Sequence[Value], used: frozenset[int]) -> Subgraph:
        subgraph = Subgraph(node, used_outputs=used, layers=self._program.main.layers)
        if node.kind == "loop":
            self._fill_loop(subgraph, node, incoming)
        else:
            self._fill_bodies(subgraph, node, incoming)
        return subgraph

    def _fill_loop(self, subgraph: Subgraph, node: Node, incoming: Sequence[Value]) -> None:
        subgraph.loop_vars = loop_variables.loop_variables_of(self._program, node, incoming)
        for port, loop_var in enumerate(subgraph.loop_vars):
            subgraph.add(Row(f"#in{port}", "input", [loop_var.value], port=port))
        conditions, results = (self._add_body(subgraph, body) for body in node.bodies)
        subgraph.caption = _condition(subgraph, conditions[0]) if conditions else ""
        self._add_output(subgraph, None, conditions[:1], "repeat?", section="cond")
        for port, (loop_var, ref) in enumerate(zip(subgraph.loop_vars, results, strict=True)):
            value = loop_var.value.replaced(
                element=subgraph.value(ref).element or loop_var.value.element
            )
            update = subgraph.origin(ref).node
            pushed = subgraph.rows[update].inputs[1:2]
            if loop_var.role == "saved" and pushed:
                item = subgraph.value(pushed[0])
                prefix = "" if item.kind in (Kind.WEIGHT, Kind.SAVED) else "saved "
                value = value.replaced(name=prefix + item.label.rpartition("/")[2])
            elif loop_var.role == "counter" and loop_var.is_bookkeeping:
                inputs = loop_variables.differentiable(subgraph.loop_vars)
                value = Value(value.type, text="step count", differentiable=inputs)
            subgraph.updates.append(update)
            subgraph.add(Row(f"#out{port}", "output", [value], inputs=[ref], port=port))
            subgraph.results[port] = value

    def _fill_bodies(self, subgraph: Subgraph, node: Node, incoming: Sequence[Value]) -> None:
        first = self._program.functions[node.bodies[0].function]
        names = dict(zip(node.bodies[0].arguments, first.parameters, strict=True))
        # A dataset op passes its state before the element. The input is only the first state.
        fed = node.bodies[0].arguments
        state = fed[: fed.index(None)] if node.kind == "function" and None in fed else ()
        for port, value in enumerate(incoming):
            if node.kind == "call" and port in names and value.kind == Kind.DATA:
                value = value.replaced(name=_parameter_name(first.nodes[names[port]]))
            elif port in state:
                value = Value(value.type, name=value.name or "state")
            subgraph.add(Row(f"#in{port}", "input", [value.replaced(origin="")], port=port))
        subgraph.caption = incoming[0].label if node.kind == "choice" and incoming else first.name
        by_body = [self._add_body(subgraph, body) for body in node.bodies]
        if node.kind == "function":
            for body, results in zip(node.bodies, by_body, strict=True):
                keys = dict(enumerate(self._program.functions[body.function].result_names))
                for place, ref in enumerate(results):
                    name = keys.get(place) or "result"
                    self._add_output(subgraph, None, [ref], name, section=body.role)
            return
        for port in range(min(len(node.outputs), *map(len, by_body))):
            refs = [results[port] for results in by_body]
            values = [subgraph.value(ref) for ref in refs]
            computed = [
                each
                for each, ref in zip(values, refs, strict=True)
                if subgraph.rows[subgraph.origin(ref).node].kind == "op"
            ]
            name = node.assigned_to(port) or next((v.name for v in computed if v.name), "")
            self._add_output(subgraph, port, refs, name or "result")
            passes_on = len(values) == 1 and _crosses_calls(values[0])
            own = Value(node.output(port), name=name)
            own = own.written_as(_short_circuit(node, incoming, values))
            subgraph.results[port] = values[0] if passes_on else own

    def _add_body(self, subgraph: Subgraph, body: Body) -> list[Ref]:
        function = self._program.functions[body.function]
        given = {}
        for position, (index, port) in enumerate(
            zip(function.parameters, body.arguments, strict=True)
        ):
            given[index] = len(subgraph.rows) if port is None else port
            if port is None:
                parameter = function.nodes[index]
                value = Value(parameter.output(0), name=parameter.assigned_to(0) or "element")
                row_id = f"{body.role}{PATH_SEPARATOR}#in{position}"
                subgraph.add(Row(row_id, "input", [value], section=body.role))
        return self._add_ops(subgraph, body.function, body.role, given)

    def _add_output(
        self, subgraph: Subgraph, port: int | None, refs: list[Ref], name: str, section: str = ""
    ) -> None:
        if refs:
            first = subgraph.value(refs[0])
            declared = (
                subgraph.caller.output(port) if subgraph.caller and port is not None else first.type
            )
            kind = first.kind if len(refs) == 1 and _crosses_calls(first) else Kind.DATA
            value = Value(declared, kind, name, element=first.element)
            row_id = f"#out{port}" if port is not None else f"#result{len(subgraph.rows)}"
            subgraph.add(Row(row_id, "output", [value], None, section, refs, port=port))


def _inside(subgraph: Subgraph, found: dict[Subgraph, None]) -> dict[Subgraph, None]:
    """Add the subgraphs in this one to `found`, each after those in it."""
    for inner in [row.inner for row in subgraph.rows if row.inner]:
        if inner not in found:
            _inside(inner, found)[inner] = None
    return found


def _name_element(subgraph: Subgraph, row: Row) -> None:
    """Name the item at the loop's own index `x`, in a loop `for x in xs`."""
    target = subgraph.caller.loop_syntax.target if subgraph.caller else ""
    position = subgraph.origin(row.inputs[1]).node if len(row.inputs) > 1 else -1
    if (
        target
        and 0 <= position < len(subgraph.loop_vars)
        and subgraph.loop_vars[position].is_position
    ):
        row.values = [each.replaced(name=each.name or target) for each in row.values]


def _place_steps(
    subgraph: Subgraph,
    role: str,
    function: Function,
    runs: Sequence[RepeatedSteps],
    rows: dict[int, int],
) -> None:
    for index, place in step_positions(function.nodes, runs, len(subgraph.runs)).items():
        subgraph.rows[rows[index]].position = place
    for run in runs:
        middle = function.nodes[run.ops[len(run.ops) // 2]].name
        loop = next((each for each in reversed(function.unrolled) if middle in each.names), None)
        subgraph.runs.append(Unrolled(role, run.repeats, loop.source if loop else None))


def _used_outputs(function: Function, live: set[int]) -> dict[int, set[int]]:
    """Return the outputs that are read, for each op that has bodies."""
    nodes = function.nodes
    used: dict[int, set[int]] = {index: set() for index, node in enumerate(nodes) if node.bodies}
    read = [ref for index in live for ref in nodes[index].inputs if ref[0] in used] if used else []
    for source, port in (*read, *(function.results or ())):
        used.setdefault(source, set()).add(port)
    return used


def _crosses_calls(value: Value) -> bool:
    """True if the value keeps its name and kind when it enters or leaves a call."""
    return value.kind in (Kind.WEIGHT, Kind.SAVED_LIST) or bool(value.differentiable)


def _parameter_name(node: Node) -> str:
    name = node.text_attribute("_user_specified_name") or node.name.rpartition("/")[2]
    is_generated = name.isdecimal() or name.startswith(("Placeholder", "unknown"))
    return "input" if is_generated else name


def _caller_values(inner: Subgraph, plain: Sequence[Value]) -> list[Value]:
    """Return an op's output values, with the names and kinds that its bodies give them."""
    seen = []
    for port, outside in enumerate(plain):
        inside = inner.results.get(port, Value(outside.type))
        if port < len(inner.loop_vars) and inner.loop_vars[port].role == "read-only":
            seen.append(inner.loop_vars[port].start)
        elif _crosses_calls(inside):
            seen.append(inside)
        else:
            name = outside.name or inside.name
            written = inside if inside.text else outside
            outside = outside.written_as(Expression(written.text, written.binding))
            seen.append(outside.replaced(kind=Kind.DATA, name=name, element=inside.element))
    return seen


def _short_circuit(node: Node, incoming: Sequence[Value], branches: Sequence[Value]) -> Expression:
    """Return the `a and b` or `a or b` that an If stands for, or an empty expression.

    AutoGraph builds both as an If in which one branch returns `a`.
    """
    if node.type.endswith("If") and node.outputs == (_BOOL,) and len(branches) == 2 and incoming:
        test, (then, otherwise) = incoming[0].operand, branches
        if otherwise.operand == test or otherwise.is_constant(False):
            return infix("and", test, then.operand)
        if then.operand == test or then.is_constant(True):
            return infix("or", test, otherwise.operand)
    return Expression()


def _condition(subgraph: Subgraph, condition: Ref) -> str:
    """Return the user's loop condition, without TensorFlow's check of the iteration limit."""
    row = subgraph.rows[subgraph.origin(condition).node]
    if row.node and row.node.type == "LogicalAnd" and len(row.inputs) == 2:
        guard = subgraph.rows[subgraph.origin(row.inputs[0]).node]
        compared = [subgraph.origin(ref) for ref in guard.inputs]
        loop_vars = dict(enumerate(subgraph.loop_vars))
        if (
            len(compared) == 2
            and (counter := loop_vars.get(compared[0].node))
            and counter.is_bookkeeping
        ):
            own = subgraph.value(row.inputs[1])
            bound = loop_vars.get(compared[1].node)
            limit = bound.start if bound else subgraph.value(compared[1])
            is_repeated = limit.kind == Kind.SHAPE or any(
                loop_var.start == limit for loop_var in subgraph.loop_vars if loop_var is not bound
            )
            return own.text if is_repeated else f"{own.text}, at most {limit.label} steps"
    value = subgraph.value(condition)
    return value.text or value.name
