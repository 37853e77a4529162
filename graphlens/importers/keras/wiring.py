"""Turns a tree of layers into a program with one op for each call of a layer.

An op has its layer's class as its type, and lies in a scope of the layer's name, as traced ops do.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from graphlens.importers.keras import shapes
from graphlens.importers.keras.layers import (
    LayerCall,
    LayerOutput,
    StoredLayer,
    parsed,
    shape_in,
)
from graphlens.importers.keras.settings import settings_of
from graphlens.importers.keras.weights import Dataset, Weights
from graphlens.ir import model_file, nesting
from graphlens.ir.constants import UNKNOWN_TYPE, TensorType, attribute_of
from graphlens.ir.layer_names import is_generated
from graphlens.ir.model import PATH_SEPARATOR, Function, Layer, Node, Program, Ref, Variable
from graphlens.ir.order import dependency_order

# The weights under a layer, by the rest of their path.
_WeightTypes = dict[tuple[str, ...], Dataset]


def program_of(
    model: StoredLayer, weights: Weights | None, file_name: str
) -> tuple[Program, dict[str, str]]:
    """Return a program with one op for each layer call, and the name of each dataset's weight."""
    builder = _ProgramBuilder(model, bool(weights and weights.is_by_name), file_name)
    results = builder.call(model, None, weights.types if weights else {}, None)
    keys = [key or tensor.layer for key, tensor in model.outputs]
    nodes, parameters = tuple(builder.nodes), tuple(builder.parameters)
    main = Function(model.name, nodes, parameters, tuple(results), tuple(keys))
    return Program((replace(main, layers=(builder.described(model),)),)), builder.weight_names


