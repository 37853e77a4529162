"""Finds ops that XLA or the TFLite converter refused."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from graphlens.autofix.context import FixContext
from graphlens.rules import ops
from graphlens.rules.rule import FAILURE, Findings, Rule, RuleContext
from graphlens.source.patch import NoPatch
from graphlens.traces.records import Fix, SiteRecord

if TYPE_CHECKING:
    from graphlens.capture.active_traces import EventCollector

_NODE = r"\{\{node ([^}]+)\}\}"
_NO_KERNEL = re.compile(
    rf"No registered '(\w+)' OpKernel for '?XLA_\w+'? devices compatible with node {_NODE}"
)
_CONSTANT = re.compile(r"to node `([^`]+)` with op (\w+) must be a compile-time constant")
_LIST = re.compile("fixed tensor list size|TensorList crossing the XLA/TF boundary")
_UNSUPPORTED = re.compile(r"(?i)unsupported|not (implemented|supported)")
# ConverterErrorData.ERROR_NEEDS_FLEX_OPS
_NEEDS_FLEX = 1

_CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_UNCOMPILED = "or leave jit_compile off."
_FLEX = (
    "add tf.lite.OpsSet.SELECT_TF_OPS to converter.target_spec.supported_ops, which needs the Flex "
    "runtime on the device."
)
_CAUSE_AND_ADVICE = {
    ("XLA", "kernel"): (
        "XLA has no kernel for it, or none for its dtype",
        "Do this step before or after the compiled function, or write it with other ops, "
        f"{_UNCOMPILED}",
    ),
    ("XLA", "constant"): (
        "XLA must know one of its inputs, such as a size, when it compiles, and this one is "
        "known only when the graph runs",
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


class RefusedOp(NamedTuple):
    """Describes an op that an error of XLA or of the TFLite converter names."""

    by: Literal["XLA", "TFLite"]
    # "kernel": the op is unknown there. "constant": an input must be known when compiling.
    # "list": a TensorList needs a fixed size. "flex": only TensorFlow's own kernel can run it.
    why: Literal["kernel", "constant", "list", "flex"]
    op_type: str
    op_name: str
    # The graph that has the op, if it is known.
    graph_key: str = ""


class UnsupportedOp(Rule):
    """Reports an op that XLA cannot compile, or that TFLite cannot convert."""

    kind = "unsupported_op"
    title = "Unsupported op"
    severity = FAILURE + 1
    order = 70

    valid = (
        """
        @tf.function
        def order(x):
            return tf.numpy_function(np.sort, [x], tf.float32)

        order(tf.ones(4))
        """,
    )
    invalid = (
        """
        @tf.function(jit_compile=True)
        def order(x):
            return tf.numpy_function(np.sort, [x], tf.float32)  # finding

        order(tf.ones(4))
        """,
    )

    def collect_from_xla_error(self, message: str, graph_key: str) -> list[RefusedOp]:
        """Return the ops that XLA's error names, each with the reason."""
        found = [
            RefusedOp("XLA", "kernel", kind, name, graph_key)
            for kind, name in _NO_KERNEL.findall(message)
        ]
        found += (
            RefusedOp("XLA", "constant", kind, name, graph_key)
            for name, kind in _CONSTANT.findall(message)
        )
        nodes, gist = re.findall(_NODE, message), message.partition("Stack trace")[0]
        if not found and nodes and "tf2xla conversion failed" in message:
            if _LIST.search(gist):
                return [RefusedOp("XLA", "list", "", nodes[0], graph_key)]
            if _UNSUPPORTED.search(gist):
                return [RefusedOp("XLA", "kernel", "", nodes[0], graph_key)]
        return list(dict.fromkeys(found))

    def install_hooks(self, events: EventCollector) -> Callable[[], None]:
        """Collect the ops that each error of the TFLite converter names."""
        from graphlens.tf_internal import hooks

        return hooks.on_converter_error(
            lambda error: events.add_to_site("convert", lambda: _refused_by_converter(error))
        )

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        """Report each refused op at the user's line that made it."""
        graphs = context.graphs
        for refusal in (each for each in site.events if isinstance(each, RefusedOp)):
            own = graphs.get(refusal.graph_key)
            latest = [own] if own else ops.own_and_latest(graphs, "")
            found = ops.locate(latest, refusal.op_name, refusal.op_type)
            op_type = found.instance.node.type if found else refusal.op_type
            layer, made = found.layer if found else ("", None)
            why, advice = (
                _CALLBACK if op_type in _CALLBACKS else _CAUSE_AND_ADVICE[refusal.by, refusal.why]
            )
            who = "XLA" if refusal.by == "XLA" else "The TFLite converter"
            message = f"{who} refused the op {op_type or refusal.op_name}{layer}: {why}."
            source = (found and found.line) or made or site.where.source
            fix = _fix(site, refusal, advice)
            related = [made, found.instance.node.call_source if found else None, site.where.source]
            yield self.finding(source, site, message, fix, related, found.op if found else None)


def _refused_by_converter(error: Exception) -> Iterator[RefusedOp]:
    for each in getattr(error, "errors", ()) if type(error).__name__ == "ConverterError" else ():
        kind = each.operator.name.removeprefix("tf.")
        names = [call.name.partition("@")[0] for call in each.location.call if call.name]
        if kind.startswith("TensorList"):
            yield RefusedOp("TFLite", "list", kind, names[0] if names else "")
        elif kind and kind != "Const":
            why = "flex" if each.error_code == _NEEDS_FLEX else "kernel"
            yield RefusedOp("TFLite", why, kind, names[0] if names else "")  # type: ignore[arg-type]


def _fix(site: SiteRecord, refusal: RefusedOp, advice: str) -> Fix:
    """Return the fix. A fixed batch size is patched in only if the script never runs the model."""
    if refusal[:2] != ("TFLite", "list"):
        return Fix([advice])
    ctx = FixContext([], {})

    def write() -> None:
        code = ctx.project.code(site.where.source)
        calls = code.all(ast.Call)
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
