"""Finds the line that made a layer in a file that no import leads to, as after `%run` or runpy."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import FunctionType

from graphlens.graphdef import layer_calls
from graphlens.ir.layer_scopes import LayerScopes, explaining_layer
from graphlens.ir.model import Program
from graphlens.ir.walk import OpInstance
from graphlens.location import Source
from graphlens.source import documents, user_code

_NEVER = 2**30


@contextlib.contextmanager
def functions_kept() -> Iterator[list[FunctionType]]:
    """Keep Python from freeing the functions of a script that has ended, during the block.

    Listing all of them is slow, so the young ones are held and full collections are put off.
    """
    young, thresholds = _functions(0) + _functions(1), gc.get_threshold()
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        yield young
    finally:
        gc.set_threshold(*thresholds)


def _functions(generation: int | None = None) -> list[FunctionType]:
    return [each for each in gc.get_objects(generation) if type(each) is FunctionType]


def _loaded_files() -> list[str]:
    """Return the user's files of which a function is in memory, imported or not."""
    files = {each.__code__.co_filename for each in _functions()}
    return [each for each in files if each.endswith(".py") and user_code.is_users(each)]


def lines_of(ops: Sequence[OpInstance], program: Program) -> list[Source]:
    """Return the lines that made the ops' layers, if the model's layers fit exactly one file."""
    roots = program.main.layers
    classes = {each.class_name for root in roots for each in root.flattened()}
    calls = {f"{name}(" for each in classes for name in layer_calls.spellings(each)}
    fitting = []
    for file in _loaded_files() if calls else ():
        numbered = enumerate(documents.lines_of(file), 1)
        lines = [Source(file, n) for n, text in numbered if any(each in text for each in calls)]
        found = layer_calls.with_lines(roots, lines) if lines else roots
        sources = [[e.source for root in each for e in root.flattened()] for each in (roots, found)]
        if sources[0] != sources[1]:
            fitting.append(found)
    if len(fitting) != 1:
        return []
    scopes = LayerScopes([replace(program.main, layers=fitting[0]), *program.functions[1:]])
    layers = (explaining_layer(scopes.chain(each.call.number, each.node.name)) for each in ops)
    return [each.source for each in layers if each and each.source]
