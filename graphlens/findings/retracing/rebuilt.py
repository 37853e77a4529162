"""A dataset, a Keras model or a SavedModel that is built or loaded again and again."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from graphlens.findings.retracing import hoisting
from graphlens.findings.retracing.plan import Plan
from graphlens.program import families
from graphlens.source import syntax
from graphlens.source.code import Code, changes_in_place, every, position
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of

_DIFFERS_EACH_TIME = re.compile(
    r"(?i).*(shuffle|random|permutation|rng|sample|choice).*|next|time|list_files|glob|listdir|pop"
)
_LOADS = ("load_model", "load")
_SETS_WEIGHTS = ("set_weights", "load_weights")
_SAVES = ("save", "save_weights", "save_model", "export", "ModelCheckpoint")
_ONLY_USES = ("predict", "evaluate", "predict_on_batch", "test_on_batch", "summary", "compile")
_ADVICE = {
    "dataset": "Build the dataset once, before the loop: {} traces its function each time it is "
    "called. A dataset can be iterated any number of times.",
    "keras": "Build or load the model once, outside the loop or handler, and reuse it for {}. "
    "Compile it once too. To change its weights, use set_weights, which needs no new trace.",
    "loaded": "Call tf.saved_model.load once, before the loop, and keep what it returns.",
}
_TRAINS = (
    "Each new model, or new `compile`, needs its own trace of the training step. If these are "
    "separate runs, as in a search or cross-validation, that is their price. If one run is meant, "
    "build and compile the model once, before the loop."
)


def advise(plan: Plan) -> None:
    if plan.last.step in ("fit", "train_on_batch"):
        return plan.step(_TRAINS)
    write = _dataset if plan.last.origin == "dataset" else _model

    def checked() -> None:
        source = plan.own[-1].source
        code = plan.bench.project.code(source)
        write(plan, code, code.statement_at(source.line))
        hoisting.check_all_else_is_the_same(plan, ())
        if plan.last.origin == "dataset" and plan.bench.changes:
            raise NoPatch(
                "Its function is another graph each time, so it cannot be moved as it is."
            )
        plan.has_signature = True

    return plan.step(_ADVICE[plan.last.origin].format(plan.last.through or plan.name), checked)


def _dataset(plan: Plan, code: Code, statement: ast.stmt) -> None:
    draft, function = plan.bench.draft, code.function(statement)
    if (
        not code.loops(statement)
        and isinstance(function, ast.FunctionDef)
        and code.parent(function) is code.tree
    ):
        # A helper that builds it, called in a loop.
        callers = plan.bench.project.globals_named(code, function.name)
        if (
            len(callers) != 1
            or not isinstance(function.body[-1], ast.Return)
            or any(every(function, ast.For))
        ):
            raise NoPatch
        code, statement = callers[0].code, callers[0].code.statement(callers[0].node)
    loop = code.parent(statement)
    if not isinstance(loop, ast.For | ast.While):
        raise NoPatch
    if isinstance(statement, ast.For):
        made = statement.iter
        while isinstance(made, ast.Call) and ast.unparse(made.func) in (
            "enumerate",
            "tqdm",
            "iter",
        ):
            made = made.args[0]
        moved = _with_its_inputs(code, loop, [made])
        _check(plan, code, loop, moved)
        name = code.fresh("batches")
        lines = [
            line
            for each in moved[:-1]
            if isinstance(each, ast.stmt)
            for line in draft.take(code, each)
        ]
        return draft.before(code, loop, [*lines, f"{name} = {draft.swap(code, made, name)}"])
    if not isinstance(statement, ast.Assign) or not _builds_a_dataset(statement.value):
        raise NoPatch
    return _move(plan, code, loop, _with_its_inputs(code, loop, [statement]))


def _builds_a_dataset(value: ast.expr) -> bool:
    """And does not begin to read it."""
    reading = ("iter", "list", "next", "as_numpy_iterator", "reduce", "get_single_element", "sum")
    return isinstance(value, ast.Call) and _called(value) not in reading


def _model(plan: Plan, code: Code, statement: ast.stmt) -> None:
    line = plan.own[-1].source.line
    chains = (chain_of(e.func) for e in every(statement, ast.Call) if syntax.spans(e, line))
    made = {
        up
        for chain in filter(None, chains)
        for store in code.bindings(code.home(chain.root, statement)).get(chain.root, ())
        if isinstance(up := code.parent(store), ast.Assign) and _is_repeated(code, up, statement)
    }
    if len(made) != 1:
        raise NoPatch
    (making,) = made
    name = ast.unparse(making.targets[0])
    uses = [code.parent(each) for each in code.uses(name, code.home(name, making))]
    called = {
        getattr(
            each,
            "attr",
            "predict" if getattr(getattr(each, "func", None), "id", "") == name else "",
        )
        for each in uses
    }
    is_loaded = plan.last.origin == "loaded"
    if "" in called or not (is_loaded or called <= {*_ONLY_USES, *_SETS_WEIGHTS}):
        raise NoPatch(
            "The code does more with the model than use it, so it cannot be moved as it is."
        )
    loop = code.parent(making)
    moved = (
        _with_its_inputs(code, loop, [making])
        if isinstance(loop, ast.For | ast.While)
        else [making]
    )
    inside = {
        _called(call) for node in _with_helpers(plan, code, moved) for call in every(node, ast.Call)
    }
    _check_same_weights(plan, code, inside, called)
    if isinstance(loop, ast.For | ast.While):
        compiles = [code.statement(each) for each in uses if getattr(each, "attr", "") == "compile"]
        return _move(plan, code, loop, _with_its_inputs(code, loop, [making, *compiles]))
    if "compile" in called:
        raise NoPatch
    return _cache(plan, code, making.value)


def _is_repeated(code: Code, making: ast.Assign, using: ast.stmt) -> bool:
    return code.function(making) is code.function(using) and bool(
        code.loops(making) or code.function(making)
    )


def _check_same_weights(plan: Plan, code: Code, inside: set[str], called: set[str]) -> None:
    if called & {*_SETS_WEIGHTS}:
        return
    if not inside & {*_LOADS, *_SETS_WEIGHTS} or "fit" in inside:
        raise NoPatch("Each new model starts from other weights, so it cannot be moved as it is.")
    saves = (each for each in every(code.tree, ast.Call) if _called(each) in _SAVES)
    if any(
        code.loops(each)
        or code.function(each) is not code.function(code.tree)
        and len(plan.bench.project.globals_named(code, getattr(code.function(each), "name", "")))
        != 1
        or _called(each) == "ModelCheckpoint"
        for each in saves
    ):
        raise NoPatch("The file may be saved anew in between, so it cannot be moved as it is.")
    nodes = (n for g in plan.bench.graphs[:1] for f in g.program().functions for n in f.nodes)
    if "evaluate" not in plan.last.step and any(
        each.type in families.ASSIGNMENTS for each in nodes
    ):
        raise NoPatch("The model changes its own state as it runs, so it cannot be moved as it is.")


def _cache(plan: Plan, code: Code, call: ast.expr) -> None:
    """In a handler, the model is still built at the first request and not at import."""
    draft, project = plan.bench.draft, plan.bench.project
    if not isinstance(call, ast.Call):
        raise NoPatch
    for node in _with_helpers(plan, code, [call]):
        for name in code.free(node):
            stores = project.bindings(code, name.id, name)
            is_changed = any(changes_in_place(code, each) for each in code.uses(name.id, code.tree))
            if (
                code.home(name.id, name) is not code.tree
                or len(stores) > 1
                or is_changed
                or any(c.loops(n) for c, n in stores)
            ):
                raise NoPatch
    if any(
        isinstance(each, ast.List | ast.Dict)
        for given in call.args + call.keywords
        for each in ast.walk(given)
    ):
        raise NoPatch
    outer = code.outermost(call)
    builder = next(iter(code.bindings(code.tree).get(getattr(call.func, "id", ""), ())), None)
    if isinstance(builder, ast.FunctionDef) and len(project.globals_named(code, builder.name)) == 1:
        at = code.lines(builder)[0]
        draft.insert(code, at, f"@{draft.name_for('functools', code, builder)}.cache\n")
    elif project.dotted(code, call.func).endswith(_LOADS):
        once = code.fresh("load_once")
        cached = (
            f"{draft.name_for('functools', code, outer)}.cache({draft.swap(code, call.func, once)})"
        )
        draft.before(code, outer, draft.set_off(code, outer, [f"{once} = {cached}"]))
    else:
        raise NoPatch


def _with_its_inputs(
    code: Code, loop: ast.For | ast.While, wanted: Sequence[ast.AST]
) -> list[ast.AST]:
    """Adds the loop's assignments that these read, and the others to the same variables."""
    found = list(wanted)
    for node in found:
        for name in every(node, ast.Name):
            for store in code.bindings(code.home(name.id, name)).get(name.id, ()):
                statement = code.statement(store)
                is_own = any(code.holds(each, store) for each in found)
                if code.holds(loop, store) and not is_own:
                    if not (isinstance(statement, ast.Assign) and code.parent(statement) is loop):
                        raise NoPatch(
                            f"It depends on `{name.id}`, which changes in the loop, so it cannot "
                            "be moved as it is."
                        )
                    found.append(statement)
    return sorted(found, key=position)


