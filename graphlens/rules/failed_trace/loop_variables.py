"""Diagnoses values that break the rules of a graph's loop or branch."""

from __future__ import annotations

import ast

from graphlens.autofix import tensor_arrays
from graphlens.autofix.context import TENSOR, is_tensor
from graphlens.location import Source
from graphlens.rules.failed_trace.diagnosis import Diagnosis, FailureContext
from graphlens.rules.retracing.forecast import common_shape
from graphlens.source.parsed_module import ParsedModule, argument, every, number, position
from graphlens.source.patch import NoPatch
from graphlens.traces.records import Culprit, Fix

_UNKNOWN = Culprit("", (), None)


def leak(case: FailureContext) -> Diagnosis | None:
    """Explain a tensor that is used outside the loop, branch or trace that made it."""
    if not case.says("InaccessibleTensorError|is out of scope|cannot be accessed from"):
        return None
    culprit = case.failure.culprit or _UNKNOWN
    meaning = (
        "It uses a tensor that was made in a loop's body, a branch or another trace, and cannot "
        "leave it."
    )
    filling = [
        (code, loop)
        for code, function, _ in case.ctx.functions.values()
        for loop in ast.walk(function)
        if isinstance(loop, ast.For | ast.While)
        and code.function(loop) is function
        and tensor_arrays.appends(code, loop)
    ]
    made = culprit.made_at
    filling = [
        (c, e) for c, e in filling if made and e.lineno <= made.line <= (e.end_lineno or 0)
    ] or filling
    if len(filling) != 1:
        advice = (
            "Assign the tensor to a local variable that is set before the loop or branch, or "
            "return it. Do not keep it in a Python list, an attribute or a global."
        )
        return Diagnosis(meaning, Fix([advice]), [made])
    code, loop = filling[0]
    lists = tensor_arrays.appends(code, loop)

    def write() -> None:
        for name, calls in lists.items():
            kind = case.ctx.kind(code, calls[0].args[0])
            known = [each.tensor for each in case.ctx.types(code, calls[0].args[0]) if each.tensor]
            held = (
                culprit.types[0]
                if culprit.types and len(lists) == 1
                else known[0]
                if known
                else None
            )
            if held is None and (kind == TENSOR or not is_tensor(kind)):
                raise NoPatch(f"graphlens cannot tell the dtype of what `{name}` collects.")
            rank = None if held is None or held.shape is None else len(held.shape)
            array = tensor_arrays.TensorArrayInfo(name, held.dtype if held else str(kind), rank)
            tensor_arrays.collect(case.ctx, code, loop, array, may_return=True)

    advice = f"Collect into a TensorArray in place of the list `{'`, `'.join(lists)}`."
    return Diagnosis(meaning, case.fix(advice, write), [made])


def changing_shape(case: FailureContext) -> Diagnosis | None:
    """Explain a loop variable whose shape changes between steps."""
    if not case.says("shape invariant|enters the loop with shape|has shape .* before the loop"):
        return None
    culprit = case.failure.culprit or _UNKNOWN
    shape = common_shape(each.shape for each in culprit.types)
    sizes = None if shape is None else list(shape)
    which = f"`{culprit.name}`" if culprit.name else "a loop variable"
    change = " -> ".join(str(each.shape) for each in culprit.types)
    meaning = f"The shape of {which} changes from one step to the next{change and f': {change}'}."
    start = _start_of(case, culprit.name)
    if start and number(start[1]) is not None:
        advice = (
            f"Start {which} as a tensor of the shape that it gets, with tf.zeros_like or tf.zeros."
        )
        return Diagnosis(
            meaning, case.fix(advice, lambda: _start_as(case, culprit)), [start[0].place(start[1])]
        )

    def write() -> None:
        code, statement = case.statement()
        draft = case.ctx.draft
        tf = draft.tf(code, statement)
        relaxed = f"{tf}.TensorShape({sizes})"
        if not culprit.types or any(
            e.arg == "shape_invariants" for e in every(statement, ast.keyword)
        ):
            raise NoPatch(
                "The loop has shape_invariants already, or the error does not give the shapes."
            )
        if culprit.name and isinstance(statement, ast.For | ast.While):
            option = f"    shape_invariants=[({culprit.name}, {relaxed})]"
            lines = [f"{tf}.autograph.experimental.set_loop_options(", option, ")"]
            return draft.before(code, statement.body[0], lines)
        dotted = case.ctx.project.dotted
        calls = [
            c for c in every(statement, ast.Call) if dotted(code, c.func) == "tensorflow.while_loop"
        ]
        given = argument(calls[0], 2, "loop_vars") if len(calls) == 1 else None
        if not isinstance(given, ast.List | ast.Tuple) or len(given.elts) != len(culprit.among):
            raise NoPatch("The call of tf.while_loop does not list its loop variables.")
        # With None, a variable keeps the shape that it has before the loop.
        entries = ", ".join(relaxed if each else "None" for each in culprit.among)
        listed = (
            f"[{entries}]"
            if isinstance(given, ast.List)
            else f"({entries}{',' * (len(given.elts) == 1)})"
        )
        return draft.add_argument(code, calls[0], f"shape_invariants={listed}")

    advice = "Declare the sizes that change as None, in the loop's shape_invariants."
    return Diagnosis(meaning, case.fix(advice, write), _places(start))


