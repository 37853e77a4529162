"""What a notebook shows once its kernel is gone."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import nbformat
import tensorflow as tf
from playwright.sync_api import expect

import graphlens
from tests import course
from tests.browser.lab import REPOSITORY, kept_words
from tests.forked_python import forked_kernel

GATES = {"i = Sigmoid", "f = Sigmoid", "o = Sigmoid"}
CELLS = (
    "%load_ext graphlens\nimport graphlens, tensorflow as tf\nfrom tests.stories import *",
    "%%graphlens\n@tf.function\ndef scale(x, by): return x * by\n"
    "for by in range(9): scale(tf.ones(2), by)  # <b>",
    "model = text_lstm()\nexplorer = graphlens.show(model)\nexplorer",
    "explorer.selected = graphlens.trace(model).find(type='Sigmoid', in_loop=True)[0]",
    "graphlens.diff(tf.function(lambda: tf.ones(2) + 1), tf.function(lambda: tf.ones(2) * 2))",
)


def test_lesson_1_is_reopened_with_its_loop_open(notebook_of, lab, page):
    notebook = notebook_of(*course.lesson(1).cells[:6])
    notebook.run_all()
    notebook.picture(5).click("While")
    expect(notebook.cell(5).locator(".graphlens-kept")).to_be_hidden()
    notebook.wait_for(lambda: kept_words(notebook.cell(5)) >= GATES)
    path = notebook.save()
    notebook.shut_down()
    assert len(json.dumps(nbformat.read(lab.folder / "work" / path, 4).cells[5])) < 100_000

    for app in ("lab", "notebook"):
        cell = lab.reopen(page, path, app).cell(5)
        cell.scroll_into_view_if_needed()
        expect(cell.locator(".graphlens-kept img")).to_be_visible()
        assert kept_words(cell) >= GATES
        # The widget's output has stopped waiting for its model.
        expect(cell).to_contain_text("model not found")
        assert "2 traces" in cell.inner_text() and "widget" not in cell.inner_text()


def test_a_notebook_run_with_no_browser_keeps_pictures_and_findings(browser, lab, page, tmp_path):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    notebook.metadata.kernelspec = {"name": forked_kernel(), "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "run.ipynb")
    environment = {"PYTHONPATH": str(REPOSITORY), "IPYTHONDIR": str(tmp_path), "PATH": ""}
    for options in (["--execute", "--inplace"], ["--to", "html"]):
        command = [sys.executable, "-m", "nbconvert", *options, "run.ipynb"]
        subprocess.run(command, cwd=tmp_path, env={**os.environ, **environment}, check=True)
    ran = nbformat.read(tmp_path / "run.ipynb", 4)
    assert len(json.dumps([ran.cells[2], ran.metadata])) < 100_000

    def check(page):
        expect(page.locator(".graphlens-kept img")).to_have_count(3)
        scale, lstm, diff = (page.locator(".graphlens-kept").nth(n) for n in range(3))
        for words in ("9 traces", "Fix:", "# <b>"):
            expect(scale).to_contain_text(words)
        assert kept_words(lstm) >= GATES and "scale" not in lstm.inner_text()
        assert any("Mul" in each for each in kept_words(diff))

    # nbconvert's own template asks for scripts from a CDN, which the `page` fixture forbids.
    with browser.new_context(offline=True, java_script_enabled=False) as context:
        plain = context.new_page()
        plain.goto((tmp_path / "run.html").as_uri())
        check(plain)
    # JupyterLab does not trust this notebook, and sanitises its outputs.
    shutil.copy(tmp_path / "run.ipynb", lab.folder / "work")
    page.set_viewport_size({"width": 1280, "height": 3000})
    reopened = lab.reopen(page, "run.ipynb")
    check(page)
    assert (
        page.locator(".graphlens-kept img").evaluate_all("all => all.map(e => e.width > 99)")
        == [True] * 3
    )
    reopened.shut_down()


def test_a_control_character_does_not_break_the_svg_or_png_export(exported, page):
    picture = exported(graphlens.show(lambda x: {"a\x1b\x00b": x + 1}, tf.constant(1)))
    saved = {}
    for name in ("SVG", "PNG"):
        with page.expect_download() as download:
            picture.root.get_by_role("button", name=name).click()
        saved[name] = download.value.path().read_bytes()
    assert "a��b" in "".join(ElementTree.fromstring(saved["SVG"]).itertext())
    assert saved["PNG"].startswith(b"\x89PNG")
