"""Rewrites a Python `for` that was unrolled as one over `tf.range`."""

from __future__ import annotations

import ast

from graphlens.autofix import tensor_arrays
from graphlens.autofix.context import INT, FixContext
from graphlens.autofix.dataflow import TensorPromotion
from graphlens.autofix.edits import operand
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Function, UnrolledLoopInfo
from graphlens.source import user_code
from graphlens.source.parsed_module import ParsedModule, argument, every, number, position, quoted
from graphlens.source.patch import NoPatch

_GATHERING = ("Pack", "ConcatV2", "AddN")
_OTHER_LOOP = "graphlens rewrites a `for` over range or over tf.unstack of a variable, and not {}."


def rewrite_as_graph_loop(ctx: FixContext, unrolled: UnrolledLoopInfo, graph: Function) -> None:
    """Draft the edits that turn an unrolled loop into one loop of the graph."""
    code = ctx.project.code(unrolled.source)
    loop = code.statement_at(unrolled.source.line)
    if not isinstance(loop, ast.For) or not isinstance(loop.iter, ast.Call):
        raise NoPatch(_OTHER_LOOP.format(quoted(loop)))
    _check_steps_are_alike(ctx, code, loop, unrolled, graph)
    lists, flow = tensor_arrays.appends(code, loop), TensorPromotion(ctx)
    flow.enter(code, loop, list(lists))
    is_range = ctx.called(code, loop.iter) == "builtins.range"
    size, index = (
        _over_range(ctx, code, loop, loop.iter, bool(lists))
        if is_range
        else _over_slices(ctx, code, loop, loop.iter, flow)
    )
    flow.write()
    if any(each.arg == "seed" for each in every(loop, ast.keyword)):
        ctx.draft.risks.append("A random op with its own `seed` gives other numbers in a loop.")
    gathers = any("Gather" in each.type for each in graph.nodes if each.name in unrolled.names)
    if gathers and any(each.is_gradient for each in graph.nodes):
        ctx.draft.risks.append(
            "The loop looks up rows, as an embedding does. A graph's loop sums their gradients "
            "first, and an optimizer such as Adam then takes other steps."
        )
    may_be_empty = any(code.home(e.id, e) is not code.tree for e in code.free(loop.iter))
    leaves_early = any(isinstance(each, ast.Break | ast.Continue) for each in ast.walk(loop))
    for name, calls in lists.items():
        held = _element(calls[0].args[0], unrolled, graph)
        is_each_step = (
            len(calls) == 1 and code.parent(code.parent(calls[0])) is loop and not leaves_early
        )
        counted = (size, index) if is_each_step and _is_known_early(code, loop, name) else ("", "")
        rank = None if held.shape is None else len(held.shape)
        dtype = ctx.same_dtype(code, calls[0].args[0], is_early=True) or held.dtype
        if "." not in dtype:
            ctx.note_recorded_dtype(calls[0], dtype)
        array = tensor_arrays.TensorArrayInfo(name, dtype, rank, *counted, may_be_empty)
        tensor_arrays.collect(ctx, code, loop, array)


def _over_range(
    ctx: FixContext, code: ParsedModule, loop: ast.For, call: ast.Call, needs_index: bool
) -> tuple[str, str]:
    """Return the number of steps and the counter's name, if the counter starts at 0."""
    if len(call.args) != 1 or not isinstance(loop.target, ast.Name):
        return "", ""
    index = loop.target.id
    if needs_index and not code.uses(index, code.home(index, loop)):
        # Its name may be one that the loop gives to other things too.
        index = code.fresh("step", code.outermost(loop))
        ctx.draft.replace(code, loop.target, index)
    return code.text(call.args[0]), index


