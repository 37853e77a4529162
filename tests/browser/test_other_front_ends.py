import os
import subprocess
import sys

import nbformat
from playwright.sync_api import expect

from tests.browser.lab import REPOSITORY

CELLS = (
    "%load_ext graphlens\nimport graphlens\nfrom tests.stories import *",
    "nested = nested_control_flow()\nnested(4)\nexplorer = %graphlens nested\nexplorer",
)


def test_notebook_7_opens_a_loop_and_tells_python_what_was_clicked(notebook_of, page):
    wait = (
        "import time\nwhile not explorer.selected: time.sleep(0.1)\nprint(explorer.selected.path)"
    )
    notebook = notebook_of(*CELLS, wait, app="notebook")
    assert page.evaluate("jupyterapp.name") == "Jupyter Notebook"
    notebook.run(0, 1)

    picture = notebook.picture(1).click("While i < n")

    assert picture.find("If i % 2")
    expect(picture.sites).to_contain_text("Cell [2] line 2")
    assert notebook.run(2) == "while\n"


def test_nbconverts_page_shows_the_outline_and_the_call_sites_offline(browser, tmp_path):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbformat.write(notebook, tmp_path / "lesson.ipynb")
    subprocess.run(
        [sys.executable, "-m", "nbconvert", "--execute", "--to", "html", "lesson.ipynb"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(REPOSITORY), "IPYTHONDIR": str(tmp_path / "ipython")},
        check=True,
    )

    # nbconvert's own template asks for scripts from a CDN, which the `page` fixture forbids.
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((tmp_path / "lesson.html").as_uri())
        outline = page.locator(".graphlens-outline")
        expect(outline).to_be_visible()
        for words in ("While i < n", "If i % 2", "Cell [2] line 2", "1 trace"):
            expect(outline).to_contain_text(words)
