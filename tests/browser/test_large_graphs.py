import keras
import tensorflow as tf
from playwright.sync_api import expect

import graphlens
from tests import stories

LARGE_BODY = """
import graphlens, tensorflow as tf
graph = tf.compat.v1.GraphDef(node=[{"name": name, "op": name} for name in ("large", "small")])
for name, count in (("large", 6000), ("small", 3)):
    nodes = [{"name": f"n{n}", "op": f"{name}{n}", "input": [f"n{n - 1}"]} for n in range(count)]
    graph.library.function.add(signature={"name": name}, node_def=nodes)
graphlens.show(graph)
"""
# Holds back what is sent to the layout's worker, so that a layout lasts until it is cancelled.
STALL_THE_LAYOUT = """() => {
  const post = Worker.prototype.postMessage;
  Worker.prototype.postMessage = () => { Worker.prototype.postMessage = post; };
}"""
BUSY = """
import pathlib, time
while not pathlib.Path("released").exists():
    time.sleep(0.05)
"""


def test_a_run_opens_to_one_step_and_the_control_picks_another(exported):
    picture = exported(graphlens.show(stories.unrolled_rnn(600)))
    step = picture.root.get_by_label("Number of the step")
    expect(step).to_be_hidden()
    picture.click(r"× 600, unrolled at stories.py line \d+").click("Tanh")
    assert picture.find("next state") and picture.shapes("back edge")
    first = picture.entries(selected=True).get_attribute("data-path")
    step.fill("249")
    expect(picture.ready().entries(selected=True)).not_to_have_attribute("data-path", first)
    ops = graphlens.trace(stories.unrolled_rnn(600)).find(type="Tanh")
    shown = picture.entries(selected=True).get_attribute("data-path")
    assert shown.endswith("_249/Tanh") and ops[249].path.endswith("_249/Tanh")
    assert len(picture.find("Tanh")) == 1


def test_a_graph_def_that_is_one_scope_opens_at_its_layers(exported):
    layers = [keras.layers.Dense(2, name=f"layer_{number}") for number in range(40)]
    model = keras.Sequential([keras.Input((2,)), *layers])
    concrete = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([None, 2]))
    picture = exported(graphlens.show(concrete.graph.as_graph_def()))
    assert picture.find("layer × 40")


def test_search_reaches_a_folded_op_in_any_step(exported):
    picture = exported(graphlens.show(stories.unrolled_rnn(600)))
    picture.root.get_by_role("searchbox").fill("concat_431/axis")
    expect(picture.root.get_by_role("option", name="Const")).to_have_count(1)
    picture.page.keyboard.press("Enter")
    expect(picture.entries(selected=True)).to_have_attribute("data-path", "concat_431/axis")
    expect(picture.root.get_by_label("Number of the step")).to_have_value("431")
    assert picture.ready().find("Const 1")


def test_a_large_body_comes_when_it_is_opened_and_the_wait_can_be_cancelled(notebook_of, lab):
    notebook = notebook_of(LARGE_BODY, BUSY)
    notebook.run(0)
    notebook.start(1)
    picture = notebook.picture(0)
    # The small body came with the graph, so the busy kernel does not hold it up.
    if picture.entries("small call", expanded=False).count():
        picture.entries("small call").click()
    expect(picture.ready().entries("small2")).to_be_visible()
    picture.entries("large call").click()
    expect(picture.root).to_contain_text("Waiting for the kernel")
    picture.press_button("Cancel")
    expect(picture.entries("large call")).to_have_attribute("aria-expanded", "false")
    (lab.folder / "work/released").touch()
    picture.entries("large call").click()
    expect(picture.entries("of 6,001").first).to_be_visible()
    picture.root.get_by_role("searchbox").fill("large4321")
    picture.root.get_by_role("option", name="large4321").click()
    expect(picture.entries(selected=True)).to_have_attribute("data-path", "large > body > n4321")
    assert picture.ready().find("large4321")


def test_a_slow_layout_can_be_cancelled_and_the_picture_stays_usable(exported):
    picture = exported(graphlens.show(stories.nested_control_flow()))
    picture.root.evaluate(STALL_THE_LAYOUT)
    picture.entries("While").click()
    expect(picture.root).to_contain_text("Laying out")
    picture.press_button("Cancel")
    expect(picture.entries("While")).to_have_attribute("aria-expanded", "false")
    picture.entries("n", level=1).first.click()
    expect(picture.ready().inspector).to_contain_text("Placeholder")
    assert picture.click("While").find("If i % 2")


def test_all_ops_of_a_medium_graph_are_sent_after_its_first_picture(notebook_of, lab):
    show = "import graphlens, tests.stories\ngraphlens.show(tests.stories.unrolled_rnn(150))"
    notebook = notebook_of(show, BUSY.replace("released", "let go"))
    notebook.run(0)
    notebook.start(1)
    picture = notebook.picture(0)
    picture.root.get_by_role("searchbox").fill("concat_131/axis")
    expect(picture.root.get_by_role("option", name="Const")).to_have_count(1)
    (lab.folder / "work/let go").touch()


def test_the_viewer_starts_when_the_extension_loads_and_again_after_a_reload(notebook_of, page):
    notebook = notebook_of("%load_ext graphlens", "%graphlens lambda: 1")
    notebook.run(0)
    notebook.wait_for(lambda: len(page.workers) == 1)
    expect(notebook.cell(0).locator(".jp-OutputArea-child")).to_have_count(0)
    page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
    page.reload()
    notebook.wait_until_idle()
    notebook.run(1)
    assert notebook.picture(1).find("output")
