"""Writes, reads and merges report files. docs/reports.md describes the format."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

from graphlens.analysis.run_times import FunctionTimes, LineTimes, Part, RunTimes, added
from graphlens.atomic_write import output_path, write_atomically
from graphlens.errors import InputError
from graphlens.location import Source
from graphlens.traces.public import Trace
from graphlens.traces.records import (
    CallSite,
    FindingRecord,
    Paragraph,
    Reason,
    SavedPatch,
    SiteKey,
    SiteRecord,
    summed,
)

FORMAT = 1

_REQUIRED: Any = object()
_FORECAST = re.compile(r"(Expected: )?[\d,]+ traces -> \d+")
_LARGEST_FILE = 1 << 30
_WRITE_AGAIN = "Write it again with `graphlens run --report` or recording.save(...)."


class Report(NamedTuple):
    """Holds the content of a report file."""

    sites: list[SiteRecord]
    findings: list[FindingRecord]
    seconds: float | None
    task: str | None
    # The JSON that it was read from, which is saved again as it is, unknown keys included.
    content: Any = None
    # Where the time went, if the run was profiled.
    times: RunTimes | None = None


def current_task() -> str | None:
    """Return this worker's name from `TF_CONFIG`, such as `worker-0`, or None."""
    try:
        task = json.loads(os.environ["TF_CONFIG"])["task"]
        return re.sub(r"[^\w-]", "_", f"{task['type']}-{task.get('index', 0)}")
    except (KeyError, TypeError, ValueError):
        return None


def for_this_task(path: str | os.PathLike[str]) -> str:
    """Replace `{task}` in a path with this worker's name."""
    return os.fspath(path).replace("{task}", current_task() or "local")


def report_path(path: str | os.PathLike[str]) -> Path:
    """Return the path to write. Refuse to replace a file that is not a report.

    A damaged `.json` file may be an old report, so it can be replaced.
    """
    target = output_path(for_this_task(path))
    if target.is_file() and target.stat().st_size:
        try:
            content = _parse(target)
            is_report = isinstance(content, dict) and "format" in content and "sites" in content
        except InputError:
            is_report = target.suffix.lower() == ".json"
        if not is_report:
            raise InputError(
                f"The report would overwrite '{target}', which is not one. Choose another name."
            )
    return target


def write_report(report: Report, path: str | os.PathLike[str]) -> Path:
    """Write the report as JSON in one atomic step, and return its path."""
    positions = {site.where.key: position for position, site in enumerate(report.sites)}
    content = report.content or {
        "format": FORMAT,
        "task": report.task,
        "seconds": report.seconds,
        "sites": [_site_json(site) for site in report.sites],
        "findings": [_finding_json(finding, positions) for finding in report.findings],
        **({"profile": _times_json(report.times)} if report.times else {}),
    }
    return write_atomically(report_path(path), json.dumps(content, indent=1) + "\n")


def _site_json(site: SiteRecord) -> dict[str, Any]:
    reasons = [
        {"cause": cause, "traces": traces, "text": str(latest)} | ({"argument": at} if at else {})
        for cause, traces, latest, at in site.reasons
    ]
    return dataclasses.asdict(site.view) | {"helper": site.where.is_helper, "reasons": reasons}


def _finding_json(finding: FindingRecord, positions: dict[SiteKey, int]) -> dict[str, Any]:
    own = {k: v for k, v in dataclasses.asdict(finding.view).items() if (k, v) != ("repeats", None)}
    site = positions.get(finding.site) if finding.site else None
    own["patch_safety"] = finding.patch.why if finding.patch else None
    return own | {"restates_site": finding.restates_site, "site": site}


def _times_json(times: RunTimes) -> dict[str, Any]:
    def place(source: Source) -> dict[str, Any]:
        return {name: getattr(source, name) for name in ("file", "line", "text", "cell")}

    lines = [
        place(each.source) | {"parts": each.parts, "callers": list(map(place, each.callers))}
        for each in times.lines
    ]
    functions = [
        {"name": name, "calls": calls, "seconds": seconds, "layers": layers, "compiled": compiled}
        for name, calls, seconds, layers, compiled, _ in times.functions
    ]
    return {"parts": times.parts, "lines": lines, "functions": functions}


