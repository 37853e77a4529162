"""Lays the inside of an op out flat: its inputs, the ops of all its bodies, and its outputs.

A level is what opens in the picture. It knows what its caller passes, so a body's parameter can
be called `kernel`. Calls that pass the same weights to the same function share one level.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from graphlens.analysis.subgraphs import loop_variables
from graphlens.analysis.subgraphs.expressions import Expression, infix
from graphlens.analysis.subgraphs.subgraph import Row, Subgraph, Unrolled
from graphlens.analysis.subgraphs.tensors import Kind, Value, values_of
from graphlens.ir.constants import TensorType
from graphlens.ir.layer_names import unnumbered
from graphlens.ir.model import PATH_SEPARATOR, Body, Function, Node, Program, Ref
from graphlens.ir.order import Liveness
from graphlens.ir.periods import RepeatedSteps
from graphlens.ir.repetition import Repetition, step_positions

_BOOL = TensorType("bool", ())


def build_subgraphs(program: Program) -> list[Subgraph]:
    """The main level first."""
    return _Builder(program).run()


class _Builder:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._liveness = Liveness(program)
        self._repetition = Repetition(program.functions)
        self._levels: dict[Hashable, Subgraph] = {}
        self._running: set[int] = set()
        self._layer_names = {each.name for root in program.main.layers for each in root.flattened()}

    def run(self) -> list[Subgraph]:
        main = self._program.main
        level = Subgraph(has_results=main.results is not None, layers=main.layers)
        results = self._add_ops(level, 0, "", {})
        for port, ref in enumerate(results):
            key = main.result_names[port] if port < len(main.result_names) else ""
            numbered = f"output {port}" if len(results) > 1 else "output"
            self._add_output(level, port, [ref], key or numbered)
        return [level, *self._levels.values()]

    def _add_ops(self, level: Subgraph, number: int, role: str, given: dict[int, int]) -> list[Ref]:
        """`given` has the row of each parameter. Returns the function's results."""
        function = self._program.functions[number]
        live = self._liveness.live_nodes(number)
        own = [index for index in range(len(function.nodes)) if index not in given]
        rows = given | {index: len(level.rows) + offset for offset, index in enumerate(own)}
        used = _used_outputs(function, live)
        # In the main level rows and nodes have the same numbers.
        is_moved = bool(level.rows)
        self._running.add(number)
        value, prefix = level.value, f"{role}{PATH_SEPARATOR}" if role else ""
        for index in own:
            node = function.nodes[index]
            inputs, controls = node.inputs, node.controls
            if is_moved:
                inputs = tuple([Ref(rows[source], port) for source, port in inputs])
                controls = tuple([rows[each] for each in controls])
            incoming = list(map(value, inputs)) if inputs else ()
            row = Row(
                prefix + node.name, "op", values_of(node, incoming), node, role, inputs, controls
            )
            row.incoming = incoming
            if level.slots and node.type == "TensorListGetItem":
                _name_element(level, row)
            row.is_dead = index not in live and not node.change
            row.has_effect = self._liveness.has_effect(node) if node.kind else node.has_effect
            if node.bodies and not any(body.function in self._running for body in node.bodies):
                everything = range(len(node.outputs)) if function.results is None else ()
                row.inner = self._inside(node, incoming, frozenset(used.get(index, everything)))
                row.values = _seen_from_outside(row.inner, row.values)
                level.has_changes |= row.inner.has_changes
            level.has_changes |= node.change is not None
            level.rows.append(row)
        self._running.discard(number)
        if runs := [e for e in self._repetition.runs(number) if not self._is_layers(function, e)]:
            _place_steps(level, role, function, runs, rows)
        return [Ref(rows[ref.node], ref.port) for ref in function.results or ()]

    def _is_layers(self, function: Function, run: RepeatedSteps) -> bool:
        """Whether each step is another Keras layer, as with a Flatten for each of many inputs."""
        steps = [function.nodes[index].name.split("/")[:-1] for index in run.ops[:: run.period]]
        return any(
            len({frozenset(self._layer_names.intersection(map(read, e))) for e in steps})
            == run.repeats
            for read in (str, unnumbered)
        )

    def _inside(self, node: Node, incoming: Sequence[Value], used: frozenset[int]) -> Subgraph:
        if node.kind == "call":
            incoming = [each if _crosses_calls(each) else Value(each.type) for each in incoming]
        key = (node.bodies, tuple(incoming), used)
        if key not in self._levels:
            level = Subgraph(node, used_outputs=used, layers=self._program.main.layers)
            if node.kind == "loop":
                self._fill_loop(level, node, incoming)
            else:
                self._fill_bodies(level, node, incoming)
            self._levels[key] = level
        return self._levels[key]

    def _fill_loop(self, level: Subgraph, node: Node, incoming: Sequence[Value]) -> None:
        level.slots = loop_variables.loop_variables_of(self._program, node, incoming)
        for port, slot in enumerate(level.slots):
            level.rows.append(Row(f"#in{port}", "input", [slot.value], port=port))
        verdicts, results = (self._add_body(level, body) for body in node.bodies)
        level.caption = _condition(level, verdicts[0]) if verdicts else ""
        self._add_output(level, None, verdicts[:1], "repeat?", section="cond")
        for port, (slot, ref) in enumerate(zip(level.slots, results, strict=True)):
            value = slot.value._replace(element=level.value(ref).element or slot.value.element)
            update = level.origin(ref).node
            pushed = level.rows[update].inputs[1:2]
            if slot.role == "saved" and pushed:
                item = level.value(pushed[0])
                prefix = "" if item.kind in (Kind.WEIGHT, Kind.SAVED) else "saved "
                value = value._replace(name=prefix + item.label.rpartition("/")[2])
            elif slot.role == "counter" and slot.is_bookkeeping:
                inputs = loop_variables.differentiable(level.slots)
                value = Value(value.type, text="step count", differentiable=inputs)
            level.updates.append(update)
            level.rows.append(Row(f"#out{port}", "output", [value], inputs=[ref], port=port))
            level.results[port] = value

    def _fill_bodies(self, level: Subgraph, node: Node, incoming: Sequence[Value]) -> None:
        first = self._program.functions[node.bodies[0].function]
        names = dict(zip(node.bodies[0].arguments, first.parameters, strict=True))
        # What a dataset op passes ahead of the element is its state, which only starts as given.
        fed = node.bodies[0].arguments
        state = fed[: fed.index(None)] if node.kind == "function" and None in fed else ()
        for port, value in enumerate(incoming):
            if node.kind == "call" and port in names and value.kind == Kind.DATA:
                value = value._replace(name=_parameter_name(first.nodes[names[port]]))
            elif port in state:
                value = Value(value.type, name=value.name or "state")
            level.rows.append(Row(f"#in{port}", "input", [value._replace(scope="")], port=port))
        level.caption = incoming[0].label if node.kind == "choice" and incoming else first.name
        by_body = [self._add_body(level, body) for body in node.bodies]
        if node.kind == "function":
            for body, results in zip(node.bodies, by_body, strict=True):
                keys = dict(enumerate(self._program.functions[body.function].result_names))
                for place, ref in enumerate(results):
                    name = keys.get(place) or "result"
                    self._add_output(level, None, [ref], name, section=body.role)
            return
        for port in range(min(len(node.outputs), *map(len, by_body))):
            refs = [results[port] for results in by_body]
            values = [level.value(ref) for ref in refs]
            computed = [
                each
                for each, ref in zip(values, refs, strict=True)
                if level.rows[level.origin(ref).node].kind == "op"
            ]
            name = node.assigned_to(port) or next((v.name for v in computed if v.name), "")
            self._add_output(level, port, refs, name or "result")
            passes_on = len(values) == 1 and _crosses_calls(values[0])
            own = Value(node.output(port), name=name)
            own = own.written_as(_short_circuit(node, incoming, values))
            level.results[port] = values[0] if passes_on else own

    def _add_body(self, level: Subgraph, body: Body) -> list[Ref]:
        function = self._program.functions[body.function]
        given = {}
        for position, (index, port) in enumerate(
            zip(function.parameters, body.arguments, strict=True)
        ):
            given[index] = len(level.rows) if port is None else port
            if port is None:
                parameter = function.nodes[index]
                value = Value(parameter.output(0), name=parameter.assigned_to(0) or "element")
                row_id = f"{body.role}{PATH_SEPARATOR}#in{position}"
                level.rows.append(Row(row_id, "input", [value], section=body.role))
        return self._add_ops(level, body.function, body.role, given)

    def _add_output(
        self, level: Subgraph, port: int | None, refs: list[Ref], name: str, section: str = ""
    ) -> None:
        if refs:
            first = level.value(refs[0])
            declared = (
                level.caller.output(port) if level.caller and port is not None else first.type
            )
            kind = first.kind if len(refs) == 1 and _crosses_calls(first) else Kind.DATA
            value = Value(declared, kind, name, element=first.element)
            row_id = f"#out{port}" if port is not None else f"#result{len(level.rows)}"
            level.rows.append(Row(row_id, "output", [value], None, section, refs, port=port))


