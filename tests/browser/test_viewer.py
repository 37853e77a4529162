"""The viewer in an exported page, which is the same one as in a notebook."""

import contextlib
from xml.etree import ElementTree

import pytest
import tensorflow as tf
from playwright.sync_api import expect

import graphlens
from tests import stories
from tests.browser.lab import REPOSITORY


@pytest.fixture(scope="module")
def lstm():
    return graphlens.show(stories.text_lstm())


def test_search_reaches_into_closed_bodies_and_opens_the_way(exported, lstm):
    picture = exported(lstm)
    picture.root.get_by_role("searchbox").fill("sigmoid")
    hits = picture.root.get_by_role("listbox").get_by_role("option")
    expect(hits).to_have_count(6)
    assert ["(dead)" in text for text in hits.all_inner_texts()] == [False] * 3 + [True] * 3
    hits.nth(1).click()
    (gate,) = picture.ready().find("f = Sigmoid")
    assert picture.shapes("selected")[0].holds(gate)
    assert len(picture.shapes("neighbour")) == 2


def test_one_switch_shows_every_op(exported):
    graph = graphlens.trace(stories.nested_control_flow())
    picture = exported(graphlens.show(graph))
    picture.root.get_by_label("All ops").check()
    while picture.ready().entries(expanded=False).count():
        picture.entries(expanded=False).first.click()
    paths = picture.entries().evaluate_all("rows => rows.map(row => row.dataset.path)")
    assert {op.path for op in graph.find(dead=True)} <= set(paths)
    assert len(paths) == len(set(paths))


def test_a_selected_constant_switches_all_ops_on(exported):
    explorer = graphlens.show(stories.nested_control_flow())
    explorer.selected = "while > body > mod/y"
    picture = exported(explorer)
    expect(picture.root.get_by_label("All ops")).to_be_checked()
    assert picture.find("Const 2")


def test_the_outline_mirrors_the_picture_and_works_by_keyboard(exported, page):
    picture = exported(graphlens.show(stories.nested_control_flow()))
    picture.entries().first.focus()

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
            picture.ready()

    press("ArrowDown", "ArrowRight")
    expect(picture.entries("While i < n")).to_have_attribute("aria-expanded", "true")
    assert len(picture.shapes("open loop")) == 1
    press("ArrowRight", "ArrowLeft", "ArrowLeft")
    assert picture.shapes("open loop") == [] and picture.entries().count() == 3


def test_a_box_takes_the_whole_view_and_breadcrumbs_lead_back(exported, lstm):
    picture = exported(lstm).click("While").press_button("Whole view")
    assert not [word for word in picture.words() if "Fill" in word]
    expect(picture.root.get_by_label("Breadcrumbs")).to_contain_text("While")
    picture.press_button("Whole graph")
    assert picture.find("Fill")


def test_a_click_on_its_title_closes_a_box_and_a_small_one_opens_without_moving(exported, lstm):
    picture = exported(lstm)
    first_words = sorted(picture.words())
    assert sorted(picture.click("While").click("While").words()) == first_words
    before = picture.x_range
    picture.click("^dense")
    assert before[1] - before[0] == pytest.approx(picture.x_range[1] - picture.x_range[0])


def test_calls_that_only_wrap_another_are_one_box(exported):
    @tf.function
    def inner(x):
        return tf.sin(x)

    @tf.function
    def outer(x):
        return inner(x)

    explorer = graphlens.show(lambda x: outer(x) + 1, tf.ones(2))
    explorer.selected = "PartitionedCall > body > PartitionedCall > body > Sin"
    picture = exported(explorer)
    (call,) = picture.shapes("open call")
    assert {"outer › inner call", "Sin"} <= set(picture.words(call))
    expect(picture.root.get_by_label("All ops")).not_to_be_checked()


def test_a_wide_box_that_opens_off_screen_is_brought_into_view(exported):
    def fan(x):
        # No two steps have the same shape, so none are folded.
        for size in range(40):
            x = tf.sin(tf.tile(x[:1], [size + 2]))
        with tf.name_scope("wide"):
            return [tf.cos(tf.tile(x, [n + 1])) for n in range(120)]

    picture = exported(graphlens.show(fan, tf.ones(2)))
    picture.entries("wide").click()
    assert [op for op in picture.ready().shapes("op") if picture.screen.holds(op)]


def test_pan_zoom_fit_and_hover(exported, lstm, page):
    picture = exported(lstm)
    fitted, (loop,) = picture.x_range, picture.find("While")
    page.mouse.move(*loop.centre)
    expect(picture.root.get_by_role("tooltip")).to_contain_text("Click to open")
    page.mouse.down()
    page.mouse.move(loop.centre[0] + 80, loop.centre[1] + 30, steps=4)
    page.mouse.up()
    assert picture.ready().find("While")[0].left == pytest.approx(loop.left + 80, abs=1)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_function(
        "document.querySelector('.graphlens-plot').layout.xaxis.range.reduce((a, b) => b - a) < 600"
    )
    assert picture.press_button("Fit").x_range == pytest.approx(fitted)


