"""Runs each lesson with its answer: every cell twice in a row, and then all of them again."""

import sys
import tempfile

import nbformat
from nbclient import NotebookClient

from tests import course


def main() -> None:
    for number in map(int, sys.argv[1:] or range(1, len(course.NOTEBOOKS) + 1)):
        code = [cell.source for cell in course.with_answers(number) if cell.cell_type == "code"]
        runs = [*(each for each in code for _ in range(2)), *code]
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, runs)))
        with tempfile.TemporaryDirectory() as folder:
            NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
        outputs = [each for cell in notebook.cells for each in cell.outputs]
        said = "".join(each.text for each in outputs if each.get("name") == "stderr")
        if "graphlens:" in said:
            sys.exit(said)
        print(f"Lesson {number}: {len(runs)} runs of {len(code)} cells, with no error.", flush=True)


if __name__ == "__main__":
    main()