def read(path: str | os.PathLike[str]) -> Report:
    """Read a report. Raise an `InputError` if it is damaged or has a newer format."""
    content = _parse(Path(os.path.expanduser(path)))
    if not isinstance(content, dict) or type(content.get("format")) not in (int, float):
        raise InputError(f"'{path}' is JSON, but not a graphlens report. {_WRITE_AGAIN}")
    if content["format"] > FORMAT:
        raise InputError(
            f"'{path}' is a report of format {content['format']}, and this graphlens reads up to "
            f"{FORMAT}. Upgrade graphlens-tf to open it."
        )
    try:
        if _field(content, "format", int) < 1:
            raise _Damaged("`format` is below 1")
        sites = [_site(each) for each in _field(content, "sites", list)]
        findings = [_finding(each, sites) for each in _field(content, "findings", list)]
        seconds = _field(content, "seconds", float, None)
        task, profile = _field(content, "task", str, None), _field(content, "profile", dict, None)
        return Report(sites, findings, seconds, task, content, _times(profile) if profile else None)
    except _Damaged as error:
        raise InputError(
            f"'{path}' is not a whole graphlens report: {error}. {_WRITE_AGAIN}"
        ) from None


def _parse(path: Path) -> Any:
    try:
        # Given bytes, `json` tells UTF-8, UTF-16 and UTF-32 apart and skips a BOM.
        return json.loads(path.read_bytes()) if path.stat().st_size <= _LARGEST_FILE else None
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"'{path}' is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError):
        raise InputError(f"'{path}' is cut short or damaged. {_WRITE_AGAIN}") from None


class _Damaged(Exception):
    pass


def _field(record: Any, name: str, kind: type, default: Any = _REQUIRED) -> Any:
    if not isinstance(record, dict):
        raise _Damaged(f"an entry that should hold `{name}` is not an object")
    value = record.get(name)
    if value is None:
        if default is _REQUIRED:
            raise _Damaged(f"`{name}` is missing")
        return default
    if kind in (int, float) and type(value) in (int, float):
        # Tools that reformat JSON write 2.0 as 2, and the other way round.
        if 0 <= value < 1e18 and math.isfinite(value) and (kind is float or value == int(value)):
            return kind(value)
    elif type(value) is kind:
        return value
    raise _Damaged(f"`{name}` holds {json.dumps(value)[:40]}")


def _counts(record: Any, name: str, default: Any = _REQUIRED, kind: type = int) -> dict[str, Any]:
    counts = _field(record, name, dict, default)
    return {key: _field(counts, key, kind) for key in counts}


def _times(profile: Any) -> RunTimes:
    def parts(record: Any) -> dict[Part, float]:
        stored = _counts(record, "parts", kind=float)
        return {part: stored[part] for part in get_args(Part) if part in stored}

    lines = [
        LineTimes(_source(e), parts(e), list(map(_source, _field(e, "callers", list, []))))
        for e in _field(profile, "lines", list, [])
    ]
    functions = [
        FunctionTimes(
            _field(each, "name", str),
            _field(each, "calls", int),
            _field(each, "seconds", float),
            _counts(each, "layers", {}, float),
            _field(each, "compiled", bool, False),
        )
        for each in _field(profile, "functions", list, [])
    ]
    return RunTimes(sum(parts(profile).values()), parts(profile), lines, functions)


def _source(record: Any) -> Source:
    file, line = _field(record, "file", str), _field(record, "line", int)
    return Source(file, line, _field(record, "text", str, ""), _field(record, "cell", int, None))


def _site(record: Any) -> SiteRecord:
    function, is_helper = _field(record, "function", str), _field(record, "helper", bool, False)
    return SiteRecord(
        CallSite(function, _source(record), is_helper),
        through=_field(record, "through", str, ""),
        traces=_field(record, "traces", int),
        failed=_field(record, "failed", int),
        seconds=_field(record, "seconds", float),
        causes=_counts(record, "causes"),
        reasons=list(map(_reason, _field(record, "reasons", list, []))),
        reported=tuple(map(_trace, _field(record, "history", list, []))),
        workers=_counts(record, "workers", {}),
        compiles=_field(record, "compiles", int, None),
        compile_seconds=_field(record, "compile_seconds", float, None),
    )


