"""One seeded run for `graphlens fix`, in a process of its own, with patches laid over its files."""

from __future__ import annotations

import importlib.util
import linecache
import os
import pickle
import random
import subprocess
import sys
import tempfile
import time
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, NamedTuple

from graphlens.api import showing
from graphlens.cli import scripts
from graphlens.errors import InputError
from graphlens.recording import journal_of
from graphlens.source import documents, owners
from graphlens.tf.recorder.on_import import ImportWatch
from graphlens.traces.records import FindingRecord
from graphlens.traces.results import Results

_SEED = 0


class Outcome(NamedTuple):
    status: int
    # What the script raised: the type and the first line.
    error: str
    findings: list[FindingRecord]
    traces: int
    tracing_seconds: float
    seconds: float
    results: Results
    # The user's files as they ran, by their real paths.
    files: dict[str, bytes]


class Died(Exception):
    """The run gave no outcome. The message completes "the script ..."."""


def attempt(
    program: scripts.Program, files: dict[str, bytes], timeout: float | None = None
) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="graphlens-") as folder:
        job, answer = Path(folder, "job"), Path(folder, "answer")
        job.write_bytes(pickle.dumps((program, files)))
        command = [sys.executable, "-c", f"import {__name__} as trial; trial.serve()", job, answer]
        quiet: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        environment = {"PYTHONHASHSEED": str(_SEED), **os.environ}
        try:
            status = subprocess.run(command, env=environment, timeout=timeout, **quiet).returncode  # type: ignore[arg-type]
        except subprocess.TimeoutExpired:
            raise Died(f"had not ended after {timeout:.0f} s") from None
        if not answer.exists():
            raise Died(f"ended abruptly, with status {status}")
        outcome: Outcome | InputError = pickle.loads(answer.read_bytes())
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def serve() -> None:
    job, answer = map(Path, sys.argv[1:])
    program, files = pickle.loads(job.read_bytes())
    documents.overlays.update(files)
    _load_from_overlays()
    process = os.getpid()
    try:
        outcome: Outcome | InputError = _run(program)
    except InputError as error:
        outcome = InputError(str(error))
    if os.getpid() == process:
        answer.write_bytes(pickle.dumps(outcome))


def _run(program: scripts.Program) -> Outcome:
    results = Results()
    listeners = []
    random.seed(_SEED)

    def listen() -> None:
        from graphlens.tf.recorder.result_samples import Listener

        listeners.append(Listener(results, _SEED))

    ImportWatch(lambda: sys.modules["numpy"].random.seed(_SEED), "numpy").start()
    ImportWatch(listen).start()
    started = time.perf_counter()
    with showing.watch() as recording:
        status, error = scripts.execute(program)
    seconds = time.perf_counter() - started
    if isinstance(error, SyntaxError):
        raise InputError(f"'{program}' cannot run: {error}. Mend that first.")
    for each in listeners:
        each.finish()
    journal = journal_of(recording)
    journal.has_ended = True
    if journal.fault:
        raise InputError(journal.fault)
    own = [site for site in journal.sites if not site.where.is_helper]
    counts = sum(site.traces for site in own), sum(site.seconds for site in own), seconds
    lines = (
        each.strip()
        for each in reversed(str(error).splitlines())
        if f"{type(error).__name__}: " in each
    )
    raised = (
        next(lines, f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
        if error
        else ""
    )
    return Outcome(status, raised, journal.findings, *counts, results, dict(documents.overlays))


def _load_from_overlays() -> None:
    """For imports, and for AutoGraph, which reads a function's source again."""
    get_code, update = SourceFileLoader.get_code, linecache.updatecache

    def get_code_as_it_runs(loader: SourceFileLoader, name: str) -> Any:
        if not owners.is_users(loader.path):
            return get_code(loader, name)
        return loader.source_to_code(documents.as_it_runs(loader.path), loader.path)

    def update_as_it_runs(file: str, *args: Any, **kwargs: Any) -> list[str]:
        content = documents.overlays.get(os.path.realpath(file))
        if content is None:
            return update(file, *args, **kwargs)
        text = importlib.util.decode_source(content).removesuffix("\n")
        lines = [f"{line}\n" for line in text.split("\n")]
        # With no time of change, the entry is never checked against the file.
        linecache.cache[file] = len(content), None, lines, file
        return lines

    SourceFileLoader.get_code = get_code_as_it_runs  # type: ignore[assignment, method-assign]
    linecache.updatecache = update_as_it_runs  # type: ignore[assignment]
