"""Reads and clicks an explorer the way a person does: by what Plotly has drawn."""

import re
from typing import NamedTuple

from playwright.sync_api import expect

_SCREEN_SHAPES = """(plot, name) => {
  const area = plot.getBoundingClientRect();
  const [left, right] = plot.layout.xaxis.range;
  const top = plot.layout.yaxis.range[1];
  const scale = area.width / (right - left);
  return plot.layout.shapes.filter((shape) => shape.name === name)
    .flatMap((shape) => shape.path.split("M").slice(1))
    .map((path) => {
      const points = [...path.matchAll(/(-?[\\d.]+),(-?[\\d.]+)/g)];
      const xs = points.map((point) => area.x + (point[1] - left) * scale);
      const ys = points.map((point) => area.y + (point[2] - top) * scale);
      return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
    });
}"""
_SCREEN_TEXTS = """(texts) => texts.map((text) => {
  const { left, top, right, bottom } = text.getBoundingClientRect();
  return [text.textContent, [left, top, right, bottom]];
})"""


class Rect(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def centre(self):
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def holds(self, other, slack=1):
        return (
            self.left - slack <= other.left
            and self.top - slack <= other.top
            and other.right <= self.right + slack
            and other.bottom <= self.bottom + slack
        )


class Picture:
    def __init__(self, root):
        self.root = root
        self.page = root.page
        self.inspector = root.get_by_role("region", name="Selected")
        self.sites = root.get_by_role("region", name="Call sites")
        self.chooser = root.get_by_label("Graph to show")
        self.surface = root.locator(".graphlens-surface")
        self.ready()

    def ready(self):
        expect(self.root).to_have_attribute("data-state", "ready", timeout=120_000)
        return self

    @property
    def screen(self):
        box = self.surface.bounding_box()
        return Rect(box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"])

    @property
    def x_range(self):
        return self.root.locator(".js-plotly-plot").evaluate("plot => plot.layout.xaxis.range")

    def texts(self, within=None):
        found = self.root.locator(".js-plotly-plot .textpoint text").evaluate_all(_SCREEN_TEXTS)
        placed = [(text, Rect(*rect)) for text, rect in found]
        return [(text, rect) for text, rect in placed if within is None or within.holds(rect)]

    def words(self, within=None):
        return [text for text, _ in self.texts(within)]

    def shapes(self, name):
        plot = self.root.locator(".js-plotly-plot")
        return [Rect(*each) for each in plot.evaluate(_SCREEN_SHAPES, name)]

    def find(self, pattern):
        found = [rect for text, rect in self.texts(self.screen) if re.search(pattern, text)]
        assert found, f"{pattern!r} is not among {self.words(self.screen)}"
        return sorted(found, key=lambda rect: (rect.top, rect.left))

    def click(self, pattern, index=0):
        self.page.mouse.click(*self.find(pattern)[index].centre)
        return self.ready()

    def press_button(self, name):
        self.root.get_by_role("button", name=name).click()
        return self.ready()

    def entries(self, text="", **filters):
        return self.root.get_by_role("treeitem", **filters).filter(has_text=text)
