"""Diagnoses Python code that needs a tensor's value, which does not exist while tracing."""

from __future__ import annotations

import ast
import re

from graphlens.autofix.context import FLOAT, INT, TracedFunctionInfo
from graphlens.location import Source
from graphlens.rules.failed_trace.diagnosis import Diagnosis, FailureContext
from graphlens.source import syntax
from graphlens.source.parsed_module import ParsedModule, every, position, quoted
from graphlens.source.patch import NoPatch
from graphlens.traces.records import Fix

_ASKS_FOR_A_VALUE = (
    r"OperatorNotAllowedInGraphError|no attribute 'numpy'|to a numpy array|numpy\(\) is only"
    r"|(not|got|of type) '?SymbolicTensor|'SymbolicTensor' object cannot be interpreted"
    r"|SymbolicTensor.__format__|Tensor is unhashable"
)
_KERAS_STEPS = ("train_step", "test_step", "predict_step")
_DEEP = 10
_REDUCTIONS = ("max", "min", "mean", "sum", "prod", "any", "all")
_SAME_NAME = (
    "abs",
    "sqrt",
    "exp",
    "square",
    "tanh",
    "sin",
    "cos",
    "maximum",
    "minimum",
    "sign",
    "floor",
)
_FROM_NUMPY = {
    **{name: f"reduce_{name}" for name in _REDUCTIONS},
    **{name: name for name in _SAME_NAME},
    "log": "math.log",
    "std": "math.reduce_std",
    "var": "math.reduce_variance",
    "clip": "clip_by_value",
}


def recursion(case: FailureContext) -> Diagnosis | None:
    """Explain a function that calls itself without end while tracing."""
    # With the stack used up, the innermost trace may raise anything.
    calls_itself = f"{case.site.where.function}(" in case.site.where.source.text
    is_within = case.source.line == case.site.where.source.line and case.site.failed >= _DEEP
    if not (case.says("RecursionError") or (calls_itself and is_within and case.failure.source)):
        return None
    meaning = "It calls itself. Tracing follows both sides of a test on a tensor, so it never ends."
    return Diagnosis(
        meaning, Fix(["A graph cannot recurse. Write it as a loop, or leave tf.function off."])
    )


def lost_instance(case: FailureContext) -> Diagnosis | None:
    """Explain a decorated method whose object was freed before the call."""
    is_on_self = case.says("'NoneType' object has no attribute")
    if not (
        is_on_self
        and case.trace.origin == "method"
        and re.search(r"\)\.?\w*\(", case.site.where.source.text)
    ):
        return None
    root = case.trace.ran.root
    own = f"{root.parameters[0]}." if root and root.parameters else ""
    if not root or own not in case.source.text or any(e.startswith(own) for e in root.values):
        return None
    meaning = (
        "A decorated method does not keep its object alive, and this one was gone by the call."
    )
    return Diagnosis(
        meaning, Fix(["Put the object in a variable first, and call the method on that."])
    )


def changed_argument(case: FailureContext) -> Diagnosis | None:
    """Explain a function that changes a list or a dict that was passed to it."""
    if not case.says("should not modify its Python input arguments"):
        return None
    meaning = "It changes a list or a dict that it was passed, which no run of the graph would do."
    return Diagnosis(meaning, Fix(["Change a copy, made with list() or dict(), and return that."]))


def unpacking(case: FailureContext) -> Diagnosis | None:
    """Explain an assignment that unpacks a tensor, as in `a, b = x`."""
    if not (case.says("Iterating over a symbolic") and case.has_source()):
        return None
    code, statement = case.statement()
    target = statement.targets[0] if isinstance(statement, ast.Assign) else None
    if not (isinstance(statement, ast.Assign) and isinstance(target, ast.Tuple | ast.List)):
        return None
    value = statement.value
    if isinstance(value, syntax.Comprehension | ast.Tuple):
        return None

    def write() -> None:
        is_shape = isinstance(value, ast.Call) and case.ctx.project.dotted(
            code, value.func
        ).endswith(".shape")
        count = "" if is_shape or any(every(target, ast.Starred)) else f", {len(target.elts)}"
        case.ctx.draft.wrap(code, value, f"{case.ctx.draft.tf(code, value)}.unstack(", f"{count})")

    meaning = "Unpacking iterates over a tensor in Python, which AutoGraph does not convert."
    return Diagnosis(
        meaning, case.fix("Split it with tf.unstack.", write), _last_assignments(code, value)
    )


def control_flow(case: FailureContext) -> Diagnosis | None:
    """Explain an `if` or a `for` on a tensor that AutoGraph did not convert."""
    if not case.says("Iterating over a symbolic|symbolic .* as a Python `?bool"):
        return None
    ops = "Or write it with tf.cond, tf.where or tf.while_loop."
    raised = case.failure.source
    if raised and not raised.text:
        meaning = (
            f"That runs a function from {raised.file}, whose source AutoGraph cannot read, so its "
            "`if` or `for` on a tensor stays Python."
        )
        advice = (
            "Define the function in a file or a notebook cell, not with exec or at a bare "
            f"prompt. {ops}"
        )
        return Diagnosis(meaning, Fix([advice]), _execs(case))
    if not case.has_source():
        return None
    code, statement = case.statement()
    related = _last_assignments(
        code, getattr(statement, "test", getattr(statement, "iter", statement))
    )
    if not case.ctx.is_converted(code, statement):
        meaning = (
            "AutoGraph did not rewrite this function, so its `if` or `for` stays Python. It does "
            "not under autograph=False, or in what Keras 3 calls, such as a layer's `call`."
        )
        steps = [e for e in case.ctx.functions.values() if syntax.name_of(e.node) in _KERAS_STEPS]
        if case.trace.origin == "keras" and len(steps) == 1 and not case.ctx.is_traced(steps[0]):
            return Diagnosis(meaning, _decorated(case, steps[0], ops), related)
        advice = "Write it with tf.cond, tf.where or tf.while_loop, or the same in keras.ops."
        return Diagnosis(meaning, Fix([advice]), related)
    meaning = (
        "Python needs a tensor's value here. AutoGraph converts `if`, `while` and `for` "
        "statements, but not comprehensions, `assert`, or builtins such as min, max and sum."
    )
    advice = "Use TensorFlow's ops: tf.map_fn, tf.debugging.Assert, tf.minimum, tf.reduce_sum."
    return Diagnosis(meaning, Fix([advice]), related)


