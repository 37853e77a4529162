"""Resolves TensorFlow's names for ops and tensors, and makes names that last from run to run."""

from __future__ import annotations

import re
from collections.abc import Sequence

from graphlens.graphdef.raw import RawFunction
from graphlens.program.model import PATH_SEPARATOR, Ref

_GENERATED_PARTS = re.compile(r"^(__(inference|forward|backward)_)+|(_\d+)?(_rewritten)*$")


class Wiring:
    """Resolves the names in a node's inputs. A name that no node has gets a stand-in."""

    def __init__(self, names: Sequence[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(names)}
        self._first_outputs = {name: Ref(number, 0) for name, number in self._numbers.items()}
        self._count = len(names)
        self.missing: list[str] = []

    def inputs(self, names: list[str]) -> tuple[tuple[Ref, ...], tuple[int, ...]]:
        """The data inputs and the control inputs."""
        data, controls = [], []
        for name in names:
            if name[:1] == "^":
                controls.append(self.node(name[1:]))
            else:
                data.append(self._first_outputs.get(name) or self.tensor(name))
        # TensorFlow's order of control inputs differs from run to run.
        return tuple(data), tuple(sorted(controls))

    def node(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = self._count + len(self.missing)
            self.missing.append(name)
        return self._numbers[name]

    def tensor(self, name: str) -> Ref:
        node, _, port = name.rpartition(":")
        if node and port.isdecimal() and len(port) < 10 and name not in self._numbers:
            return Ref(self.node(node), int(port))
        return Ref(self.node(name), 0)


def own_names(names: Sequence[str], prefix: str, raw: RawFunction) -> list[str]:
    """Unique names that are the same in every run."""
    taken: set[str] = set()
    reserved = set(names)
    own = []
    for name in names:
        short = name.removeprefix(prefix) or name
        if PATH_SEPARATOR in short or short[:1] in "#/" or short[-1] == "/":
            # TensorFlow allows no such name, and it could be taken for a path or a box.
            short = short.replace(PATH_SEPARATOR, ">").strip("#/") or "unnamed"
        if name in raw.captures:
            # A capture may be named after a number that counts all tensors in the process.
            short = re.sub(r"(^|/)\d+$", r"\1resource", short)
        candidate, attempt = short, 0
        while candidate in taken or (candidate != name and candidate in reserved):
            attempt += 1
            candidate = f"{short}_{attempt}"
        taken.add(candidate)
        own.append(candidate)
    return own


def plain_name(function_name: str) -> str:
    """Without the parts that TensorFlow generates."""
    name = _GENERATED_PARTS.sub("", function_name) or function_name
    is_backward = function_name.startswith("__backward_")
    return "gradient of " + re.sub(r"_\d+$", "", name) if is_backward else name
