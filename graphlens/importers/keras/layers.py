"""Parses a config of Keras 1, 2 or 3 into a tree of layers, each with its recorded calls."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphlens.importers.keras import custom_objects
from graphlens.ir.constants import TensorType

Shape = tuple[int | None, ...]

_MODELS = ("Functional", "Model", "Sequential")
_LONGEST_NAME = 200
_KERAS_1_SETTINGS = {
    **{"output_dim": "units", "nb_filter": "filters", "border_mode": "padding", "p": "rate"},
    **{"filter_length": "kernel_size", "pool_length": "pool_size"},
    **dict.fromkeys(("subsample", "subsample_length", "stride"), "strides"),
}


class LayerOutput(NamedTuple):
    """Points to one output of one call of a layer. Only Keras 3 stores its type."""

    layer: str
    call: int
    port: int
    type: TensorType | None = None


class LayerCall(NamedTuple):
    """Holds the arguments of one call of a layer."""

    tensors: list[LayerOutput]
    # What else it was given, such as the 2 in `x * 2`.
    arguments: list[Any]


@dataclass(slots=True)
class StoredLayer:
    """Describes a layer or a model, in the same form for every version of Keras."""

    name: str
    class_name: str
    settings: dict[str, Any]
    # The shapes that it was built for.
    built_for: list[Shape]
    # The name of the code that defines what it does, if that is not Keras's own.
    unknown: str
    is_operation: bool
    calls: list[LayerCall]
    # For a model. A Sequential lists no inputs or outputs, since each layer feeds the next.
    layers: list[StoredLayer]
    inputs: list[LayerOutput]
    outputs: list[tuple[str, LayerOutput]]


def parsed(record: Any, siblings: Container[str] = (), position: int = 0) -> StoredLayer:
    """Parse a layer's record. `siblings` names the layers that its calls may read from."""
    kind, config = str(record["class_name"]), record.get("config") or {}
    # Before Keras 2.2 a Sequential's config is the list of its layers.
    settings = {"layers": config} if isinstance(config, list) else config
    is_model = kind in _MODELS or "output_layers" in settings
    listed = settings["layers"] if is_model and "layers" in settings else []
    if kind == "Merge":
        # In a Sequential of Keras 1 it holds the models that it merges.
        listed = settings.get("layers") or []
    names = {_name(each, number) for number, each in enumerate(listed)}
    own = {**record, "config": {k: v for k, v in settings.items() if k != "layers" or not listed}}
    code = [custom.code for custom in custom_objects.find_custom_objects(own) if custom.code]
    outputs = settings.get("output_layers")
    keyed = sorted(outputs.items()) if isinstance(outputs, dict) else [("", outputs)]
    return StoredLayer(
        _name(record, position),
        kind.rpartition(">")[2][:_LONGEST_NAME],
        own["config"] if code or "Embedding" in kind else _renamed(own["config"]),
        list(_shapes((record.get("build_config") or {}).get("input_shape"))),
        # A subclass that stores how its layers are connected can be drawn without its code.
        "" if listed else code[0] if code else "call" * is_model,
        custom_objects.is_operation(record),
        [_call(each, siblings) for each in record.get("inbound_nodes") or ()],
        [parsed(each, names, number) for number, each in enumerate(listed)],
        _call(settings.get("input_layers"), names).tensors,
        [(key, each) for key, part in keyed for each in _call(part, names).tensors],
    )


def shape_in(value: Any) -> Shape | None:
    """Return the value as a shape, or None if it is not one."""
    value = untupled(value)
    is_shape = isinstance(value, list) and all(e is None or type(e) is int for e in value)
    return tuple(value) if is_shape else None


def untupled(value: Any) -> Any:
    """Return the items of a tuple or TensorShape that Keras stored as a dict, or the value."""
    is_tuple = isinstance(value, dict) and value.get("class_name") in ("__tuple__", "TensorShape")
    return value.get("items", value.get("config")) if is_tuple else value


def _renamed(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings with Keras 1's names replaced by those of Keras 2."""
    found = {_KERAS_1_SETTINGS.get(key, key): value for key, value in settings.items()}
    if "nb_row" in found:
        found["kernel_size"] = [found.pop("nb_row"), found.pop("nb_col")]
    return found


def _name(record: Any, position: int) -> str:
    config = record.get("config")
    name = record.get("name") or (config.get("name") if isinstance(config, dict) else None)
    numbered = f"{record['class_name']}{f'_{position}' if position else ''}".lower()
    return str(name or numbered)[:_LONGEST_NAME]


def _shapes(value: Any) -> Iterator[Shape]:
    if (shape := shape_in(value)) is not None:
        yield shape
    elif isinstance(value := untupled(value), list):
        for each in value:
            yield from _shapes(each)


def _call(node: Any, layers: Container[str]) -> LayerCall:
    call = LayerCall([], [])

    def visit(value: Any, keyword: str) -> None:
        value = untupled(value)
        if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
            tensor = value["config"]
            stated = TensorType(str(tensor["dtype"]), shape_in(tensor["shape"]))
            call.tensors.append(_tensor(untupled(tensor["keras_history"]))._replace(type=stated))
        elif isinstance(value, dict) and "class_name" not in value:
            # In the order in which Keras flattens a dict.
            for key, each in sorted(value.items()):
                visit(each, "" if key in ("args", "kwargs") else key)
        elif isinstance(value, list):
            # Keras 1 and 2 write a tensor as `[layer, call, port]`, then the keyword arguments.
            if [type(each) for each in value[:3]] == [str, int, int] and value[0] in layers:
                call.tensors.append(_tensor(value))
                value = value[3:]
            elif value[:2] == ["_CONSTANT_VALUE", -1]:
                value = value[2:]
            for each in value:
                visit(each, keyword)
        elif value is not None and keyword != "name" and (value or keyword != "training"):
            plain = value.get("config", "…") if isinstance(value, dict) else value
            call.arguments.append(f"{keyword}={plain}" if keyword else plain)

    visit(node, "")
    return call


def _tensor(history: Any) -> LayerOutput:
    layer, call, port = history[:3]
    if type(call) is not int or type(port) is not int or not 0 <= port < 10_000:
        raise TypeError("A tensor is a layer's name and two small numbers.")
    return LayerOutput(str(layer)[:_LONGEST_NAME], call, port)