def _reason(record: Any) -> Reason:
    cause, traces = _field(record, "cause", str), _field(record, "traces", int)
    return Reason(cause, traces, _field(record, "text", str), _field(record, "argument", str, ""))


def _trace(record: Any) -> Trace:
    return Trace(
        signature=_field(record, "signature", str),
        seconds=_field(record, "seconds", float),
        cause=_field(record, "cause", str),
        differences=tuple(map(str, _field(record, "differences", list, []))),
        error=_field(record, "error", str, None),
        number=_field(record, "number", int),
    )


def _finding(record: Any, sites: list[SiteRecord]) -> FindingRecord:
    source = _source(record)
    here = (i for i, site in enumerate(sites) if site.where.key[1:3] == (source.file, source.line))
    position = _field(record, "site", int, next(here, len(sites)))
    return FindingRecord(
        _field(record, "kind", str),
        source,
        sites[position].where.key if position < len(sites) else None,
        message=_field(record, "message", str),
        fix=_paragraphs(_field(record, "fix", str)),
        repeats=_field(record, "repeats", int, None),
        restates_site=_field(record, "restates_site", bool, False),
        patch=_patch(record),
        related=tuple(map(_source, _field(record, "related", list, []))),
    )


def _patch(record: Any) -> SavedPatch | None:
    """Read a finding's patch. One that the report does not mark as safe counts as unsafe."""
    diff = _field(record, "patch", str, None)
    if diff is None:
        return None
    why = _field(record, "patch_safety", str, "The report does not say whether it keeps results.")
    return SavedPatch(diff, _field(record, "patch_is_safe", bool, False), why)


def _paragraphs(fix: str) -> list[Paragraph]:
    """Split a fix into paragraphs. Format 1 stores it as one text."""
    found = []
    for is_code, lines in itertools.groupby(fix.split("\n"), lambda line: line.startswith("    ")):
        if is_code:
            found.append(Paragraph("code", "\n".join(line[4:] for line in lines)))
        else:
            found += (
                Paragraph("forecast" if _FORECAST.fullmatch(e) else "prose", e) for e in lines
            )
    return found


def merge(named: Sequence[tuple[str, Report]]) -> Report:
    """Add up the sites of several reports. One that has no task gets the name given here."""
    if len(named) == 1:
        return named[0][1]
    sites: dict[SiteKey, SiteRecord] = {}
    findings: list[FindingRecord] = []
    for name, report in named:
        for site in report.sites:
            site = replace(site, workers=site.workers or {report.task or name: site.traces})
            sites[site.where.key] = (
                _sum(sites[site.where.key], site) if site.where.key in sites else site
            )
        known = {(each.kind, each.source.file, each.source.line) for each in findings}
        findings += [
            f for f in report.findings if (f.kind, f.source.file, f.source.line) not in known
        ]
    times = [report.seconds for _, report in named]
    seconds = None if None in times else sum(filter(None, times))
    by_time = sorted(sites.values(), key=lambda site: -site.seconds)
    profiles = [report.times for _, report in named if report.times]
    return Report(by_time, findings, seconds, None, times=added(profiles) if profiles else None)


def _known_sum(one: Any, other: Any) -> Any:
    return None if None in (one, other) else one + other


def _sum(one: SiteRecord, other: SiteRecord) -> SiteRecord:
    later = (replace(trace, number=trace.number + one.traces) for trace in other.reported)
    return replace(
        one,
        traces=one.traces + other.traces,
        failed=one.failed + other.failed,
        seconds=one.seconds + other.seconds,
        causes=dict(collections.Counter(one.causes) + collections.Counter(other.causes)),
        workers={**one.workers, **{k: one.workers.get(k, 0) + n for k, n in other.workers.items()}},
        reported=(*one.reported, *later),
        compiles=_known_sum(one.compiles, other.compiles),
        compile_seconds=_known_sum(one.compile_seconds, other.compile_seconds),
        reasons=summed((*one.reasons, *other.reasons)),
    )
