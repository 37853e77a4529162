"""Finds loops that keep their state in a variable that fits only one batch size."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator

from graphlens.analysis.subgraphs.flattening import build_subgraphs
from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.analysis.subgraphs.tensors import Kind
from graphlens.ir import op_categories
from graphlens.ir.constants import TensorType
from graphlens.ir.graph_entry import StoredGraph
from graphlens.location import Source
from graphlens.rules.rule import FAILURE, Findings, Rule, RuleContext
from graphlens.source.loops import attribute_named
from graphlens.traces.arguments import leaves
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord

_JOINS = ("ConcatV2", "AddN", "Pack", "SelectV2", "Maximum", "Minimum")

_State = tuple[str, TensorType, Source]


class BatchSizedVariable(Rule):
    """Reports a loop's state variable whose first axis is a fixed batch size."""

    kind = "batch_sized_variable"
    title = "State sized for one batch"
    # It explains a failed trace, so it comes before that.
    severity = FAILURE + 2
    order = 20

    valid = (
        """
        @tf.function(input_signature=[tf.TensorSpec([None, 3])])
        def run(x):
            state = tf.zeros_like(x)
            for _ in tf.range(2):
                state = tf.tanh(state + x)
            return state

        run(tf.ones((8, 3)))
        """,
    )
    invalid = (
        """
        state = tf.Variable(tf.zeros((8, 3)))

        @tf.function(input_signature=[tf.TensorSpec([None, 3])])
        def run(x):
            for _ in tf.range(2):
                state.assign(tf.tanh(state + x))  # finding

        run(tf.ones((8, 3)))
        """,
    )

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        """Report the traces that failed because of such a variable."""
        for trace in site.history:
            line = trace.failure.loop_line if trace.failure else None
            if line and (state := oversized_state(trace)):
                yield _finding(site, trace, (*state, line), "fails while tracing")

    def check_graph(self, site: SiteRecord, trace: TraceRecord, graph: StoredGraph) -> Findings:
        """Report such variables in a graph that accepts any batch size."""
        # If all sizes are fixed, a wrong batch size fails while tracing or not at all.
        shapes = (leaf.tensor.shape for _, leaf in leaves(trace.traced) if leaf.tensor)
        if any(None in shape for shape in shapes if shape):
            for state in graph.derived(_states):
                yield _finding(site, trace, state, "traces, and then fails when it runs")


def oversized_state(trace: TraceRecord) -> tuple[str, TensorType] | None:
    """Return the loop variable whose row count, by the error, clashes with the batch size."""
    if not trace.failure:
        return None
    numbers = {int(each) for each in re.findall(r"\b\d{1,18}\b", trace.failure.gist)}
    batches = {
        leaf.tensor.shape[0]
        for _, leaf in leaves(trace.arguments)
        if leaf.tensor and leaf.tensor.shape
    }
    for name, variable in trace.failure.loop_state:
        shape = variable.tensor.shape if variable.tensor else None
        if variable.tensor and shape and shape[0] in numbers - batches and batches & numbers:
            return name, variable.tensor
    return None


def _states(graph: StoredGraph) -> list[_State]:
    program = graph.program()
    if not any(
        node.type in op_categories.ASSIGNMENTS for f in program.functions for node in f.nodes
    ):
        return []
    found: list[_State] = []
    for subgraph in build_subgraphs(program):
        assigned = collections.Counter(
            subgraph.value(row.inputs[0]).name
            for row in subgraph.rows
            if row.node and row.node.type in op_categories.ASSIGNMENTS and row.inputs
        )
        # An unrolled loop assigns its state many times in one function.
        for name in (name for name, count in assigned.items() if subgraph.loop_vars or count > 2):
            found += _combined_with_batch(subgraph, name)
    return found


def _combined_with_batch(subgraph: Subgraph, name: str) -> Iterator[_State]:
    """Yield the variable if its rows are combined with a tensor of unknown batch size."""
    derived_rows: dict[int, tuple[TensorType, Source | None]] = {}
    for index, row in enumerate(subgraph.rows):
        node, inputs = row.node, [subgraph.value(ref) for ref in row.inputs]
        if not node or not inputs:
            continue
        if node.type == "ReadVariableOp" and inputs[0].name == name:
            shape = node.output(0).shape
            if shape and (shape[0] or 0) > 1:
                derived_rows[index] = node.output(0), node.source
            continue
        reached = [ref.node for ref in row.inputs[: 1 if "MatMul" in node.type else None]]
        found = next((derived_rows[each] for each in reached if each in derived_rows), None)
        if found is None:
            continue
        state_type, source = found
        own = next(
            subgraph.rows[each].values[0].type.shape or ()
            for each in reached
            if each in derived_rows
        )
        others = [each.type.shape for each in inputs if each.kind == Kind.DATA and each.type.shape]
        is_along_rows = node.type == "ConcatV2" and inputs[-1].is_zeros
        is_joined = any(shape[0] is None and len(shape) == len(own) for shape in others)
        is_join = node.type in _JOINS or op_categories.operator_of(node.type)
        if is_join and is_joined and not is_along_rows and source:
            yield attribute_named(source, name.rpartition("/")[2]), state_type, source
            return
        if len(node.outputs) == 1 and (node.output(0).shape or ())[:1] == own[:1]:
            derived_rows[index] = found


def _finding(site: SiteRecord, trace: TraceRecord, state: _State, outcome: str) -> FindingRecord:
    name, (dtype, shape), source = state
    rows, *rest = shape or (0,)
    local = re.sub(r"\W", "_", name.rpartition(".")[2])
    if local == name:
        local = "carried" if name == "state" else "state"
    batch = _batch_of(trace)
    sizes = ", ".join([f"tf.shape({batch})[0]", *map(str, rest)])
    message = (
        f"The loop keeps its state in `{name}`, a variable with exactly {rows} rows. "
        f"A batch of any other size {outcome}."
    )
    start = f"`{local} = tf.zeros([{sizes}], tf.{dtype})`" if batch else "zeros for this batch"
    fix = (
        f"Carry the state as a loop variable, starting from {start} before the loop. Read "
        f"`{local}` in place of `{name}`, and write `{local} = ...` in place of "
        f"`{name}.assign(...)`. If it must be kept between calls, return it and pass it back in. "
        "Keep the tf.range loop; tf.unstack would copy the step for every frame."
    )
    return BatchSizedVariable.finding(source, site, message, fix)


def _batch_of(trace: TraceRecord) -> str:
    """Return the argument whose batch size is None, has changed, or is named in the error."""
    rows = {
        str(path): leaf.tensor.shape[0]
        for path, leaf in leaves(trace.traced)
        if leaf.tensor and leaf.tensor.shape and leaf.label != "Variable"
    }
    # The rest of the error lists the sizes of all inputs.
    gist = trace.failure.gist.partition(" for '{{node")[0] if trace.failure else ""
    numbers = re.findall(r"\b\d{1,18}\b", gist)
    line = re.findall(
        r"\w+", trace.failure.source.text if trace.failure and trace.failure.source else ""
    )
    named = [path for path, size in rows.items() if str(size) in numbers]
    candidates = [
        *(path for path, size in rows.items() if size is None),
        *(str(each.path) for each in trace.differences if str(each.path) in named),
        *(named if len(named) == 1 else (path for path in named if path in line)),
    ]
    return candidates[0] if candidates else ""