class _ProgramBuilder:
    def __init__(self, model: StoredLayer, is_by_name: bool, file_name: str) -> None:
        self.nodes: list[Node] = []
        self.parameters: list[int] = []
        self.weight_names: dict[str, str] = {}
        self._is_by_name, self._file_name = is_by_name, file_name
        self._names: collections.Counter[str] = collections.Counter()
        self._weights: dict[int, list[Ref]] = {}
        self._layer_names = set(_names_in(model))
        self._depth = 0

    def described(self, layer: StoredLayer) -> Layer:
        """Return the layer as an IR `Layer`, with the weights that its calls have read."""
        weights = [self.nodes[ref.node].variable for ref in self._weights.get(id(layer), ())]
        wrapped = [layer.settings.get(key) for key in ("layer", "cell")]
        inner = [parsed(e) for e in wrapped if isinstance(e, dict) and "class_name" in e]
        return Layer(
            layer.name,
            layer.name,
            layer.class_name,
            tuple((each.name, each.value) for each in settings_of(layer)),
            tuple(filter(None, weights)),
            tuple(map(self.described, layer.layers or inner)),
            has_generated_name=is_generated(layer.name, layer.class_name),
            is_container=bool(layer.layers),
            is_implicit=layer.class_name == "InputLayer" or layer.is_operation,
        )

    def call(
        self,
        layer: StoredLayer,
        inputs: Sequence[Ref] | None,
        weight_types: _WeightTypes,
        around: str | None,
        arguments: Sequence[Any] = (),
        stated: Sequence[TensorType | None] = (),
    ) -> list[Ref]:
        """Add the nodes for one call of a layer, and return its outputs.

        With no `inputs`, placeholders are added. `around` is the enclosing scope, or None for the
        outermost model.
        """
        is_top_model = around is None and bool(layer.layers)
        if layer.class_name == "InputLayer":
            return list(inputs or [self._input(layer, layer.name)])
        scope = "" if is_top_model else self._unique(f"{around or ''}{_plain(layer.name)}") + "/"
        if layer.class_name == "Merge" and layer.layers:
            inputs = [
                ref for each in layer.layers for ref in self.call(each, None, {}, around or "")
            ]
        elif layer.layers:
            self._depth += 1
            nesting.check_depth(self._depth)
            run = self._functional if layer.outputs else self._sequential
            outputs = run(layer, inputs, self._by_layer(layer, weight_types), scope)
            self._depth -= 1
            return outputs
        if inputs is None:
            count = max(len(layer.built_for), 1)
            inputs = [self._input(layer, "input", number) for number in range(count)]
        return self._op(layer, inputs, weight_types, scope, arguments, stated)

    def _sequential(
        self,
        model: StoredLayer,
        inputs: Sequence[Ref] | None,
        weight_types: list[_WeightTypes],
        scope: str,
    ) -> list[Ref]:
        for layer, own, after in zip(
            model.layers, weight_types, [*model.layers[1:], None], strict=True
        ):
            stated = [TensorType(UNKNOWN_TYPE.dtype, s) for s in (after.built_for if after else ())]
            inputs = self.call(layer, inputs, own, scope, stated=stated)
        return list(inputs or ())

    def _functional(
        self,
        model: StoredLayer,
        inputs: Sequence[Ref] | None,
        weight_types: list[_WeightTypes],
        scope: str,
    ) -> list[Ref]:
        by_name = {each.name: each for each in model.layers}
        calls = [(n, call) for n, layer in enumerate(model.layers) for call in layer.calls]
        links = _Links(model)
        made: dict[int | str, list[Ref]] = {}
        for position, tensor in enumerate(model.inputs):
            given = inputs[position : position + 1] if inputs else None
            made[tensor.layer] = self.call(by_name[tensor.layer], given, {}, scope)

        def producers(index: int) -> list[int]:
            return [s for s in map(links.source, calls[index][1].tensors) if isinstance(s, int)]

        for index in dependency_order(range(len(calls)), producers):
            number, call = calls[index]
            refs = [made[links.source(each)][each.port] for each in call.tensors]
            layer, stated = model.layers[number], links.stated(index)
            made[index] = self.call(
                layer, refs, weight_types[number], scope, call.arguments, stated
            )
        return [made[links.source(tensor)][tensor.port] for _, tensor in model.outputs]

    def _op(
        self,
        layer: StoredLayer,
        inputs: Sequence[Ref],
        weight_types: _WeightTypes,
        scope: str,
        arguments: Sequence[Any],
        stated: Sequence[TensorType | None],
    ) -> list[Ref]:
        inferred = shapes.output_types(layer, [self.nodes[n].output(port) for n, port in inputs])
        outputs = inferred + [each or UNKNOWN_TYPE for each in stated[len(inferred) :]] or [
            UNKNOWN_TYPE
        ]
        for port, each in enumerate(stated):
            outputs[port] = each if each and each.dtype != UNKNOWN_TYPE.dtype else outputs[port]
        if id(layer) not in self._weights:
            # HDF5 sorts by name, which would put each bias before its kernel.
            ordered = sorted(weight_types, key=lambda key: (key[:-1], key[-1].startswith("bias")))
            self._weights[id(layer)] = [
                self._weight(scope, key, weight_types[key]) for key in ordered
            ]
        attributes = [
            *settings_of(layer),
            *[attribute_of("arguments", list(arguments))] * bool(arguments),
        ]
        if not weight_types:
            # Without weights to tell them apart, identical layers would look like a loop.
            attributes.append(attribute_of("name", layer.name))
        node = Node(
            scope + _plain(layer.class_name),
            scope.rstrip("/"),
            layer.class_name,
            (*inputs, *self._weights[id(layer)]),
            outputs=tuple(outputs),
            attributes=tuple(attributes),
            # Keras keeps only the layers that matter, such as one that adds a loss.
            has_effect=True,
            missing_functions=layer.unknown,
        )
        return [Ref(index, port) for index in [self._add(node)] for port in range(len(outputs))]

    def _input(self, layer: StoredLayer, name: str, number: int = 0) -> Ref:
        settings = layer.settings
        shape = shape_in(settings.get("batch_shape") or settings.get("batch_input_shape"))
        shape = shape or next(iter(layer.built_for[number:]), None)
        is_stated = layer.class_name == "InputLayer" or "batch_input_shape" in settings
        dtype = settings.get("input_dtype") or (settings.get("dtype") if is_stated else None)
        input_type = TensorType(dtype if isinstance(dtype, str) else UNKNOWN_TYPE.dtype, shape)
        name = self._unique(_plain(name))
        self.parameters.append(self._add(Node(name, name, "Placeholder", outputs=(input_type,))))
        return Ref(self.parameters[-1], 0)

    def _weight(self, scope: str, key: tuple[str, ...], dataset: Dataset) -> Ref:
        parts = [part.removesuffix(":0") for part in key if part != "vars"] or [""]
        if parts[-1].isdecimal():
            parts[-1] = f"weight {int(parts[-1]) + 1}"
        path = self._unique(scope + "/".join(map(_plain, parts)))
        self.weight_names[dataset.path] = path
        variable = Variable(path, dataset.type)
        return Ref(
            self._add(Node(path, path, "Const", outputs=(dataset.type,), variable=variable)), 0
        )

    def _by_layer(self, model: StoredLayer, weight_types: _WeightTypes) -> list[_WeightTypes]:
        """Split a model's weights into one group for each of its layers."""
        groups: dict[str, _WeightTypes] = collections.defaultdict(dict)
        if self._is_by_name:
            owners = {name: each.name for each in model.layers for name in _names_in(each)}
            owners |= {each.name: each.name for each in model.layers}
            for key, each in weight_types.items():
                start = next((i for i, part in enumerate(key[:-1]) if part in owners), len(key))
                if rest := key[start:]:
                    while rest[0] == owners[key[start]] and len(rest) > 1:
                        rest = rest[1:]
                    groups[owners[key[start]]][rest] = each
            return [groups[each.name] for each in model.layers]
        for key, each in weight_types.items():
            if key[0] in ("layers", "_layer_checkpoint_dependencies") and len(key) > 2:
                groups[key[1]][key[2:]] = each
        return [groups[key] for key in _archive_keys(model.layers)]

    def _add(self, node: Node) -> int:
        self.nodes.append(node)
        model_file.check_op_count(self._file_name, len(self.nodes))
        return len(self.nodes) - 1

    def _unique(self, name: str) -> str:
        """Return an unused name. A second call is numbered, but never takes a layer's name."""
        unique = name
        while unique in self._names or (
            unique != name and unique.rpartition("/")[2] in self._layer_names
        ):
            unique = f"{name}_{self._names[name]}"
            self._names[name] += 1
        self._names[unique] = 1
        return unique


