"""A widget that is never shown: it takes the viewer to the page, and closes."""

from __future__ import annotations

import anywidget
import traitlets

from graphlens.viewer import assets


class PreloadWidget(anywidget.AnyWidget):
    _esm = assets.text("widget.js")
    _viewer_id = traitlets.Unicode(assets.viewer_id()).tag(sync=True)
    _viewer = traitlets.Bytes().tag(sync=True)

    def __init__(self) -> None:
        super().__init__(_viewer=assets.packed_viewer())
        self.on_msg(lambda *_: self.close())
