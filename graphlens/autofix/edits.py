"""Gathers the edits of one fix. Those that only add text can be nested in each other."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from graphlens.autofix.project import Project
from graphlens.source import cells
from graphlens.source.parsed_module import ParsedModule, every, parsed, quoted
from graphlens.source.patch import Edit, NoPatch, Patch, applied

# The order of insertions at one offset: closing brackets (inner first), new lines, and then
# opening brackets (outer first).
_CLOSING, _IMPORT, _LINES_AFTER, _LINES_BEFORE = (-n * 10**8 for n in (5, 3, 2, 1))
_ATOMS = ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Constant, ast.List, ast.Dict


class EditBuilder:
    """Collects text edits to the user's code, and makes a patch of them."""

    def __init__(self) -> None:
        self.project = Project()
        self._edits: list[Edit] = []
        # Each is a sentence on how the patch could change results. Any makes it unsafe.
        self.risks: list[str] = []

    def patch(self, why: str, is_safe: bool = True) -> Patch:
        """Return the patch. `why` says why it is safe, or what it changes on purpose."""
        if is_safe and self.risks:
            is_safe, why = False, self.risks[0]
        edits = sorted(self._edits, key=lambda each: each.document.cell or 0)
        offered = self.project.offered
        pasted = {offered[each.text] for each in cells.current() if each.text in offered}
        if edits and all(each.document in pasted for each in edits):
            raise NoPatch("You have pasted the patch. Run the cell that makes the calls again.")
        patch = Patch.of((e for e in edits if e.document not in pasted), is_safe, why)
        offered.update((after.text, before) for before, after in patch.changes if before.cell)
        for before, _ in patch.changes:
            parsed(before).check_syntax(patch.edits)
        return patch

    def touches(self, code: ParsedModule, node: ast.AST) -> bool:
        """True if an edit so far lies inside this node."""
        start, end = code.span(node)
        return any(e.document == code.document and start < e.start <= end for e in self._edits)

    def name_for(self, module: str, code: ParsedModule, node: ast.AST) -> str:
        """Return the name of a module at this node. Add an import if the code has none."""
        if known := self.project.name_for(module, code, node):
            return known
        usual = {"tensorflow": "tf"}.get(module, module)
        name = self.project.fresh(code, usual)
        line = f"import {module}" if name == module else f"import {module} as {name}"
        imports = [each for each in code.tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
        earlier = [each for each in imports if each.lineno < code.outermost(node).lineno]
        at = code.lines(earlier[-1])[1] if earlier else self._above(code, code.outermost(node))
        self.insert(code, at, f"{line}\n", _IMPORT)
        return name

    def tf(self, code: ParsedModule, node: ast.AST) -> str:
        """Return the name of TensorFlow at this node, usually `tf`."""
        return self.name_for("tensorflow", code, node)

    def insert(self, code: ParsedModule, at: int, text: str, rank: int = 0) -> None:
        """Insert text at an offset. Of several insertions there, the lowest rank comes first."""
        self.change(code, at, at, text, rank)

    def change(self, code: ParsedModule, start: int, end: int, text: str, rank: int = 1) -> None:
        """Replace the text between two offsets, using the document's own line endings."""
        own = re.sub(r"\r\n?|\n", code.document.newline, text)
        self._edits.append(Edit(code.document, start, end, own, rank))

    def replace(self, code: ParsedModule, node: ast.AST, text: str) -> None:
        """Replace a node with text."""
        self.change(code, *code.span(node), text)

    def wrap(self, code: ParsedModule, node: ast.AST, before: str, after: str) -> None:
        """Put text before and after a node. A later wrap goes around an earlier one."""
        if isinstance(node, ast.GeneratorExp | ast.Starred):
            raise NoPatch(f"graphlens cannot edit {quoted(node)}.")
        start, end = code.span(node)
        size = (end - start) * 1000 + len(self._edits) % 1000
        self.insert(code, start, before, -size)
        self.insert(code, end, after, _CLOSING + size)

    def convert(self, code: ParsedModule, node: ast.AST, op: str, dtype: str) -> None:
        """Wrap an expression in `tf.cast` or `tf.constant`. A `dtype` with a dot is code."""
        tf = self.tf(code, node)
        self.wrap(code, node, f"{tf}.{op}(", f", {dtype if '.' in dtype else f'{tf}.{dtype}'})")

    def keep_only(
        self, code: ParsedModule, outer: ast.AST, inner: ast.AST, before: str, after: str
    ) -> None:
        """Replace the text that `outer` has on each side of `inner`."""
        (start, end), (first, last) = code.span(outer), code.span(inner)
        self.change(code, start, first, before, 0)
        self.change(code, last, end, after)

    def add_argument(self, code: ParsedModule, call: ast.Call, text: str) -> None:
        """Append an argument to the call."""
        last = code.tokens.prev_token(code.tokens.get_token_from_offset(code.span(call)[1] - 1))
        added = {"(": text, ",": f" {text},"}.get(last.string, f", {text}")
        closing = code.tokens.next_token(last)
        if last.string == "," and closing.start[0] > last.start[0]:
            # Its arguments have a line each.
            indent = last.line[: len(last.line) - len(last.line.lstrip())]
            return self.insert(code, closing.startpos - closing.start[1], f"{indent}{text},\n")
        return self.insert(code, last.endpos, added)

    def add_first(
        self, code: ParsedModule, node: ast.Call | ast.FunctionDef | ast.Lambda, text: str
    ) -> None:
        """Add a first argument to a call, or a first parameter to a function."""
        tokens, mark = code.tokens, "lambda" if isinstance(node, ast.Lambda) else "("
        if isinstance(node, ast.Call):
            start = code.span(node.func)[1]
        else:
            decorators = getattr(node, "decorator_list", None)
            start = code.span(decorators[-1])[1] if decorators else code.span(node)[0]
        opening = next(t for t in tokens.tokens if t.startpos >= start and t.string == mark)
        following = tokens.next_token(opening)
        if following.string in (")", ":"):
            self.insert(code, opening.endpos, f" {text}" if mark == "lambda" else text)
        else:
            self.insert(code, following.startpos, f"{text}, ", _LINES_BEFORE)

    def before(self, code: ParsedModule, statement: ast.stmt, lines: Sequence[str]) -> None:
        """Insert lines before a statement and its comment, with its indentation."""
        text = _indented(lines, code.indent(statement))
        if code.text(statement).startswith("elif"):
            raise NoPatch(
                f"A line would have to go before {quoted(statement)}, which is an `elif`."
            )
        self.insert(code, self._above(code, statement), text, _LINES_BEFORE)

    def after(self, code: ParsedModule, statement: ast.stmt, lines: Sequence[str]) -> None:
        """Insert lines after a statement, with its indentation."""
        end = code.lines(statement)[1]
        lead = "" if code.document.text[:end].endswith(("\n", "\r")) else "\n"
        self.insert(code, end, lead + _indented(lines, code.indent(statement)), _LINES_AFTER)

    def take(self, code: ParsedModule, statement: ast.stmt) -> list[str]:
        """Remove a statement. Return its lines unindented, with its comments and its edits."""
        start, end = self._above(code, statement), code.lines(statement)[1]
        for part in every(statement, ast.Constant):
            is_docstring = isinstance(code.parent(part), ast.Expr)
            if part.lineno != part.end_lineno and not is_docstring:
                raise NoPatch(f"Moving {quoted(statement)} would change the spaces in a string.")
        text, indent = self._cut(code, start, end), code.indent(statement)
        if isinstance(statement, ast.FunctionDef):
            end += len(re.split(r"[ \t]*\S", code.document.text[end:], maxsplit=1)[0])
        self.change(code, start, end, f"{indent}pass\n" if len(code.block(statement)) == 1 else "")
        return [line.removeprefix(indent) for line in re.split(r"\r\n?|\n", text.rstrip())]

    def swap(self, code: ParsedModule, node: ast.expr, text: str) -> str:
        """Replace an expression. Return its old text with its edits, in brackets if needed."""
        own = self._cut(code, *code.span(node))
        self.replace(code, node, text)
        is_whole = node.lineno == node.end_lineno or (
            isinstance(node, ast.Call) and node.func.end_lineno == node.lineno
        )
        return own if is_whole else f"({own})"

    def forget(self, code: ParsedModule, node: ast.AST) -> None:
        """Drop the edits inside a node that will be replaced."""
        self._cut(code, *code.span(node))

    def set_off(self, code: ParsedModule, outer: ast.stmt, lines: Sequence[str]) -> list[str]:
        """Add the usual blank lines around a definition that goes before `outer`."""
        blank = [""] * (2 if code.parent(outer) is code.tree else 1)
        above = code.document.text[: self._above(code, outer)].splitlines()[-1:]
        is_free = (
            not above
            or not above[0].strip()
            or above[0].rstrip().endswith(":")
            or above[0].startswith("%")
        )
        return [*([] if is_free else blank), *lines, *blank]

    def _cut(self, code: ParsedModule, start: int, end: int) -> str:
        inside = [
            each
            for each in self._edits
            if each.document == code.document
            and start <= each.start <= each.end <= end
            and not (each.start in (start, end) and each.rank in (_IMPORT, _LINES_AFTER))
            and not (each.start == end and each.rank > _IMPORT)
        ]
        self._edits = [each for each in self._edits if each not in inside]
        return applied(code.document.text[start:end], inside, start)

    def _above(self, code: ParsedModule, statement: ast.stmt) -> int:
        """Return the offset where a statement begins, including the comment right above it."""
        start = code.lines(statement)[0]
        comment = rf"(?m)(^{code.indent(statement)}#(?![!%]|.*coding[:=]).*\n)+\Z"
        found = re.search(comment, code.document.text[max(0, start - 2_000) : start])
        return start - len(found.group()) if found else start


def operand(code: ParsedModule, node: ast.AST) -> str:
    """Return a node's text, in brackets if it needs them before a dot or beside an operator."""
    return code.text(node) if isinstance(node, _ATOMS) else f"({code.text(node)})"


def _indented(lines: Sequence[str], indent: str) -> str:
    return "".join(f"{indent}{line}\n" if line.strip() else "\n" for line in lines)
