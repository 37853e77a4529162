"""Long lists keep few rows in the page, and still reach every row by scrolling and by keyboard."""

import pytest
import tensorflow as tf
from playwright.sync_api import expect

import graphlens
from graphlens.recording import store as recordings

FEW = 100
SCOPES, SCOPE_SIZE = 8, 50
TRACES = 320

_SCROLL = """(list, share) => new Promise((done) => {
  list.scrollTop = share * list.scrollHeight;
  requestAnimationFrame(() => requestAnimationFrame(done));
})"""
# The text of the visible rows, from the top. A stretch with no row in it gives null.
_IN_SIGHT = """(list) => {
  const { left, top, bottom } = list.getBoundingClientRect();
  const rows = new Set();
  for (let y = top + 2; y < bottom - 2; y += 4) {
    const hit = document.elementFromPoint(left + 60, y);
    rows.add([...list.children].find((row) => row.contains(hit)));
  }
  return [...rows].map((row) => row?.innerText ?? null);
}"""


def in_sight(scroller, share=None):
    if share is not None:
        scroller.evaluate(_SCROLL, share)
    texts = scroller.evaluate(_IN_SIGHT)
    assert None not in texts
    return texts


@pytest.fixture(scope="module")
def chain():
    """Every op has a type of its own, so that nothing folds."""
    graph_def = tf.compat.v1.GraphDef()
    inputs = []
    for number in range(SCOPES * SCOPE_SIZE):
        name = f"part{number // SCOPE_SIZE:02}/link{number:03}"
        graph_def.node.add(name=name, op=f"Link{number:03}", input=inputs)
        inputs = [name]
    return graphlens.show(graph_def)


@pytest.fixture(scope="module")
def retraced():
    """Only the first trace and the latest few keep their graphs, and so have a button."""
    step = tf.function(lambda number: number, autograph=False)
    with pytest.MonkeyPatch.context() as patch, graphlens.watch() as recording:
        patch.setattr(recordings, "MOST_GRAPHS", 4)
        for number in range(TRACES):
            step.get_concrete_function(number)
    return graphlens.show(recording)


def test_a_long_outline_scrolls_and_answers_the_keyboard(exported, chain, page):
    picture = exported(chain)
    tree = picture.root.get_by_role("tree")
    for number in reversed(range(SCOPES)):
        picture.root.get_by_role("searchbox").fill(f"link{number * SCOPE_SIZE:03}")
        page.keyboard.press("Enter")
        picture.ready()
    assert picture.entries().count() < FEW
    assert "Link399" in in_sight(tree, 1)[-1]
    assert any("Link205" in text for text in in_sight(tree, 0.5))
    assert picture.entries().count() < FEW

    # The selected row is scrolled far away, and Tab still enters the list there.
    picture.root.get_by_role("button", name="Outline").focus()
    page.keyboard.press("Tab")
    focused = tree.locator(":focus")
    expect(focused).to_contain_text("Link000")
    in_sight(tree, 1)
    page.keyboard.press("ArrowDown")
    expect(focused).to_contain_text("Link001")
    assert any("Link001" in text for text in in_sight(tree))

    page.keyboard.press("End")
    expect(focused).to_contain_text("Link399")
    for name, value in {"posinset": SCOPE_SIZE, "setsize": SCOPE_SIZE, "selected": "true"}.items():
        expect(focused).to_have_attribute(f"aria-{name}", str(value))
    expect(tree.locator("[aria-selected=true]")).to_have_count(1)
    top_row = in_sight(tree)[-tree.evaluate("tree => Math.floor(tree.clientHeight / 20)")]
    page.keyboard.press("PageUp")
    expect(focused).to_contain_text(top_row)

    in_sight(tree, 0.5)
    picture.entries("Link205").click()
    expect(picture.inspector).to_contain_text("link205")


def test_a_long_list_of_hits_wraps_round_and_any_hit_can_be_chosen(exported, chain, page):
    picture = exported(chain)
    box = picture.root.get_by_role("searchbox")
    hits = picture.root.get_by_role("listbox")
    box.fill("link")
    total = hits.get_by_role("option").first.get_attribute("aria-setsize")
    expect(picture.root.get_by_text(f"{total} hits")).to_be_visible()
    assert int(total) >= SCOPES * SCOPE_SIZE and hits.get_by_role("option").count() < FEW

    page.keyboard.press("ArrowUp")
    active = page.locator(f"#{box.get_attribute('aria-activedescendant')}")
    expect(active).to_have_attribute("aria-posinset", total)
    assert in_sight(hits)[-1] == active.inner_text()

    name = in_sight(hits, 0.5)[2].split()[0]
    expect(active).to_have_attribute("aria-selected", "true")
    hits.get_by_role("option", name=name).click()
    expect(picture.ready().inspector).to_contain_text(name)


def test_a_site_with_many_traces_scrolls_and_tab_finds_every_button(exported, retraced, page):
    picture = exported(retraced)
    scroller = picture.sites.locator(".graphlens-scrolls")
    focused = scroller.locator(":focus")
    picture.sites.get_by_role("button", name=f"{TRACES} traces").click()
    expect(focused).to_have_attribute("aria-expanded", "true")

    numbers = [int(text.split()[0]) for text in in_sight(scroller, 0.5)]
    assert numbers == list(range(numbers[0], numbers[-1] + 1)) and 100 < numbers[0] < 200
    *_, last, note = in_sight(scroller, 1)
    assert f"number={TRACES - 1}" in last and "Time was not measured" in note
    assert picture.sites.locator(".graphlens-trace").count() < FEW

    while "number=0" not in focused.inner_text():
        page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(focused).to_contain_text(f"number={TRACES - 3}")
    before = in_sight(scroller, 1)
    page.keyboard.press("Enter")
    expect(focused).to_have_attribute("aria-current", "true")
    assert in_sight(picture.ready().sites.locator(".graphlens-scrolls")) == before
    page.keyboard.press("Shift+Tab")
    expect(focused).to_contain_text("number=0")
