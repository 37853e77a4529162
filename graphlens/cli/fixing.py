"""`graphlens fix`: tries each finding's patch by running the script with it."""

from __future__ import annotations

import collections
import difflib
import functools
import os
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from graphlens.cli import trial
from graphlens.cli.scripts import Program
from graphlens.cli.terminal import FOUND, complain, harmless, say
from graphlens.cli.trial import Died, Outcome
from graphlens.errors import InputError
from graphlens.progress import progress
from graphlens.source import documents
from graphlens.source.patch import Patch
from graphlens.traces.records import FindingRecord
from graphlens.traces.results import mismatches
from graphlens.wording import counted
from graphlens.writing import check_room, write_whole

# A patch may make a loop endless. Its run gets so many times the first one's time, and a minute.
_PATIENCE = 10
_MOST_TRIES = 50
_UNCOMPARED = "results could not be compared, since two unpatched runs already differ"

# A finding's kind, file, and line in the unpatched file.
_Key = tuple[str, str, int]


def fix(program: Program, may_write: bool) -> int:
    program.check()
    complain(
        f"{program} will run several times, side effects included: once as it is, and once for "
        "each patch. Its own output is hidden."
    )
    session = _Session(program)
    lines = list(session.try_all())
    first, last = session.first, session.accepted
    if first.status and last.status:
        lines.append(f"The script ends with status {last.status}. {last.error}".strip())
    changed = {
        path: new for path, new in last.files.items() if new != session.original.get(path, new)
    }
    if changed:
        lines += [
            f"traces: {first.traces} -> {last.traces}",
            f"seconds tracing: {first.tracing_seconds:.2f} -> {last.tracing_seconds:.2f}",
            f"seconds in all: {first.seconds:.1f} -> {last.seconds:.1f}",
        ]
    left = f"{counted(len(last.findings), 'finding')} left" if last.findings else "no finding left"
    passed = f"{session.passed} patch{'' if session.passed == 1 else 'es'} passed"
    say(*lines, f"graphlens: {passed}, {left}" if first.findings else "graphlens: no findings")
    _print_diff({path: (session.original[path], new) for path, new in changed.items()})
    if may_write and changed:
        _write(changed, session.original)
    elif changed:
        complain("To apply this, run the command again with --write.")
    return FOUND if last.findings else 0