def _check(plan: Plan, code: Code, loop: ast.For | ast.While, moved: Sequence[ast.AST]) -> None:
    """That the code would give the same in each step."""
    is_set: set[str] = set()
    for node in moved:
        for name in code.free(node):
            stores = code.bindings(code.home(name.id, name)).get(name.id, ())
            if name.id not in is_set and any(code.holds(loop, each) for each in stores):
                raise NoPatch  # It builds on its own value from the step before.
        is_set |= {each.id for each in every(node, ast.Name) if isinstance(each.ctx, ast.Store)}
    for node in _with_helpers(plan, code, moved):
        for call in every(node, ast.Call):
            words = ast.unparse(call.func).rpartition(")")[2].split(".")
            is_init = plan.last.origin != "dataset"
            if not is_init and any(map(_DIFFERS_EACH_TIME.fullmatch, words)):
                raise NoPatch(
                    f"`{'.'.join(filter(None, words))}` gives something else each time, so it "
                    "cannot be moved as it is."
                )
        for name in (each for each in code.free(node) if each.id not in is_set):
            home = code.home(name.id, name)
            stores = [
                each for each in code.bindings(home).get(name.id, ()) if code.holds(loop, each)
            ]
            uses = [each for each in code.uses(name.id, home) if code.holds(loop, each)]
            is_module = plan.bench.project.dotted(code, name)
            if stores or (not is_module and any(changes_in_place(code, each) for each in uses)):
                raise NoPatch(
                    f"It depends on `{name.id}`, which changes in the loop, so it cannot be moved "
                    "as it is."
                )


