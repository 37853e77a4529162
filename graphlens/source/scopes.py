"""Works out which scope each name belongs to, where it is assigned and where it is read."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator

from graphlens.source.syntax import Comprehension, SyntaxTree, every, position

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Scope = Function | Comprehension | ast.ClassDef | ast.Module


class Scopes(SyntaxTree):
    """A syntax tree that also resolves names, by Python's rules."""

    def __init__(self, tree: ast.Module) -> None:
        super().__init__(tree)
        self._uses: dict[str, dict[Scope, list[ast.Name]]] = {}

    @staticmethod
    def of(node: ast.stmt | ast.expr) -> Scopes:
        """Analyse one statement or function alone. Names from outside it count as globals."""
        return Scopes(ast.Module([node], []))  # type: ignore[list-item]

    def scopes(self, node: ast.AST) -> Iterator[Scope]:
        """Yield the scopes around a node, innermost first.

        Decorators and default values belong to the scope around their function.
        """
        child = node
        for each in self.ancestors(node):
            if isinstance(each, Function):
                is_inside = child is each.body or isinstance(child, ast.stmt)
                if is_inside or isinstance(node, ast.arg) and child is each.args:
                    yield each
            elif isinstance(each, Scope):
                yield each
            child = each

    def function(self, node: ast.AST) -> Function | None:
        """Return the innermost function or lambda in which the node runs."""
        return next((each for each in self.scopes(node) if isinstance(each, Function)), None)

    @functools.cached_property
    def all_bindings(self) -> dict[Scope, dict[str, list[ast.AST]]]:
        """Map each scope that has variables to its `bindings`."""
        found: dict[Scope, dict[str, list[ast.AST]]] = {}
        named = [(each, name) for each in self.nodes if (name := bound_name(each))]
        for node, name in sorted(named, key=lambda each: position(each[0])):
            scopes = list(self.scopes(node))
            owner = next(s for s in scopes if name not in _declared(s, ast.Nonlocal))
            owner = self.tree if name in _declared(scopes[0], ast.Global) else owner
            found.setdefault(owner, {}).setdefault(name, []).append(node)
        return found

    def bindings(self, scope: Scope) -> dict[str, list[ast.AST]]:
        """Map each variable of a scope to the nodes that assign it, in source order."""
        return self.all_bindings.get(scope, {})

    def home(self, name: str, node: ast.AST) -> Scope:
        """Return the scope that defines `name`, as seen from `node`."""
        for depth, scope in enumerate(self.scopes(node)):
            if name in _declared(scope, ast.Global):
                break
            if name in self.bindings(scope) and not (depth and isinstance(scope, ast.ClassDef)):
                return scope
        return self.tree

    @functools.cached_property
    def named(self) -> dict[str, list[ast.AST]]:
        """Map each identifier to the nodes that use it, as a variable or as an attribute."""
        found: dict[str, list[ast.AST]] = {}
        for node in sorted(self.nodes, key=position):
            if name := getattr(node, "id", None) or getattr(node, "attr", None) or bound_name(node):
                found.setdefault(name, []).append(node)
        return found

    def uses(self, name: str, scope: Scope) -> list[ast.Name]:
        """Return the places that read this scope's variable, in source order."""
        if name not in self._uses:
            by_home: dict[Scope, list[ast.Name]] = {}
            for each in self.named.get(name, ()):
                if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Store):
                    by_home.setdefault(self.home(name, each), []).append(each)
            self._uses[name] = by_home
        return list(self._uses[name].get(scope, ()))

    def reads(self, name: str, scope: Scope) -> list[ast.Name]:
        """Return the uses of a variable, and the targets of `name += ...`, which read it too."""
        stores = (each for each in self.bindings(scope).get(name, ()) if isinstance(each, ast.Name))
        updates = (each for each in stores if isinstance(self.parent(each), ast.AugAssign))
        return sorted([*self.uses(name, scope), *updates], key=position)

    def free(self, node: ast.AST) -> list[ast.Name]:
        """Return the places in `node` that read a variable from outside it."""
        reads = (each for each in every(node, ast.Name) if isinstance(each.ctx, ast.Load))
        outside = (each for each in reads if not self.holds(node, self.home(each.id, each)))
        return sorted(outside, key=position)


def bound_name(node: ast.AST) -> str | None:
    """Return the name that this node assigns, imports, defines or takes as a parameter."""
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.arg):
        return node.arg
    kinds = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler
    return node.name if isinstance(node, kinds) else None


def names_bound(statement: ast.stmt) -> set[str]:
    """Return the names that a statement binds in the scope that it is written in."""
    if name := bound_name(statement):
        return {name}
    scopes = Scopes.of(statement)
    return set(scopes.bindings(scopes.tree))


@functools.lru_cache(maxsize=1024)
def _declared(scope: Scope, kind: type[ast.Global | ast.Nonlocal]) -> frozenset[str]:
    """Return the names that a function declares `global`, or `nonlocal`."""
    is_function = isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef)
    pending, names = list(ast.iter_child_nodes(scope)) if is_function else [], set()
    for node in pending:
        if isinstance(node, kind):
            names.update(node.names)
        elif not isinstance(node, Scope | ast.expr):
            pending += ast.iter_child_nodes(node)
    return frozenset(names)
