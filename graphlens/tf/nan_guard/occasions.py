"""Reads from Python's stack which line is training, and which batch `fit` is at."""

import inspect
from collections.abc import Collection
from typing import Any

import tensorflow as tf

from graphlens.findings.non_finite import Occasion
from graphlens.location import Source
from graphlens.program.probe import NonFinite, Spoilage
from graphlens.source import locating, owners
from graphlens.tf.replay.addresses import Address, address_of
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


def in_terms_of_fit(
    found: Spoilage, occasion: Occasion, concrete: Any, drawing: Collection[Address]
) -> tuple[Spoilage, Occasion]:
    """Under `steps_per_execution`, the steps of the outermost loop are batches."""
    trail = [_as_argument_of_fit(each, concrete) for each in found.trail]
    steps = found.culprit.place.steps
    loop = address_of(steps[0].loop) if steps and steps[0].loop else None
    if loop and any(each[: len(loop)] == loop for each in drawing):
        trail = [e._replace(place=e.place._replace(steps=e.place.steps[1:])) for e in trail]
        occasion = occasion._replace(batch=(occasion.batch or 0) + steps[0].number)
    return found._replace(trail=tuple(trail)), occasion


def _as_argument_of_fit(found: NonFinite, concrete: Any) -> NonFinite:
    """Keras's step knows the parts of a batch only as `data`, `data_1` and so on."""
    visit, (batch, *_) = found.place.visit, concrete.structured_input_signature[0] or [None]
    if found.origin != "data" or not found.holder or not isinstance(batch, tuple):
        return found
    names = [
        name
        for name, part in zip(("x", "y", "sample_weight"), batch, strict=False)
        for leaf in tf.nest.flatten(part, expand_composites=True)
        if leaf is not None
    ]
    position = visit.call.function.parameters.index(visit.index)
    return found._replace(holder=names[position]) if position < len(names) else found
