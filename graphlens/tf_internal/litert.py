"""Runs any subgraph of a LiteRT interpreter, and finds the model that an interpreter holds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np


def invoke(interpreter: Any, subgraph: int, inputs: Mapping[int, Any]) -> None:
    """Run one subgraph on arrays, given by tensor number. Only a signature has a public way."""
    native = interpreter._interpreter
    for tensor, value in inputs.items():
        native.ResizeInputTensor(tensor, np.array(value.shape, np.int32), False, subgraph)
    native.AllocateTensors(subgraph)
    for tensor, value in inputs.items():
        native.SetTensor(tensor, value, subgraph)
    native.Invoke(subgraph)


def possible_models(interpreter: Any) -> Iterator[bytes]:
    """Yield the bytes that an interpreter was made from, or else each model file that it may map.

    One that was made from a path keeps no record of it, but Linux lists the mapped files.
    """
    if content := getattr(interpreter, "_model_content", None):
        yield bytes(content)
        return
    with contextlib.suppress(OSError):
        rows = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines())
        for name in dict.fromkeys(row[-1] for row in rows if row[1] == "r--s"):
            with contextlib.suppress(OSError):
                if Path(name).is_file():
                    with open(name, "rb") as file:
                        is_model = file.read(8)[4:] == b"TFL3"
                    if is_model:
                        yield Path(name).read_bytes()
