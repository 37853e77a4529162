"""The output that stays in a notebook: a picture and the findings, which need no script."""

from __future__ import annotations

import base64
import contextvars
import html
import threading
import uuid
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from IPython.display import display

from graphlens.errors import optional
from graphlens.viewer import file_summary, outline
from graphlens.viewer.catalog import Catalog
from graphlens.viewer.payload import pack
from graphlens.viewer.static_output import front_ends, svg_export
from graphlens.viewer.static_output.call_sites import CallSites

_LONGEST_DESCRIPTION = 2_000
# The first HTML in a page makes JupyterLab load MathJax, which must not hold up the live picture.
_SECONDS_TO_TWIN = 1.0
# JupyterLab shows an error for a widget whose kernel is gone, and never falls back to its HTML. So
# there the two are outputs of their own, of which these rules show one. Where it distrusts the
# notebook it drops the rules, but runs no widget either.
_ONE_OF_TWO = (
    "<style>.jp-OutputArea-child:has(.graphlens-live)+.jp-OutputArea-child:has(.graphlens-twin),"
    ".jp-OutputArea-child:has(+.jp-OutputArea-child .graphlens-twin):not(:has(.graphlens-live))"
    "{display:none}</style>"
)


class StaticOutput:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._sites = CallSites(catalog)
        self._lock = threading.RLock()
        self._words: str | None = None
        self._svg = ""
        self._drawn: Mapping[str, Any] | None = None
        # The outputs that can be written again, with whether each follows a live widget's.
        self._outputs: dict[str, bool] = {}
        self._sent: dict[str, str] = {}

    @property
    def is_drawn_by_page(self) -> bool:
        return any(self._outputs.values())

    def bundle(self, shown: Mapping[str, Any], is_twin: bool = False) -> dict[str, str]:
        title, boxes = self._heading(shown["key"])
        words = self._words or self._details()
        text = "\n".join([title, *boxes, "", words]).strip() or self._catalog.message
        # The page may not have drawn another graph yet, and the old picture has another title.
        if self._svg and self._drawn and self._drawn["key"] == shown["key"]:
            parts = [f"<div><code>{html.escape(title)}</code></div>", _image(self._svg)]
            parts += [outline.as_html(words)] * bool(words)
        else:
            parts = [outline.as_html(text)]
        classes = "graphlens-kept tex2jax_ignore mathjax_ignore" + " graphlens-twin" * is_twin
        page = f'<div class="{classes}">{_ONE_OF_TWO * is_twin}{"".join(parts)}</div>'
        return {"text/plain": self._words or text, "text/html": page}

    def display(self, widget: dict[str, Any], shown: Mapping[str, Any], words: str | None) -> None:
        """`words` stand in for the call sites."""
        with self._lock:
            self._words = words
            is_twin = bool(widget) and front_ends.is_jupyterlab()
            if is_twin:
                display({**widget, "text/html": "<span></span>"}, raw=True)
            elif front_ends.has_kernel() and not front_ends.is_voila():
                self._draw(shown)
            data = self.bundle(shown, is_twin)
            if widget and not is_twin:
                # To write this output again would restart the widget in it.
                display({**widget, **data}, raw=True)
                return
            name = uuid.uuid4().hex
            self._outputs[name], self._sent[name] = is_twin, data["text/html"]
            if not is_twin:
                display(data, raw=True, display_id=name)
                return
            display({"text/plain": ""}, raw=True, display_id=name)
            later = [self._fill, name, data]
            timer = threading.Timer(_SECONDS_TO_TWIN, contextvars.copy_context().run, later)
            timer.daemon = True
            timer.start()

    def _fill(self, name: str, data: dict[str, str]) -> None:
        with self._lock:
            if name in self._outputs and self._sent[name] is data["text/html"]:
                display(data, raw=True, display_id=name, update=True)

    def update(self, shown: Mapping[str, Any]) -> None:
        with self._lock:
            if self._outputs and not self.is_drawn_by_page:
                self._draw(shown)
            for name, is_twin in self._outputs.items():
                data = self.bundle(shown, is_twin)
                if data["text/html"] != self._sent[name]:
                    self._sent[name] = data["text/html"]
                    display(data, raw=True, display_id=name, update=True)

    def take(self, svg: str, drawn: Mapping[str, Any]) -> None:
        with self._lock:
            self._svg, self._drawn = svg, drawn

    def framed(self, shown: Mapping[str, Any]) -> str:
        """The picture, if the user has framed it: the camera is exact only in the page's fonts."""
        with self._lock:
            return self._svg if self._drawn == shown and svg_export.place_of(shown) else ""

    def close(self) -> None:
        self._outputs = {}
        self._sites.release()

    def _draw(self, shown: Mapping[str, Any]) -> None:
        if shown["key"] and shown != self._drawn:
            self.take("", shown)
            with optional("The picture that the notebook keeps"):
                self.take(svg_export.draw(self._catalog, shown, is_for_notebook=True), shown)

    def _heading(self, key: str) -> tuple[str, list[str]]:
        graph = self._catalog.open(key)
        if graph is None:
            return "", []
        offers = [each for each in (self._catalog.first(), *self._catalog.offers) if each]
        titles = [f"{e.name}{e.signature}  {e.note}".rstrip() for e in offers if e.graph.key == key]
        return next(iter(titles), self._catalog.title_of(key)), list(pack(graph).outline)

    def _details(self) -> str:
        if self._catalog.file:
            return file_summary.as_text(self._catalog.file, with_counts=False)
        return self._sites.text()


def _image(svg: str) -> str:
    """An `img`, because sanitisers drop an `svg` element."""
    texts = ElementTree.fromstring(svg).iterfind(".//{*}text")
    words = "; ".join(" ".join("".join(text.itertext()).split()) for text in texts)
    source = base64.b64encode(svg.encode()).decode()
    return (
        f'<div style="max-height:1000px;overflow:auto"><img style="max-width:100%;height:auto" '
        f'alt="{html.escape(words[:_LONGEST_DESCRIPTION])}" '
        f'src="data:image/svg+xml;base64,{source}"></div>'
    )
