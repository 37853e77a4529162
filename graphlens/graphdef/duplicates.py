"""Finds the functions of a file that differ only in generated names.

Keras saves a layer's functions again for each trace, so most of a SavedModel can be such copies.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from typing import Any

from graphlens.graphdef import op_types
from graphlens.graphdef.names import plain_name
from graphlens.ir.model_file import MOST_NESTING

# A loop's condition names the parameters that it does not use after itself.
_UNUSED_PARAMETER = "___redundant_placeholder"


class Duplicates:
    """Compares FunctionDefs, each once and only when it is asked for."""

    def __init__(self, definitions: Mapping[str, Any]) -> None:
        self._definitions = definitions
        self._firsts: dict[str, str] = {}
        self._by_content: dict[Hashable, str] = {}

    def first(self, name: str, depth: int = 0) -> str:
        """Return the name of the first function that was seen with the same content."""
        if name not in self._firsts and name in self._definitions and depth <= MOST_NESTING:
            self._firsts[name] = name  # Ends the search in a recursive function.
            content = plain_name(name), self._content(name, depth)
            self._firsts[name] = self._by_content.setdefault(content, name)
        return self._firsts.get(name, name)

    def _content(self, name: str, depth: int) -> bytes:
        function = copy.deepcopy(self._definitions[name])
        function.signature.ClearField("name")
        for key in ("api_implements", "forward_function_name", "backward_function_name"):
            if key in function.attr:
                del function.attr[key]
        for argument in function.signature.input_arg:
            if (start := argument.name.rfind(_UNUSED_PARAMETER)) > 0:
                argument.name = argument.name[start:]
        for node in function.node_def:
            for value in node.attr.values() if op_types.can_run_functions(node.op) else ():
                for called in [value.func] if value.HasField("func") else value.list.func:
                    called.name = self.first(called.name, depth + 1)
        return bytes(function.SerializeToString(deterministic=True))
