"""Starts the viewer in a JupyterLab page, while Python is still reading or tracing."""

from __future__ import annotations

from graphlens.errors import optional
from graphlens.viewer.static_output import front_ends

# A page that is reloaded comes back as another client.
_clients: set[str] = set()


def preload_viewer() -> None:
    """Send the viewer to the JupyterLab page, unless that page already has it."""
    if front_ends.is_jupyterlab() and not front_ends.runs_unattended() and not was_preloaded():
        with optional("Starting the viewer early"):
            from graphlens.viewer.preload_widget import PreloadWidget

            PreloadWidget()
            _clients.add(front_ends.client())


def was_preloaded() -> bool:
    """True if the page that runs this cell was already sent the viewer."""
    return front_ends.is_jupyterlab() and front_ends.client() in _clients
