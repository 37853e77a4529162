"""`unsupported_op`: XLA or the TFLite converter refused an op."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace

from graphlens.autofix.context import FixContext
from graphlens.ir.graph_entry import StoredGraph
from graphlens.rules import ops
from graphlens.source.parsed_module import every
from graphlens.source.patch import NoPatch
from graphlens.traces.events import UnsupportedOp
from graphlens.traces.records import FindingRecord, Fix, SiteRecord, finding_at

_CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_UNCOMPILED = "or leave jit_compile off."
_FLEX = (
    "add tf.lite.OpsSet.SELECT_TF_OPS to converter.target_spec.supported_ops, which needs the Flex "
    "runtime on the device."
)
_WAYS = {
    ("XLA", "kernel"): (
        "XLA has no kernel for it, or none for its dtype",
        "Do this step before or after the compiled function, or write it with other ops, "
        f"{_UNCOMPILED}",
    ),
    ("XLA", "constant"): (
        "XLA must know one of its inputs, such as a size, when it compiles, and this one is worked "
        "out as the graph runs",
        "Use the largest size and a mask in place of a size that depends on the data, "
        f"{_UNCOMPILED}",
    ),
    ("XLA", "list"): (
        "XLA needs a fixed size for the list that a loop fills",
        f"Give the TensorArray a size, and tf.while_loop its maximum_iterations, {_UNCOMPILED}",
    ),
    ("TFLite", "list"): (
        "the converter needs a fixed shape for each element of a loop's list, and an open batch "
        "size leaves that unknown",
        f"Give the model's input a fixed batch size, such as batch_size=1. Or {_FLEX}",
    ),
    ("TFLite", "flex"): ("TFLite has no builtin for it", f"Write it with other ops, or {_FLEX}"),
    ("TFLite", "kernel"): (
        "neither TFLite nor its Flex runtime has a kernel for it",
        "Write it with other ops, or do this step outside the model.",
    ),
}
_CALLBACK = (
    "it calls back into Python, which compiled or converted code cannot",
    "Write the callback with TensorFlow's own ops, or call it outside this function.",
)


def at_site(site: SiteRecord, graphs: Mapping[str, StoredGraph]) -> Iterator[FindingRecord]:
    for refusal in site.refusals:
        own = graphs.get(refusal.graph_key)
        latest = [own] if own else ops.own_and_latest(graphs, "")
        found = ops.locate(latest, refusal.op_name, refusal.op_type)
        op_type = found.visit.node.type if found else refusal.op_type
        layer, made = found.layer if found else ("", None)
        why, advice = _CALLBACK if op_type in _CALLBACKS else _WAYS[refusal.by, refusal.why]
        who = "XLA" if refusal.by == "XLA" else "The TFLite converter"
        message = f"{who} refused the op {op_type or refusal.op_name}{layer}: {why}."
        source = (found and found.line) or made or site.where.source
        fix = _fix(site, refusal, advice)
        related = [made, found.visit.node.call_source if found else None, site.where.source]
        finding = finding_at("unsupported_op", source, site, message, fix, related)
        yield replace(finding, op=found.op if found else None)


def _fix(site: SiteRecord, refusal: UnsupportedOp, advice: str) -> Fix:
    """A fixed batch changes what a model takes, so it is offered only for one that is not run."""
    if refusal[:2] != ("TFLite", "list"):
        return Fix([advice])
    ctx = FixContext([], {})

    def write() -> None:
        code = ctx.project.code(site.where.source)
        calls = list(every(code.tree, ast.Call))
        inputs = [
            each
            for each in calls
            if ctx.project.dotted(code, each.func) in ("keras.Input", "keras.layers.Input")
        ]
        is_used = any(
            getattr(each.func, "attr", "") in ("fit", "predict", "evaluate") for each in calls
        )
        is_set = any("batch" in str(k.arg) for each in inputs for k in each.keywords)
        if (
            not inputs
            or is_used
            or is_set
            or code.document.cell
            or any(len(e.args) > 1 for e in inputs)
        ):
            raise NoPatch(
                "The model is also run in this code, or its inputs are not plain `Input` calls "
                "in this file."
            )
        for each in inputs:
            ctx.draft.add_argument(code, each, "batch_size=1")

    return ctx.fix(advice, write, "The model will take only batches of one.", is_safe=False)
