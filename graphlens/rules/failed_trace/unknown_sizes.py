"""Diagnoses code that needs a size or a shape that the trace does not know."""

from __future__ import annotations

import ast

from graphlens.autofix import dynamic_shapes
from graphlens.autofix.dataflow import TensorPromotion
from graphlens.location import Source
from graphlens.rules.failed_trace.diagnosis import Diagnosis, FailureContext
from graphlens.source.parsed_module import ParsedModule
from graphlens.traces.records import Fix

_CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_MOST_GRAPHS = 8
_NEEDS_A_SHAPE = (
    "(?i)no shape|unknown (Tensor)?(shape|rank)|shape=<unknown>|rank is (undefined|unknown)"
    "|must be (known|defined)|known rank"
)


def none_size(case: FailureContext) -> Diagnosis | None:
    """Explain a static size that is None, such as `x.shape[0]` for a batch."""
    if not case.says(r"\bNone\b|NoneType|partially known|not well defined for a? ?symbolic"):
        return None

    def is_open(code: ParsedModule, tensor: ast.expr, axis: int | None) -> bool:
        shapes = [each.tensor.shape or () for each in case.ctx.types(code, tensor) if each.tensor]
        sizes = [s if axis is None else s[axis:][:1] for s in shapes]
        return any(None in each for each in sizes)

    found = dynamic_shapes.open_reads(case.ctx, is_open)
    if not found:
        return None
    code, read = found[0]
    meaning = (
        f"`{ast.unparse(read)}` gives None, because this trace is for any size there, as Keras's "
        "are for a batch."
    )
    advice = "Read the size with tf.shape, which gives it when the graph runs."

    def write() -> None:
        dynamic_shapes.read_at_run_time(case.ctx, flow := TensorPromotion(case.ctx), is_open)
        flow.write()

    return Diagnosis(meaning, case.fix(advice, write), [code.place(read)])


def lost_shape(case: FailureContext) -> Diagnosis | None:
    """Explain a tensor that has no shape because a Python callback returned it."""
    if not case.says(_NEEDS_A_SHAPE):
        return None
    callbacks = _shapeless_callbacks(case)
    if not callbacks:
        return None
    meaning = (
        f"The Python callback at {callbacks[0]} gives a tensor with no shape, since TensorFlow "
        "cannot look into it, and this line needs one."
    )
    advice = (
        "Say what shape the callback returns: wrap each result in tf.ensure_shape, with None for a "
        "size that varies. Only running it would show the shape, so there is no automatic fix."
    )
    return Diagnosis(meaning, Fix([advice]), callbacks)


def _shapeless_callbacks(case: FailureContext) -> list[Source]:
    """Return the lines of the callbacks whose results have no shape.

    It searches the latest graphs, since an earlier step of a pipeline often lost the shape.
    """
    found: list[Source] = []
    for graph in list(case.graphs.values())[::-1][:_MOST_GRAPHS]:
        for function in graph.program().functions:
            ensured = {
                ref for node in function.nodes if node.type == "EnsureShape" for ref in node.inputs
            }
            found += (
                node.source
                for index, node in enumerate(function.nodes)
                if node.type in _CALLBACKS
                and node.source
                and any(
                    e.shape is None and (index, port) not in ensured
                    for port, e in enumerate(node.outputs)
                )
            )
    return list(dict.fromkeys(found))
