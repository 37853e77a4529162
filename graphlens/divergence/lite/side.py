"""Pairs a TFLite model's inputs and outputs with the reference's, and answers for its tensors."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphlens.divergence.lite.flat_graph import FlatGraph
from graphlens.divergence.lite.matching import Matcher, distance
from graphlens.divergence.lite.running import Entry, entries_of, model_bytes
from graphlens.divergence.lite.subgraphs import Values
from graphlens.divergence.side import OpRun, Reading, Reason, Reference, Side, Suspect
from graphlens.errors import InputError
from graphlens.formatting import named
from graphlens.ir.constants import TensorType
from graphlens.lite.keys import identifier

# How many ways of giving inputs of one type are tried, if their names do not tell.
_MOST_ORDERS = 24


def lite_side(given: Any) -> Side | None:
    """Return the side for a TFLite model as bytes, a path or an Interpreter, or else None."""
    data = model_bytes(given)
    return None if data is None else _LiteSide(entries_of(data))


class _LiteSide:
    name = "TFLite"

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries

    def run(self, reference: Reference, outputs: Sequence[Any]) -> Sequence[Reading | None]:
        main = reference.program.main
        values = [np.asarray(each.numpy()) for each in reference.arguments]
        nodes = [main.nodes[index] for index in main.parameters[: len(values)]]
        names = [node.assigned_to(0) or node.name for node in nodes]
        # A signature of a loaded SavedModel is named `signatures['encode']`.
        words = re.findall(r"\w+", reference.resolved.entry.name)
        entries = [each for each in self._entries if each.key in words] or self._entries
        ways = [(entry, order) for entry in entries for order in input_orders(entry, names, values)]
        if not ways:
            raise misfit(entries[0], values)
        tried = [
            outputs_in_order(entry.results(order, values), main.result_names, outputs)
            for entry, order in ways
        ]
        best = min(range(len(ways)), key=lambda n: sum(map(_distance, outputs, tried[n])))
        if outputs and not any(tried[best]):
            entry = ways[best][0]
            given = named(str(entry.type_of(each)) for each in entry.outputs.values())
            raise InputError(
                f"The TFLite model gives {given}, and no output of "
                f"'{reference.resolved.entry.name}' has such a shape. Pass the model that the "
                "file was converted from."
            )
        entry, order = ways[best]
        watched = entry.run(order, values, keeps_tensors=True)
        self._matcher = Matcher(FlatGraph(reference.program, len(values)), entry, watched, order)
        return [each and _with_watched(each, watched) for each in tried[best]]

    def read(self, run: OpRun) -> Sequence[Reading | None]:
        return self._matcher.read(run)

    def explain(self, suspect: Suspect) -> Reason | None:
        reason = suspect.reading.origin
        is_own = suspect.kind in ("op", "clipped", "input")
        return reason if is_own and isinstance(reason, Reason) else None


def _with_watched(output: Reading, watched: Values) -> Reading:
    seen = output._replace(values=watched.real(output.origin).reshape(output.values.shape))
    return output._replace(inputs=[seen])


def input_orders(entry: Entry, names: Sequence[str], values: Sequence[Any]) -> list[Sequence[int]]:
    """Return the ways to give each value to an input that takes it, the likeliest first.

    The converter sorts the inputs and may rename them, so only a key that is the same settles one.
    """
    if len(values) != len(entry.inputs):
        return []
    by_key = {identifier(key).lower(): tensor for key, tensor in entry.inputs.items()}
    # Keras numbers these by its own count of tensors.
    own = [
        None if n.startswith("keras_tensor") else by_key.get(identifier(n).lower()) for n in names
    ]
    numbered = sorted(entry.inputs, key=lambda key: re.sub(r"\d+", lambda n: n[0].zfill(9), key))
    free = [entry.inputs[key] for key in numbered if entry.inputs[key] not in own]
    orders: list[tuple[int, ...]] = [()]
    for tensor, value in zip(own, values, strict=True):
        options = [e for e in (free if tensor is None else [tensor]) if entry.takes(e, value)]
        longer = ((*order, each) for order in orders for each in options if each not in order)
        orders = list(itertools.islice(longer, _MOST_ORDERS))
    return list(orders)


def misfit(entry: Entry, values: Sequence[Any]) -> InputError:
    """Return the error for inputs that the signature does not take."""
    taken = ", ".join(f"{key}: {entry.type_of(tensor)}" for key, tensor in entry.inputs.items())
    given = ", ".join(str(TensorType(each.dtype.name, each.shape)) for each in values)
    return InputError(
        f"The TFLite model takes ({taken}), and the inputs are ({given}). Pass inputs of those "
        "types, or convert the model with an input that takes these."
    )


def outputs_in_order(
    results: Mapping[str, Reading], keys: Sequence[str], outputs: Sequence[Any]
) -> list[Reading | None]:
    """Pair outputs by key, then by number, then by their values."""
    left = {key: each for key, each in results.items() if each.values is not None}
    found: list[Reading | None] = [None] * len(outputs)

    def pair(position: int, key: str) -> None:
        output = outputs[position]
        is_free = key in left and found[position] is None and output is not None
        if is_free and left[key].values.size == np.size(output):
            reading = left.pop(key)
            found[position] = reading._replace(values=reading.values.reshape(np.shape(output)))

    for position, key in enumerate(keys[: len(outputs)]):
        pair(position, key)
    for position in range(len(outputs)) if not any(keys) else ():
        pair(position, f"output_{position}")
    pairs = [(position, key) for position in range(len(outputs)) for key in left]
    for position, key in sorted(pairs, key=lambda e: _distance(outputs[e[0]], results[e[1]])):
        pair(position, key)
    return found


def _distance(output: Any, reading: Reading | None) -> float:
    if output is None:
        return 0.0
    if reading is None or reading.values.size != np.size(output):
        return math.inf
    error, size = distance(np.asarray(output), reading.values)
    return min(error / (size or 1.0), 1e9)
