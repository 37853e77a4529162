"""How time and memory grow with a graph, and whether its size slows a click."""

import contextlib
import statistics
import threading
from typing import NamedTuple

import psutil

from benchmarks.run import OUR_TIMEOUT, progress
from benchmarks.tables import RATIO_HEADS, duration, ratio_row, size, table, verdict
from benchmarks.tools import GRAPHLENS, NoPicture

_CLICK = """(row) => new Promise((done) => {
  const root = row.closest(".graphlens");
  const started = performance.now();
  const check = () => root.dataset.state === "ready" && done((performance.now() - started) / 1000);
  new MutationObserver(check).observe(root, { attributeFilter: ["data-state"] });
  row.click();
})"""


class _Costs(NamedTuple):
    seconds: float
    process_bytes: int
    page_bytes: int
    opening_seconds: float


def measure(run):
    alone = _costs(run, "lstm_alone")
    rows, openings = [], []
    for kind in ("scoped", "flat"):
        try:
            small, large = _costs(run, f"{kind}_10k"), _costs(run, f"{kind}_100k")
        except NoPicture as failure:
            rows.append([f"The `{kind}` graphs", failure, "", "", "", verdict(False)])
            continue
        for what, field, unit in (
            ("file to first picture", "seconds", duration),
            ("peak memory that Python adds", "process_bytes", size),
            ("the page's JavaScript heap", "page_bytes", size),
        ):
            figures = getattr(large, field), getattr(small, field)
            rows.append(
                ratio_row(f"`{kind}_100k` against `{kind}_10k`: {what}", *figures, 12, unit)
            )
        what = f"Opening the LSTM's body in `{kind}_100k`, against `lstm_alone`"
        openings.append(ratio_row(what, large.opening_seconds, alone.opening_seconds, 1.5))
    return [table(RATIO_HEADS, rows + openings)]


def _costs(run, name):
    """In a new process, since memory that Python has freed is not given back."""
    path = run.workload(name).path
    rounds = []
    with run.warm(GRAPHLENS) as session:
        for _ in range(run.rounds):
            with (
                growth_of(session.process.pid) as grown,
                session.picture(path, OUR_TIMEOUT) as (seconds, page),
            ):
                rounds.append(_Costs(seconds, grown(), _heap(page), _open_the_loop(page)))
    progress(f"{name}: {duration(rounds[-1].seconds)}")
    medians = _Costs(*map(statistics.median, zip(*rounds, strict=True)))
    return medians._replace(process_bytes=rounds[0].process_bytes)


@contextlib.contextmanager
def growth_of(pid):
    """Gives a function that tells the most resident memory that the process has gained so far."""
    process, done = psutil.Process(pid), threading.Event()
    samples = [process.memory_info().rss]

    def sample():
        while not done.wait(0.01):
            samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield lambda: max(samples) - samples[0]
    finally:
        done.set()
        sampler.join()


def _heap(page):
    tools = page.context.new_cdp_session(page)
    tools.send("HeapProfiler.collectGarbage")
    return tools.send("Runtime.getHeapUsage")["usedSize"]


def _open_the_loop(page):
    """The click is its body's first layout. Search is a last resort: it unpacks every op."""
    page.set_default_timeout(OUR_TIMEOUT * 1000)
    loop = page.locator("[data-state=ready] [data-kind=loop]").filter(has_text="While")
    if not loop.count():
        page.get_by_role("searchbox").fill("While")
        page.get_by_role("option").filter(has_text="While").first.click()
    seconds = loop.and_(page.get_by_role("treeitem", expanded=False)).evaluate(_CLICK)
    loop.and_(page.get_by_role("treeitem", expanded=True)).wait_for()
    return seconds
