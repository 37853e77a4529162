"""File to first picture: graphlens and its peers on the same files, taking turns."""

import contextlib
import re
import statistics
import time

from benchmarks.run import OUR_TIMEOUT, progress
from benchmarks.settling import settle
from benchmarks.tables import duration, table, verdict
from benchmarks.tools import GRAPHLENS, IN_JUPYTERLAB, PEERS, NoPicture, Session, TimedOut

_TOOLS = (IN_JUPYTERLAB, GRAPHLENS, *PEERS)
_WORKLOADS = (
    *("text_lstm", "unrolled_rnn_100", "resnet50", "unrolled_rnn_1000"),
    *("tf2_dtln_lstm_large", "scoped_100k", "flat_100k"),
)
_LARGE = 5_000
_TIMES_FASTER = 3


def measure(run):
    rows, pictures, skipped = [], [], []
    with contextlib.closing(_Turns(run)) as turns:
        for name in run.workloads or _WORKLOADS:
            if (workload := run.workload(name)) is None:
                skipped.append(f"`{name}` is skipped: it is not in ../shared/files.")
                continue
            results, contents = turns.take(workload)
            cells = [_cell(results[tool]) for tool in _TOOLS]
            rows.append([f"`{name}`", f"{workload.ops:,}", *cells, *_judged(workload, results)])
            pictures.append([f"`{name}`", *(contents.get(tool, "none") for tool in _TOOLS)])
    names = [tool.name for tool in _TOOLS]
    heads = ["Workload", "Ops", *names, "Fastest peer ÷ JupyterLab", "At least", "Target"]
    return [table(heads, rows), *skipped, table(["In the first picture", *names], pictures)]


def measure_cold(run):
    path = run.workload("text_lstm").path
    results = {tool: [] for tool in (GRAPHLENS, *PEERS)}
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
    row = ["New process to the first picture of `text_lstm`", *map(_cell, results.values())]
    return [table(["Cold start", *(tool.name for tool in results)], [row])]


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
                if isinstance(results[tool], NoPicture):
                    continue
                try:
                    session = self._session(tool)
                    settle()
                    timeout = self._timeout(tool, results[IN_JUPYTERLAB])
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
        return max(self._run.timeout, (_TIMES_FASTER + 0.5) * (_median(ours) or 0))

    def _look(self, tool, workload, page):
        if self._run.screenshots:
            # The peers zoom to fit in an animation.
            page.wait_for_timeout(1500)
            label = re.sub(r"\W+", "-", tool.name.lower())
            file = self._run.screenshots / f"{workload.name}.{label}.png"
            page.screenshot(path=file, timeout=120_000)
        # Playwright's own `evaluate` needs `eval`, which Netron turns off.
        debugger = page.context.new_cdp_session(page)
        answer = debugger.send("Runtime.evaluate", {"expression": tool.contents})
        return answer["result"].get("value", "unknown")


def _median(result):
    return statistics.median(result) if isinstance(result, list) and result else None


def _cell(result):
    return str(result)[:80] if isinstance(result, NoPicture) else duration(_median(result))


def _judged(workload, results):
    least = _TIMES_FASTER if workload.ops >= _LARGE else 1
    ours = _median(results[IN_JUPYTERLAB])
    if ours is None:
        return ["none", f"{least} ×", verdict(False)]
    peers = [results[peer] for peer in PEERS]
    known = [(_median(each), "") for each in peers if isinstance(each, list)]
    known += [(each.seconds, "over ") for each in peers if isinstance(each, TimedOut)]
    if not known:
        return ["no peer drew it", f"{least} ×", "not judged"]
    fastest, bound = min(known)
    return [f"{bound}{fastest / ours:.2f} ×", f"{least} ×", verdict(fastest / ours >= least)]
