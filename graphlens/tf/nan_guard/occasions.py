"""Reads from Python's stack which line is training, and which batch `fit` is at."""

import inspect

from graphlens.findings.non_finite import Occasion
from graphlens.location import Source
from graphlens.source import locating, owners
from graphlens.tf_private.calls import fit_position


def occasion_now(function: str, calls_before: int) -> Occasion:
    frame, position, source = inspect.currentframe(), None, None
    while frame:
        file = frame.f_code.co_filename
        position = position or (fit_position(frame) if owners.is_keras(file) else None)
        if source is None and owners.is_users(file):
            source = locating.locate(file, frame.f_lineno)
        frame = frame.f_back
    return Occasion(function, source or Source(function, 0), *(position or (calls_before, None)))
