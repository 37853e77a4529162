"""Finds large arrays that were copied into a graph as constants."""

from __future__ import annotations

import ast
import collections
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from graphlens.autofix import arrays, variables
from graphlens.autofix.context import FixContext
from graphlens.capture import user_lines
from graphlens.formatting import counted
from graphlens.ir.constants import TensorType
from graphlens.ir.graph_entry import StoredGraph
from graphlens.location import Source
from graphlens.rules import ops
from graphlens.rules.rule import Findings, Rule, RuleContext
from graphlens.source.parsed_module import changes_in_place, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of
from graphlens.tf_internal.graphs import serialized_node
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord

if TYPE_CHECKING:
    import tensorflow as tf

LARGE = 10_000_000
_SMALLEST_COUNTED = 100_000

_ADVICE = (
    "Make a tensor or a variable of the array once, outside the function, or pass it as an "
    "argument. The graph then only refers to it."
)


class CopiedArray(NamedTuple):
    """Describes a big constant that a trace made."""

    bytes: int
    type: TensorType
    op_name: str
    source: Source | None


class LargeConstant(Rule):
    """Reports a graph that holds 10 MB or more of constants."""

    kind = "large_constant"
    title = "Large constant"
    order = 50
    op_types = ("Const",)

    valid = (
        """
        table = tf.constant(np.ones((3000, 1000), "float32"))
        tf.function(lambda x: x * table)(tf.ones(1000))
        """,
    )
    invalid = (
        """
        table = np.ones((3000, 1000), "float32")

        @tf.function
        def scale(x):
            return x * table  # finding

        scale(tf.ones(1000))
        """,
    )

    def collect_from_op(self, op: tf.Operation) -> list[CopiedArray]:
        """Return an event for a constant that is big enough to count."""
        size = len(serialized_node(op))
        if size < _SMALLEST_COUNTED:
            return []
        from graphlens.graphdef.attributes import tensor_type

        held = tensor_type(op.outputs[0].dtype, op.outputs[0].shape)
        return [CopiedArray(size, held, op.name, user_lines.line_of(op))]

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        """Report the site's first trace whose constants add up to the limit."""
        # The trace that creates a variable holds its initial value. TensorFlow then traces again
        # without it, so only that second trace counts.
        creating = {each.function_id for each in site.history if each.cause == "variable_creation"}
        for trace in site.history:
            is_kept = trace.cause == "variable_creation" or trace.function_id not in creating
            constants = trace.events_of(CopiedArray) if trace.differences or is_kept else []
            if sum(each.bytes for each in constants) >= LARGE:
                return [_finding(site, trace, constants, context.graphs)]
        return []


def _finding(
    site: SiteRecord,
    trace: TraceRecord,
    constants: list[CopiedArray],
    graphs: Mapping[str, StoredGraph],
) -> FindingRecord:
    by_line: collections.Counter[Source] = collections.Counter()
    graph = graphs.get(trace.graph_key)
    for each in constants:
        line = each.source or ops.in_layer(each.op_name, graph)[1]
        by_line[line or site.where.source] += each.bytes
    # Take the first line with a large share, not the largest: some ops copy their array twice.
    source = next(line for line, size in by_line.items() if 3 * size >= max(by_line.values()))
    others = [line for line, _ in by_line.most_common()]
    largest = max(
        (each for each in constants if each.source in (source, None)), key=lambda each: each.bytes
    )
    message = (
        f"{by_line.total() / 1e6:,.0f} MB were copied into the graph of `{site.where.function}`, "
        f"as {counted(len(constants), 'constant')}; the one here is {largest.type}. An array is "
        "copied at each use and in each trace, and a graph cannot be saved above 2 GB."
    )
    ctx = FixContext([trace], graphs)
    why = "The tensor holds the values of the array, which no line changes."
    fix = ctx.fix(_ADVICE, lambda: _as_a_tensor(ctx, source, largest, constants), why)
    found = ops.locate([graph], largest.op_name, "Const") if graph else None
    return LargeConstant.finding(source, site, message, fix, others, found.op if found else None)


def _as_a_tensor(
    ctx: FixContext, source: Source, largest: CopiedArray, constants: list[CopiedArray]
) -> None:
    """Write a patch that converts the array to a tensor once, where the array is made."""
    code = ctx.project.code(source)
    texts = {
        chain.text()
        for node in ast.walk(code.statement_at(source.line))
        if (chain := chain_of(node))
        and any(
            e.label == "ndarray" and e.tensor and e.tensor.shape == largest.type.shape
            for e in ctx.types(code, node)
        )
    }
    dtypes = {each.type.dtype for each in constants if each.type.shape == largest.type.shape}
    if len(texts) != 1 or len(dtypes) != 1 or "[" in (text := texts.pop()):
        raise NoPatch(f"graphlens cannot tell which named array at {source} is the large one.")
    start, stores, reads = variables.find_uses(ctx.project, source, text, "")
    if start is None or stores or any(changes_in_place(*each) for each in reads):
        raise NoPatch(
            f"`{text}` may change after it is made, and a tensor would keep its first values."
        )
    assignment = start.code.statement(start.node)
    if (
        not isinstance(assignment, ast.Assign)
        or assignment.value is not start.node
        or start.code.function(assignment) in ctx.functions
    ):
        raise NoPatch(f"`{text}` is not made by a statement of its own, outside the function.")
    own = start.code.text(assignment.targets[0])
    last = own.rpartition(".")[2]
    suffix = ctx.project.fresh(code, f"{last}_tensor").removeprefix(last)
    tf = ctx.draft.tf(*start)
    ctx.draft.after(
        start.code, assignment, [f"{own}{suffix} = {tf}.constant({own}, {tf}.{dtypes.pop()})"]
    )
    for at, node in (each for each in reads if any(ctx.around(*each))):
        if arrays.is_converted(ctx, at, node):
            ctx.draft.wrap(at, node, "", suffix)
        elif (
            at.statement(node) is code.statement_at(source.line)
            and getattr(at.parent(node), "attr", "") != "shape"
        ):
            raise NoPatch(
                f"{quoted(at.parent(node))} works on the NumPy array before TensorFlow gets it."
            )
