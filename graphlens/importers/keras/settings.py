"""Turns a layer's stored settings into attributes: brief to show, and whole to compare."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

from graphlens.importers.keras.lambda_code import essence_of
from graphlens.importers.keras.layers import StoredLayer, untupled
from graphlens.ir.constants import Attribute, attribute_of, truncated

_UNSHOWN = ("name", "module", "registered_name", "build_config")
# These differ between two builds of one model.
_UNCOMPARED = (*_UNSHOWN, "shared_object_id")


def settings_of(layer: StoredLayer) -> Iterator[Attribute]:
    """Yield the settings that are set, by name."""
    for name, value in sorted(layer.settings.items()):
        if name == "dtype":
            if (policy := _policy(value)) != "float32":
                yield attribute_of(name, _brief(policy))
        elif name not in _UNSHOWN and value not in (None, {}, []):
            checksum = zlib.crc32(repr(_whole(value, name)).encode())
            shown = "a lambda's code" if _code_in(value, name) else _brief(value)
            yield Attribute(name, truncated(shown), checksum)


def _policy(value: Any) -> Any:
    inner = value.get("config") if isinstance(value, dict) else None
    return (inner.get("name") or value if isinstance(inner, dict) else value) or "float32"


def _code_in(value: Any, key: str) -> list[Any] | None:
    """Return a stored lambda's code, defaults and closure, or None for any other value."""
    if isinstance(value, dict) and value.get("class_name") == "__lambda__":
        inner = value.get("config")
        if isinstance(inner, dict):
            listed = [inner.get(each) for each in ("code", "defaults", "closure")]
            value, key = inner.get("value", listed), "function"
    parts = untupled(value)
    is_code = key in ("function", "output_shape", "mask") and isinstance(parts, list)
    return parts if is_code and len(parts) == 3 and isinstance(parts[0], str) else None


def _whole(value: Any, key: str) -> Any:
    if code := _code_in(value, key):
        return essence_of(code[0]), _whole(code[1:], "")
    value = untupled(value)
    if isinstance(value, list):
        return [_whole(each, "") for each in value]
    if not isinstance(value, dict):
        return value
    if key == "dtype":
        return _whole(_policy(value), "")
    # In a dict of the user's, such as a Lambda's arguments, every key counts.
    is_kerass = "class_name" in value or (key == "config" and "trainable" in value)
    kept = (each for each in sorted(value) if not (is_kerass and each in _UNCOMPARED))
    return {each: _whole(value[each], each) for each in kept}


def _brief(value: Any) -> Any:
    value = untupled(value)
    if isinstance(value, list):
        return list(map(_brief, value))
    if isinstance(value, dict):
        inner = value.get("config")
        return str(inner if isinstance(inner, str) else value.get("class_name", "{…}"))[:200]
    return value[:200] if isinstance(value, str) else value
