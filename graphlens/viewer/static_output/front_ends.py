"""What the request that is running says about the program that shows its output."""

import os
from typing import Any

from graphlens.source.cells import running_shell


def _request() -> Any:
    return getattr(running_shell(), "parent_header", None) or {}


def client() -> str:
    return str(_request().get("header", {}).get("session", ""))


def has_kernel() -> bool:
    return bool(_request())


def is_voila() -> bool:
    return "VOILA_REQUEST_URL" in os.environ


def runs_unattended() -> bool:
    """As under nbconvert, whose page would fetch the widget's code from a CDN, or stay blank."""
    is_batch = _request().get("content", {}).get("allow_stdin") is False
    return is_batch and not is_voila() and not has_a_frame_for_each_output()


def is_jupyterlab() -> bool:
    """Or Notebook 7, which is made of its parts."""
    return {"cellId", "deletedCells"} <= set(_request().get("metadata", {}))


def has_a_frame_for_each_output() -> bool:
    """As Colab has, where explorers cannot share a viewer."""
    return "colab" in _request().get("metadata", {}) or type(running_shell()).__module__ == (
        "google.colab._shell"
    )


def takes_output_from_threads() -> bool:
    """False in Colab, which drops the widget updates that a background thread sends."""
    return not has_a_frame_for_each_output()
