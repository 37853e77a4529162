"""The course's notebooks, for tests and scripts."""

import re
from pathlib import Path

import nbformat

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def lesson(number):
    return nbformat.read(NOTEBOOKS[number - 1], as_version=4)


def answers(notebook):
    """The code that is folded away under the exercise."""
    folded = [cell.source for cell in notebook.cells if cell.source.startswith("<details>")]
    return re.findall(r"```python\n(.*?)\n```", "".join(folded), re.DOTALL)


def with_answers(number):
    notebook = lesson(number)
    return [*notebook.cells, *map(nbformat.v4.new_code_cell, answers(notebook))]
