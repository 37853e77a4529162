"""The notebook extension: `%graphlens` and `%%graphlens`."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)
from IPython.display import display

from graphlens.api import showing
from graphlens.errors import InputError
from graphlens.recording import Journal, Recording
from graphlens.tf.recorder.switch import recorder

if TYPE_CHECKING:
    from graphlens.view.explorer import Explorer


@magics_class
class GraphlensMagics(Magics):
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.journal = Journal()
        self._made_in_cell: list[Explorer] = []

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def graphlens(
        self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> Explorer:
        """Explore a graph and the traces that built it.

        %graphlens model        a model, function or graph
        %graphlens step, x      the same, with example inputs
        %graphlens              everything traced so far
        %%graphlens             run the cell, then explore what it traced
        """
        __tracebackhide__ = True
        is_blank = not line.partition("#")[0].strip()
        if cell is not None:
            if not is_blank:
                raise UsageError(
                    "%%graphlens takes nothing on its own line; it shows what the cell traces. "
                    f"To show one object, use %graphlens {line.strip()}"
                )
            return self._run_and_show(cell)
        args, kwargs = (
            ((Recording(self.journal),), {}) if is_blank else self._evaluate(line, local_ns)
        )
        try:
            return self._keep(showing.show(*args, **kwargs))
        except InputError as error:
            raise UsageError(str(error)) from None

    def display_the_rest(self, _result: Any = None) -> None:
        """IPython displays a value only on a cell's last line, but the magic works on any."""
        made, self._made_in_cell = self._made_in_cell, []
        for explorer in made:
            from graphlens.view.explorer import was_displayed

            if not was_displayed(explorer):
                display(explorer)

    def _keep(self, explorer: Explorer) -> Explorer:
        self._made_in_cell.append(explorer)
        return explorer

    def _evaluate(self, line: str, local_ns: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        __tracebackhide__ = True
        try:
            code = compile(f"(lambda *a, **k: (a, k))({line}\n)", "<graphlens>", "eval")
        except SyntaxError as error:
            raise UsageError(
                f"%graphlens takes a Python expression, and `{line.strip()}` is not one "
                f"({error.msg}). Try %graphlens model, or %graphlens step, x."
            ) from None
        args, kwargs = eval(code, self.shell.user_global_ns, local_ns or self.shell.user_ns)
        if not args:
            raise UsageError("Name the model or function first, as in %graphlens model, x=x.")
        return args, kwargs

    def _run_and_show(self, cell: str) -> Explorer:
        """Runs the cell so that its error is the magic's, which stops Run All as usual."""
        __tracebackhide__ = True
        source = self.shell.transform_cell(cell)
        file = self.shell.compile.cache(source, self.shell.execution_count, raw_code=cell)
        statements = self.shell.compile.ast_parse(source, filename=file).body
        last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
        scopes = self.shell.user_global_ns, self.shell.user_ns
        with showing.watch() as recording:
            try:
                exec(self.shell.compile(ast.Module(statements, []), file, "exec"), *scopes)
                if last:
                    value = eval(
                        self.shell.compile(ast.Expression(last.value), file, "eval"), *scopes
                    )
                    if value is not None and not cell.rstrip().endswith(";"):
                        display(value)
            except Exception:
                # The failed trace is what the user will want to see.
                self._keep(showing.show(recording))
                raise
        return self._keep(showing.show(recording))


def load(shell: Any) -> None:
    unload(shell)
    magics = GraphlensMagics(shell)
    shell.register_magics(magics)
    shell.events.register("post_run_cell", magics.display_the_rest)
    recorder.start(magics.journal)


def unload(shell: Any) -> None:
    magics = shell.magics_manager.registry.pop(GraphlensMagics.__name__, None)
    if magics is None:
        return
    recorder.stop(magics.journal)
    shell.events.unregister("post_run_cell", magics.display_the_rest)
    for by_name in shell.magics_manager.magics.values():
        by_name.pop("graphlens", None)
