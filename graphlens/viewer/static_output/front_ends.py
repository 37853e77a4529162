"""Recognises the front end, such as JupyterLab or Colab, from the kernel's current request."""

import os
from typing import Any

from graphlens.source.cells import running_shell


def _request() -> Any:
    return getattr(running_shell(), "parent_header", None) or {}


def client() -> str:
    """Return the id of the page that sent the current request."""
    return str(_request().get("header", {}).get("session", ""))


def has_kernel() -> bool:
    """True if the code runs in a Jupyter kernel."""
    return bool(_request())


def is_voila() -> bool:
    """True if the notebook runs under Voilà."""
    return "VOILA_REQUEST_URL" in os.environ


def runs_unattended() -> bool:
    """True in a batch run such as nbconvert.

    There a widget would fetch its code from a CDN, or stay blank.
    """
    is_batch = _request().get("content", {}).get("allow_stdin") is False
    return is_batch and not is_voila() and not has_a_frame_for_each_output()


def is_jupyterlab() -> bool:
    """True in JupyterLab, and in Notebook 7, which is built from its parts."""
    return {"cellId", "deletedCells"} <= set(_request().get("metadata", {}))


def has_a_frame_for_each_output() -> bool:
    """True in Colab, where each output has its own frame and needs its own viewer."""
    return "colab" in _request().get("metadata", {}) or type(running_shell()).__module__ == (
        "google.colab._shell"
    )


def takes_output_from_threads() -> bool:
    """True except in Colab, which drops widget updates from a background thread."""
    return not has_a_frame_for_each_output()
