"""Keeps a Python number in a `tf.Variable`, which a graph reads anew at each call."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlens.autofix.context import BOOL, FLOAT, INT, FixContext, is_tensor
from graphlens.autofix.dataflow import TensorPromotion
from graphlens.autofix.edits import operand
from graphlens.autofix.project import NodeRef, Project
from graphlens.location import Source
from graphlens.source.parsed_module import ParsedModule, position, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of

_OPERATORS = {ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"}
_METHODS = {ast.Add: "assign_add", ast.Sub: "assign_sub"}
# It gives a Python number, which a NumPy scalar is not for JSON.
_READ_BACK = ".numpy().item()"


class VariableUses(NamedTuple):
    """Lists the places that set and read one variable, attribute or item."""

    # The expression that gives it its first value, where one does.
    start: NodeRef | None
    stores: list[NodeRef]
    reads: list[NodeRef]


def find_uses(project: Project, source: Source, text: str, holder: str) -> VariableUses:
    """Find all uses of the value that `source` reads as `text`. `holder` names its class."""
    code = project.code(source)
    here = (
        e
        for e in ast.walk(code.statement_at(source.line))
        if (c := chain_of(e)) and c.text() == text
    )
    node = next(here, None)
    if isinstance(node, ast.Name):
        stores = project.bindings(code, node.id, node)
        home = code.home(node.id, node)
        reads = (
            project.globals_named(stores[0].code, node.id)
            if home is code.tree and stores
            else [NodeRef(code, e) for e in code.uses(node.id, home)]
        )
        # In a notebook the last cell that set it before the function's own gave the first value.
        before = [e for e in stores if (e.code.document.cell or 0) < (code.document.cell or 0)]
        stores = (
            stores[stores.index(next(e for e in stores if e.code is before[-1].code)) :]
            if before
            else stores
        )
        first = next(
            (e for e in stores if e.code.function(e.node) is (None if home is code.tree else home)),
            None,
        )
        is_start = first and not any(
            code.function(e.node) is None
            and e.code is first.code
            and position(e.node) < position(first.node)
            for e in stores
        )
        start = (
            _assigned(first) if first and is_start and not first.code.loops(first.node) else None
        )
        return VariableUses(start, [e for e in stores if not (start and e is first)], reads)
    if node is None:
        raise NoPatch(f"graphlens cannot find `{text}` at {source}.")
    found = list(
        _attributes(project, code, node, holder)
        if isinstance(node, ast.Attribute)
        else _items(project, code, node)
    )
    stores = [each for each in found if isinstance(getattr(each.node, "ctx", None), ast.Store)]
    made = [
        e
        for e in stores
        if getattr(e.code.function(e.node), "name", "") == "__init__"
        and e.code.is_self(getattr(e.node, "value", e.node))
    ]
    start = (
        _assigned(made[0])
        if len(made) == 1
        else None
        if made
        else _in_the_container(project, code, node)
    )
    return VariableUses(
        start, [e for e in stores if e not in made], [e for e in found if e not in stores]
    )


def _assigned(store: NodeRef) -> NodeRef | None:
    value = store.code.value_of(store.node)
    return NodeRef(store.code, value) if value else None


def _attributes(
    project: Project, code: ParsedModule, node: ast.Attribute, holder: str
) -> Iterator[NodeRef]:
    own = {holder, *(e.name for e in code.around(node, ast.ClassDef) if code.is_self(node.value))}
    for at, each in project.attributes_named(code, node.attr):
        is_on_self = at.is_self(getattr(each, "value", each))
        is_foreign = is_on_self and next(at.around(each, ast.ClassDef)).name not in own
        if not project.dotted(at, each) and not is_foreign:
            yield NodeRef(at, each)


def _items(project: Project, code: ParsedModule, node: ast.AST) -> Iterator[NodeRef]:
    root = getattr(getattr(node, "value", None), "id", "")
    if not root or code.home(root, node) is not code.tree:
        raise NoPatch(
            f"graphlens follows items only of a global dict or list, and not {quoted(node)}."
        )
    for at, use in project.globals_named(code, root):
        up = at.parent(use)
        if not isinstance(up, ast.Subscript) or not isinstance(up.slice, ast.Constant):
            raise NoPatch(
                f"{at.place(use)} uses all of `{root}`, so its items could change anywhere."
            )
        if ast.unparse(up.slice) == ast.unparse(node).partition("[")[2][:-1]:
            yield NodeRef(at, up)


def _in_the_container(project: Project, code: ParsedModule, node: ast.AST) -> NodeRef | None:
    """Return the first value in `config = {"rate": 0.1}` or `config = Config(rate=0.1)`."""
    chain = chain_of(node)
    made = project.bindings(code, chain.root, node) if chain and len(chain.steps) == 1 else []
    whole = _assigned(made[0]) if len(made) == 1 else None
    if not (chain and whole):
        return None
    entries: list[tuple[object, ast.expr]] = [
        (e.arg, e.value) for e in getattr(whole.node, "keywords", ())
    ]
    if isinstance(whole.node, ast.Dict):
        entries = [
            (getattr(k, "value", None), v)
            for k, v in zip(whole.node.keys, whole.node.values, strict=True)
        ]
    return next(
        (NodeRef(whole.code, value) for key, value in entries if key == chain.steps[0].key), None
    )


def keep_in_a_variable(ctx: FixContext, places: VariableUses, dtype: str) -> None:
    """Draft the edits that keep a Python number in a `tf.Variable`.

    It needs 64 bits if the code outside the graph must read back exactly what it set.
    """
    draft, flow = ctx.draft, TensorPromotion(ctx, is_exact=dtype != "float32")
    kind = BOOL if dtype == "bool" else INT if "int" in dtype else FLOAT
    statements = {each.code.statement(each.node) for each in places.stores}
    ctx.kinds.update(dict.fromkeys((each.node for each in places.stores), kind))
    reads = [each for each in places.reads if each.code.statement(each.node) not in statements]
    outside = [each for each in reads if not any(ctx.around(*each))]
    is_updated = (
        any(isinstance(each, ast.AugAssign) for each in statements) or reads != places.reads
    )
    for code, node in places.stores:
        # Python computed the new value, as with `max`, and now the graph must.
        value = code.value_of(node)
        if value and any(ctx.around(code, node)) and not is_tensor(ctx.kind(code, value)):
            flow.stored[value] = dtype
            reads += (e for e in places.reads if e.code is code and code.holds(value, e.node))
    for code, node in (each for each in reads if each not in outside):
        if outside or is_updated:
            flow.follow(code, [node], kind, dtype)
        else:
            # Only the graph reads it, so it can have the dtype that suits the graph.
            flow.follow_argument(places.start, code, [node], kind, False)  # type: ignore[list-item]
    flow.write(has_fixed_dtypes=True)
    dtype = flow.dtype(places.start) or dtype

    def made(tf: str) -> str:
        return f", dtype={tf}.{dtype}, trainable=False)"

    stores = list(places.stores)
    if places.start:
        tf = draft.tf(*places.start)
        draft.wrap(*places.start, f"{tf}.Variable(", made(tf))
    elif (
        stores
        and isinstance(loop := stores[0].code.parent(stores[0].node), ast.For)
        and len(stores) == 1
        and not stores[0].code.loops(loop)
    ):
        code = stores[0].code
        tf = draft.tf(code, loop)
        draft.before(
            code,
            loop,
            [
                f"{ast.unparse(loop.target)} = "
                f"{tf}.Variable({'False' if dtype == 'bool' else 0}{made(tf)}"
            ],
        )
    else:
        raise NoPatch("graphlens cannot find the one line that gives it its first value.")
    for code, node in stores:
        _assign(ctx, code, node, places.reads)
    for code, node in outside:
        if any(code.around(node, ast.JoinedStr)):
            _in_a_format(ctx, code, node)
        else:
            draft.wrap(code, node, "", _READ_BACK)


def _assign(ctx: FixContext, code: ParsedModule, target: ast.AST, reads: Sequence[NodeRef]) -> None:
    up, draft, name = code.parent(target), ctx.draft, code.text(target)
    if isinstance(up, ast.For) and isinstance(target, ast.Name):
        value = ctx.project.fresh(code, f"new_{name}")
        draft.replace(code, target, value)
        return draft.before(code, up.body[0], [f"{name}.assign({value})"])
    is_traced = any(ctx.around(code, target))
    own = [node for at, node in reads if at is code and code.holds(up, node)]
    if isinstance(up, ast.AugAssign) and type(up.op) in _METHODS:
        opening = f"{name}.{_METHODS[type(up.op)]}("
    elif isinstance(up, ast.AugAssign) and type(up.op) in _OPERATORS:
        return draft.replace(
            code, up, f"{name}.assign({name} {_OPERATORS[type(up.op)]} {operand(code, up.value)})"
        )
    elif isinstance(up, ast.Assign | ast.AnnAssign) and code.value_of(target):
        opening = f"{name}.assign("
    else:
        raise NoPatch(f"graphlens cannot rewrite {quoted(up)} with assign.")
    for each in () if is_traced else own:
        draft.wrap(code, each, "", _READ_BACK)
    return draft.keep_only(code, up, up.value, opening, ")")  # type: ignore[arg-type]


def _in_a_format(ctx: FixContext, code: ParsedModule, node: ast.AST) -> None:
    """Read a variable back inside an f-string, where the parser gives no positions."""
    outer = list(code.around(node, ast.JoinedStr))[-1]
    start, text, field = code.span(outer)[0], code.text(outer), "{" + ast.unparse(node)
    ends = [at + len(field) for at in range(len(text)) if text.startswith(field, at)]
    ends = [end for end in ends if text[end] in "}:!" or text[end].isspace()]
    reads = [
        each
        for each in ast.walk(outer)
        if isinstance(each, type(node)) and ast.unparse(each) == ast.unparse(node)
    ]
    if len(ends) != len(reads):
        raise NoPatch(f"graphlens cannot edit the f-string {quoted(outer)}.")
    for end in ends:
        ctx.draft.insert(code, start + end, _READ_BACK)
