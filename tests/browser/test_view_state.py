"""What is open, the camera and the theme are kept."""

import pytest
from playwright.sync_api import expect

import graphlens
from tests.browser.picture import Picture
from tests.stories import text_lstm


def test_the_view_survives_a_reload_and_goes_into_a_saved_page(exported, page):
    explorer = graphlens.show(text_lstm())
    picture = exported(explorer).click("↻").press_button("Switch between light and dark")
    picture.press_button("Zoom in")
    words, x_range = picture.words(), picture.x_range
    assert any("Sigmoid" in each for each in words)

    def check(again):
        expect(again.root).to_have_attribute("data-theme", "dark")
        assert again.words() == words
        assert again.x_range == pytest.approx(x_range)

    page.reload()
    check(Picture(picture.root))
    explorer._shown = page.evaluate("history.state.shown")
    page.evaluate("history.replaceState(null, '')")
    check(exported(explorer))
