from playwright.sync_api import expect

SET_UP = """%load_ext graphlens
import numpy as np
import tensorflow as tf
import graphlens
from tests.stories import *"""
MAIN_JOB = """model = text_lstm()
for n in (5, 9):
    model.predict(np.ones((2, n), "int32"))"""
BUSY = """import os, time
open("busy", "w").close()
while os.path.exists("busy"):
    time.sleep(0.1)"""
GATES = {"i = Sigmoid", "f = Sigmoid", "o = Sigmoid"}


def test_one_click_opens_the_lstm_while_the_kernel_is_busy(notebook_of, lab):
    notebook = notebook_of(SET_UP, MAIN_JOB, "%graphlens model", BUSY)
    notebook.start(0, 1, 2, 3)
    busy = lab.folder / "work/busy"
    expect(notebook.cell(2).locator(".graphlens")).to_be_attached(timeout=180_000)
    notebook.wait_for(busy.exists)
    picture = notebook.picture(2)
    assert {"embedding", "lstm", "dense"} <= {
        w.removesuffix("_1") for w in picture.words(picture.screen)
    }
    assert not GATES & set(picture.words())

    picture.click("While")
    (loop,) = picture.shapes("open loop")
    inside = picture.words(loop)
    assert picture.screen.holds(loop)
    assert GATES | {"h ?×128", "c ?×128", "kernel 64×512", "↻ While time < steps"} <= set(inside)
    assert [sum(name in word for word in inside) for name in ("MatMul", "Tanh")] == [2, 2]
    entering = [edge for edge in picture.shapes("data edge") if abs(edge.bottom - loop.top) < 2]
    assert len(entering) == 3
    assert len(picture.shapes("back edge")) == 2

    picture.click("f = Sigmoid")
    for words in (
        "Sigmoid",
        "float32[?, 128]",
        "Attributes",
        "split:1",
        "f = self.recurrent_activ",
    ):
        expect(picture.inspector).to_contain_text(words)

    for words in ("Cell [2] line 3", "model.predict(", "2 traces", "6 helper traces"):
        expect(picture.sites).to_contain_text(words)
    picture.sites.get_by_role("button", name="int32[2, 5]").click()
    expect(picture.entries("int32[2, 5]")).to_be_visible()
    assert notebook.cell(3).locator(".jp-InputPrompt").inner_text() == "[*]:"
    busy.unlink()


def test_other_recurrent_models_open_the_same_way(notebook_of):
    models = {
        "tf_keras_lstm": GATES,
        "gru": {"z = Sigmoid", "r = Sigmoid"},
        "bidirectional_lstm": GATES,
        "train_step": GATES,
        "v1_graph": {"Tanh", "next state ?×4"},
    }
    notebook = notebook_of(
        SET_UP, *(f"%graphlens {name}()" for name in models), BUSY.replace('"busy"', '"others"')
    )
    notebook.run(*range(len(models) + 1))
    notebook.start(len(models) + 1)
    for index, expected in enumerate(models.values(), 1):
        picture = notebook.picture(index).click("While")
        (loop,) = picture.shapes("open loop")
        assert picture.screen.holds(loop)
        assert expected <= set(picture.words(loop))


def test_three_levels_of_control_flow_are_visible_at_once(notebook_of):
    notebook = notebook_of(SET_UP, "%graphlens nested_control_flow()")
    notebook.run(0, 1)
    picture = notebook.picture(1).click("While i < n").click("If i % 2").click("While j <")
    outer, inner = picture.shapes("open loop")
    (choice,) = picture.shapes("open choice")
    assert picture.screen.holds(outer) and outer.holds(choice) and choice.holds(inner)
    assert "total = AddV2" in picture.words(inner)
    (then,), (otherwise,) = picture.find("^then$"), picture.find("^else$")
    assert then.right < otherwise.left


def test_explorers_talk_to_python_follow_later_cells_and_survive_a_reload(notebook_of, page):
    notebook = notebook_of(
        SET_UP + "\nnested = nested_control_flow()",
        "first = graphlens.show(nested)\nfirst",
        "second = graphlens.show(gru())\nsecond",
        "import time\nfor _ in range(600):\n    time.sleep(0.1 * (not first.selected))\n"
        "print(first.selected.path)",
        "first.selected = graphlens.trace(nested).find(type='Sub', in_loop=True)[0]",
        "triple = tf.function(lambda x: 3 * x)\nfor n in range(60): triple(tf.ones(n))",
        "first.close()",
    )
    notebook.run(0, 1, 2)
    first = notebook.picture(1)
    expect(first.sites).to_contain_text("No traces yet")
    first.click("While")
    assert notebook.run(3) == "while\n"
    notebook.run(4)
    first = notebook.picture(1)
    expect(first.inspector).to_contain_text("total -= 1")
    assert first.ready().find("total = Sub")

    notebook.run(5)
    second = notebook.picture(2)
    second.sites.get_by_role("button", name="60 traces").click()
    # This graph is too far from either end to have been sent ahead.
    second.sites.get_by_role("button", name="float32[30]").click()
    expect(second.entries("x float32[30]")).to_be_visible()

    page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
    page.reload()
    notebook.wait_until_idle()
    assert notebook.picture(1).find("total = Sub")
    assert notebook.picture(2).find(r"x float32\[30\]")

    # Explorers and their kept pictures share the worker that has started.
    notebook.wait_for(lambda: len(page.workers) == 1)
    notebook.run(6)
    expect(notebook.cell(1).locator(".graphlens")).to_have_count(0)

    # The explorer that carried the viewer is gone, so the other must ask for it.
    page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
    page.reload()
    notebook.wait_until_idle()
    assert notebook.picture(2).find(r"x float32\[30\]")


