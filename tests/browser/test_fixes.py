"""Patches and live updates, in JupyterLab."""

from playwright.sync_api import expect

from tests.course import lesson

_SET_SOURCE = """([index, text]) => jupyterapp.shell.currentWidget.content.model.cells
    .get(index).sharedModel.setSource(text)"""
TRAINING = """\
%%graphlens
import pathlib, time
import tensorflow as tf

@tf.function
def scale(x, factor):
    return x * factor

def wait_for(name):
    while not pathlib.Path(name).exists():
        time.sleep(0.05)

for n in range(2):
    scale(tf.ones(2), n)
wait_for("{0}-more")
for n in range(2, 7):
    scale(tf.ones(2), n)
wait_for("{0}-end")
"""


def paste_the_fix(notebook, code):
    index, page = notebook.index_of(code), notebook.page
    notebook.picture(index).sites.get_by_role("button", name="Copy all of Cell").click()
    expect(notebook.cell(index).get_by_text("Copied")).to_be_visible()
    page.evaluate(_SET_SOURCE, [index, page.evaluate("navigator.clipboard.readText()")])
    page.evaluate(
        "i => { jupyterapp.shell.currentWidget.content.model.cells.get(i).clearExecution() }", index
    )
    printed = notebook.run(index)
    return notebook.picture(index).sites, printed


def test_each_fix_of_lesson_2_runs_as_pasted_and_the_count_falls(notebook_of):
    notebook = notebook_of(*lesson(2).cells)
    notebook.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    notebook.run_all()
    expect(notebook.picture("def summarise").sites).to_contain_text("8 XLA compiles")
    for code, count in [
        ("def average", 8),
        ("def shrink", 20),
        ("class Cell", 300),
        ("def soften", 6),
    ]:
        expect(notebook.picture(code).sites).to_contain_text(f"Expected: {count} traces → 1")
        sites, _ = paste_the_fix(notebook, code)
        expect(sites.locator(".graphlens-count")).to_have_text(f"{count} → 1 trace")
        expect(sites.get_by_role("note")).to_have_count(0)
    sites, printed = paste_the_fix(notebook, "def noisy")
    assert len(set(printed.strip("[]\n").split(", "))) == 3
    expect(sites.get_by_role("note")).to_have_count(0)


def test_a_cell_that_trains_shows_what_comes_and_keeps_a_selection(notebook_of, tmp_path):
    mark = tmp_path / "mark"
    notebook = notebook_of("%load_ext graphlens", TRAINING.format(mark))
    notebook.run(0)
    notebook.start(1)
    picture = notebook.picture(1)
    expect(picture.sites).to_contain_text("2 traces")
    line = picture.sites.locator("code").first
    line.evaluate("element => getSelection().selectAllChildren(element)")
    (tmp_path / "mark-more").touch()
    expect(picture.sites).to_contain_text("Expected: 5 traces → 1")
    assert notebook.page.evaluate("getSelection().toString()") == "scale(tf.ones(2), n)"
    picture.sites.get_by_role("button", name="5 traces").click()
    picture.sites.get_by_role("button", name="Compare").last.click()
    expect(picture.root.get_by_role("region", name="Comparison")).to_contain_text(
        "only the constant"
    )
    (tmp_path / "mark-end").touch()
    notebook.wait_until_idle()
    expect(notebook.cell(1).locator(".graphlens")).to_have_count(1)
