"""Live updates, in JupyterLab."""

from playwright.sync_api import expect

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
