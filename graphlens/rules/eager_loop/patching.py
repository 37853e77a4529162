"""Puts `tf.function` on a function, or turns off the setting that makes steps run eagerly."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Sequence

from graphlens.autofix.context import FixContext, TracedFunctionInfo
from graphlens.autofix.project import NodeRef
from graphlens.location import Source
from graphlens.rules.eager_loop.evidence import Calls, Ops, Review, Setting
from graphlens.rules.retracing import captures
from graphlens.source import syntax
from graphlens.source.parsed_module import ParsedModule
from graphlens.source.patch import NoPatch

# The graph of a longer call takes more time and memory to build than it is likely to save.
_MOST_OPS_IN_A_CALL = 20_000
_KERAS_STEPS = ("train_step", "test_step", "predict_step")
_RANDOM = (
    "The code draws from `tf.random`, which gives other numbers in a graph, also with a seed. "
    "Their distribution stays the same."
)


def compile_function(ctx: FixContext, calls: Calls, ops: Ops, stack: Sequence[Source]) -> None:
    """Draft the decorator. `stack` has the lines that lead to the call, outermost first."""
    _check(ctx, calls, ops, stack, "It")
    code, node, _ = ctx.known(calls.reviews[0].functions[0])
    if not isinstance(node, ast.FunctionDef):
        raise NoPatch("It is a lambda.")
    if any(ast.unparse(each) != "staticmethod" for each in node.decorator_list):
        raise NoPatch("It has another decorator.")
    if code.loops(node):
        raise NoPatch("It is defined again in each step of a loop.")
    if calls.ops > _MOST_OPS_IN_A_CALL * calls.count:
        raise NoPatch("One call runs so many ops that its graph would take long to build.")
    for name in calls.reviews[0].arguments:
        if len({each.arguments[name] for each in calls.reviews}) > 2:
            raise NoPatch(f"It would be traced again for each new Python value of `{name}`.")
    shapes = {tuple(each.shapes.values()) for each in calls.reviews}
    has_open_shapes = len(shapes) >= min(len(calls.reviews), 3)
    if has_open_shapes and any(each.reads_shapes for each in calls.reviews):
        raise NoPatch("It reads sizes in Python, and these change from call to call.")
    tf, indent = ctx.draft.tf(code, node), code.indent(node)
    at = sum(map(len, code.document.lines[: node.lineno - 1]))
    options = "(reduce_retracing=True)" * has_open_shapes
    ctx.draft.insert(code, at, f"{indent}@{tf}.function{options}\n")
    _convert_arrays(ctx, calls.reviews, ops, code, node)


def _convert_arrays(
    ctx: FixContext, reviews: Sequence[Review], ops: Ops, code: ParsedModule, node: ast.FunctionDef
) -> None:
    """Cast the arrays that eager code converts by itself, since they will arrive as tensors."""
    for source, dump in dict.fromkeys(each for review in reviews for each in review.casts):
        own = ctx.project.code(source)
        for call in (
            e for e in own.all(ast.Call) if e.lineno == source.line and ast.dump(e) == dump
        ):
            ctx.draft.replace(own, call.func, f"{ctx.draft.tf(own, call)}.cast")
    # If no op gave a result of the array's dtype, TensorFlow has converted it.
    converted = [e for review in reviews for e in review.conversions if e.dtype not in ops.dtypes]
    for each in converted:
        if not (each.parameter and each.dtype == "float64" and "float32" in ops.dtypes):
            raise NoPatch(
                f"{each.text} ({each.source.in_words}) takes a {each.dtype} array, which a graph "
                "would not convert. Pass it in the dtype of the other tensor."
            )
    if names := dict.fromkeys(each.parameter for each in converted):
        tf, first = ctx.draft.tf(code, node), node.body[bool(ast.get_docstring(node))]
        ctx.draft.before(code, first, [f"{e} = {tf}.cast({e}, {tf}.float32)" for e in names])


def settings(ctx: FixContext, setting: Setting, stack: Sequence[Source]) -> list[NodeRef]:
    """Return each expression that may turn the setting on."""
    documents: dict[ParsedModule, None] = {}
    for source in stack:
        with contextlib.suppress(NoPatch):
            own = ctx.project.code(source)
            others = *ctx.project.module(own, setting), *ctx.project.importers(own, setting)
            documents |= dict.fromkeys(others)
    found = (NodeRef(code, value) for code in documents for value in _values_of(code, setting))
    return [each for each in found if getattr(each.node, "value", True) is not False]


def _values_of(code: ParsedModule, setting: Setting) -> Iterator[ast.expr]:
    for call in code.all(ast.Call):
        if syntax.last_name(call.func).removeprefix("experimental_") == setting:
            yield from (*call.args, *(each.value for each in call.keywords))
        elif syntax.last_name(call.func) == "compile":
            yield from (each.value for each in call.keywords if each.arg == setting)
    for each in code.all(ast.Assign):
        if getattr(each.targets[0], "attr", "") == setting:
            yield each.value


def turn_off(
    ctx: FixContext, setting: Setting, steps: Sequence[Calls], ops: Ops, stack: Sequence[Source]
) -> None:
    """Draft the change of the setting from True to False."""
    for calls in steps:
        _check(ctx, calls, ops, stack, "The step")
    found = settings(ctx, setting, stack)
    if len(found) != 1 or not isinstance(found[0].node, ast.Constant):
        raise NoPatch("It is not turned on by a plain `True` in one place.")
    code, value = found[0]
    ctx.draft.replace(code, value, "False")
    if any(e.casts or e.conversions for calls in steps for e in calls.reviews):
        ctx.draft.risks.append(
            "A step takes arrays, which a graph does not convert as eager code does."
        )
    for own in {code, *(each.code for each in ctx.functions.values())}:
        for node in own.all(ast.FunctionDef):
            wrappers = (ctx.project.dotted(own, getattr(e, "func", e)) for e in node.decorator_list)
            is_compiled = setting != "run_eagerly" and "tensorflow.function" in wrappers
            is_step = isinstance(own.parent(node), ast.ClassDef) and node.name in _KERAS_STEPS
            if (is_compiled or is_step) and node not in ctx.functions:
                ctx.draft.risks.append(f"`{node.name}` becomes a graph too, and was not reviewed.")


def _check(ctx: FixContext, calls: Calls, ops: Ops, stack: Sequence[Source], what: str) -> None:
    """Raise if the code would be wrong in a graph, and note each way in which it may be."""
    reviews = calls.reviews
    if obstacle := next((each.obstacle for each in reviews if each.obstacle), ""):
        raise NoPatch(f"{what} {obstacle}.")
    if len(reviews) < 2:
        raise NoPatch("graphlens saw too few of its calls from their start.")
    if calls.makes_variables_again:
        raise NoPatch(f"{what} makes variables after its first call, which a graph cannot.")
    for key in dict.fromkeys(key for each in reviews for key in each.constants):
        if len({each.constants[key] for each in reviews if key in each.constants}) > 1:
            raise NoPatch(
                f"{what} reads `{key[1]}` ({key[0].in_words}), which changes between calls. A "
                "graph would keep its first value."
            )
    for function in (each for review in reviews for each in review.functions):
        code, node = ctx.project.function(*function[:3])
        ctx.functions.setdefault(node, TracedFunctionInfo(code, node, [])).executions.append(
            function
        )
    ctx.draft.risks += [_RANDOM] * ops.is_random
    ctx.draft.risks += (risk for each in reviews for risk in each.risks)
    # A change does no harm if it comes before any one of the lines that lead to the call.
    lines = [NodeRef(c := ctx.project.code(e), c.statement_at(e.line)) for e in stack]
    changes = [dict.fromkeys(captures.risks(ctx, [each], ())) for each in lines]
    ctx.draft.risks += (e for e in changes[0] if all(e in others for others in changes))
    ctx.draft.risks += _changed_settings(ctx, {name for e in reviews for name in e.settings}, lines)


def _changed_settings(ctx: FixContext, names: set[str], lines: Sequence[NodeRef]) -> Iterator[str]:
    """Yield a sentence for each line that may set a Keras object's attribute between the calls."""
    for name in sorted(names):
        uses = (
            e for code in {e.code for e in lines} for e in ctx.project.attributes_named(code, name)
        )
        stores = [e for e in uses if isinstance(getattr(e.node, "ctx", None), ast.Store)]
        # An attribute that a class of the user's sets on itself only shares the name.
        if name != "trainable" and any(c.is_self(getattr(e, "value", e)) for c, e in stores):
            continue
        for store in stores:
            is_set_up = getattr(store.code.function(store.node), "name", "") in (
                "__init__",
                "build",
            )
            if not (is_set_up or any(captures.precedes(store, *each) for each in lines)):
                place = store.code.place(store.node)
                yield f"{place} sets `{name}`, and a graph would not follow that change."
