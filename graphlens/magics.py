"""Defines the notebook extension: `%graphlens` and `%%graphlens`."""

from __future__ import annotations

import ast
import contextlib
import contextvars
import inspect
import sys
import threading
import weakref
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
from graphlens.errors import InputError, optional
from graphlens.recording.recorder import recorder
from graphlens.recording.store import CellTraceStore, Recording, TraceStore
from graphlens.source import cells
from graphlens.viewer import cell_hooks, preload
from graphlens.viewer.static_output import front_ends

if TYPE_CHECKING:
    from graphlens.viewer.explorer import Explorer

_FLAGS = {"--catch-nan", "--profile"}
_SECONDS_TO_EARLY_SHOW = 3.0
_STOPPED = (
    "These counts are out of date: the extension was unloaded. Run %load_ext graphlens, and then "
    "this cell again."
)

# Each shell's recording after `%unload_ext`, with the count of the cell that ran it.
_stopped: weakref.WeakKeyDictionary[Any, tuple[TraceStore, int | None]] = (
    weakref.WeakKeyDictionary()
)


@magics_class
class GraphlensMagics(Magics):
    """Holds the magic, and tells the recording when each cell starts and ends."""

    shell: Any

    def __init__(self, shell: Any, store: TraceStore) -> None:
        super().__init__(shell)
        self.store = store
        self._made_in_cell: list[Explorer] = []
        self._awaiting: _WatchedCell | None = None
        # IPython's description of the running cell. `%%capture` runs its body as a cell inside it.
        self._running: Any = None

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def graphlens(
        self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> Explorer | None:
        """Explore a graph and the traces that built it.

        %graphlens model        a model, function or graph
        %graphlens step, x      the same, with example inputs
        %graphlens              everything traced so far
        %%graphlens             run the cell, then explore what it traced
        %%graphlens --catch-nan the same, and explain the first NaN in training
        %%graphlens --profile   the same, and show where the cell's time went
        """
        __tracebackhide__ = True
        if line.strip() in ("-h", "--help"):
            print(inspect.getdoc(self.graphlens))
            return None
        is_blank = not line.partition("#")[0].strip()
        if cell is not None:
            if _flags(line) - _FLAGS:
                raise UsageError(
                    "%%graphlens takes nothing on its own line but --catch-nan and --profile; it "
                    "shows what the cell traces. "
                    f"To show one object, use %graphlens {line.strip()}"
                )
            return self._run_and_show(cell, _flags(line))
        args, kwargs = (
            ((Recording(self.store),), {}) if is_blank else self._evaluate(line, local_ns)
        )
        try:
            return self._keep(showing.show(*args, **kwargs))
        except InputError as error:
            raise UsageError(str(error)) from None

    def before_cell(self, info: Any) -> None:
        """Tell the recording which cell is about to run."""
        cell_id, last = getattr(info, "cell_id", None), cells.running()
        # The cell enters the history after this hook.
        number = last + 1 if info.store_history and last is not None else None
        earlier = cells.begin(cell_id, number) if cell_id and number else None
        if info.store_history or self._running is None:
            self._running = info
            self.store.begin_cell(number or last, earlier)
        if _awaits(info.raw_cell.lstrip().splitlines(keepends=True)):
            own = info.raw_cell.lstrip().partition("\n")[0].removeprefix("%%graphlens")
            self._awaiting = _WatchedCell(self.store, number, _flags(own))

    def after_cell(self, result: Any = None) -> None:
        """End the cell's recording, and display each explorer that it made and did not display."""
        # An interrupted cell may end without a result.
        if result is None or result.info is self._running:
            self._running = None
            self.store.end_cell(has_failed=result is None or not result.success)
        if watched := self._awaiting:
            self._awaiting = None
            self._end(watched)
        # IPython displays a value only on a cell's last line, but the magic works on any.
        made, self._made_in_cell = self._made_in_cell, []
        for explorer in made:
            from graphlens.viewer.explorer import was_displayed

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

    def _run_and_show(self, cell: str, flags: set[str]) -> Explorer | None:
        """Run the cell and return its explorer.

        An error in the cell is raised from the magic, so it stops Run All as usual.
        """
        __tracebackhide__ = True
        source = self.shell.transform_cell(cell)
        file = self.shell.compile.cache(source, cells.running() or 0, raw_code=cell)
        statements = self.shell.compile.ast_parse(source, filename=file).body
        last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
        scopes = self.shell.user_global_ns, self.shell.user_ns
        watched, has_failed = _WatchedCell(self.store, cells.running(), flags), True
        try:
            exec(self.shell.compile(ast.Module(statements, []), file, "exec"), *scopes)
            if last:
                value = eval(self.shell.compile(ast.Expression(last.value), file, "eval"), *scopes)
                if value is not None and not cell.rstrip().endswith(";"):
                    display(value)
            has_failed = False
        finally:
            self.store.end_cell(has_failed)
            # After an error or an interrupt too, the traces are what the user will want to see.
            explorer = self._end(watched)
        return explorer

    def _end(self, watched: _WatchedCell) -> Explorer | None:
        explorer = watched.end()
        return explorer and self._keep(explorer)


class _WatchedCell:
    """Records one `%%graphlens` cell. A long cell shows its explorer while it runs."""

    def __init__(self, whole: TraceStore, number: int | None, flags: set[str]) -> None:
        self._store = CellTraceStore(whole, number)
        self._ids_before = set(map(id, cells.running_shell().user_ns.values()))
        self._lock = threading.Lock()
        self._is_over = self._is_shown = False
        # The context tells the kernel which cell the output belongs to.
        self._timer = threading.Timer(
            _SECONDS_TO_EARLY_SHOW, contextvars.copy_context().run, [self._show_early]
        )
        self._timer.daemon = True
        # Drawing an explorer meanwhile would add to the time that is measured.
        may_show_early = "--profile" not in flags and hasattr(cells.running_shell(), "kernel")
        if may_show_early and front_ends.takes_output_from_threads():
            self._store.listen(self, _WatchedCell._traced)
        self._recording = contextlib.ExitStack()
        self._recording.enter_context(
            showing.recording_into(self._store, "--catch-nan" in flags, "--profile" in flags)
        )

    def _traced(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has been started.
            self._timer.start()

    def _show_early(self) -> None:
        with self._lock, optional("The early view of a cell"):
            if not self._is_over and not front_ends.runs_unattended():
                display(showing.show(Recording(self._store)))
                self._is_shown = True

    def end(self) -> Explorer | None:
        """Stop recording and return the explorer, or None if it is already displayed."""
        self._recording.close()
        self._timer.cancel()
        for value in list(cells.running_shell().user_ns.values()):
            if id(value) not in self._ids_before and type(value).__weakrefoffset__:
                self._store.assigned[id(value)] = value
        with self._lock:
            self._is_over = True
        return None if self._is_shown else showing.show(Recording(self._store))


def _flags(line: str) -> set[str]:
    return set(line.partition("#")[0].split())


def _awaits(lines: list[str]) -> bool:
    """True for a `%%graphlens` cell with `await` at its top level, which no magic can run."""
    if not lines or lines[0].split()[:1] != ["%%graphlens"]:
        return False
    body = "".join(line for line in lines[1:] if not line.lstrip().startswith(("%", "!")))
    try:
        code = compile(
            body, "<graphlens>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True
        )
    except (SyntaxError, ValueError):
        return False
    return bool(code.co_flags & inspect.CO_COROUTINE)


def _leave_to_ipython(lines: list[str]) -> list[str]:
    """Remove the magic from a cell with `await`. IPython runs it, and our hooks record it."""
    return lines[1:] if _awaits(lines) else lines


def load(shell: Any) -> None:
    """Register the magic and the cell hooks, and start recording."""
    unload(shell)
    store, last_cell = _stopped.pop(shell, (None, None))
    # After `%reload_ext` no trace has been missed, so the counts and the open explorers go on.
    if store is None or last_cell != cells.running():
        store = TraceStore()
        cells.forget()
    store.seconds = None
    magics = GraphlensMagics(shell, store)
    shell.register_magics(magics)
    shell.events.register("pre_run_cell", magics.before_cell)
    shell.events.register("post_run_cell", magics.after_cell)
    cell_hooks.run_last(shell)
    shell.input_transformers_cleanup.append(_leave_to_ipython)
    # The lines that the explorer offers to copy use this name.
    shell.user_ns.setdefault("graphlens", sys.modules["graphlens"])
    recorder.start(store)
    store.tell_listeners()
    preload.preload_viewer()


def unload(shell: Any) -> None:
    """Stop recording, and remove all that `load` registered."""
    magics = shell.magics_manager.registry.pop(GraphlensMagics.__name__, None)
    if magics is None:
        return
    recorder.stop(magics.store)
    magics.store.fault = _STOPPED
    magics.store.tell_listeners()
    _stopped[shell] = magics.store, cells.running()
    shell.events.unregister("pre_run_cell", magics.before_cell)
    shell.events.unregister("post_run_cell", magics.after_cell)
    shell.input_transformers_cleanup.remove(_leave_to_ipython)
    for by_name in shell.magics_manager.magics.values():
        by_name.pop("graphlens", None)