class _Links:
    """Finds the call that made a tensor, and the type that its readers recorded for it."""

    def __init__(self, model: StoredLayer) -> None:
        self._starts, count = {}, 0
        for layer in model.layers:
            self._starts[layer.name] = count if layer.calls else None
            count += len(layer.calls)
        read = [(layer, call) for layer in model.layers for call in layer.calls]
        tensors = [*(t for _, call in read for t in call.tensors), *(t for _, t in model.outputs)]
        # Some versions count building a nested model as its first call. Each stored call is
        # read by something, so the lowest number that is read is that of the first.
        self._firsts: dict[str, int] = {}
        for each in tensors:
            self._firsts[each.layer] = min(each.call, self._firsts.get(each.layer, each.call))
        self._types: dict[int | str, dict[int, TensorType | None]] = collections.defaultdict(dict)
        for each in [*tensors, *(t for layer, call in read for t in _as_built(layer, call))]:
            ports = self._types[self.source(each)]
            ports[each.port] = ports.get(each.port) or each.type

    def source(self, tensor: LayerOutput) -> int | str:
        """Return the number of the call that made the tensor, or the name of the model's input."""
        start = self._starts[tensor.layer]
        return tensor.layer if start is None else start + tensor.call - self._firsts[tensor.layer]

    def stated(self, call: int) -> list[TensorType | None]:
        """Return the type that the config states for each output of a call, if any."""
        ports = self._types[call]
        return [ports.get(port) for port in range(max(ports, default=-1) + 1)]


def _as_built(layer: StoredLayer, call: LayerCall) -> Iterator[LayerOutput]:
    if len(layer.calls) == 1 and len(layer.built_for) == len(call.tensors):
        for tensor, shape in zip(call.tensors, layer.built_for, strict=True):
            yield tensor._replace(type=TensorType(UNKNOWN_TYPE.dtype, shape))


def _archive_keys(layers: Sequence[StoredLayer]) -> Iterator[str]:
    """Yield each layer's key in an archive: its class in snake case, numbered if it repeats."""
    counts: collections.Counter[str] = collections.Counter()
    for layer in layers:
        key = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer.class_name).lower()
        yield "" if layer.is_operation else f"{key}_{counts[key]}" if counts[key] else key
        counts[key] += not layer.is_operation


def _names_in(model: StoredLayer) -> Iterator[str]:
    for layer in model.layers:
        yield layer.name
        yield from _names_in(layer)


def _plain(name: str) -> str:
    return name.replace(PATH_SEPARATOR, ">").strip("#/") or "layer"
