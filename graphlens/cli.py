"""The `graphlens` command."""

from __future__ import annotations

import argparse
import builtins
import contextlib
import json
import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from graphlens import files
from graphlens.api import opening, showing
from graphlens.errors import InputError
from graphlens.program.graph import Graph, subject_of
from graphlens.program.model_file import Counts, NotAModel, refuse_choice
from graphlens.recording import SavedJournal, journal_of
from graphlens.tf.recorder.on_import import import_quietly
from graphlens.traces import report
from graphlens.view import export, file_summary, outline, summary
from graphlens.view.catalog import Catalog
from graphlens.writing import writable

BROKEN_BUDGET = 1
BAD_INPUT = 2
INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)


def _parser() -> _Parser:
    parser = _Parser(prog="graphlens", description="Explain tf.function's graphs and traces.")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run a script and explain its traces",
        epilog="The script's own arguments go after --. In file names, {task} becomes the "
        "worker's name from TF_CONFIG.",
    )
    run.add_argument("script")
    run.add_argument("--report", metavar="OUT.json", help="write the counts and findings")
    run.add_argument(
        "--max-traces", metavar="N", type=_count, help="fail if a call site makes more"
    )
    show = commands.add_parser("show", help="print a model file, or reports merged")
    show.add_argument("paths", metavar="PATH", nargs="+")
    show.add_argument("--tags", metavar="TAG,TAG", help="which meta graph of a SavedModel")
    show.add_argument("--signature", metavar="NAME", help="which signature or saved function")
    info = commands.add_parser("info", help="count and list what a model file holds")
    info.add_argument("path", metavar="PATH")
    info.add_argument("--json", action="store_true", help="print it as JSON")
    for command in (run, show):
        command.add_argument("--html", metavar="OUT.html", help="write the explorer as one page")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    given = list(sys.argv[1:] if argv is None else argv)
    split = given.index("--") if given[:1] == ["run"] and "--" in given else len(given)
    try:
        options, extra = _parser().parse_known_args(given[:split])
        if extra:
            hint = "Put the script's own arguments after --." if options.command == "run" else ""
            raise InputError(f"Unknown arguments: {' '.join(extra)}. {hint}".strip())
        if options.command == "run":
            return _run(options, given[split + 1 :])
        return _show(options) if options.command == "show" else _info(options)
    except (InputError, OSError) as error:
        print(f"graphlens: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _show(options: argparse.Namespace) -> int:
    if options.html:
        export.page_path(options.html)
    # One file named twice must not count twice.
    paths = list({os.path.realpath(path): path for path in options.paths}.values())
    models = [path for path in paths if files.sniff(path).kind != "report"]
    if models and len(paths) > 1:
        raise InputError(
            f"'{models[0]}' is not a report, and only reports can be merged. Show it by itself."
        )
    if models:
        import_quietly()
        graph = showing.load(models[0], options.tags, options.signature)
        assert isinstance(graph, Graph)
        catalog = Catalog.of(subject_of(graph), lambda: None)
        text = outline.as_text(catalog)
    else:
        refuse_choice(paths[0], "report", options.tags, options.signature)
        recording = SavedJournal(report.merge([(path, report.read(path)) for path in paths]))
        catalog = Catalog(None, list, lambda: recording)
        text = f"{summary.headline(recording)}\n{summary.summary(recording)}"
    if options.html:
        _write_page(catalog, options.html)
    _print(text)
    return 0


def _info(options: argparse.Namespace) -> int:
    found = files.sniff(options.path)
    if found.kind == "report":
        raise InputError(f"'{options.path}' is JSON, not a model. For a report use graphlens show.")
    import_quietly()
    try:
        with opening.reading(found, options.path):
            file = files.read(found, options.path, opening.trace_model)
    except NotAModel:
        if options.json:
            # So that a script that surveys many files has a row for this one too.
            _print(json.dumps({"format": "not_a_graph", **dict.fromkeys(Counts._fields, 0)}))
        raise
    text = json.dumps(file_summary.as_json(file), indent=1)
    _print(text if options.json else file_summary.as_text(file))
    return 0


def _run(options: argparse.Namespace, arguments: list[str]) -> int:
    script = Path(options.script).absolute()
    try:
        source = script.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read '{options.script}': {error.strerror}. Give the path of a Python script."
        ) from None
    # The script may change the working folder, and a bad path should not cost a whole run.
    report_path, page_path = (
        p and os.path.abspath(os.path.expanduser(p)) for p in (options.report, options.html)
    )
    if report_path and writable(report.for_this_task(report_path)).resolve() == script.resolve():
        raise InputError("The report would overwrite the script. Give --report another name.")
    if page_path:
        export.page_path(report.for_this_task(page_path))

    process = os.getpid()
    with showing.watch() as watched:
        status = _execute(script, source, [options.script, *arguments])
    if os.getpid() != process:
        return status  # A child that the script forked.
    recording = journal_of(watched)
    # A live recording works its findings out anew each time they are asked for.
    finished = SavedJournal(recording.report())
    try:
        if report_path:
            report.write_report(finished.report(), report_path)
        if page_path:
            _write_page(Catalog(None, list, lambda: recording), report.for_this_task(page_path))
    except (InputError, OSError) as error:
        print(f"graphlens: {error}", file=sys.stderr)
        status = status or BAD_INPUT
    _print("", summary.headline(finished), summary.summary(finished))
    if options.max_traces is not None:
        broken = summary.over_budget(recording, options.max_traces)
        if broken:
            print(f"graphlens: the trace budget is not met.\n{broken}", file=sys.stderr)
            status = status or BROKEN_BUDGET
    return status


def _execute(script: Path, source: bytes, argv: list[str]) -> int:
    """Runs a script as `python` would, and returns the status that `python` would exit with."""
    module = ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(script))
    vars(module).update(
        __file__=str(script), __cached__=None, __loader__=loader, __builtins__=builtins
    )
    sys.modules["__main__"], sys.argv = module, argv
    sys.path[0] = str(script.resolve().parent)
    status = 0
    try:
        exec(compile(source, str(script), "exec", dont_inherit=True), vars(module))
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
    except BaseException as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        if isinstance(error, KeyboardInterrupt):
            return INTERRUPTED
        status = 1
    try:
        _wait_for_threads()
    except KeyboardInterrupt:
        return INTERRUPTED
    return status


def _wait_for_threads() -> None:
    """Python does so before it exits. An idle pool's workers would never end by themselves."""
    for thread in threading.enumerate():
        target = getattr(thread, "_target", None)
        is_pools = getattr(target or type(thread), "__module__", "").startswith("concurrent.")
        if thread is not threading.current_thread() and not thread.daemon and not is_pools:
            thread.join()


def _write_page(catalog: Catalog, path: str) -> None:
    first = catalog.first()
    export.save(catalog, path, {"key": first.graph.key if first else "", "path": ""})


def _print(*parts: str) -> None:
    text = "\n".join(parts).rstrip()
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    # The script may have closed its output, and a terminal may not know every character.
    with contextlib.suppress(ValueError, BrokenPipeError):
        print(text.encode(encoding, "replace").decode(encoding), flush=True)
