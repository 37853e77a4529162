"""File to first picture: graphlens and its peers on the same files, taking turns."""

import contextlib
import re
import statistics
import time

from playwright.sync_api import TimeoutError as PageTimedOut

from benchmarks.run import OUR_TIMEOUT, progress
from benchmarks.settling import settle
from benchmarks.tables import duration, table, verdict
from benchmarks.tools import (
    COMMAND,
    EXTENSION_LOADED,
    GRAPHLENS,
    IN_JUPYTERLAB,
    PEERS,
    NoPicture,
    Session,
    TimedOut,
)

_OURS = (IN_JUPYTERLAB, EXTENSION_LOADED, GRAPHLENS)
_TOOLS = (*_OURS, *PEERS)
_PICTURED = (IN_JUPYTERLAB, *PEERS)
_WORKLOADS = (
    *("text_lstm", "unrolled_rnn_100", "generate", "resnet50", "bilstm_train_step"),
    *("unrolled_rnn_1000", "tf2_dtln_lstm_large", "scoped_100k", "flat_100k"),
)
_LARGE = 1_500
_TIMES_FASTER, _ON_ANY = 3, 1.2
# A time this long varies little, and more rounds of it would take most of the run.
_SECONDS_TAKEN_ONCE = 4


def measure(run):
    rows, ratios, pictures, skipped = [], [], [], []
    with contextlib.closing(_Turns(run)) as turns:
        for name in run.workloads or _WORKLOADS:
            if (workload := run.workload(name)) is None:
                skipped.append(f"`{name}` is skipped: `--public` names no folder that holds it.")
                continue
            results, contents = turns.take(workload)
            rows.append([f"`{name}`", f"{workload.ops:,}", *(_cell(results[t]) for t in _TOOLS)])
            judged = (_judged(results[tool], results, _target(tool, workload)) for tool in _OURS)
            ratios.append([f"`{name}`", *judged])
            pictures.append([f"`{name}`", *(contents.get(t, "none") for t in _PICTURED)])
    names = [tool.name for tool in _TOOLS]
    return [
        table(["Workload", "Ops", *names], rows),
        *skipped,
        table(["The fastest peer's time ÷ ours", *names[: len(_OURS)]], ratios),
        table(["In the first picture", *(tool.name for tool in _PICTURED)], pictures),
    ]


def measure_cold(run):
    path = run.workload("text_lstm").path
    results = {tool: [] for tool in (COMMAND, GRAPHLENS, *PEERS)}
    for _ in range(run.rounds):
        for tool in (each for each in results if isinstance(results[each], list)):
            settle()
            with contextlib.closing(Session(tool, run.browser, run.folder)) as session:
                waited = time.time() - session.started
                try:
                    with session.picture(path, max(run.timeout, 60)) as (seconds, _):
                        results[tool].append(waited + seconds)
                except NoPicture as failure:
                    results[tool] = failure
    netron, rows = _median(results[PEERS[0]]), []
    for tool, result in results.items():
        ours = tool not in PEERS and _median(result)
        judged = ours and netron and [f"{ours / netron:.2f} ×", "1 ×", verdict(ours <= netron)]
        rows.append([tool.name, _cell(result), *(judged or [""] * 3)])
    heads = ["New process to the picture of `text_lstm`", "Time", "÷ Netron", "At most", "Target"]
    return [table(heads, rows)]


class _Turns:
    """Keeps each tool running. One that gave no picture may still be at work, so it is ended."""

    def __init__(self, run):
        self._run = run
        self._sessions = {}
        self._stacks = {tool: contextlib.ExitStack() for tool in _TOOLS}

    def close(self):
        for stack in self._stacks.values():
            stack.close()

    def take(self, workload):
        """Each tool's times, or the `NoPicture` that ended its turns; and what each drew."""
        results = {tool: [] for tool in _TOOLS}
        contents = {}
        for number in range(self._run.rounds):
            first = number % len(_TOOLS)
            for tool in _TOOLS[first:] + _TOOLS[:first]:
                so_far = results[tool]
                if isinstance(so_far, NoPicture) or (_median(so_far) or 0) > _SECONDS_TAKEN_ONCE:
                    continue
                try:
                    session = self._session(tool)
                    settle()
                    timeout = self._timeout(tool, results[EXTENSION_LOADED])
                    with session.picture(workload.path, timeout) as (seconds, page):
                        results[tool].append(seconds)
                        said = duration(seconds)
                        if number == 0:
                            contents[tool] = self._look(tool, workload, page)
                except NoPicture as failure:
                    said = str(failure)
                    # A peer that has drawn the file once keeps that time.
                    results[tool] = (tool in PEERS and results[tool]) or failure
                    self._stacks[tool].close()
                    self._sessions.pop(tool, None)
                progress(f"{workload.name}, {tool.name}: {said}")
        return results, contents

    def _session(self, tool):
        if tool not in self._sessions:
            self._sessions[tool] = self._stacks[tool].enter_context(self._run.warm(tool))
        return self._sessions[tool]

    def _timeout(self, tool, ours):
        """A peer gets long enough that its time-out still settles the target."""
        if tool not in PEERS:
            return OUR_TIMEOUT
        return max(self._run.timeout, (_TIMES_FASTER + 0.2) * (_median(ours) or 0))

    def _look(self, tool, workload, page):
        if self._run.screenshots:
            # The peers zoom to fit in an animation.
            page.wait_for_timeout(1500)
            label = re.sub(r"\W+", "-", tool.name.lower())
            file = self._run.screenshots / f"{workload.name}.{label}.png"
            try:
                page.screenshot(path=file, timeout=120_000)
            except PageTimedOut:
                # Without a GPU, a WebGL page can take longer than that to paint.
                progress(f"{workload.name}, {tool.name}: no screenshot, as it is still painting")
        # Playwright's own `evaluate` needs `eval`, which Netron turns off.
        debugger = page.context.new_cdp_session(page)
        answer = debugger.send("Runtime.evaluate", {"expression": tool.contents})
        return answer["result"].get("value", "unknown")


def _median(result):
    return statistics.median(result) if isinstance(result, list) and result else None


def _cell(result):
    return str(result)[:80] if isinstance(result, NoPicture) else duration(_median(result))


def _target(tool, workload):
    """How many times faster than the fastest peer this tool must be, or None."""
    if tool == GRAPHLENS:
        return _ON_ANY if workload.path.is_dir() else None
    return _TIMES_FASTER if tool == EXTENSION_LOADED and workload.ops >= _LARGE else _ON_ANY


def _judged(own, results, least):
    if (ours := _median(own)) is None:
        return f"no picture: {verdict(False)}"
    peers = [results[peer] for peer in PEERS]
    known = [(_median(each), "") for each in peers if isinstance(each, list)]
    known += [(each.seconds, "over ") for each in peers if isinstance(each, TimedOut)]
    if not known:
        return "no peer drew it"
    fastest, bound = min(known)
    target = f", at least {least} ×: {verdict(fastest / ours >= least)}" if least else ""
    return f"{bound}{fastest / ours:.2f} ×{target}"
