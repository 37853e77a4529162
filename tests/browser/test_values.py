"""Values in the explorer, in one notebook: starting a kernel takes longer than all the checks."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from tests import course

SET_UP = """import numpy as np
import tensorflow as tf
import graphlens
from tests.stories import *"""
LSTM = """model = text_lstm()
model.set_weights([np.random.normal(0, 0.15, each.shape) for each in model.get_weights()])
inputs = np.random.randint(0, 1000, (3, 12))
graphlens.show(model, inputs)"""
TAPPED = """import json
graph = graphlens.trace(model, inputs)
gates = graphlens.tap(graph, graph.find(type="Sigmoid"), inputs)
print(json.dumps([each.tolist() for each in gates.values()]))"""
PLANTED = """runs = []

def decay(x):
    tf.numpy_function(lambda: runs.append(1), [], [])
    for i in tf.range(10):
        if i % 3 == 0:
            x = x - 0.25
        else:
            x = x - 1.0
        root = tf.sqrt(x)
        x = root * root
    return x

planted = graphlens.show(decay, tf.constant([[9.0, 8.0, 20.0], [30.0, 5.0, 12.0]]))
planted"""
ENDLESS = """def endless(x):
    while x < 2:
        x = tf.cos(x)
    return x

graphlens.show(endless, tf.constant(0.0))"""
CELLS = [SET_UP, LSTM, TAPPED, PLANTED, "print(len(runs))", "graphlens.show(model)", ""]
CELLS += [ENDLESS, "model.set_weights([each * 2 for each in model.get_weights()])"]
CELLS += ["print(planted.save('planted.html').resolve())"]


@pytest.fixture(scope="module")
def notebook(browser, lab):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(60_000)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    notebook = lab.open(page, CELLS)
    notebook.run(0)
    faults.clear()
    yield notebook
    notebook.shut_down()
    page.close()
    assert faults == []


def trace_in(chart, name):
    find = "(plot, name) => plot.data.find((trace) => trace.name === name)"
    return chart.evaluate(find, name)


def test_a_selected_gate_shows_its_heat_map_and_its_lines_of_python(notebook):
    _, forget, output = np.array(json.loads(notebook.run(1, 2)))
    picture = notebook.picture(1)
    picture.click("While").click("f = Sigmoid")
    values = picture.inspector.get_by_role("group", name="Values")
    chart, profile = (values.get_by_label(f"values at {each} step") for each in ("each", "this"))

    values.get_by_role("button", name="Show values").click()

    expect(chart.locator(".hm image")).to_be_in_viewport(ratio=0.9)
    expect(values).to_contain_text("Ran 12 times, shape 3×128.")
    np.testing.assert_allclose(trace_in(chart, "values")["z"], forget[:, 0].T, rtol=1e-4)
    np.testing.assert_allclose(trace_in(chart, "mean")["y"], forget.mean((1, 2)), rtol=1e-4)
    assert "↻ While time < 12 · ran 12 times" in picture.ready().words()

    values.get_by_role("slider", name="Step").fill("5")
    expect(values).to_contain_text(f"step 5: {forget[5].min():.3g} to {forget[5].max():.3g}")
    values.get_by_label("Example").fill("2")
    values.get_by_label("Example").press("Enter")
    expect(chart).to_contain_text("example 2")
    np.testing.assert_allclose(trace_in(profile, "step")["y"], forget[5, 2], rtol=1e-4)

    picture.ready().click("o = Sigmoid")
    expect(values).to_contain_text(f"step 5: {output[5].min():.3g} to {output[5].max():.3g}")
    np.testing.assert_allclose(trace_in(chart, "values")["z"], output[:, 2].T, rtol=1e-4)

    lines = []
    for verb in ("set-up", "find", "tap", "edit"):
        copy = picture.ready().inspector.get_by_role("button", name=f"Copy the {verb} line")
        copy.click()
        expect(copy).to_have_text("Copied")
        lines.append(notebook.page.evaluate("navigator.clipboard.readText()"))
    pasted = "{}\nprint({}[0].source.text, *map(len, {}.values()), {}(inputs).shape)".format(*lines)
    cell = "jupyterapp.shell.currentWidget.content.model.cells.get(6)"
    notebook.page.evaluate(f"text => {cell}.sharedModel.setSource(text)", pasted)
    assert notebook.run(6) == "o = self.recurrent_activation(z3) 12 (3, 10)\n"


def test_one_action_finds_a_nan_planted_at_step_7_and_nothing_runs_before(notebook):
    assert notebook.run(3, 4) == "0\n"
    picture = notebook.picture(3)

    picture.inspector.get_by_role("button", name="Find NaN or Inf").click()

    for words in ("First NaN: root = Sqrt, at step 7", "line 10 root = tf.sqrt(x)"):
        expect(picture.inspector).to_contain_text(words)
    values = picture.inspector.get_by_role("group", name="Values")
    expect(values.get_by_role("slider", name="Step")).to_have_value("7")
    expect(values).to_contain_text("1 NaN")
    marks = trace_in(values.get_by_label("values at each step"), "non-finite")["z"]
    assert marks == [[None] * 10, [None] * 7 + [1] * 3, [None] * 10]
    words = " ".join(picture.ready().words())
    assert "ran 10 times" in words and "then 4×, else 6×" in words

    title = values.locator(".annotation-text").first
    light = title.evaluate("text => text.style.fill")
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(title).not_to_have_css("fill", light)
    notebook.command("apputils:change-theme", theme="JupyterLab Light")
    expect(title).to_have_css("fill", light)


def test_a_carried_value_shows_its_gradient_and_says_when_the_weights_have_changed(notebook):
    notebook.run(1)
    picture = notebook.picture(1).click("While").click("^c ")
    values = picture.inspector.get_by_role("group", name="Values")
    chart = values.get_by_label("values at each step")

    values.get_by_role("button", name="Show gradient").click()

    expect(values).to_contain_text("The gradient of the sum of the output. Ran 12 times")
    expect(chart).to_contain_text("log scale")
    sizes = trace_in(chart, "mean")["y"]
    assert len(sizes) == 12 and sizes[0] < sizes[-1]

    notebook.run(8)
    notebook.picture(1)
    expect(values).to_contain_text("The weights have changed")
    values.get_by_role("button", name="Run again").click()
    expect(values).to_contain_text("Ran 12 times")
    expect(values).not_to_contain_text("have changed")
    assert trace_in(chart, "mean")["y"] != sizes


def test_a_run_that_never_ends_can_be_stopped_or_interrupted(notebook):
    notebook.run(7)
    inspector = notebook.picture(7).inspector
    stop = inspector.get_by_role("button", name="Stop")

    inspector.get_by_role("button", name="Count steps").click()
    stop.click()
    expect(inspector).to_contain_text("The run was stopped.")

    inspector.get_by_role("button", name="Find NaN or Inf").click()
    expect(stop).to_be_visible()

    def is_interrupted():
        # The kernel ignores an interrupt that comes between two messages.
        notebook.command("notebook:interrupt-kernel")
        return "The run was interrupted." in inspector.inner_text()

    notebook.wait_for(is_interrupted)


def test_without_example_inputs_nothing_can_be_run(notebook):
    notebook.run(1, 5)
    picture = notebook.picture(5).click("While").click("f = Sigmoid")

    expect(picture.inspector).to_contain_text("graphlens.edit(graph, after=")
    expect(picture.inspector).to_contain_text("pass example inputs")
    expect(picture.inspector.get_by_role("button", name="values")).to_have_count(0)
    expect(picture.inspector.get_by_role("button", name="NaN")).to_have_count(0)


def test_what_was_measured_survives_a_reload_and_goes_into_a_saved_page(lab, notebook, exported):
    notebook.run(3)
    picture = notebook.picture(3)
    picture.root.get_by_label("Colour by").select_option("gradient")
    expect(picture.root.get_by_label("Legend")).to_contain_text("Gradient size")
    picture.root.get_by_label("Colour by").select_option("time")
    expect(picture.root.get_by_label("Legend")).to_contain_text("Op time")
    picture.ready().inspector.get_by_role("button", name="Find NaN or Inf").click()
    expect(picture.inspector).to_contain_text("step 7: ")
    picture.inspector.get_by_role("slider", name="Step").fill("8")
    words = picture.ready().words()
    assert any(re.search(r"ran 10 times · [\d.]+ .s \(.*%\)", each) for each in words)

    def check(again):
        for text in ("First NaN: root = Sqrt, at step 7", "step 8: "):
            expect(again.inspector).to_contain_text(text)
        expect(again.inspector.locator(".hm image").first).to_be_visible()
        assert set(words) <= set(again.ready().words())

    notebook.page.mouse.move(0, 0)
    path = Path(notebook.run(9).strip())
    check(lab.reopen(notebook.page, notebook.save()).picture(3))
    saved = exported(SimpleNamespace(save=lambda _: path))
    check(saved)
    saved.click("While").inspector.get_by_role("button", name="root = Sqrt").click()
    expect(saved.inspector).to_contain_text("step 8: ")
    saved.root.get_by_label("Colour by").select_option("gradient")
    expect(saved.entries("While")).to_contain_text("NaN or Inf")


def test_each_result_says_that_the_weights_have_changed_after_a_reload_too(lab, notebook):
    notebook.run(1)
    picture = notebook.picture(1)
    picture.root.get_by_label("Colour by").select_option("gradient")
    expect(picture.root.get_by_label("Legend")).to_contain_text("Gradient size")
    picture.ready().inspector.get_by_role("button", name="Find NaN or Inf").click()
    expect(picture.inspector).to_contain_text("No op gives a NaN")
    picture.ready().click("While").press_button("Show values")
    expect(picture.inspector).to_contain_text("Ran once")
    expect(picture.root).not_to_contain_text("have changed")
    notebook.page.mouse.move(0, 0)

    notebook.run(8)
    again = lab.reopen(notebook.page, notebook.save()).picture(1)

    expect(again.root.get_by_text("The weights have changed")).to_have_count(3)


def test_the_lesson_on_why_an_lstm_remembers(notebook_of):
    notebook = notebook_of(*course.with_answers(6))
    printed = notebook.run_all()
    assert "graphlens:" not in printed["stderr"]
    kept = {
        k: float(v) for k, v in re.findall(r"(.+), first step over last: (.+)", printed["stdout"])
    }
    scores = {k: int(v) for k, v in re.findall(r"(\w+) scores (\d+)%", printed["stdout"])}
    assert max(kept["SimpleRNN"], kept["Bias 0"]) < 1e-4 and min(kept["LSTM"], kept["Bias 5"]) > 0.1
    assert scores["SimpleRNN"] < 50 and scores["LSTM"] > 95
    assert "400 weights" in printed["stdout"] and "1,600 weights" in printed["stdout"]
    notebook.scroll_to(index := notebook.index_of("vnd.plotly"))
    expect(notebook.cell(index).locator(".legendtext")).to_have_text(["SimpleRNN", "LSTM"])

    for cell, op, vanishes in (("simple", "Tanh", True), ("lstm", "c = AddV2", False)):
        picture = notebook.picture(f"%graphlens {cell}").click("While").click(op)
        picture.press_button("Show gradient")
        chart = picture.inspector.get_by_label("values at each step")
        expect(chart).to_contain_text("log scale")
        sizes = trace_in(chart, "mean")["y"]
        assert len(sizes) == 80 and (sizes[0] < sizes[-1] / 1000) == vanishes