def _name_element(level: Subgraph, row: Row) -> None:
    """In `for x in xs`, the item at the loop's own index is `x`."""
    target = level.caller.loop_syntax.target if level.caller else ""
    position = level.origin(row.inputs[1]).node if len(row.inputs) > 1 else -1
    if target and 0 <= position < len(level.slots) and level.slots[position].is_position:
        row.values = [each._replace(name=each.name or target) for each in row.values]


def _place_steps(
    level: Subgraph,
    role: str,
    function: Function,
    runs: Sequence[RepeatedSteps],
    rows: dict[int, int],
) -> None:
    for index, place in step_positions(function.nodes, runs, len(level.runs)).items():
        level.rows[rows[index]].position = place
    for run in runs:
        middle = function.nodes[run.ops[len(run.ops) // 2]].name
        loop = next((each for each in reversed(function.unrolled) if middle in each.names), None)
        level.runs.append(Unrolled(role, run.repeats, loop.source if loop else None))


def _used_outputs(function: Function, live: set[int]) -> dict[int, set[int]]:
    """Of the ops that have bodies."""
    nodes = function.nodes
    used: dict[int, set[int]] = {}
    for source, port in (*[r for i in live for r in nodes[i].inputs], *(function.results or ())):
        if nodes[source].bodies:
            used.setdefault(source, set()).add(port)
    return used


def _crosses_calls(value: Value) -> bool:
    return value.kind in (Kind.WEIGHT, Kind.SAVED_LIST) or bool(value.differentiable)


def _parameter_name(node: Node) -> str:
    name = node.text_attribute("_user_specified_name") or node.name.rpartition("/")[2]
    is_made_up = name.isdecimal() or name.startswith(("Placeholder", "unknown"))
    return "input" if is_made_up else name


def _seen_from_outside(inner: Subgraph, plain: list[Value]) -> list[Value]:
    seen = []
    for port, outside in enumerate(plain):
        inside = inner.results.get(port, Value(outside.type))
        if port < len(inner.slots) and inner.slots[port].role == "read-only":
            seen.append(inner.slots[port].start)
        elif _crosses_calls(inside):
            seen.append(inside)
        else:
            name = outside.name or inside.name
            spelt = inside if inside.text else outside
            outside = outside.written_as(Expression(spelt.text, spelt.binding))
            seen.append(outside._replace(kind=Kind.DATA, name=name, element=inside.element))
    return seen


def _short_circuit(node: Node, incoming: Sequence[Value], branches: Sequence[Value]) -> Expression:
    """AutoGraph builds `a and b` and `a or b` as an If, one branch of which gives `a`."""
    if node.type.endswith("If") and node.outputs == (_BOOL,) and len(branches) == 2 and incoming:
        test, (then, otherwise) = incoming[0].operand, branches
        if otherwise.operand == test or otherwise.is_constant(False):
            return infix("and", test, then.operand)
        if then.operand == test or then.is_constant(True):
            return infix("or", test, otherwise.operand)
    return Expression()


def _condition(level: Subgraph, verdict: Ref) -> str:
    """The user's own test, without TensorFlow's check of the most steps allowed."""
    row = level.rows[level.origin(verdict).node]
    if row.node and row.node.type == "LogicalAnd" and len(row.inputs) == 2:
        guard = level.rows[level.origin(row.inputs[0]).node]
        compared = [level.origin(ref) for ref in guard.inputs]
        slots = dict(enumerate(level.slots))
        if (
            len(compared) == 2
            and (counter := slots.get(compared[0].node))
            and counter.is_bookkeeping
        ):
            own = level.value(row.inputs[1])
            bound = slots.get(compared[1].node)
            limit = bound.start if bound else level.value(compared[1])
            is_repeated = limit.kind == Kind.SHAPE or any(
                slot.start == limit for slot in level.slots if slot is not bound
            )
            return own.text if is_repeated else f"{own.text}, at most {limit.label} steps"
    value = level.value(verdict)
    return value.text or value.name