def changing_dtype(case: FailureContext) -> Diagnosis | None:
    """Explain a loop variable whose dtype changes between steps."""
    culprit = case.failure.culprit
    clash = case.says(r"has type (\w+) that does not match type (\w+)")
    if culprit and case.says("has dtype .* before the loop"):
        name, dtype = culprit.name, culprit.types[-1].dtype if culprit.types else ""
    elif clash and (name := _counter_in(case)):
        start = _start_of(case, name)
        own = "float32" if start and isinstance(number(start[1]), float) else "int32"
        if own not in clash.groups():
            return None
        dtype = next(each for each in clash.groups() if each != own)
    else:
        return None
    start = _start_of(case, name)

    def write() -> None:
        if not start or number(start[1]) is None or not dtype:
            raise NoPatch(
                f"`{name}` does not start as a plain number, or the error does not give its dtype."
            )
        if culprit and culprit.types and culprit.types[-1].shape:
            return _start_as(case, culprit)
        return case.ctx.draft.convert(*start, "constant", dtype)

    meaning = f"`{name}` enters the loop with one dtype and meets {dtype or 'another'} inside it."
    advice = f"Start `{name}` with the dtype that it has inside the loop."
    return Diagnosis(meaning, case.fix(advice, write), _places(start))


def missing_value(case: FailureContext) -> Diagnosis | None:
    """Explain a variable or a return value that only some paths set."""
    if case.says("must also have a return"):
        meaning = "Only one branch of an `if` on a tensor returns, and a graph runs either."
        return Diagnosis(
            meaning,
            Fix(["Return a value of the same dtype and structure from the other branch too."]),
        )
    found = case.says(r"'([\w.\[\]]+)' (must also be initialized|must be defined before the loop)")
    if not found:
        return None
    name, culprit = found.group(1), case.failure.culprit or _UNKNOWN
    where = "a loop" if "loop" in found.group(2) else "one branch of an `if` on a tensor"
    held = f": {culprit.types[0]}" if culprit.types else ""

    def write() -> None:
        code, statement = case.statement()
        if not culprit.types or not name.isidentifier():
            raise NoPatch(
                f"The error does not give the dtype and shape of `{name}`, or it is not a plain "
                "variable."
            )
        while code.text(statement).startswith("elif"):
            statement = code.statement(code.parent(statement))
        case.ctx.draft.before(
            code, statement, [f"{name} = {_zeros(case, code, statement, culprit)}"]
        )

    advice = (
        f"Give `{name}` a value before it, with the dtype and shape that it gets there{held}. The "
        "other path then uses that value, so check that it is right there."
    )
    meaning = f"`{name}` is set only in {where}, and a graph needs it on every path."
    return Diagnosis(meaning, case.fix(advice, write), _stores_in(case, name))


def mismatched_branches(case: FailureContext) -> Diagnosis | None:
    """Explain branches whose results differ in dtype or structure."""
    found = case.says(
        r"'([\w.\[\]]+)' (has dtype \w+ in the main|is None|must have the same|may not be None)"
    )
    if not (found or case.says("true_fn and false_fn arguments to tf.cond must have the same")):
        return None
    name = "the result" if not found or "retval" in found.group(1) else f"`{found.group(1)}`"
    meaning = f"A graph needs {name} to be a tensor of one dtype and structure on every path."
    advice = (
        f"Give {name} the same dtype in each branch, with tf.cast, and zeros in place of a None."
    )
    return Diagnosis(meaning, Fix([advice]), _stores_in(case, found.group(1)) if found else [])


def _zeros(case: FailureContext, code: ParsedModule, at: ast.AST, culprit: Culprit) -> str:
    dtype, shape = culprit.types[-1]
    if shape is None or None in shape:
        raise NoPatch(f"The shape of `{culprit.name}` is not fully known while tracing.")
    tf = case.ctx.draft.tf(code, at)
    return f"{tf}.zeros({list(shape)}, {tf}.{dtype})"


def _start_as(case: FailureContext, culprit: Culprit) -> None:
    start = _start_of(case, culprit.name)
    if not start or number(start[1]) != 0 or not culprit.types:
        raise NoPatch(f"`{culprit.name}` does not start as a plain 0.")
    case.ctx.draft.replace(*start, _zeros(case, *start, culprit))


def _start_of(case: FailureContext, name: str) -> tuple[ParsedModule, ast.expr] | None:
    """Return the expression that is assigned to a variable before the failing loop."""
    if not (name and case.has_source()):
        return None
    code, statement = case.statement()
    loop = (
        statement
        if isinstance(statement, ast.For | ast.While)
        else next(iter(code.loops(statement)), None)
    )
    stores = code.bindings(code.home(name, statement)).get(name, ())
    earlier = [code.parent(each) for each in stores if loop and position(each) < position(loop)]
    return (code, earlier[-1].value) if earlier and isinstance(earlier[-1], ast.Assign) else None


def _counter_in(case: FailureContext) -> str:
    """Return the variable that the failing statement updates, if it starts as a number."""
    statement = case.statement()[1] if case.has_source() else None
    targets = (
        [statement.target]
        if isinstance(statement, ast.AugAssign)
        else getattr(statement, "targets", [])
    )
    name = getattr(targets[0], "id", "") if targets else ""
    start = _start_of(case, name)
    is_tensor_now = bool(start and statement) and any(
        e.tensor for e in case.ctx.types(case.statement()[0], targets[0])
    )
    return name if start and number(start[1]) is not None and is_tensor_now else ""


def _places(start: tuple[ParsedModule, ast.expr] | None) -> list[Source]:
    return [start[0].place(start[1])] if start else []


def _stores_in(case: FailureContext, name: str) -> list[Source]:
    if not case.has_source():
        return []
    code, statement = case.statement()
    return [
        code.place(e)
        for e in every(statement, ast.Name)
        if e.id == name and isinstance(e.ctx, ast.Store)
    ][:1]
