"""The peak memory of each lesson of the course, against what Binder guarantees."""

import contextlib
import os
from unittest import mock

from benchmarks.run import progress
from benchmarks.tables import table, verdict
from scripts.binder import GUARANTEED_MB, peaks_of_lesson
from tests import course
from tests.browser.lab import REPOSITORY, Lab

# Keras imports JAX and SciPy where it finds them, as it would beside the tests' packages.
_COURSE_PYTHON = REPOSITORY / ".venv-course/bin/python"


def measure(run):
    rows = []
    with (
        # The setting of binder/start.
        mock.patch.dict(os.environ, MALLOC_ARENA_MAX="1"),
        Lab(run.folder / "lessons", _COURSE_PYTHON, REPOSITORY) as lab,
        contextlib.closing(run.browser.new_page(viewport={"width": 1280, "height": 800})) as page,
    ):
        for number, path in enumerate(course.NOTEBOOKS, 1):
            peak = sum(peaks_of_lesson(lab, page, number, course.with_answers(number)))
            rows.append([f"`{path.stem}`", f"{peak} MB", verdict(peak < GUARANTEED_MB)])
            progress(f"{path.stem}: {peak} MB")
    return [table(["Lesson", "Peak memory", "Under 1 GB"], rows)]
