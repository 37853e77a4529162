"""Checks the structure of the lessons. tests/browser/test_course.py runs it."""

import json
import re

import nbformat
import pytest

from tests import course

REPOSITORY = course.NOTEBOOKS[0].parents[1]


@pytest.mark.parametrize("path", course.NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_and_ends_in_an_exercise(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert "widgets" not in notebook.metadata
    assert not [
        cell for cell in notebook.cells if cell.get("outputs") or cell.get("execution_count")
    ]
    assert "## Exercise" in notebook.cells[-3].source and course.answers(notebook)
    later = [each.name for each in course.NOTEBOOKS if each > path]
    assert re.findall(r"\]\((.+?)\)", notebook.cells[-1].source) == later[:1]


def test_binder_opens_the_first_notebook():
    data = json.loads((REPOSITORY / "binder/workspace.json").read_text())["data"]
    opened = data[data["layout-restorer:data"]["main"]["current"]]["data"]["path"]
    assert REPOSITORY / opened == course.NOTEBOOKS[0]