def _decorated(case: FailureContext, step: TracedFunctionInfo, otherwise: str) -> Fix:
    code, node, draft = step.code, step.node, case.ctx.draft

    def write() -> None:
        line = f"{code.indent(node)}@{draft.tf(code, node)}.function\n"
        draft.insert(code, code.lines(node)[0], line)

    advice = f"Put @tf.function on `{syntax.name_of(node)}`, so that AutoGraph rewrites it."
    return case.fix(f"{advice} {otherwise}", write)


def python_index(case: FailureContext) -> Diagnosis | None:
    """Explain a tensor that is used to index a list or a NumPy array."""
    if not (case.says(f"{_ASKS_FOR_A_VALUE}|valid indices|indices must be") and case.has_source()):
        return None
    (code, statement), ctx = case.statement(), case.ctx
    found = [
        each
        for each in every(statement, ast.Subscript)
        for seen in ctx.types(code, each.value)[:1]
        if (seen.label in ("ndarray", "list") or seen.kind == "list")
        and not isinstance(each.slice, ast.Slice | ast.Tuple | ast.Constant)
        and ctx.kind(code, each.slice) != INT
    ]
    if len(found) != 1:
        return None
    table, index = found[0].value, found[0].slice

    def write() -> None:
        if any(part.kind == "object" for e in ctx.types(code, table) for _, part in e.parts):
            raise NoPatch(f"{quoted(table)} holds objects, which tf.gather cannot take.")
        opening = f"{ctx.draft.tf(code, table)}.gather({code.text(table)}, "
        ctx.draft.keep_only(code, found[0], index, opening, ")")

    meaning = f"{quoted(index)} is a tensor here, which cannot index a NumPy array or a list."
    advice = f"Use `tf.gather({ast.unparse(table)}, {ast.unparse(index)})`."
    return Diagnosis(meaning, case.fix(advice, write))


def library(case: FailureContext) -> Diagnosis | None:
    """Explain any other request for a tensor's value, such as `.numpy()` or a NumPy call."""
    if not case.says(_ASKS_FOR_A_VALUE):
        return None
    meaning = "Python asked for a tensor's value, and while tracing it has none yet."
    advice = (
        "Use TensorFlow's ops here, or return the tensor and read it outside the function. To "
        "print it use tf.print, and to call a Python library, tf.numpy_function."
    )
    related = _last_assignments(*case.statement()) if case.has_source() else []
    return Diagnosis(meaning, case.fix(advice, lambda: _in_tensorflow(case)), related)


def _in_tensorflow(case: FailureContext) -> None:
    """Write a patch that replaces NumPy with TensorFlow from the failing statement on.

    Every call up to the end of the function must have a TensorFlow equivalent.
    """
    code, statement = case.statement()
    ctx, function = case.ctx, code.function(statement)
    if not isinstance(function, ast.FunctionDef):
        raise NoPatch("The failing code is not in a `def`.")
    rest = [each for each in ast.walk(function) if position(each) >= position(statement)]
    if any(
        isinstance(each, ast.If | ast.IfExp | ast.For | ast.While | ast.JoinedStr) for each in rest
    ):
        raise NoPatch(
            "The code from here on has a branch, a loop or an f-string, which may need the value "
            "too."
        )
    for call in (each for each in rest if isinstance(each, ast.Call)):
        callee = ctx.project.dotted(code, call.func)
        is_on_numbers = all(ctx.kind(code, each) in (INT, FLOAT) for each in call.args)
        if isinstance(call.func, ast.Attribute) and call.func.attr == "numpy" and not callee:
            end = code.span(call)[1]
            ctx.draft.change(code, code.document.text.rindex(".", 0, end), end, "")
        elif callee.startswith("numpy.") and not is_on_numbers:
            equivalent = _FROM_NUMPY.get(callee.removeprefix("numpy."))
            if not equivalent or any(
                each.arg not in ("axis", "keepdims") for each in call.keywords
            ):
                raise NoPatch(f"graphlens knows no op that does the same as {quoted(call)}.")
            ctx.draft.replace(code, call.func, f"{ctx.draft.tf(code, call)}.{equivalent}")
        elif not callee.startswith(("tensorflow.", "keras.ops.", "numpy.")):
            raise NoPatch(f"graphlens cannot tell whether {quoted(call)} takes a tensor.")


def _last_assignments(code: ParsedModule, node: ast.AST) -> list[Source]:
    """Return the lines that last set the local variables in `node`."""
    found = []
    for name in code.free(node):
        home = code.home(name.id, name)
        stores = code.bindings(home).get(name.id, ()) if home is not code.tree else ()
        found += [code.place(e) for e in stores if position(e) < position(name)][-1:]
    return found[:3]


def _execs(case: FailureContext) -> list[Source]:
    if not case.has_source():
        return []
    code = case.statement()[0]
    return [
        each.place(call)
        for each in case.ctx.project.module(code, "(")
        for call in each.all(ast.Call)
        if case.ctx.project.dotted(each, call.func) in ("builtins.exec", "builtins.eval")
    ][:3]
