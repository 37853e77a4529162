"""Lesson 1 where Keras sees a GPU, in one notebook."""

import numpy as np
from playwright.sync_api import expect

from tests import course

GATES = {"i = Sigmoid", "f = Sigmoid", "o = Sigmoid"}
NOTE = "loop form of one cuDNN op"
RECORDED = """%%graphlens
import tensorflow as tf
step = tf.function(lambda tokens: model(tokens))
step.get_concrete_function(tokens);"""


def test_one_click_shows_the_gates_of_a_model_a_file_and_a_recorded_trace(notebook_of):
    first, build = [cell.source for cell in course.lesson(1).cells if cell.cell_type == "code"][:2]
    # A cuDNN op cannot run here.
    build = build.replace("model.predict(tokens, verbose=0)", "model.save('lstm.keras')")
    cells = ["%graphlens model", "%graphlens model, tokens", '%graphlens "lstm.keras", tokens']
    notebook = notebook_of(f"import tests.pretend_gpu\n{first}", build, *cells, RECORDED)
    assert "graphlens:" not in notebook.run_all()["stderr"]

    picture = notebook.picture(2)
    assert NOTE in picture.words()
    assert set(picture.click("While").words()) >= GATES
    expect(picture.inspector).to_contain_text("This is its loop form")

    gates = []
    for cell in (3, 4):
        picture = notebook.picture(cell).click("While").click("f = Sigmoid")
        picture.press_button("Show values")
        chart = picture.inspector.get_by_role("img", name="Chart of the values at each step")
        expect(chart.locator(".heatmaplayer image")).to_be_visible()
        gates.append(chart.evaluate("plot => plot.data.find(each => each.type == 'heatmap').z"))
    assert np.shape(gates) == (2, 128, 9) and gates[0] == gates[1]

    picture = notebook.picture(5)
    assert picture.find(r"one cuDNN op; for its loop: graphlens\.show\(model\)")
    entry = picture.chooser.get_by_role("option", name="Loop form of")
    picture.chooser.select_option(entry.get_attribute("value"))
    expect(picture.entries("While")).to_be_attached()
    assert set(picture.ready().click("While").words()) >= GATES
