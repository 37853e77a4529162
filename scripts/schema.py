"""Writes the TypeScript types from protocol.py and catalog_schema.py. --check only compares."""

import json
import sys
import types
import typing
from collections.abc import Sequence
from pathlib import Path

from graphlens.diagram.items import LOOK_FIELDS, Item
from graphlens.ir.model import PATH_SEPARATOR
from graphlens.ir.partial_graph import STOP_NODE_NAME
from graphlens.viewer import catalog_schema, protocol

TARGET = Path(__file__).parents[1] / "js/src/protocol/schema.ts"
_PLAIN = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}
_HEAD = f"""// `make format` writes this from protocol.py and catalog_schema.py in graphlens/viewer.
import type {{ Data, Layout }} from "plotly.js";

export const VERSION = {protocol.VERSION};
export const PATH_SEPARATOR = {json.dumps(PATH_SEPARATOR)};
export const STOP_NODE_NAME = {json.dumps(STOP_NODE_NAME)};

export type Figure = {{ data: Data[]; layout: Partial<Layout> }};
"""
_NAMED = {
    name: hint
    for name, hint in (vars(protocol) | vars(catalog_schema)).items()
    if typing.is_typeddict(hint) or typing.get_origin(hint)
}


def _type(hint: typing.Any, is_definition: bool = False) -> str:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if not is_definition and hint in _NAMED.values():
        return next(name for name, each in _NAMED.items() if each == hint)
    if typing.is_typeddict(hint):
        return _object(typing.get_type_hints(hint), hint.__optional_keys__)
    if origin is typing.Literal:
        return " | ".join(map(json.dumps, parts))
    if origin in (types.UnionType, typing.Union):
        return " | ".join(map(_type, parts))
    if origin in (list, Sequence) or parts[-1:] == (...,):
        return f"Array<{_type(parts[0])}>"
    if origin is tuple or hasattr(hint, "_fields"):
        return f"[{', '.join(map(_type, parts or typing.get_type_hints(hint).values()))}]"
    if origin is dict:
        return f"Record<{', '.join(map(_type, parts))}>"
    return str(hint.__name__ if isinstance(hint, typing.NewType) else _PLAIN[hint])


def _object(fields: dict[str, typing.Any], optional: typing.Container[str]) -> str:
    members = (f"{name}{'?' * (name in optional)}: {_type(each)}" for name, each in fields.items())
    return f"{{ {'; '.join(members)} }}"


def schema() -> str:
    look = {k: v for k, v in typing.get_type_hints(Item).items() if k in LOOK_FIELDS}
    written = {name: _type(hint, is_definition=True) for name, hint in _NAMED.items()}
    written["Look"] = _object(look, look.keys() - {"kind"})
    return _HEAD + "".join(f"export type {name} = {text};\n" for name, text in written.items())


if __name__ == "__main__":
    if "--check" not in sys.argv:
        TARGET.write_text(schema())
    elif TARGET.read_text() != schema():
        sys.exit(f"{TARGET.name} is out of date. Run `make format`.")