def test_labels_stay_inside_their_boxes_at_every_zoom(exported, lstm):
    picture = exported(lstm).click("While")
    for button in ["Zoom out"] * 2 + ["Zoom in"] * 6:
        picture.press_button(button)
        boxes = picture.shapes("op") + picture.shapes("input") + picture.shapes("output")
        labels = [
            rect for text, rect in picture.texts() if " = " in text or text.startswith("Tensor")
        ]
        assert labels
        assert all(any(box.holds(label) for box in boxes) for label in labels)


def test_the_toolbar_saves_the_whole_picture_as_svg_and_png(exported, lstm, page):
    picture = exported(lstm).click("While")
    files = {}
    for kind in ("SVG", "PNG"):
        with page.expect_download() as download:
            picture.press_button(f"Save as {kind}")
        assert download.value.suggested_filename.endswith(f".{kind.lower()}")
        files[kind] = download.value.path().read_bytes()
    text = "".join(ElementTree.fromstring(files["SVG"]).itertext())
    assert "f = Sigmoid" in text and "dense" in text
    assert tf.image.decode_png(files["PNG"]).numpy()[..., :3].std() > 5


def test_each_function_and_trace_is_in_the_saved_page(exported):
    module = tf.Module()
    module.sine = tf.function(lambda x: tf.sin(x))
    module.later = tf.function(lambda x: tf.cos(x), input_signature=[tf.TensorSpec([7])])
    module.broken = tf.function(lambda x: x @ x, input_signature=[tf.TensorSpec([7])])
    with graphlens.watch():
        for argument in (tf.ones(2), tf.ones(3), None):
            with contextlib.suppress(ValueError):
                module.sine(argument)
        picture = exported(graphlens.show(module))
    expect(picture.sites).to_contain_text("1 failed")
    expect(picture.sites).to_contain_text("None values not supported")
    assert picture.press_button("float32[2]").find(r"x float32\[2\]")
    picture.chooser.select_option(label="broken · traced when chosen")
    expect(picture.root).to_have_attribute("data-state", "error")
    expect(picture.root).to_contain_text("ValueError: in user code")
    picture.chooser.select_option(label="later · traced when chosen")
    assert picture.ready().find("Cos")


def test_a_function_with_no_ops_and_an_empty_recording_say_so(exported):
    expect(exported(graphlens.show(lambda: None)).root).to_contain_text("builds no ops")
    with graphlens.watch() as recording:
        pass
    expect(exported(graphlens.show(recording)).root).to_contain_text("Nothing has been traced")


def test_a_comparison_opens_the_way_to_changes_inside_a_loop(exported):
    def loop(activation):
        def repeat(x):
            for _ in tf.range(3):
                x = activation(x * 2)
            return x

        return graphlens.trace(repeat, tf.ones(2))

    picture = exported(graphlens.show(graphlens.diff(loop(tf.sin), loop(tf.cos))))
    assert {"+ x = Cos", "− x = Sin"} <= set(picture.words(picture.shapes("open loop")[0]))


def test_a_report_shows_its_findings_with_no_graph(exported):
    picture = exported(graphlens.show(REPOSITORY / "tests/reports/format-1.json"))
    expect(picture.sites.get_by_role("note").first).to_be_visible()
    expect(picture.sites).to_contain_text("input_signature")


def test_layout_falls_back_to_the_main_thread(exported, lstm, page):
    with_worker = exported(lstm).click("While").shapes("op")
    # The same address again would be a reload, which keeps the loop open.
    page.goto("about:blank")
    page.add_init_script("window.Worker = class { constructor() { throw new Error('no'); } }")
    assert exported(lstm).click("While").shapes("op") == with_worker


@pytest.mark.parametrize(
    "text", ["</script><!--", "<img src=x onerror=alert(1)>", "<b>bold<br>", "%{x}&amp;$a$"]
)
def test_names_strings_and_source_lines_stay_text(exported, page, tmp_path, text):
    script = tmp_path / "script.py"
    script.write_text(
        f"run = tf.function(lambda x, label: {{label: x + label}})  # {text}\n"
        f"run(tf.constant('a'), {text!r})\n"
    )
    with graphlens.watch():
        names = {"tf": tf}
        exec(compile(script.read_text(), script, "exec"), names)
        picture = exported(graphlens.show(names["run"]))
    assert f"{text} string[]" in picture.words()
    picture.click("Add")
    for part in (picture.inspector, picture.sites, picture.root.get_by_role("tree")):
        expect(part).to_contain_text(text)
    assert page.locator("img").count() == 0

    graph_def = tf.compat.v1.GraphDef()
    graph_def.node.add(name=text, op=text)
    picture = exported(graphlens.show(graph_def))
    picture.root.get_by_role("searchbox").fill(text)
    expect(picture.root.get_by_role("listbox")).to_contain_text(text)
    assert any(text in word for word in picture.words())
    assert page.locator("img").count() == 0
