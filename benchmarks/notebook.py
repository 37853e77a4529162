"""Ten explorers in one notebook of a real JupyterLab: what is sent, and what is saved."""

import contextlib
from typing import NamedTuple

from benchmarks.tables import size, table, verdict
from graphlens.viewer import assets
from tests.browser.lab import Lab

EXPLORERS = 10
MOST_BYTES = 1_000_000

_SET_UP = "import graphlens\nfrom tests.stories import text_lstm\nmodel = text_lstm()"
_SAVE = "() => jupyterapp.shell.currentWidget.context.save()"
_TOGGLE_STATE = (
    "() => jupyterapp.commands.execute('@jupyter-widgets/jupyterlab-manager:saveWidgetState')"
)


class Footprint(NamedTuple):
    bundles_sent: int
    saved_bytes: int
    saved_bytes_with_state: int


def footprint(lab, page):
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda f: frames.append(f)))
    notebook = lab.open(page, [_SET_UP] + ["graphlens.show(model)"] * EXPLORERS)
    path = page.evaluate("() => jupyterapp.shell.currentWidget.context.path")
    file = lab.folder / "work" / path

    def saved():
        page.evaluate(_SAVE)
        return file.read_bytes()

    try:
        notebook.run(0)
        before = len(saved())
        for index in range(1, EXPLORERS + 1):
            notebook.run(index)
            notebook.picture(index)
        plain = len(saved())
        page.evaluate(_TOGGLE_STATE)
        try:
            with_state = saved()
        finally:
            page.evaluate(_TOGGLE_STATE)
    finally:
        notebook.shut_down()
    assert b"application/vnd.jupyter.widget-state+json" in with_state
    sample = assets.packed_viewer()[1000:1100]
    bundles = sum(frame.count(sample) for frame in frames if isinstance(frame, bytes))
    return Footprint(bundles, plain - before, len(with_state) - before)


def measure(run):
    with Lab(run.folder / "lab") as lab, contextlib.closing(run.browser.new_page()) as page:
        bundles, plain, with_state = footprint(lab, page)
    rows = [["Times that the viewer's bundle is sent", bundles, "once", verdict(bundles == 1)]]
    for what, added in (("", plain), (", with Save Widget State on", with_state)):
        limit = "under 1 MB", verdict(added < MOST_BYTES)
        rows.append([f"Added to the saved notebook{what}", size(added), *limit])
    return [table(["Ten explorers of `text_lstm`", "Measured", "Limit", "Target"], rows)]
