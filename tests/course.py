"""The course's notebooks, for tests and scripts."""

import re
from pathlib import Path

import nbformat

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def lesson(number, root=None):
    """`root` names another checkout."""
    paths = sorted(root.glob("notebooks/*.ipynb")) if root else NOTEBOOKS
    return nbformat.read(paths[number - 1], as_version=4)


def answers(notebook):
    """The code that is folded away under the exercise."""
    folded = [cell.source for cell in notebook.cells if cell.source.startswith("<details>")]
    return re.findall(r"```python\n(.*?)\n```", "".join(folded), re.DOTALL)


def with_answers(number, root=None):
    notebook = lesson(number, root)
    return [*notebook.cells, *map(nbformat.v4.new_code_cell, answers(notebook))]
