"""Defines the preloading widget, apart from preload.py because anywidget is slow to import."""

from __future__ import annotations

import anywidget
import traitlets

from graphlens.viewer import assets


class PreloadWidget(anywidget.AnyWidget):
    """Takes the viewer to the page, and then closes. It is never displayed."""

    _esm = assets.text("widget.js")
    _viewer_id = traitlets.Unicode(assets.viewer_id()).tag(sync=True)
    _viewer = traitlets.Bytes().tag(sync=True)

    def __init__(self) -> None:
        super().__init__(_viewer=assets.packed_viewer())
        self.on_msg(lambda *_: self.close())
