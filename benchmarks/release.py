"""This checkout against the release, from git's history: the largest graphs, and the lessons."""

import contextlib
import functools
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.lab_session import LabSession
from benchmarks.run import OUR_TIMEOUT, progress
from benchmarks.settling import settle
from benchmarks.tables import RATIO_HEADS, ratio_row, table, verdict
from benchmarks.tools import IN_JUPYTERLAB
from scripts.binder import GUARANTEED_MB, peaks_of_lesson
from tests import course
from tests.browser.lab import REPOSITORY, Lab

RELEASE = "b45d2c4"
# Keras imports JAX and SciPy where it finds them, as it would beside the tests' packages.
_COURSE_PYTHON = REPOSITORY / ".venv-course/bin/python"


@functools.cache
def _checked_out(folder):
    """It runs on this environment's packages."""
    (root := folder / "release").mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=REPOSITORY)
    subprocess.run(["tar", "-x"], input=archive, cwd=root, check=True)
    (root / "js/node_modules").symlink_to(REPOSITORY / "js/node_modules")
    subprocess.run(["node", "build.mjs"], cwd=root / "js", check=True)
    return root


def measure_largest(run):
    rows = []
    with contextlib.ExitStack() as stack:
        sessions = [
            stack.enter_context(
                contextlib.closing(LabSession(IN_JUPYTERLAB, run.browser, run.folder, source))
            )
            for source in (REPOSITORY, _checked_out(run.folder))
        ]
        for session in sessions:
            _seconds(session, run.workload("text_lstm"))
        for name in ("scoped_100k", "flat_100k"):
            times = {session: [] for session in sessions}
            for number in range(run.rounds):
                for session in sessions[:: -1 if number % 2 else 1]:
                    times[session].append(_seconds(session, run.workload(name)))
            medians = map(statistics.median, times.values())
            rows.append(ratio_row(f"`{name}` in JupyterLab, against {RELEASE}", *medians, 0.5))
    return [table(RATIO_HEADS, rows)]


def _seconds(session, workload):
    settle()
    with session.picture(workload.path, OUR_TIMEOUT) as (seconds, _):
        return seconds


def measure_lessons(run):
    before, now = (_peaks(run, root) for root in (_checked_out(run.folder), REPOSITORY))
    rows = [
        [
            f"`{name}`",
            *(f"{peak} MB", f"{before[name]} MB" if name in before else "none"),
            verdict(peak < GUARANTEED_MB),
            verdict(peak <= before[name]) if name in before else "",
        ]
        for name, peak in now.items()
    ]
    return [table(["Lesson", "Now", f"At {RELEASE}", "Under 1 GB", "No more than then"], rows)]


def _peaks(run, root):
    peaks = {}
    with (
        Lab(Path(tempfile.mkdtemp(dir=run.folder)), _COURSE_PYTHON, root) as lab,
        contextlib.closing(run.browser.new_page(viewport={"width": 1280, "height": 800})) as page,
    ):
        for number, path in enumerate(sorted(root.glob("notebooks/*.ipynb")), 1):
            cells = course.with_answers(number, root)
            peaks[path.stem] = sum(peaks_of_lesson(lab, page, number, cells))
            progress(f"{path.stem}: {peaks[path.stem]} MB")
    return peaks
