"""Answers the page's questions about the values that ops compute."""

from typing import Any

from graphlens.analysis.probe import Probe


def answer(probe: Probe, question: dict[str, Any]) -> Any:
    raise NotImplementedError
