"""Parses and runs the `graphlens` command."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from graphlens import importers
from graphlens.api import opening
from graphlens.atomic_write import write_atomically
from graphlens.cli import diffing, fixing, running
from graphlens.cli.scripts import ScriptCommand
from graphlens.cli.terminal import BAD_INPUT, INTERRUPTED, print_error, print_output
from graphlens.errors import InputError
from graphlens.ir.graph import Graph, resolved_graph_of
from graphlens.ir.model_file import Counts, NotAModel, refuse_choice
from graphlens.progress import progress
from graphlens.recording.on_import import hide_gpus, import_quietly
from graphlens.recording.store import SavedTraceStore
from graphlens.traces import report
from graphlens.viewer import export, file_summary, outline, run_profile, summary
from graphlens.viewer.catalog import Catalog
from graphlens.viewer.static_output import svg_export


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
    fix = commands.add_parser(
        "fix",
        help="run a script once, check its patches, and print them as a diff",
        epilog="The script's own arguments go after --, and its output to stderr. Ctrl-C ends the "
        "run and goes on to the check.",
    )
    fix.add_argument("--write", action="store_true", help="apply the diff to the files")
    fix.add_argument(
        "--unsafe", action="store_true", help="add patches that change results or were not checked"
    )
    fix.add_argument("--profile", action="store_true", help="also find and patch slow code")
    for command in (run, fix):
        target = command.add_mutually_exclusive_group(required=True)
        target.add_argument("script", nargs="?")
        target.add_argument("-m", dest="module", metavar="MODULE", help="run it as python -m does")
    run.add_argument("--catch-nan", action="store_true", help="explain the first NaN in training")
    run.add_argument("--profile", action="store_true", help="say where the time went")
    run.add_argument("--strict", action="store_true", help="fail on any finding")
    run.add_argument("--report", metavar="OUT.json", help="write the counts and findings")
    run.add_argument(
        "--max-traces", metavar="N", type=_count, help="fail if a call site makes more"
    )
    show = commands.add_parser("show", help="print a model file, or reports merged")
    show.add_argument("paths", metavar="PATH", nargs="+")
    show.add_argument("--tags", metavar="TAG,TAG", help="which meta graph of a SavedModel")
    show.add_argument("--signature", metavar="NAME", help="which signature or saved function")
    show.add_argument("--svg", metavar="OUT.svg", help="write the picture")
    info = commands.add_parser("info", help="count and list what a model file holds")
    info.add_argument("path", metavar="PATH")
    info.add_argument("--json", action="store_true", help="print it as JSON")
    diff = commands.add_parser(
        "diff",
        help="compare two model files",
        epilog="The exit status is 0 if they are the same, 1 if not, and 2 for bad input.",
    )
    diff.add_argument("a", metavar="A")
    diff.add_argument("b", metavar="B")
    diff.add_argument("--inputs", metavar="FILE.npz", help="also run both on these arrays")
    for command in (run, show, diff):
        command.add_argument("--html", metavar="OUT.html", help="write the explorer as one page")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    given = list(sys.argv[1:] if argv is None else argv)
    runs_a_script = given[:1] in (["run"], ["fix"])
    split = given.index("--") if runs_a_script and "--" in given else len(given)
    try:
        options, extra = _parser().parse_known_args(given[:split])
        if extra:
            hint = "Put the script's own arguments after --." if runs_a_script else ""
            raise InputError(f"Unknown arguments: {' '.join(extra)}. {hint}".strip())
        if runs_a_script:
            program = ScriptCommand(options.script, options.module, tuple(given[split + 1 :]))
            if options.command == "fix":
                return fixing.fix(program, options.write, options.unsafe, options.profile)
            return running.run(program, options)
        hide_gpus()
        if options.command == "diff":
            return diffing.diff(options.a, options.b, options.inputs, options.html)
        return _show(options) if options.command == "show" else _info(options)
    except (InputError, OSError) as error:
        print_error(str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _show(options: argparse.Namespace) -> int:
    if options.html:
        export.page_path(options.html)
    picture = svg_export.svg_path(options.svg) if options.svg is not None else None
    # One file named twice must not count twice.
    paths = list({os.path.realpath(path): path for path in options.paths}.values())
    models = [path for path in paths if importers.detect_format(path).kind != "report"]
    if models and len(paths) > 1:
        raise InputError(
            f"'{models[0]}' is not a report, and only reports can be merged. Show it by itself."
        )
    with progress(f"drawing {paths[0]}"):
        if models:
            graph = opening.load(models[0], options.tags, options.signature, import_quietly)
            assert isinstance(graph, Graph)
            catalog = Catalog.of(resolved_graph_of(graph), lambda: None)
            text = outline.as_text(catalog)
        else:
            refuse_choice(paths[0], "report", options.tags, options.signature)
            recording = SavedTraceStore(report.merge([(path, report.read(path)) for path in paths]))
            catalog = Catalog(None, list, lambda: recording)
            text = f"{summary.headline(recording)}\n{summary.summary(recording)}"
            text += f"\n\n{run_profile.as_text(recording.times)}"
        if picture:
            write_atomically(picture, svg_export.draw(catalog, catalog.start()))
        if options.html:
            running.write_page(catalog, options.html)
    print_output(text)
    return 0


def _info(options: argparse.Namespace) -> int:
    found = importers.detect_format(options.path)
    if found.kind == "report":
        raise InputError(f"'{options.path}' is JSON, not a model. For a report use graphlens show.")
    try:
        with opening.reading(found, options.path):
            file = importers.read(found, options.path, opening.trace_model)
    except NotAModel:
        if options.json:
            # So that a script that surveys many files has a row for this one too.
            print_output(json.dumps({"format": "not_a_graph", **dict.fromkeys(Counts._fields, 0)}))
        raise
    text = json.dumps(file_summary.as_json(file), indent=1)
    print_output(text if options.json else file_summary.as_text(file))
    return 0
