"""Writes the output that is saved in a notebook: a picture and the findings, with no script."""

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
from graphlens.viewer import file_summary, outline, run_profile
from graphlens.viewer.catalog import Catalog
from graphlens.viewer.payload import pack
from graphlens.viewer.static_output import front_ends, svg_export
from graphlens.viewer.static_output.call_sites import CallSites

_LONGEST_DESCRIPTION = 2_000
# The first HTML in a page makes JupyterLab load MathJax, which must not hold up the live picture.
_SECONDS_TO_FALLBACK = 1.0
# JupyterLab shows an error for a widget whose kernel is gone, and never falls back to its HTML. So
# there the widget and the HTML are separate outputs, and these CSS rules show one of the two. In an
# untrusted notebook JupyterLab drops the rules, but it runs no widget either.
_SHOW_ONE_OUTPUT = (
    "<style>.jp-OutputArea-child:has(.graphlens-live)+.jp-OutputArea-child:has(.graphlens-fallback),"
    ".jp-OutputArea-child:has(+.jp-OutputArea-child .graphlens-fallback):not(:has(.graphlens-live))"
    "{display:none}</style>"
)


class StaticOutput:
    """Displays and updates the script-free version of one explorer."""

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
        """True if a live widget draws the picture, so that the kernel need not."""
        return any(self._outputs.values())

    def bundle(self, shown: Mapping[str, Any], is_fallback: bool = False) -> dict[str, str]:
        """Return the output as plain text and as HTML, by MIME type."""
        title, boxes = self._heading(shown["key"])
        words = self._words or self._details()
        text = "\n".join([title, *boxes, "", words]).strip() or self._catalog.message
        # The page may not have drawn another graph yet, and the old picture has another title.
        if self._svg and self._drawn and self._drawn["key"] == shown["key"]:
            parts = [f"<div><code>{html.escape(title)}</code></div>", _image(self._svg)]
            parts += [outline.as_html(words)] * bool(words)
        else:
            parts = [outline.as_html(text)]
        classes = (
            "graphlens-kept tex2jax_ignore mathjax_ignore" + " graphlens-fallback" * is_fallback
        )
        page = f'<div class="{classes}">{_SHOW_ONE_OUTPUT * is_fallback}{"".join(parts)}</div>'
        return {"text/plain": self._words or text, "text/html": page}

    def display(self, widget: dict[str, Any], shown: Mapping[str, Any], words: str | None) -> None:
        """Display the widget and its static version. `words`, if given, replace the call sites."""
        with self._lock:
            self._words = words
            is_fallback = bool(widget) and front_ends.is_jupyterlab()
            if is_fallback:
                display({**widget, "text/html": "<span></span>"}, raw=True)
            elif front_ends.has_kernel() and not front_ends.is_voila():
                self._draw(shown)
            data = self.bundle(shown, is_fallback)
            if widget and not is_fallback:
                # To write this output again would restart the widget in it.
                display({**widget, **data}, raw=True)
                return
            name = uuid.uuid4().hex
            self._outputs[name], self._sent[name] = is_fallback, data["text/html"]
            if not is_fallback:
                display(data, raw=True, display_id=name)
                return
            display({"text/plain": ""}, raw=True, display_id=name)
            later = [self._fill, name, data]
            timer = threading.Timer(_SECONDS_TO_FALLBACK, contextvars.copy_context().run, later)
            timer.daemon = True
            timer.start()

    def _fill(self, name: str, data: dict[str, str]) -> None:
        with self._lock:
            if name in self._outputs and self._sent[name] is data["text/html"]:
                display(data, raw=True, display_id=name, update=True)

    def update(self, shown: Mapping[str, Any]) -> None:
        """Rewrite the displayed outputs whose content has changed."""
        with self._lock:
            if self._outputs and not self.is_drawn_by_page:
                self._draw(shown)
            for name, is_fallback in self._outputs.items():
                data = self.bundle(shown, is_fallback)
                if data["text/html"] != self._sent[name]:
                    self._sent[name] = data["text/html"]
                    display(data, raw=True, display_id=name, update=True)

    def set_snapshot(self, svg: str, drawn: Mapping[str, Any]) -> None:
        """Store an SVG of the view `drawn`."""
        with self._lock:
            self._svg, self._drawn = svg, drawn

    def framed_snapshot(self, shown: Mapping[str, Any]) -> str:
        """Return the stored SVG if it shows this view with the page's camera, else "".

        The camera is exact only with the page's fonts, so the kernel cannot draw the same picture.
        """
        with self._lock:
            return self._svg if self._drawn == shown and svg_export.place_of(shown) else ""

    def close(self) -> None:
        """Stop updating the outputs."""
        self._outputs = {}
        self._sites.release()

    def _draw(self, shown: Mapping[str, Any]) -> None:
        if shown["key"] and shown != self._drawn:
            self.set_snapshot("", shown)
            with optional("The picture that is saved in the notebook"):
                self.set_snapshot(
                    svg_export.draw(self._catalog, shown, is_for_notebook=True), shown
                )

    def _heading(self, key: str) -> tuple[str, list[str]]:
        graph = self._catalog.open(key)
        if graph is None:
            return "", []
        entries = [each for each in (self._catalog.first(), *self._catalog.entries) if each]
        titles = [
            f"{e.name}{e.signature}  {e.note}".rstrip() for e in entries if e.graph.key == key
        ]
        return next(iter(titles), self._catalog.title_of(key)), list(pack(graph).outline)

    def _details(self) -> str:
        if self._catalog.file:
            return file_summary.as_text(self._catalog.file, with_counts=False)
        run = [run_profile.as_text(self._catalog.run)] * self._catalog.is_of_a_recording
        return "\n\n".join(filter(None, [self._sites.text(), *run]))


def _image(svg: str) -> str:
    """Wrap the SVG in an `img` element, because HTML sanitisers drop an `svg` element."""
    texts = ElementTree.fromstring(svg).iterfind(".//{*}text")
    words = "; ".join(" ".join("".join(text.itertext()).split()) for text in texts)
    source = base64.b64encode(svg.encode()).decode()
    return (
        f'<div style="max-height:1000px;overflow:auto"><img style="max-width:100%;height:auto" '
        f'alt="{html.escape(words[:_LONGEST_DESCRIPTION])}" '
        f'src="data:image/svg+xml;base64,{source}"></div>'
    )
