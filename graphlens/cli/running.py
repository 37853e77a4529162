"""Implements `graphlens run`: records a script, and then prints and writes the results."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from typing import TextIO

from graphlens.api import showing
from graphlens.api.running import noting_eager_calls
from graphlens.atomic_write import check_can_write
from graphlens.cli import scripts
from graphlens.cli.terminal import BAD_INPUT, FOUND, print_error, print_output
from graphlens.errors import InputError
from graphlens.progress import progress
from graphlens.recording.store import SavedTraceStore, TraceStore
from graphlens.traces import report
from graphlens.viewer import export, run_profile, summary
from graphlens.viewer.catalog import Catalog


def run(program: scripts.ScriptCommand, options: argparse.Namespace) -> int:
    """Run `graphlens run`, and return its exit status."""
    program.check()
    # The script may change the working folder, and a bad path should not cost a whole run.
    options.report, options.html = (
        p and os.path.abspath(os.path.expanduser(p)) for p in (options.report, options.html)
    )
    if (
        program.script
        and options.report
        and os.path.realpath(options.report) == os.path.realpath(program.script)
    ):
        raise InputError("The report would overwrite the script. Give --report another name.")
    if options.report:
        check_can_write(report.report_path(options.report))
    if options.html:
        check_can_write(export.page_path(report.for_this_task(options.html)))
    # The script may put files of its own in their place.
    streams, process = (sys.stdout, sys.stderr), os.getpid()
    recording = TraceStore()
    has_budget = options.max_traces is not None
    budget = noting_eager_calls(recording) if has_budget else contextlib.nullcontext()
    with contextlib.ExitStack() as hooks:
        hooks.enter_context(showing.recording_into(recording, options.catch_nan, options.profile))
        hooks.enter_context(budget)

        def finish_early() -> None:
            hooks.close()
            _finish(recording, options, *streams)

        with scripts.on_termination(finish_early):
            status = scripts.execute(program).status
    if os.getpid() != process:
        return status  # A child that the script forked.
    own = _finish(recording, options, *streams)
    return status or own


def _finish(recording: TraceStore, options: argparse.Namespace, out: TextIO, errors: TextIO) -> int:
    recording.has_ended, status = True, 0
    # A live recording works its findings out anew each time they are asked for.
    with progress("working out the findings"):
        finished = SavedTraceStore(recording.report())
    try:
        if options.report:
            report.write_report(finished.report(), options.report)
        if options.html:
            write_page(Catalog(None, list, lambda: recording), report.for_this_task(options.html))
    except (InputError, OSError) as error:
        print_error(str(error), errors)
        status = BAD_INPUT
    print_output("", summary.headline(finished), summary.summary(finished, folds=True), to=out)
    print_output("", run_profile.as_text(recording.times), to=out)
    if options.max_traces is not None and (
        broken := summary.over_budget(recording, options.max_traces)
    ):
        print_error(f"the trace budget is not met.\n{broken}", errors)
        status = status or FOUND
    return status or (FOUND if options.strict and (finished.findings or recording.fault) else 0)


def write_page(catalog: Catalog, path: str) -> None:
    """Write the explorer as one HTML page."""
    with progress("writing the page"):
        export.save(catalog, path, catalog.start())
