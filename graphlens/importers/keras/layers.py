"""A config of Keras 1, 2 or 3 as one tree of layers, each with the calls that wire it in."""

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
    """One output of one call of a layer. Only Keras 3 states its type."""

    layer: str
    call: int
    port: int
    type: TensorType | None = None


class LayerCall(NamedTuple):
    tensors: list[LayerOutput]
    # What else it was given, such as the 2 in `x * 2`.
    arguments: list[Any]


@dataclass(slots=True)
class StoredLayer:
    name: str
    class_name: str
    settings: dict[str, Any]
    # The shapes that it was built for.
    built_for: list[Shape]
    # The code that its inside depends on, if that is not Keras's own.
    unknown: str
    is_operation: bool
    calls: list[LayerCall]
    # Of a model. A Sequential has no ends, since each layer feeds the next.
    layers: list[StoredLayer]
    inputs: list[LayerOutput]
    outputs: list[tuple[str, LayerOutput]]


def parsed(record: Any, siblings: Container[str] = (), position: int = 0) -> StoredLayer:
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
    code = [need.code for need in custom_objects.find_custom_objects(own) if need.code]
    outputs = settings.get("output_layers")
    keyed = sorted(outputs.items()) if isinstance(outputs, dict) else [("", outputs)]
    return StoredLayer(
        _name(record, position),
        kind.rpartition(">")[2][:_LONGEST_NAME],
        own["config"] if code or "Embedding" in kind else _renamed(own["config"]),
        list(_shapes((record.get("build_config") or {}).get("input_shape"))),
        # A subclass that keeps its layers' wiring has nothing to hide.
        "" if listed else code[0] if code else "call" * is_model,
        custom_objects.is_operation(record),
        [_call(each, siblings) for each in record.get("inbound_nodes") or ()],
        [parsed(each, names, number) for number, each in enumerate(listed)],
        _call(settings.get("input_layers"), names).tensors,
        [(key, each) for key, part in keyed for each in _call(part, names).tensors],
    )


def shape_in(value: Any) -> Shape | None:
    value = untupled(value)
    is_shape = isinstance(value, list) and all(e is None or type(e) is int for e in value)
    return tuple(value) if is_shape else None


def untupled(value: Any) -> Any:
    is_tuple = isinstance(value, dict) and value.get("class_name") in ("__tuple__", "TensorShape")
    return value.get("items", value.get("config")) if is_tuple else value


def _renamed(settings: dict[str, Any]) -> dict[str, Any]:
    """Under the names that they have had since Keras 2."""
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
            held = value["config"]
            stated = TensorType(str(held["dtype"]), shape_in(held["shape"]))
            call.tensors.append(_tensor(untupled(held["keras_history"]))._replace(type=stated))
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
        elif value is not None and keyword not in ("name", "training"):
            plain = value.get("config", "…") if isinstance(value, dict) else value
            call.arguments.append(f"{keyword}={plain}" if keyword else plain)

    visit(node, "")
    return call


def _tensor(history: Any) -> LayerOutput:
    layer, call, port = history[:3]
    if type(call) is not int or type(port) is not int or not 0 <= port < 10_000:
        raise TypeError("A tensor is a layer's name and two small numbers.")
    return LayerOutput(str(layer)[:_LONGEST_NAME], call, port)
