"""Tests models of a realistic size, in a page of 1100 × 640."""

import keras
import pytest
import tensorflow as tf
from playwright.sync_api import expect

import graphlens
from tests import real_models, stories

LEAST_PIXELS = 9
_FONT_SIZES = "texts => texts.map(text => parseFloat(getComputedStyle(text).fontSize))"
_CLOSED = "rows => rows.map(row => row.dataset.path)"


@pytest.fixture
def small(exported, page):
    page.set_viewport_size({"width": 1100, "height": 640})
    return exported


@pytest.fixture(scope="module")
def transformer():
    return graphlens.show(*real_models.functional_transformer())


def assert_readable(picture):
    sizes = picture.root.locator(".textpoint text").evaluate_all(_FONT_SIZES)
    assert min(sizes) >= LEAST_PIXELS and len(picture.words(picture.screen)) >= 3


def toggle(picture, path):
    picture.root.locator(f'[role=treeitem][data-path="{path}"]').click()
    return picture.ready()


@pytest.mark.parametrize("build", [*real_models.ALL, real_models.u_net, real_models.gan_step])
def test_the_first_view_is_whole_and_each_box_opens_readably(small, build):
    picture = small(graphlens.show(*build()))
    first = picture.words()
    assert picture.words(picture.screen) == first
    assert all(picture.screen.holds(e) for e in picture.shapes("input") + picture.shapes("output"))
    assert_readable(picture)
    assert picture.press_button("Fit").words() == first
    for path in picture.entries(expanded=False).evaluate_all(_CLOSED):
        before = picture.entries(expanded=False).evaluate_all(_CLOSED)
        assert_readable(toggle(picture, path))
        now = picture.entries(expanded=False).evaluate_all(_CLOSED)
        for inner in [each for each in now if each not in before][-1:]:
            assert_readable(toggle(picture, inner))
        toggle(picture, path)


def test_like_blocks_open_to_one_and_a_control_chooses_which(small, transformer):
    picture = small(transformer)
    assert picture.find("× 6") and picture.find("^block 1 ·")
    assert not [word for word in picture.words() if "loop" in word or "unrolled" in word]
    edges = len(picture.shapes("data edge"))
    picture.root.get_by_label("Number of the block").fill("4")
    expect(picture.entries("block 4")).to_be_visible()
    assert len(picture.ready().shapes("data edge")) == edges
    assert len(picture.find("^MultiHeadAttention 2 heads")) == 1


def test_search_finds_classes_and_paths_and_the_panel_has_config_and_weights(small, transformer):
    picture = small(transformer)
    picture.root.get_by_role("searchbox").fill("MultiHeadAttention")
    expect(picture.root.get_by_role("listbox").get_by_role("option")).to_have_count(6)
    picture.root.get_by_role("searchbox").fill("logits/kernel")
    picture.page.keyboard.press("Enter")
    for words in ("Dense, with 3,300 parameters", "use_bias", "logits/kernel", "float32[32, 100]"):
        expect(picture.inspector).to_contain_text(words)


def test_the_boxes_share_out_all_live_ops_those_of_hidden_copies_included(small):
    model = keras.Sequential([keras.Input((2,)), *(keras.layers.Dense(2) for _ in range(12))])
    picture = small(graphlens.show(model))
    picture.entries("× 12").click()
    ops = [op for op in graphlens.trace(model).find() if "/" in op.name]
    expect(picture.inspector).to_contain_text(f"It stands for {len(ops)} ops")


def test_far_out_titles_stay_a_minimap_shows_and_one_control_closes_all(small, transformer):
    picture = small(transformer)
    minimap = picture.root.get_by_label("Minimap")
    expect(minimap).to_be_hidden()
    picture.click("^multi_head_attention").click("^query")
    minimap.click(position={"x": 17, "y": 1})
    assert picture.ready().find("^inputs")
    for _ in range(4):
        picture.press_button("Zoom out")
    assert picture.find("block × 6")
    assert_readable(picture)
    expect(picture.press_button("Close all").entries(expanded=True)).to_have_count(0)


def test_an_op_has_the_users_line_over_the_librarys_and_loops_lead_to_their_gradients(small):
    picture = small(graphlens.show(stories.train_step()))
    picture.root.get_by_role("searchbox").fill("While time")
    picture.page.keyboard.press("Enter")
    lines = picture.ready().inspector.locator(".graphlens-source")
    expect(lines).to_contain_text(["stories.py", "rnn.py"])
    picture.press_button("gradient loop")
    expect(picture.entries(selected=True)).to_contain_text("(gradient)")
    expect(picture.surface).to_be_focused()
    picture.inspector.get_by_role("button", name="/while").click()
    expect(picture.entries(selected=True)).to_contain_text("While time")


def test_the_side_panel_resizes_hides_and_moves_below_and_controls_cover_nothing(small, page):
    picture = small(graphlens.show(stories.unrolled_rnn(20))).click("× 20")
    picture.press_button("Whole view")
    for name in ("Breadcrumbs", "Number of the step"):
        assert picture.root.get_by_label(name).bounding_box()["y"] >= picture.screen.bottom
    fit = picture.root.get_by_role("button", name="Fit").bounding_box()
    assert fit["x"] + fit["width"] <= picture.screen.left
    expect(picture.press_button("Whole graph").surface).to_be_focused()

    right = picture.screen.right
    picture.root.get_by_role("separator").press("ArrowLeft")
    assert picture.screen.right == pytest.approx(right - 24, abs=1)
    assert picture.press_button("Side panel").screen.right == 1100
    picture.press_button("Side panel")
    page.set_viewport_size({"width": 600, "height": 640})
    expect(picture.root).to_have_attribute("data-narrow", "")
    assert picture.screen.right == 600
    assert picture.inspector.bounding_box()["y"] >= picture.screen.bottom


def test_a_hit_in_an_unrolled_loop_has_its_step_and_a_comparison_no_legend(small):
    picture = small(graphlens.show(stories.unrolled_rnn(20)))
    picture.root.get_by_role("searchbox").fill("Tanh")
    expect(picture.root.get_by_role("listbox").get_by_role("option").nth(2)).to_contain_text(
        "step 3 of 20"
    )
    expect(picture.inspector).to_contain_text("arithmetic")
    sine, cosine = (graphlens.trace(each, tf.ones(2)) for each in (tf.sin, tf.cos))
    compared = small(graphlens.show(graphlens.diff(sine, cosine)))
    expect(compared.inspector).not_to_contain_text("arithmetic")
