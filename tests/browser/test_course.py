"""Runs each notebook and its answer in JupyterLab, and clicks where its text says to click."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests import course

GATES = {"i = Sigmoid", "f = Sigmoid", "o = Sigmoid"}

_SET_SOURCE = """([index, text]) => jupyterapp.shell.currentWidget.content.model.cells
    .get(index).sharedModel.setSource(text)"""


@pytest.fixture
def run_lesson(notebook_of):
    def run_lesson(number, **options):
        notebook = notebook_of(*course.with_answers(number), **options)
        printed = notebook.run_all()
        assert "graphlens:" not in printed["stderr"]
        return notebook, printed["stdout"]

    return run_lesson


def assert_reads(panel, *phrases):
    for phrase in phrases:
        expect(panel).to_contain_text(phrase)


def test_inside_an_lstm(run_lesson):
    """In an ordinary kernel, where the extension loads before TensorFlow does."""
    notebook, printed = run_lesson(1, kernel="python3")
    assert "Same as Keras: True" in printed and "o = self.recurrent_activation" in printed

    picture = notebook.picture("%graphlens model").click("While")
    assert GATES | {"Split", "c = AddV2", "h = Mul", "next c ?×128"} <= set(picture.words())
    assert picture.find(r"embedding\[time\]")
    assert_reads(picture.click("f = Sigmoid").inspector, "[?, 128]", "f = self.recurrent_activ")
    assert_reads(picture.sites, "model.predict", "2 traces")

    gru = notebook.picture("show(gru)").click("While")
    assert {"z = Sigmoid", "r = Sigmoid", "kernel 64×384"} <= set(gru.words())
    assert len(gru.shapes("back edge")) == 1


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


def test_why_did_it_trace_again(run_lesson):
    notebook, printed = run_lesson(2)
    after = dict(re.findall(r"Traces of (\w+): (\d+)", printed))
    assert after == dict.fromkeys(("average", "shrink", "step", "soften"), "1")

    assert_reads(notebook.picture("def average").sites, "8 traces → 1", "input_signature")
    picture = notebook.picture("def shrink")
    assert_reads(picture.sites, "20 traces → 1")
    picture.sites.get_by_role("button", name="shrink").click()
    picture.sites.get_by_role("button", name="Compare").first.click()
    assert_reads(picture.root.get_by_role("region", name="Comparison"), "only the constant differs")

    picture = notebook.picture("class Cell")
    assert_reads(picture.sites, "299 × argument cell", "300 traces → 1")
    assert picture.find("cell.kernel")
    assert_reads(notebook.picture("def soften").sites, "6 traces → 1")

    notebook.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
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


def test_loops_that_stay_loops(run_lesson):
    notebook, printed = run_lesson(3)
    for line in ("8 works", "4 fails", "Same results: True", "338.64. After 50: 1146.74"):
        assert line in printed

    picture = notebook.picture("in range(30)")
    assert_reads(picture.sites, "Unrolled loop", "30 copies")
    assert picture.click("× 30").find("AddV2")
    expect(picture.root.get_by_role("slider")).to_be_visible()
    assert notebook.picture("tf.range(30)").click("While").find("next guess")

    picture = notebook.picture("def with_variable")
    assert_reads(picture.sites, "1 failed", "State sized for one batch")
    assert notebook.picture("def with_unstack").find("× 40")
    picture = notebook.picture("def with_loop_variable").click("While")
    assert picture.find(r"^state \?×3")
    assert_reads(picture.sites, "1 trace")

    picture = notebook.picture("def prepare").click("If peak > 1")
    assert {"then", "else", "Mean", "x = Sub"} <= set(picture.words())
    picture.sites.get_by_role("button", name="centre=False").click()
    expect(picture.entries("Mean")).to_have_count(0)
    assert picture.ready().find("If peak > 1")

    assert_reads(notebook.picture("def balances").sites, "tf.TensorArray")
    picture = notebook.picture("%graphlens balances").click("While")
    assert {"accumulator", "next money float32"} <= set(picture.words())


def test_watch_and_change_a_loop(run_lesson):
    notebook, printed = run_lesson(4)
    percent = {name: int(number) for name, number in re.findall(r"(.+): +(\d+)%", printed)}
    assert min(percent["Accuracy"], percent["4-bit gates"]) >= 98
    assert percent["1-bit gates"] < percent["Accuracy"]
    assert percent["Memory kept at a dot"] > 70 and percent["Memory kept at a letter"] < 50
    assert percent["Good chip"] >= 98 and percent["Bad chip"] < 70
    assert "They part in step 3" in printed
    assert max(percent["Keeps nothing"], percent["Drops nothing"]) < 70

    picture = notebook.picture("%graphlens model").click("While").click("f = Sigmoid")
    picture.press_button("Show values")
    chart = picture.inspector.get_by_role("img", name="Chart of the values at each step")
    expect(chart.locator(".heatmaplayer image")).to_be_visible()
    kept = np.array(chart.evaluate("plot => plot.data.find(each => each.type == 'heatmap').z"))
    assert kept.shape == (8, 30)
    assert np.flatnonzero((kept < 0.2).sum(axis=0) > 1).tolist() == [3, 12, 21]

    picture = notebook.picture("graphlens.diff")
    assert picture.words().count("+ Round") == 3
    assert_reads(picture.root.get_by_role("region", name="Comparison"), "15 ops added")
    assert_reads(notebook.picture("compare_values").inspector, "clip_by_value")


def test_models_on_disk(run_lesson):
    notebook, printed = run_lesson(5)
    for line in ("1313.79", "Same as Keras: True", "Refused: weights['net/bias']", "1 is f = "):
        assert line in printed

    picture = notebook.picture("simple_save").click("While").click("While.*< 12")
    outer, inner = picture.shapes("open loop")
    assert {"Mul", "growth"} <= set(picture.words(inner))
    assert "AddV2" in set(picture.words(outer)) - set(picture.words(inner))
    assert_reads(picture.root.get_by_role("region", name="File"), "serving_default", "→ money")
    picture.root.get_by_label("All ops").check()
    expect(picture.entries("NextIteration").first).to_be_attached()
    assert {"Enter", "Merge", "Switch"} <= set(picture.ready().words())

    words = notebook.picture("model.export").click("While").words()
    assert words.count("Sigmoid") == 3 and {"state ?×16", "state (2) ?×16"} <= set(words)

    picture = notebook.picture("TFLiteConverter")
    assert len(picture.find("ASSIGN_VARIABLE")) == len(picture.find("^net.*float32")) == 2
    picture.chooser.select_option(label="predict(x: float32[?, 3])")
    expect(picture.entries("BATCH_MATMUL")).to_be_visible()
