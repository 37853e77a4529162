"""Resolves TensorFlow's names for ops and tensors, and makes names that last from run to run."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphlens.graphdef.raw import RawFunction
from graphlens.ir.model import PATH_SEPARATOR, Ref

_GENERATED_PARTS = re.compile(r"^(__(inference|forward|backward)_)+|(_\d+)?(_rewritten)*$")
_CAPTURE_NUMBER = re.compile(r"(^|/)\d+$")
# What a name must not hold, begin with or end with. A newline stands for either end.
_ODD = (PATH_SEPARATOR, "\n#", "\n/", "/\n", "\n\n")
_GRADIENT_SCOPE = re.compile(
    r"(?P<tape>(.*?/)??gradient_tape/)"
    r"|(?P<tf1>(.*?/)??gradients(_\d+)?/)(grad_ys_\d|.*_grad(_\d+)?/)"
)
_TENSOR_NAME = re.compile(r"(\^?)(.*?)(?:(?::(\w+))?:([0-9]{1,9}))?", re.DOTALL)


class TensorName(NamedTuple):
    """The parts of a name in a NodeDef's list of inputs."""

    op: str
    port: int
    # In a FunctionDef, the output argument within which `port` counts.
    argument: str
    is_control: bool


@functools.lru_cache(maxsize=4096)
def tensor_name(text: str) -> TensorName:
    """Parse `op`, `op:port`, `op:argument:port` or `^op`."""
    if ":" not in text:
        return TensorName(text.removeprefix("^"), 0, "", text.startswith("^"))
    caret, op, argument, port = _TENSOR_NAME.fullmatch(text).groups("")  # type: ignore[union-attr]
    return TensorName(op, int(port or 0), argument, bool(caret))


class InputResolver:
    """Resolves the names in a node's inputs. A name that no node has is added to `missing`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._first_outputs = {name: Ref(number, 0) for number, name in enumerate(names)}
        self._count = len(names)
        self.missing: list[str] = []

    def inputs(self, names: Sequence[str]) -> tuple[tuple[Ref, ...], tuple[int, ...]]:
        """Return the data inputs and the control inputs."""
        if all(found := tuple(map(self._first_outputs.get, names))):
            return found, ()  # type: ignore[return-value]
        data, controls = [], []
        for name in names:
            if ref := self._first_outputs.get(name):
                data.append(ref)
            elif (parsed := tensor_name(name)).is_control:
                controls.append(self.node(parsed.op))
            else:
                data.append(Ref(self.node(parsed.op), parsed.port))
        # TensorFlow's order of control inputs differs from run to run.
        return tuple(data), tuple(sorted(controls)) if controls else ()

    def node(self, name: str) -> int:
        """Return the number of the node with this name."""
        if name not in self._first_outputs:
            self._first_outputs[name] = Ref(self._count + len(self.missing), 0)
            self.missing.append(name)
        return self._first_outputs[name].node

    def tensor(self, name: str) -> Ref:
        """Return the node and the port for a tensor's name."""
        op, port, *_ = tensor_name(name)
        return self._first_outputs.get(name) or Ref(self.node(op), port)


def own_names(names: Sequence[str], prefix: str, raw: RawFunction) -> list[str]:
    """Return a unique name for each op that is the same in every run."""
    reserved, joined = set(names), "\n".join(("", *names, ""))
    is_odd = any(each in joined for each in _ODD) or any(map(_CAPTURE_NUMBER.search, raw.captures))
    if not (prefix or is_odd or len(reserved) < len(names)):
        return list(names)
    taken: set[str] = set()
    own = []
    for name in names:
        short = name.removeprefix(prefix) or name
        if PATH_SEPARATOR in short or short[:1] in "#/" or short[-1] == "/":
            # TensorFlow allows no such name, and it could be taken for a path or a box.
            short = short.replace(PATH_SEPARATOR, ">").strip("#/") or "unnamed"
        if name in raw.captures:
            # A capture may be named after a number that counts all tensors in the process.
            short = _CAPTURE_NUMBER.sub(r"\1resource", short)
        candidate, attempt = short, 0
        while candidate in taken or (candidate != name and candidate in reserved):
            attempt += 1
            candidate = f"{short}_{attempt}"
        taken.add(candidate)
        own.append(candidate)
    return own


def plain_name(function_name: str) -> str:
    """Return a function's name without the parts that TensorFlow generates."""
    name = _GENERATED_PARTS.sub("", function_name) or function_name
    is_backward = function_name.removeprefix("__inference_").startswith("__backward_")
    return "gradient of " + re.sub(r"_\d+$", "", name) if is_backward else name


def gradient_scopes(names: Iterable[str]) -> tuple[str, ...]:
    """Return the name scopes that TensorFlow opened to compute gradients.

    They mark gradient ops that have no stack. A user can also call a scope `gradients`, so the
    names of the ops inside are checked too.
    """
    found = (_GRADIENT_SCOPE.match(name) for name in names if "grad" in name)
    return tuple({each["tape"] or each["tf1"] for each in found if each})
