"""The report file: writing, reading and merging. docs/reports.md describes the format."""

from __future__ import annotations

import collections
import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from graphlens.errors import InputError
from graphlens.traces.records import Finding, Reason, Site, SiteKey, Trace, summed
from graphlens.writing import writable, write_whole

FORMAT = 1

_REQUIRED: Any = object()
_LARGEST_FILE = 1 << 30
_WRITE_AGAIN = "Write it again with `graphlens run --report` or recording.save(...)."


class Report(NamedTuple):
    sites: list[Site]
    findings: list[Finding]
    seconds: float | None
    task: str | None


def current_task() -> str | None:
    """`worker-0`, from the `TF_CONFIG` of a cluster."""
    try:
        task = json.loads(os.environ["TF_CONFIG"])["task"]
        return re.sub(r"[^\w-]", "_", f"{task['type']}-{task.get('index', 0)}")
    except (KeyError, TypeError, ValueError):
        return None


def for_this_task(path: str | os.PathLike[str]) -> str:
    return os.fspath(path).replace("{task}", current_task() or "local")


def write(report: Report, path: str | os.PathLike[str]) -> Path:
    positions = {site._key: position for position, site in enumerate(report.sites)}
    content = {
        "format": FORMAT,
        "task": report.task,
        "seconds": report.seconds,
        "sites": [_site_json(site) for site in report.sites],
        "findings": [_finding_json(finding, positions) for finding in report.findings],
    }
    return write_whole(writable(for_this_task(path)), json.dumps(content, indent=1) + "\n")


def _site_json(site: Site) -> dict[str, Any]:
    names = ("file", "line", "cell", "text", "function", "through", "traces", "failed", "seconds")
    trace_names = ("number", "signature", "seconds", "cause", "differences", "error")
    return {
        **{name: getattr(site, name) for name in names},
        "helper": site._is_helper,
        "causes": site.causes,
        "workers": site.workers,
        "reasons": [reason._asdict() for reason in site._reasons],
        "history": [{name: getattr(each, name) for name in trace_names} for each in site.history],
    }


def _finding_json(finding: Finding, positions: dict[SiteKey, int]) -> dict[str, Any]:
    names = ("kind", "file", "line", "cell", "message", "fix")
    return {
        **{name: getattr(finding, name) for name in names},
        **({} if finding.repeats is None else {"repeats": finding.repeats}),
        "restates_site": finding._restates_site,
        "site": positions.get(finding._site) if finding._site else None,
    }


def read(path: str | os.PathLike[str]) -> Report:
    content = _parse(Path(path).expanduser())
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
        return Report(sites, findings, seconds, _field(content, "task", str, None))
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


def _counts(record: Any, name: str, default: Any = _REQUIRED) -> dict[str, int]:
    counts = _field(record, name, dict, default)
    return {key: _field(counts, key, int) for key in counts}


def _site(record: Any) -> Site:
    return Site(
        function=_field(record, "function", str),
        file=_field(record, "file", str),
        line=_field(record, "line", int),
        cell=_field(record, "cell", int, None),
        text=_field(record, "text", str, ""),
        through=_field(record, "through", str, ""),
        traces=_field(record, "traces", int),
        failed=_field(record, "failed", int),
        seconds=_field(record, "seconds", float),
        causes=_counts(record, "causes"),
        workers=_counts(record, "workers", {}),
        history=tuple(map(_trace, _field(record, "history", list, []))),
        _reasons=tuple(
            Reason(
                _field(each, "cause", str), _field(each, "traces", int), _field(each, "text", str)
            )
            for each in _field(record, "reasons", list, [])
        ),
        _is_helper=_field(record, "helper", bool, False),
    )


def _trace(record: Any) -> Trace:
    return Trace(
        signature=_field(record, "signature", str),
        seconds=_field(record, "seconds", float),
        cause=_field(record, "cause", str),
        differences=tuple(map(str, _field(record, "differences", list, []))),
        error=_field(record, "error", str, None),
        number=_field(record, "number", int),
    )


def _finding(record: Any, sites: list[Site]) -> Finding:
    place = _field(record, "file", str), _field(record, "line", int)
    here = (index for index, site in enumerate(sites) if (site.file, site.line) == place)
    position = _field(record, "site", int, next(here, len(sites)))
    return Finding(
        kind=_field(record, "kind", str),
        file=_field(record, "file", str),
        line=_field(record, "line", int),
        message=_field(record, "message", str),
        fix=_field(record, "fix", str),
        cell=_field(record, "cell", int, None),
        repeats=_field(record, "repeats", int, None),
        _restates_site=_field(record, "restates_site", bool, False),
        _site=sites[position]._key if position < len(sites) else None,
    )


def merge(named: Sequence[tuple[str, Report]]) -> Report:
    """Adds up the sites. A report with no task goes by the name that it is given here."""
    if len(named) == 1:
        return named[0][1]
    sites: dict[SiteKey, Site] = {}
    findings: list[Finding] = []
    for name, report in named:
        for site in report.sites:
            site = replace(site, workers=site.workers or {report.task or name: site.traces})
            sites[site._key] = _sum(sites[site._key], site) if site._key in sites else site
        known = {(each.kind, each.file, each.line) for each in findings}
        findings += [f for f in report.findings if (f.kind, f.file, f.line) not in known]
    times = [report.seconds for _, report in named]
    seconds = None if None in times else sum(filter(None, times))
    by_time = sorted(sites.values(), key=lambda site: -site.seconds)
    return Report(by_time, findings, seconds, None)


def _sum(one: Site, other: Site) -> Site:
    later = (replace(trace, number=trace.number + one.traces) for trace in other.history)
    return replace(
        one,
        traces=one.traces + other.traces,
        failed=one.failed + other.failed,
        seconds=one.seconds + other.seconds,
        causes=dict(collections.Counter(one.causes) + collections.Counter(other.causes)),
        workers=dict(collections.Counter(one.workers) + collections.Counter(other.workers)),
        history=(*one.history, *later),
        _reasons=tuple(summed((*one._reasons, *other._reasons))),
    )