class _Session:
    """Patches build on each other: each is tried on top of those that have passed."""

    def __init__(self, program: Program) -> None:
        self._program, self._runs = program, 0
        try:
            self.first = self.accepted = self._attempt("as it is", {}, None)
        except Died as how:
            raise InputError(f"'{program}' {how}. See how it ends with graphlens run.") from None
        self.original = dict(self.first.files)
        self.passed = 0
        self._again: Outcome | None = None

    def try_all(self) -> Iterator[str]:
        dropped: dict[_Key, str] = {}
        for _ in range(_MOST_TRIES):
            open_ = (
                f for f in self.accepted.findings if self._key(self.accepted, f) not in dropped
            )
            finding = next((each for each in open_ if isinstance(each.patch, Patch)), None)
            if finding is None or not isinstance(finding.patch, Patch):
                break
            key = self._key(self.accepted, finding)
            try:
                note = self._try(finding, finding.patch, key)
                yield from _entry(f"passed   {_title(key)}{note and f' ({note})'}", finding)
            except _Dropped as why:
                dropped[key] = str(why)
        for finding in self.accepted.findings:
            key = self._key(self.accepted, finding)
            verdict = (
                f"dropped  {_title(key)}: {dropped[key]}"
                if key in dropped
                else f"no patch {_title(key)}"
            )
            yield from _entry(verdict, finding)

    def _try(self, finding: FindingRecord, patch: Patch, key: _Key) -> str:
        """Gives what must be said of a patch that passed."""
        before = self.accepted
        files = dict(before.files)
        for old, new in patch.changes:
            self.original.setdefault(old.file, old.text.encode(old.encoding))
            files[new.file] = new.text.encode(new.encoding)
        try:
            after = self._attempt(f"with the patch for {_title(key)}", files, self._timeout)
        except (Died, InputError) as how:
            raise _Dropped(f"with it the script {how}") from None
        self._check_ending(before, after, patch)
        was, now = (
            collections.Counter(self._key(e, f, after) for f in e.findings) for e in (before, after)
        )
        if now[self._key(before, finding, after)] >= was[self._key(before, finding, after)]:
            raise _Dropped("the finding is still there")
        if new_ones := now - was:
            raise _Dropped(f"it brings a new finding, {_title(next(iter(new_ones)))}")
        note = self._compare(before, after) if patch.is_safe else ""
        self.accepted, self._again, self.passed = after, None, self.passed + 1
        return note

    def _check_ending(self, before: Outcome, after: Outcome, patch: Patch) -> None:
        is_same = (after.status, after.error) == (before.status, before.error)
        # A cure lets a script get further, where something else may stop it.
        is_further = (
            before.error and not patch.is_safe and after.results.count > before.results.count
        )
        if after.status and not (is_same or is_further):
            how = f"raises {after.error}" if after.error else f"ends with status {after.status}"
            raise _Dropped(f"with it the script {how}")
        if after.results.raised > before.results.raised:
            raise _Dropped("with it a graph raises when it runs")

    def _compare(self, before: Outcome, after: Outcome) -> str:
        differing = list(mismatches(before.results, after.results))
        if not differing:
            return "results agree"
        try:
            self._again = self._again or self._attempt(
                "again without it, to see whether results repeat", before.files, self._timeout
            )
        except Died:
            return _UNCOMPARED
        unsteady = {each.key for each in mismatches(before.results, self._again.results)}
        # Once the runs have parted, whatever agrees after that does so by chance.
        if not unsteady or (differing[0].key not in unsteady and differing[0].key < min(unsteady)):
            raise _Dropped(f"results differ: {differing[0].words}")
        return _UNCOMPARED

    @property
    def _timeout(self) -> float:
        return _PATIENCE * self.first.seconds + 60

    def _attempt(self, how: str, files: dict[str, bytes], timeout: float | None) -> Outcome:
        self._runs += 1
        complain(f"run {self._runs}, {how}")
        with progress(f"run {self._runs}"):
            return trial.attempt(self._program, files, timeout)

    def _key(self, outcome: Outcome, finding: FindingRecord, by: Outcome | None = None) -> _Key:
        """With `by`, all the lines that its patches have rewritten together count as one."""
        path = os.path.realpath(finding.source.file)
        old = self.original.get(path, b"")
        line = _line_before(old, outcome.files.get(path, old), finding.source.line)
        if by is not None:
            line = _start_of_block(old, by.files.get(path, old), line)
        return finding.kind, path, line


class _Dropped(Exception):
    pass


@functools.lru_cache(maxsize=16)
def _blocks(old: bytes, new: bytes) -> list[tuple[str, int, int, int, int]]:
    return list(
        difflib.SequenceMatcher(None, old.splitlines(), new.splitlines(), False).get_opcodes()
    )


def _line_before(old: bytes, new: bytes, line: int) -> int:
    for _, start, end, first, last in _blocks(old, new):
        if first < line <= last:
            return max(min(start + line - first, end), 1)
    return line


def _start_of_block(old: bytes, new: bytes, line: int) -> int:
    changed = (
        start + 1
        for kind, start, end, *_ in _blocks(old, new)
        if kind != "equal" and start < line <= end
    )
    return next(changed, line)


def _title(key: _Key) -> str:
    return f"{key[0]} at {Path(key[1]).name}:{key[2]}"


def _entry(verdict: str, finding: FindingRecord) -> Iterator[str]:
    yield verdict
    for paragraph in (each for each in finding.fix if each.kind == "prose"):
        yield from textwrap.wrap(
            paragraph.text, 100, initial_indent=" " * 9, subsequent_indent=" " * 9
        )


def _print_diff(changes: dict[str, tuple[bytes, bytes]]) -> None:
    """In each file's own encoding and line endings, so that it can be piped to `git apply`."""
    for path, versions in changes.items():
        old, new = (documents.decoded(path, each) for each in versions)
        diff = Patch(((old, new),)).diff
        if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
            say("", harmless(diff))
        else:
            sys.stdout.buffer.write(
                b"\n" + diff.encode(old.encoding.removesuffix("-sig"), "replace")
            )
            sys.stdout.flush()


def _write(changed: dict[str, bytes], original: dict[str, bytes]) -> None:
    """The patches were proved together, so all files are checked before any is written."""
    for path in map(Path, changed):
        if not path.is_file() or path.read_bytes() != original[str(path)]:
            raise InputError(
                f"'{path}' has changed since it ran, so nothing was written. Run the command again."
            )
        check_room(path)
    for name, content in changed.items():
        write_whole(Path(name), content)
        complain(f"wrote {name}")