def _move(plan: Plan, code: Code, loop: ast.For | ast.While, moved: Sequence[ast.AST]) -> None:
    _check(plan, code, loop, moved)
    if any(code.parent(each) is not loop for each in moved):
        raise NoPatch
    last = max(each.lineno for each in moved if isinstance(each, ast.stmt))
    names = {e.id for node in moved for e in every(node, ast.Name) if isinstance(e.ctx, ast.Store)}
    between = (
        e for e in loop.body if e not in moved and e.lineno < last and plan.last.origin == "dataset"
    )
    if any(name.id in names for each in between for name in every(each, ast.Name)):
        raise NoPatch
    draft = plan.bench.draft
    draft.before(
        code, loop, [line for e in moved if isinstance(e, ast.stmt) for line in draft.take(code, e)]
    )


def _with_helpers(plan: Plan, code: Code, nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """And the document's functions that these name. One from elsewhere cannot be vouched for."""
    found = list(nodes)
    for node in found:
        yield node
        for name in code.free(node):
            stores = code.bindings(code.home(name.id, name)).get(name.id, ())
            found += (
                e
                for e in stores
                if isinstance(e, ast.FunctionDef | ast.ClassDef) and e not in found
            )
            spots = plan.bench.project.bindings(code, name.id, name)
            if (
                any(c is not code and isinstance(n, ast.FunctionDef) for c, n in spots)
                and getattr(code.parent(name), "func", None) is name
            ):
                raise NoPatch


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))
