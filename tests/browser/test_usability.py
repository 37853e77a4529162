"""The explorer in a small window, by keyboard, and with fast clicks."""

import itertools
import re
from xml.etree import ElementTree

import keras
import numpy as np
import pytest
from playwright.sync_api import expect

import graphlens
from graphlens.viewer.values.charts import describe
from tests.browser.picture import Picture, Rect

LONG = "encoder_token_embedding_projection_with_positions"
# The lines of an element's text as the browser has wrapped them.
_LINES = """(element) => {
  const lines = new Map();
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (walker.nextNode()) {
    for (let i = 0; i < walker.currentNode.length; i++) {
      range.setStart(walker.currentNode, i);
      range.setEnd(walker.currentNode, i + 1);
      const top = Math.round([...range.getClientRects()].at(-1)?.top / 6);
      lines.set(top, (lines.get(top) ?? "") + walker.currentNode.data[i]);
    }
  }
  return [...lines.values()];
}"""


def words_of(*texts):
    return set(re.findall(r"[^\W_]+", " ".join(texts)))


def rect_of(locator):
    box = locator.bounding_box()
    return Rect(box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"])


@pytest.fixture(scope="module")
def model():
    block = [keras.layers.Dense(8, "gelu", name=LONG), keras.layers.LayerNormalization()]
    inner = keras.Sequential(block, name="feature_extractor_for_long_documents")
    layers = [inner, keras.layers.Dropout(0.5, name="drop"), keras.layers.Dense(2, name="head")]
    return keras.Sequential([keras.Input((4,)), *layers], name="document_topic_classifier")


@pytest.fixture
def explorer(model):
    return graphlens.show(model)


def test_no_word_is_cut_at_any_zoom_or_in_an_svg(exported, explorer, tmp_path):
    picture = exported(explorer)
    known = words_of(*picture.entries().all_text_contents(), *picture.words(), LONG)
    shortened = set()
    for _ in range(5):
        texts = picture.press_button("Zoom out").words()
        assert words_of(*texts) <= known
        shortened |= {text for text in texts if text.endswith("…")}
    assert shortened
    svg = " ".join(ElementTree.parse(explorer.save(tmp_path / "m.svg")).getroot().itertext())
    assert "…" in svg and not re.search(r"[^\W_]…|…[^\W_]", svg)


def test_at_800_px_the_table_the_title_and_the_breadcrumbs_keep_their_words(
    exported, explorer, page
):
    page.set_viewport_size({"width": 800, "height": 700})
    picture = exported(explorer)
    picture.root.get_by_label("Colour by").select_option("parameters")
    picture.ready().root.get_by_role("searchbox").fill(LONG)
    page.keyboard.press("Enter")
    picture.ready().press_button("Whole view")
    table, crumbs = picture.root.get_by_role("table"), picture.root.get_by_label("Breadcrumbs")
    expect(table).to_contain_text("encoder_token_…_with_positions")
    wrapping = ".graphlens-cut, .graphlens-name, td:first-child, nav"
    for each in picture.root.locator(wrapping).filter(visible=True).all():
        assert words_of(*each.evaluate(_LINES)) == words_of(each.text_content())
    headings = [rect_of(each) for each in table.locator("th button").all()]
    assert headings[0].right < headings[1].left
    assert rect_of(picture.root).holds(rect_of(crumbs.locator("b")))
    assert crumbs.evaluate("each => each.scrollWidth <= each.clientWidth")


@pytest.mark.parametrize(
    ("width", "decay", "target"), [(850, 0.8, "the loss"), (850, 0.99, "the loss"), (700, 1, "")]
)
def test_in_a_low_window_the_charts_and_the_table_are_visible(
    exported, explorer, model, page, width, decay, target
):
    # The height that a notebook leaves the explorer in a window of 1280 × 680.
    page.set_viewport_size({"width": width, "height": 550})
    values = np.random.default_rng(0).normal(size=(80, 64, 16))
    rows = [each * decay**step for step, each in enumerate(values)]
    path = graphlens.trace(model).find(type="MatMul")[0].path
    chart = {"ask": "values", "path": path, "port": 0, "slice": 0, "step": 0}
    kept = {"chart": {**chart, "answer": describe(rows, "step", 0, target)}}
    key = explorer._shown["key"]
    view = {"colouring": "parameters", "cached": {key: kept}}
    explorer._shown = {"key": key, "path": path, "view": view}
    picture = exported(explorer)
    charts = picture.inspector.get_by_role("img", name="Chart")
    expect(charts.first).to_be_in_viewport(ratio=0.99)
    expect(picture.root.get_by_role("row").nth(2)).to_be_in_viewport(ratio=0.99)
    for axis in (".ytick text", ".y2tick text", ".colorbar text"):
        labels = charts.first.locator(axis).all()
        middles = sorted(rect_of(each).centre[1] for each in labels)
        assert middles and all(b - a >= 10 for a, b in itertools.pairwise(middles))
    picture.root.get_by_label("Colour by").select_option("kind")
    for chart in picture.ready().inspector.get_by_role("img", name="Chart").all():
        expect(chart).to_be_in_viewport(ratio=0.99)


def test_a_search_for_a_layer_with_no_ops_says_why(exported, explorer, model):
    for shown, is_absent in ((explorer, True), (graphlens.show(model, training=True), False)):
        search = exported(shown).root.locator(".graphlens-search")
        search.get_by_role("searchbox").fill("dropout")
        said = search.get_by_role("status").inner_text()
        assert bool(re.search(r"drop \(Dropout\) has no ops.*training=True", said)) == is_absent
        assert said.startswith("0 hits") == is_absent


def test_the_outline_is_near_by_keyboard_and_escape_leaves_the_search(exported, explorer, page):
    picture = exported(explorer)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("Tab", "Enter")
    expect(picture.entries().first).to_be_focused()
    press("/", "h", "Escape")
    expect(picture.surface).to_be_focused()
    press("Tab", "Tab")
    expect(picture.entries().first).to_be_focused()
    press("Shift+Tab", "Shift+Tab", "Shift+Tab", "ArrowDown")
    expect(picture.root.get_by_role("button", name="Zoom out")).to_be_focused()


def test_a_double_click_opens_one_box(exported, explorer, page):
    picture = exported(explorer).press_button("Close all boxes")
    page.mouse.dblclick(*picture.find("^feature_extractor")[0].centre, delay=60)
    expect(picture.ready().entries(expanded=True)).to_have_count(1)
    picture.entries("head").dblclick()
    expect(picture.ready().entries(expanded=True)).to_have_count(2)


def test_a_hidden_side_panel_stays_hidden_after_a_reload(exported, explorer, page):
    picture = exported(explorer).press_button("Side panel")
    page.reload()
    expect(Picture(picture.root).inspector).to_be_hidden()
    expect(picture.press_button("Side panel").inspector).to_be_visible()


def test_the_command_for_a_custom_keras_file_can_be_copied(exported, page, tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]).save(
        tmp_path / "m.keras"
    )
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    picture = exported(graphlens.show(tmp_path / "m.keras")).press_button("Copy the command")
    expect(picture.root.get_by_label("Copy the command")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith("import keras; graphlens.show(") and copied.endswith(
        "safe_mode=False))"
    )