def _over_slices(
    ctx: FixContext, code: ParsedModule, loop: ast.For, call: ast.Call, flow: TensorPromotion
) -> tuple[str, str]:
    """Rewrite a loop over `tf.unstack(x, axis=1)`, also inside `enumerate`."""
    target, index, inner = loop.target, code.fresh("step", code.outermost(loop)), call
    if ctx.project.dotted(code, call.func) == "builtins.enumerate":
        if not (
            isinstance(target, ast.Tuple)
            and len(call.args) == 1
            and not call.keywords
            and isinstance(call.args[0], ast.Call)
        ):
            raise NoPatch(_OTHER_LOOP.format(quoted(loop)))
        index, target, inner = ast.unparse(target.elts[0]), target.elts[-1], call.args[0]
        flow.follow(code, loop.target.elts[:1], INT, "int32")  # type: ignore[attr-defined]
    given, tensor = argument(inner, 2, "axis"), argument(inner, 0, "value")
    axis = 0 if given is None else number(given)
    is_unstack = ctx.project.dotted(code, inner.func) == "tensorflow.unstack"
    if not (
        is_unstack and isinstance(axis, int) and tensor and isinstance(target, ast.Name)
    ) or any(every(tensor, ast.Call)):
        raise NoPatch(_OTHER_LOOP.format(quoted(loop)))
    if {e.id for e in every(tensor, ast.Name)} & {
        e.id for e in every(loop, ast.Name) if isinstance(e.ctx, ast.Store)
    }:
        raise NoPatch(f"The loop changes {quoted(tensor)}, which it steps through.")
    whole, tf = operand(code, tensor), ctx.draft.tf(code, loop)
    size = f"{whole}.shape[{axis}]"
    ctx.draft.replace(code, loop.target, index)
    ctx.draft.replace(code, call, f"{tf}.range({size})")
    taken = (
        f"{whole}[{':, ' * axis}{index}]"
        if axis >= 0
        else f"{tf}.gather({whole}, {index}, axis={axis})"
    )
    ctx.draft.before(code, loop.body[0], [f"{target.id} = {taken}"])
    return size, index


def _is_known_early(code: ParsedModule, loop: ast.For, name: str) -> bool:
    """True if the number of steps is already known where the list is made."""
    made = code.bindings(code.home(name, loop))[name][0]
    reads = (each for each in code.free(loop.iter) if code.home(each.id, each) is not code.tree)
    stores = (e for read in reads for e in code.bindings(code.home(read.id, read))[read.id])
    return not any(
        position(code.statement(made)) <= position(each) < position(loop) for each in stores
    )


def _named_types(graph: Function, name: str, names: frozenset[str]) -> set[TensorType]:
    return {
        node.output(port)
        for node in graph.nodes
        if node.name in names and node.source and user_code.is_users(node.source.file)
        for port, assigned in enumerate(node.assigned)
        if assigned == name
    }


def _check_steps_are_alike(
    ctx: FixContext, code: ParsedModule, loop: ast.For, unrolled: UnrolledLoopInfo, graph: Function
) -> None:
    """Raise `NoPatch` if a variable changes its shape or dtype, which a While does not allow."""
    for name in {each.id for each in every(loop, ast.Name) if isinstance(each.ctx, ast.Store)}:
        stores = code.bindings(code.home(name, loop))[name]
        earlier = [each for each in stores if position(each) < position(loop)]
        inside = _named_types(graph, name, unrolled.names)
        if not earlier:
            continue
        line = code.statement(earlier[-1]).lineno
        at_start = frozenset(n.name for n in graph.nodes if n.source and n.source.line == line)
        before = _named_types(graph, name, at_start)
        if isinstance(earlier[-1], ast.arg):
            before = {e.tensor for key, e in ctx.traces[-1].traced if key.name == name and e.tensor}
        if len(inside | before) > 1:
            raise NoPatch(f"`{name}` changes its shape or dtype between the steps.")


def _element(item: ast.expr, unrolled: UnrolledLoopInfo, graph: Function) -> TensorType:
    """Return the type of what the loop appends, from its name or from the op that reads it."""
    taken = [
        (graph.nodes[ref.node].source, graph.nodes[ref.node].output(ref.port))
        for node in graph.nodes
        if node.type in _GATHERING and len(node.inputs) >= unrolled.repeats
        for ref in node.inputs[: unrolled.repeats]
    ]
    found = (
        (_named_types(graph, item.id, unrolled.names) if isinstance(item, ast.Name) else set())
        or {held for source, held in taken if source and source.line == item.lineno}
        or {held for _, held in taken}
    )
    if len(found) != 1:
        raise NoPatch(
            f"graphlens cannot tell the dtype and shape of {quoted(item)}, which the loop collects."
        )
    return found.pop()
