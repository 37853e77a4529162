"""Holds what the rules about a training step share."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from graphlens.analysis.dataflow import Tensor
from graphlens.analysis.training import Loss, TrainingStep, recorded_step
from graphlens.autofix.context import FixContext
from graphlens.formatting import named
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.op_categories import OpPattern
from graphlens.location import Source
from graphlens.source.parsed_module import ParsedModule, every
from graphlens.source.patch import NoPatch

# Each element of the result comes from the elements at the same place in the inputs.
ELEMENTWISE = OpPattern(
    "Add(N|V2)?|Sub|Mul(NoNan)?|(Real)?Div(NoNan)?|SquaredDifference|Pow|Maximum|Minimum|Xlogy"
    "|Xdivy|Xlog1py|(Less|Greater)(Equal)?|(Not)?Equal|Logical.*|Select(V2)?|ClipByValue|Neg|Abs"
    "|Square|R?[Ss]qrt|Exp|Expm1|Log|Log1p|Sign|Cast|StopGradient|Relu6?|LeakyRelu|Elu|Selu"
    "|Softplus|Sigmoid|Tanh|Cosh|Erf|Lgamma|Reciprocal|ZerosLike|OnesLike|CheckNumerics.*"
)


def losses_of(graph: StoredGraph) -> Iterator[tuple[TrainingStep, Loss]]:
    """Yield each loss with which a graph trains weights. All the rules share one analysis."""
    if step := graph.derived(recorded_step):
        yield from ((step, loss) for loss in step.losses)


def line_of(tensor: Tensor) -> Source | None:
    """Return the user's line that explains a tensor, or else the one that was running."""
    return tensor.node.user_source or tensor.node.call_source


def layer_titles(graph: StoredGraph, names: Iterable[str]) -> str:
    """List a few layers, given by their Keras names, as the picture calls them."""
    roots = graph.program().main.layers
    titles = {each.name: each.title for root in roots for each in root.flattened()}
    return named((f"`{titles.get(name, name)}`" for name in names), 3)


def reduced_axes(loss: Loss, reduction: Tensor) -> set[int] | None:
    """Return the axes of its input that a Sum, a Mean or the like reduces, if they are known."""
    value, axes = loss.inputs(reduction)
    given = axes.node.constant.value if axes.node.constant else None
    if given is None or not value.shape:
        return None
    return {each % len(value.shape) for each in (given if type(given) is tuple else [given])}


def expressions_at(ctx: FixContext, line: Source | None) -> tuple[ParsedModule, list[ast.expr]]:
    """Return the expressions of the statement at a line, without those of its blocks."""
    if line is None:
        raise NoPatch("The line that has to change is not in your files or cells.")
    code = ctx.project.code(line)
    statement = code.statement_at(line.line)
    return code, [each for each in every(statement, ast.expr) if code.statement(each) is statement]


def replace_activation(ctx: FixContext, line: Source | None, old: str, new: str | None) -> None:
    """Replace the one use of an activation at a line with another, or with none."""
    code, expressions = expressions_at(ctx, line)

    def names_it(node: ast.expr) -> bool:
        if isinstance(node, ast.Constant):
            return node.value == old and getattr(code.parent(node), "arg", "") != "name"
        # A class of that name is Keras's, also behind an alias such as `layers = keras.layers`.
        is_layer = getattr(node, "attr", "") == old.title()
        return is_layer or ctx.project.dotted(code, node).rpartition(".")[2] in (old, old.title())

    found = list(filter(names_it, expressions))
    # A list of layers is one statement.
    found = [each for each in found if line and each.lineno == line.line] or found
    if len(found) != 1:
        raise NoPatch(f"graphlens cannot tell where {line} chooses the {old}.")
    node, call = found[0], code.parent(found[0])
    if not (isinstance(call, ast.Call) and call.func is node):
        ctx.draft.replace(code, node, f'"{new or "linear"}"')
    elif isinstance(node, ast.Attribute) and node.attr == old.title() and not call.args:
        names = [code.text(each) for each in call.keywords if each.arg != "axis"]
        arguments = ", ".join([f'"{new or "linear"}"', *names])
        ctx.draft.replace(code, call, f"{code.text(node.value)}.Activation({arguments})")
    elif not call.args or not ctx.project.dotted(code, node).endswith(old):
        raise NoPatch(f"graphlens cannot rewrite this use of {old}.")
    elif new:
        ctx.draft.keep_only(code, call, call.args[0], f"{ctx.draft.tf(code, call)}.{new}(", ")")
    else:
        is_atom = isinstance(call.args[0], ast.Name | ast.Call | ast.Attribute | ast.Subscript)
        ctx.draft.keep_only(code, call, call.args[0], *(("", "") if is_atom else ("(", ")")))