def test_the_explorer_shares_the_wheel_the_keys_and_the_theme_with_the_notebook(notebook_of):
    notebook = notebook_of(SET_UP, "%graphlens nested_control_flow()", "\n" * 60)
    page = notebook.page
    notebook.run(0, 1)
    picture = notebook.picture(1)
    before, top = picture.x_range, picture.screen.top
    page.mouse.move(*picture.screen.centre)
    page.mouse.wheel(0, 60)
    page.wait_for_function(
        "top => document.querySelector('.graphlens-surface').getBoundingClientRect().y < top",
        arg=top,
    )
    assert picture.ready().x_range == before

    picture.click("^n int32")
    for key in ("d", "d", "a", "x", "ArrowLeft", "/"):
        page.keyboard.press(key)
    assert picture.ready().x_range != before
    expect(picture.root.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("floormod\n")
    expect(picture.inspector).to_contain_text("if i % 2 == 0:")
    picture.entries("FloorMod").click()
    page.keyboard.press("ArrowDown")
    expect(picture.entries(selected=True)).to_contain_text("Equal")
    assert page.evaluate("jupyterapp.shell.currentWidget.content.widgets.length") == 3

    picture.surface.click(position={"x": 3, "y": 3})
    with page.expect_response(lambda each: each.request.method == "PUT" and ".ipynb" in each.url):
        page.keyboard.press("Control+s")
    page.keyboard.press("Shift+Enter")
    expect(notebook.cell(1).locator(".jp-InputPrompt")).to_have_text("[3]:")
    picture = notebook.picture(1)

    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(picture.root).to_have_attribute("data-theme", "dark")
    notebook.command("apputils:change-theme", theme="JupyterLab Light")
    expect(picture.root).to_have_attribute("data-theme", "light")


def test_a_busy_kernel_changes_neither_the_title_nor_the_picture_nor_a_selection(notebook_of, lab):
    notebook = notebook_of(
        SET_UP + "\ntriple = tf.function(lambda x: 3 * x)\nfor n in range(60): triple(tf.ones(n))",
        "graphlens.show(triple)",
        BUSY.replace('"busy"', '"tracing"') + "\ntriple(tf.ones(99))",
    )
    notebook.run(0, 1)
    notebook.start(2)
    notebook.wait_for((lab.folder / "work/tracing").exists)
    picture = notebook.picture(1)
    title = picture.chooser.input_value()
    picture.chooser.select_option(label="lambda(x: float32[20]) · trace 21 of 60")
    expect(picture.root).to_contain_text("Waiting for the kernel")
    assert picture.chooser.input_value() == title
    assert picture.press_button("Cancel").find(r"x float32\[59\]")

    picture.sites.locator("code").first.evaluate("code => getSelection().selectAllChildren(code)")
    (lab.folder / "work/tracing").unlink()
    notebook.wait_until_idle()
    expect(picture.chooser.locator("option").nth(60)).to_be_attached()
    assert "triple(" in picture.page.evaluate("getSelection().toString()")
    assert picture.chooser.input_value() == title


def test_causes_fixes_and_comparisons_show_beside_the_graph(notebook_of):
    notebook = notebook_of(
        SET_UP + "\n@tf.function\ndef scale(x, by):\n    return x * by",
        "%graphlens",
        "for by in range(2, 8):\n    scale(tf.ones(3), by)",
        "graphlens.diff(text_lstm(), gru())",
    )
    notebook.run(0, 1, 2, 3)
    picture = notebook.picture(1)
    for words in ("5 × by: 6 -> 7", "tf.constant(by, tf.float32))", "6 traces → 1"):
        expect(picture.sites).to_contain_text(words)
    picture.press_button("6 traces")
    picture.sites.get_by_role("button", name="Compare").first.click()
    bar = picture.root.get_by_role("region", name="Comparison")
    expect(bar).to_contain_text("Same graph, only the constant differs: 2 -> 3.")
    assert bar.locator("mark").all_inner_texts() == ["2", "3"]
    assert picture.ready().find("~ Mul")
    expect(notebook.picture(3).root.get_by_role("region", name="Comparison")).to_contain_text(
        "ops added"
    )
