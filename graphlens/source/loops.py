"""What the Python loops near a line do, and how to write one as a graph loop."""

from __future__ import annotations

import ast
import collections
import copy
import math
from collections.abc import Iterator

from graphlens.location import Source
from graphlens.source import syntax


def _method_calls(node: ast.AST, *methods: str) -> Iterator[tuple[str, ast.Call]]:
    """Each call such as `history.append(x)`, with the text before the dot."""
    for part in ast.walk(node):
        method = part.func if isinstance(part, ast.Call) else None
        if (
            isinstance(part, ast.Call)
            and isinstance(method, ast.Attribute)
            and method.attr in methods
        ):
            yield ast.unparse(method.value), part


def lists_filled_in_loops(source: Source) -> dict[str, str]:
    """In the line's function, each list that a loop appends to, with what it appends."""
    parsed = syntax.parse(source.file)
    function = parsed.function_around(source.file_line)
    loops = [loop for loop in parsed.loops if function and syntax.spans(function, loop.lineno)]
    calls = (each for loop in loops for each in _method_calls(loop, "append"))
    return {name: ast.unparse(call.args[0]) for name, call in calls if call.args}


def assigned_in_loops(source: Source) -> list[str]:
    """The variables that the loops around a line call `assign` on."""
    parsed = syntax.parse(source.file)
    # The body of a `tf.while_loop` is a function, which then stands for the loop.
    function = parsed.function_around(source.file_line)
    is_body = function and any(
        isinstance(outer, ast.FunctionDef)
        and outer.lineno < function.lineno
        and syntax.spans(outer, function.lineno)
        for outer in parsed.functions
    )
    around: list[ast.AST] = [*parsed.loops_around(source.file_line)]
    if function and is_body and not around:
        around = [function]
    methods = ("assign", "assign_add", "assign_sub")
    return [name for loop in around for name, _ in _method_calls(loop, *methods)]


def attribute_named(source: Source, fallback: str) -> str:
    """How the line writes a variable that its loop assigns."""
    return next((name for name in assigned_in_loops(source) if name in source.text), fallback)


def runs_every_round(loop: syntax.Loop, line: int) -> bool:
    if isinstance(loop, syntax.Comprehension):
        return True
    return any(syntax.spans(each, line) and not isinstance(each, ast.If) for each in loop.body)


def copies_in_line(statement: ast.stmt | None) -> int:
    """2 for `x * x * x`: a stack has no columns, so those two ops look like two steps."""
    makers = collections.Counter(
        type(part.op).__name__
        if isinstance(part, ast.BinOp | ast.AugAssign)
        else ast.unparse(part.func)
        for part in (ast.walk(statement) if statement else ())
        if isinstance(part, ast.BinOp | ast.AugAssign | ast.Call)
    )
    return math.gcd(*makers.values()) or 1


def counts_rounds(loop: syntax.Loop) -> bool:
    """Whether it steps through numbers or a tensor, rather than through layers or the like."""
    iterable = (
        loop.generators[0].iter
        if isinstance(loop, syntax.Comprehension)
        else getattr(loop, "iter", None)
    )
    return iterable is None or any(word in ast.unparse(iterable) for word in ("range(", "unstack("))


def literal_rounds(loop: syntax.Loop) -> int | None:
    call = getattr(loop, "iter", None)
    if isinstance(call, ast.Call) and ast.unparse(call.func) == "range":
        bounds = [getattr(each, "value", None) for each in call.args]
        numbers = [each for each in bounds if type(each) is int]
        return len(range(*numbers)) if len(numbers) == len(bounds) else None
    return None


def as_graph_loop(source: Source, dtype: str) -> str | None:
    """The `for` statement at this line over `tf.range`, with TensorArrays for its lists."""
    parsed = syntax.parse(source.file)
    found = [
        each
        for each in parsed.loops
        if isinstance(each, ast.For) and each.lineno == source.file_line
    ]
    if not found or not _over_tf_range(loop := copy.deepcopy(found[0])):
        return None
    function = parsed.function_around(loop.lineno)
    writer = _AppendsToWrites()
    writer.visit(loop)
    before, after = [], []
    for name in writer.lists:
        before.append(f"{name} = tf.TensorArray(tf.{dtype}, size=0, dynamic_size=True)")
        after.append(f"{name} = {name}.stack()")
        for _, call in _method_calls(function or loop, "stack"):
            axis = _argument(call, 1, "axis")
            if call.args and ast.unparse(call.args[0]) == name and axis != "0":
                moved = f"tf.experimental.numpy.moveaxis({name}, 0, {axis})"
                after.append(f"{name} = {moved}  # use this in place of {ast.unparse(call)}")
    return "\n".join([*before, ast.unparse(ast.fix_missing_locations(loop)), *after])


def _argument(call: ast.Call, position: int, name: str) -> str:
    given = [k.value for k in call.keywords if k.arg == name] + call.args[position : position + 1]
    return ast.unparse(given[0]) if given else "0"


def _statement(text: str) -> ast.stmt:
    return ast.parse(text).body[0]


def _over_tf_range(loop: ast.For) -> bool:
    call, target, index = loop.iter, loop.target, "step"
    is_numbered = isinstance(call, ast.Call) and ast.unparse(call.func) == "enumerate"
    if (
        is_numbered
        and isinstance(call, ast.Call)
        and isinstance(target, ast.Tuple)
        and len(call.args) == 1
    ):
        call, index, target = call.args[0], ast.unparse(target.elts[0]), target.elts[-1]
    if not isinstance(call, ast.Call) or not call.args:
        return False
    if ast.unparse(call.func) == "range" and not is_numbered:
        call.func = ast.parse("tf.range", mode="eval").body
        return True
    if not ast.unparse(call.func).endswith("unstack"):
        return False
    used = {part.id for part in ast.walk(loop) if isinstance(part, ast.Name)}
    while not is_numbered and index in used:
        index += "_index"
    tensor, axis = ast.unparse(call.args[0]), _argument(call, 2, "axis")
    loop.target = ast.Name(index)
    loop.iter = ast.parse(f"tf.range(tf.shape({tensor})[{axis}])", mode="eval").body
    loop.body.insert(
        0, _statement(f"{ast.unparse(target)} = tf.gather({tensor}, {index}, axis={axis})")
    )
    return True


class _AppendsToWrites(ast.NodeTransformer):
    def __init__(self) -> None:
        self.lists: dict[str, None] = {}

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        for name, call in _method_calls(node, "append"):
            if call is node.value and len(call.args) == 1:
                self.lists[name] = None
                return _statement(
                    f"{name} = {name}.write({name}.size(), {ast.unparse(call.args[0])})"
                )
        return node
