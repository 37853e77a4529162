"""Describes what the statement at a line of Python assigns, returns or loops over."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from graphlens.source.syntax import SyntaxTree, last_name, parse

_CONTAINERS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True, slots=True)
class Statement:
    """The facts about one statement that give its ops their Python names."""

    first_line: int
    # The names that take the statement's last computed value: several if it is unpacked.
    targets: tuple[str, ...] = ()
    returns: bool = False
    has_lambda: bool = False
    loop_target: str = ""
    loop_assigns: frozenset[str] = frozenset()
    # The parameters of the body that the statement passes to `while_loop`.
    body_parameters: tuple[str, ...] = ()


class Statements:
    """Looks up statements. Make a new one for each graph, since files change."""

    def __init__(self) -> None:
        self._files: dict[str, SyntaxTree] = {}
        self._found: dict[tuple[str, int], Statement] = {}

    def at(self, file: str, line: int) -> Statement:
        """Describe the statement at a line. The result is empty if there is not exactly one."""
        if (file, line) not in self._found:
            if file not in self._files:
                self._files[file] = parse(file)
            parsed = self._files[file]
            node = parsed.by_line.get(line)
            self._found[file, line] = _describe(node, parsed) if node else Statement(line)
        return self._found[file, line]


def _describe(node: ast.stmt, parsed: SyntaxTree) -> Statement:
    if isinstance(node, (ast.For, ast.While)):
        # AutoGraph turns a `break` into a variable.
        stored = (
            _name(part) if hasattr(part, "ctx") else "break"
            for child in node.body
            for part in ast.walk(child)
            if isinstance(getattr(part, "ctx", part), (ast.Store, ast.Break))
        )
        target = _name(node.target) if isinstance(node, ast.For) else ""
        return Statement(node.lineno, loop_target=target, loop_assigns=frozenset(stored) - {""})
    if hasattr(node, "body"):
        return Statement(node.lineno)
    parts = list(ast.walk(node))
    return Statement(
        node.lineno,
        targets=_targets(node),
        returns=isinstance(node, ast.Return) and not isinstance(node.value, ast.Tuple),
        has_lambda=any(isinstance(part, ast.Lambda) for part in parts),
        body_parameters=_body_parameters(parts, parsed),
    )


def _targets(node: ast.stmt) -> tuple[str, ...]:
    if not isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
        return ()
    target = node.targets[0] if isinstance(node, ast.Assign) else node.target
    if isinstance(node.value, _CONTAINERS):
        return ()
    if not isinstance(target, (ast.Tuple, ast.List)):
        return () if isinstance(node.value, ast.Tuple) else (_name(target),)
    if isinstance(node.value, ast.Tuple):
        # In `a, b = b, a + b` the last op belongs to the last part that computes anything.
        computed = [
            _name(name)
            for name, value in zip(target.elts, node.value.elts, strict=False)
            if not isinstance(value, (ast.Name, ast.Constant, ast.Attribute))
        ]
        return tuple(computed[-1:])
    return tuple(_name(name) for name in target.elts)


def _name(node: ast.AST) -> str:
    return "" if (name := last_name(node)) == "_" else name


def _body_parameters(parts: list[ast.AST], parsed: SyntaxTree) -> tuple[str, ...]:
    calls = [p for p in parts if isinstance(p, ast.Call) and _name(p.func) == "while_loop"]
    if len(calls) != 1:
        return ()
    (call,) = calls
    by_keyword = [keyword.value for keyword in call.keywords if keyword.arg == "body"]
    body: ast.AST | None = next(iter(by_keyword + call.args[1:2]), None)
    if isinstance(body, ast.Name):
        named = (f for f in parsed.functions if getattr(f, "name", "") == body.id)
        earlier = [function for function in named if function.lineno < call.lineno]
        body = max(earlier, key=lambda function: function.lineno, default=None)
    if not isinstance(body, (ast.Lambda, ast.FunctionDef)):
        return ()
    return tuple("" if each.arg == "_" else each.arg for each in body.args.args)
