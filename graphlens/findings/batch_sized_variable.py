"""`batch_sized_variable`: a loop keeps its state in a variable that fits one batch size only."""

from __future__ import annotations

import collections
import re
import weakref
from collections.abc import Iterator

from graphlens.levels.building import levels_of
from graphlens.levels.level import Level
from graphlens.levels.tensors import OPERATORS, Kind
from graphlens.location import Source
from graphlens.program.model import Program, TensorType
from graphlens.program.offers import StoredGraph
from graphlens.source.loops import attribute_named
from graphlens.traces.arguments import leaves
from graphlens.traces.records import Facts, Finding, Site, Trace, finding_at
from graphlens.wording import code

_JOINS = (*OPERATORS, "ConcatV2", "AddN", "Pack", "SelectV2", "Maximum", "Minimum")
_ASSIGNS = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")

_State = tuple[str, TensorType, Source]
_found: weakref.WeakKeyDictionary[StoredGraph, list[_State]] = weakref.WeakKeyDictionary()


def oversized_state(facts: Facts) -> tuple[str, TensorType] | None:
    """The variable that made a trace fail, if the error sets its rows against the batch's."""
    if not facts.failure:
        return None
    numbers = {int(each) for each in re.findall(r"\b\d{1,18}\b", facts.failure.summary)}
    batches = {
        leaf.tensor.shape[0]
        for _, leaf in leaves(facts.arguments)
        if leaf.tensor and leaf.tensor.shape
    }
    for name, variable in facts.failure.loop_state:
        shape = variable.tensor.shape if variable.tensor else None
        if variable.tensor and shape and shape[0] in numbers - batches and batches & numbers:
            return name, variable.tensor
    return None


def from_failures(site: Site) -> Iterator[Finding]:
    for facts in (trace._facts for trace in site.history):
        line = facts.failure.loop_line if facts and facts.failure else None
        if facts and line and (state := oversized_state(facts)):
            yield _finding(site, facts, (*state, line), "fails while tracing")


def in_graph(site: Site, trace: Trace, graph: StoredGraph) -> Iterator[Finding]:
    facts = trace._facts
    # With no size left open, a wrong batch fails while tracing or not at all.
    if not facts or "?" not in trace.signature:
        return
    if graph not in _found:
        _found[graph] = list(_states(graph.program()))
    for state in _found[graph]:
        yield _finding(site, facts, state, "traces, and then fails when it runs")


def _states(program: Program) -> Iterator[_State]:
    if not any(node.type in _ASSIGNS for function in program.functions for node in function.nodes):
        return
    for level in levels_of(program):
        assigned = collections.Counter(
            level.value(row.inputs[0]).name
            for row in level.rows
            if row.node and row.node.type in _ASSIGNS and row.inputs
        )
        # An unrolled loop assigns its state many times in one function.
        for name in (name for name, count in assigned.items() if level.slots or count > 2):
            yield from _meets_any_batch(level, name)


def _meets_any_batch(level: Level, name: str) -> Iterator[_State]:
    """Follows the variable's rows until they are joined with rows of unknown number."""
    carriers: dict[int, tuple[TensorType, Source | None]] = {}
    for index, row in enumerate(level.rows):
        node, inputs = row.node, [level.value(ref) for ref in row.inputs]
        if not node or not inputs:
            continue
        if node.type == "ReadVariableOp" and inputs[0].name == name:
            shape = node.output(0).shape
            if shape and (shape[0] or 0) > 1:
                carriers[index] = node.output(0), node.source
            continue
        reached = [ref.node for ref in row.inputs[: 1 if "MatMul" in node.type else None]]
        found = next((carriers[each] for each in reached if each in carriers), None)
        if found is None:
            continue
        held, source = found
        own = next(
            level.rows[each].values[0].type.shape or () for each in reached if each in carriers
        )
        others = [each.type.shape for each in inputs if each.kind == Kind.DATA and each.type.shape]
        is_along_rows = node.type == "ConcatV2" and inputs[-1].text == "0"
        is_joined = any(shape[0] is None and len(shape) == len(own) for shape in others)
        if node.type in _JOINS and is_joined and not is_along_rows and source:
            yield attribute_named(source, name.rpartition("/")[2]), held, source
            return
        if len(node.outputs) == 1 and (node.output(0).shape or ())[:1] == own[:1]:
            carriers[index] = found


def _finding(site: Site, facts: Facts, state: _State, outcome: str) -> Finding:
    name, (dtype, shape), source = state
    rows, *rest = shape or (0,)
    local = re.sub(r"\W", "_", name.rpartition(".")[2])
    if local == name:
        local = "carried" if name == "state" else "state"
    batch = next(
        (p for p, leaf in leaves(facts.arguments) if leaf.tensor and leaf.tensor.shape), "x"
    )
    sizes = ", ".join([f"tf.shape({batch})[0]", *map(str, rest)])
    message = (
        f"The loop keeps its state in `{name}`, a variable with room for exactly {rows} rows. "
        f"A batch of any other size {outcome}."
    )
    fix = (
        f"Carry the state as a loop variable. Read `{local}` in place of `{name}`, and write "
        f"`{local} = ...` in place of `{name}.assign(...)`. If it "
        "must last from call to call, return "
        "it and pass it back in. Keep the tf.range loop; tf.unstack would copy the step for every "
        "frame. Before the loop:" + code(f"{local} = tf.zeros([{sizes}], tf.{dtype})")
    )
    return finding_at("batch_sized_variable", source, site, message, fix)
