"""Implements `graphlens fix`: runs a script once, checks its patches, and prints or writes them."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from graphlens.api import showing
from graphlens.atomic_write import check_can_write, write_atomically
from graphlens.autofix.check.verdicts import Candidate, Review, Status, is_safe
from graphlens.cli import scripts
from graphlens.cli.fix_session import FixSession
from graphlens.cli.terminal import FOUND, INTERRUPTED, print_error, print_output
from graphlens.errors import InputError
from graphlens.formatting import counted
from graphlens.source.patch import Patch
from graphlens.traces.records import FindingRecord
from graphlens.viewer.summary import wrapped

_INDENT = " " * 9


def fix(program: scripts.ScriptCommand, may_write: bool, takes_unsafe: bool, profile: bool) -> int:
    """Run `graphlens fix`, and return its exit status."""
    program.check()
    with scripts.on_termination(scripts.end_children):
        return _fix(program, may_write, takes_unsafe, profile)


def _fix(program: scripts.ScriptCommand, may_write: bool, takes_unsafe: bool, profile: bool) -> int:
    start, process, errors = os.getcwd(), os.getpid(), sys.stderr
    out, store = _take_stdout(), FixSession()
    with showing.recording_into(store, False, profile), store.keeping_calls(profile):
        ending = scripts.execute(program)
    if os.getpid() != process:
        return ending.status  # A child that the script forked.
    if isinstance(ending.error, SyntaxError) and not store.sites:
        raise InputError(f"'{program}' cannot run: {ending.error}. Correct that first.")
    if store.fault:
        raise InputError(store.fault)
    store.has_ended = True
    findings = store.findings
    candidates = [Candidate(e, e.patch) for e in findings if isinstance(e.patch, Patch)]
    if ending.status:
        how = (
            "was stopped" if ending.status == INTERRUPTED else f"ended with status {ending.status}"
        )
        print_error(f"{program} {how}. The findings are from the part that ran.", errors)
    if candidates:
        print_error(f"checking {_patches(len(candidates))}", errors)
    folder = tempfile.TemporaryDirectory(prefix="graphlens-")
    with folder, scripts.on_termination(scripts.end_children, folder.cleanup):
        reviewed = store.review(candidates, takes_unsafe, folder.name)
    with _working_in(start), out:
        print_output(*_report(findings, candidates, reviewed), to=out)
        if reviewed.combined:
            _print_diff(reviewed.combined, out)
    if reviewed.combined and may_write:
        _write(reviewed.combined, errors)
    elif reviewed.combined:
        print_error("To apply the diff, pipe it to `git apply`, or run again with --write.", errors)
    return FOUND if len(reviewed.chosen) < len(findings) else 0


def _take_stdout() -> TextIO:
    """Return stdout, and from now on send what anything else prints there to stderr."""
    sys.stdout.flush()
    out = open(os.dup(1), "w", encoding=sys.stdout.encoding)  # noqa: SIM115
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return out


@contextlib.contextmanager
def _working_in(folder: str) -> Iterator[None]:
    """Work in this folder for a while.

    A diff's paths are relative to where the command began, and the script may have moved.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # The script's folder may be gone.
            stack.callback(os.chdir, os.getcwd())
        os.chdir(folder)
        yield


def _patches(count: int) -> str:
    return f"{count} patch{'es' * (count != 1)}"


def _report(
    findings: list[FindingRecord], candidates: list[Candidate], reviewed: Review
) -> Iterator[str]:
    positions = {id(each.finding): index for index, each in enumerate(candidates)}
    held_back = 0
    for finding in findings:
        title, index = finding.heading, positions.get(id(finding))
        notes = [each.text for each in finding.fix if each.kind == "prose"]
        if index is None:
            yield from _entry(f"no patch {title}", notes)
            continue
        patch, (status, words) = candidates[index].patch, reviewed.verdicts[index]
        if status is Status.DROPPED:
            yield from _entry(f"dropped  {title}: {words}", notes)
        elif status is Status.POSTPONED:
            again = "Apply the others, and then run the command again."
            yield from _entry(f"later    {title}: {words}", [*notes, again])
        elif is_safe(candidates[index], reviewed.verdicts[index]):
            yield from _entry(f"safe     {title}: {words}", [*notes, patch.why])
        else:
            evidence = words if status is Status.PASSED else f"not checked: {words}"
            why = [] if patch.is_safe else [patch.why]
            yield from _entry(f"unsafe   {title}: {evidence}", notes + why)
            if index not in reviewed.chosen:
                held_back += 1
                # The bar keeps `git apply` and `patch` from taking it.
                yield from (f"{_INDENT}| {line}" for line in patch.diff.splitlines())
    left = len(findings) - len(reviewed.chosen)
    totals = f"{_patches(len(reviewed.chosen))} in the diff, {counted(left, 'finding')} left"
    hint = f". --unsafe adds {_patches(held_back)}." if held_back else ""
    yield f"graphlens: {totals}{hint}" if findings else "graphlens: no findings"


def _entry(head: str, notes: list[str]) -> Iterator[str]:
    yield " ".join(head.splitlines())
    for note in notes:
        yield from wrapped(_INDENT, note)


def _print_diff(patch: Patch, out: TextIO) -> None:
    """Print the diff in each file's own encoding and line endings, as `git apply` needs."""
    for before, _ in patch.changes:
        diff = patch.diff_of(before)
        if out.isatty():
            print_output("", diff, to=out)
        else:
            with contextlib.suppress(BrokenPipeError):
                encoding = before.encoding.removesuffix("-sig")
                out.buffer.write(b"\n" + diff.encode(encoding, "replace"))
                out.buffer.flush()


def _write(patch: Patch, errors: TextIO) -> None:
    """Write all patched files or none, since the patches were checked together."""
    for old, _ in patch.changes:
        path = Path(old.file)
        if not path.is_file() or path.read_bytes() != old.text.encode(old.encoding):
            raise InputError(
                f"'{path}' has changed since it ran, so nothing was written. Run the command again."
            )
        check_can_write(path)
    contents = {new.file: new.text.encode(new.encoding) for _, new in patch.changes}
    for name, content in contents.items():
        write_atomically(Path(name), content)
        print_error(f"wrote {name}", errors)
