"""Computes the output types of Keras's common layers, for configs that store only input shapes."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from graphlens.importers.keras.layers import Shape, StoredLayer, parsed, shape_in, untupled
from graphlens.ir.constants import UNKNOWN_TYPE, TensorType

_SAME_SHAPE = re.compile(
    r"Activation|\w*Dropout(\dD)?|\w*Normalization(V\d)?|\w*[eE]LU|Softmax|Masking|GaussianNoise"
    r"|ActivityRegularization|Identity|Rescaling|Random(Flip|Rotation|Zoom|Contrast|Translation)"
)
_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
_WINDOWS = re.compile(
    r"(?P<kind>(Separable|Depthwise)?Conv(olution)?|(Max|Average)Pooling)(?P<rank>[123])D"
)


def output_types(layer: StoredLayer, inputs: Sequence[TensorType]) -> list[TensorType]:
    """Return a layer's output types. Return none for an unknown layer or invalid settings."""
    known = (each.shape or _required_shape(layer.class_name) for each in inputs)
    shapes = [each for each in known if each]
    if (layer.unknown and layer.class_name != "Lambda") or not shapes or len(shapes) < len(inputs):
        return []
    with contextlib.suppress(LookupError, TypeError, ValueError, ArithmeticError, AttributeError):
        found = _shapes(layer.class_name, layer.settings, shapes)
        if all(size is None or (type(size) is int and size >= 0) for s in found for size in s):
            return [TensorType(dtype_of(layer), shape) for shape in found]
    return []


def dtype_of(layer: StoredLayer) -> str:
    """Return the dtype that a layer computes in, from its stored dtype policy."""
    policy = layer.settings.get("dtype") or layer.settings.get("input_dtype")
    if isinstance(policy, dict) and isinstance(policy.get("config"), dict):
        policy = policy["config"].get("name")
    if not isinstance(policy, str) or layer.is_operation or layer.unknown:
        return UNKNOWN_TYPE.dtype
    # Keras 1 and early Keras 2 note the dtype of an Embedding's input.
    is_stale = layer.class_name == "Embedding" and "int" in policy
    return "float32" if is_stale else policy.removeprefix("mixed_").rpartition("_from_")[2][:20]


def _required_shape(kind: str) -> Shape:
    """Return the shape, with unknown sizes, that this class of layer requires of its input."""
    if spatial := re.search(r"(?<!LSTM)([123])D", kind):
        return (None,) * (int(spatial[1]) + 2)
    return (
        (None,) * 3 * bool(re.fullmatch("Flatten|Reshape|Bidirectional|LSTM|GRU|SimpleRNN", kind))
    )


def _shapes(kind: str, stored: Mapping[str, Any], inputs: Sequence[Shape]) -> list[Shape]:
    settings = {key: untupled(value) for key, value in stored.items()}
    shape = inputs[0]
    if _SAME_SHAPE.fullmatch(kind) or (kind in _MERGES and len(set(inputs)) == 1):
        return [shape]
    if kind in ("Dense", "TimeDistributedDense"):
        return [(*shape[:-1], settings["units"])]
    if kind == "Embedding":
        return [(*shape, settings["output_dim"])]
    if kind == "Lambda":
        is_raw = settings.get("output_shape_type", "raw") == "raw"
        stated = shape_in(settings["output_shape"]) if is_raw else None
        return [(shape[0], *stated)] if stated else []
    if kind == "Flatten":
        return [(shape[0], _product(shape[1:]))]
    if kind == "Reshape":
        target, total = settings["target_shape"], _product(shape[1:])
        rest = total and total // abs(math.prod(target))
        return [(shape[0], *(rest if size == -1 else size for size in target))]
    if kind == "RepeatVector":
        return [(shape[0], settings["n"], shape[1])]
    if kind == "Concatenate":
        sizes = [each[settings["axis"]] for each in inputs]
        joined = list(shape)
        joined[settings["axis"]] = None if None in sizes else sum(sizes)
        return [tuple(joined)]
    if re.fullmatch("(CuDNN)?(LSTM|GRU|SimpleRNN)", kind) and not settings.get("time_major"):
        state = (shape[0], settings["units"])
        states = [state] * (1 + kind.endswith("LSTM")) * bool(settings.get("return_state"))
        return [(*shape[:2], state[1]) if settings["return_sequences"] else state, *states]
    if kind in ("Bidirectional", "TimeDistributed"):
        return _wrapped(kind, settings, shape)
    is_first = settings.get("data_format") == "channels_first" or stored.get("dim_ordering") == "th"
    if not is_first:
        return _spatial(kind, settings, shape)
    moved = _spatial(kind, settings, (shape[0], *shape[2:], shape[1]))
    return [(each[0], each[-1], *each[1:-1]) for each in moved]


def _wrapped(kind: str, settings: Mapping[str, Any], shape: Shape) -> list[Shape]:
    inner = parsed(settings["layer"])
    if kind == "TimeDistributed":
        [each_step] = _shapes(inner.class_name, inner.settings, [(shape[0], *shape[2:])])
        return [(*shape[:2], *each_step[1:])]
    output, *states = _shapes(inner.class_name, inner.settings, [shape])
    backward = parsed(settings.get("backward_layer") or settings["layer"])
    if not settings["merge_mode"] or backward.settings["units"] != inner.settings["units"]:
        return []
    width = _product([output[-1], 2 if settings["merge_mode"] == "concat" else 1])
    return [(*output[:-1], width), *states, *states]


def _spatial(kind: str, settings: Mapping[str, Any], shape: Shape) -> list[Shape]:
    """Return the output shape of an image or sequence layer, with the channels last."""
    batch, *sizes, channels = shape

    def each_axis(value: Any) -> Any:
        return [value] * len(sizes) if isinstance(value, int) else list(map(untupled, value))

    if re.fullmatch(r"Global(Max|Average)Pooling\dD", kind):
        return [(batch, *[1] * len(sizes) * bool(settings.get("keepdims")), channels)]
    if re.fullmatch(r"UpSampling\dD", kind):
        scaled = zip(sizes, each_axis(settings["size"]), strict=True)
        return [(batch, *map(_product, scaled), channels)]
    if re.fullmatch(r"ZeroPadding[23]D", kind):
        padded = zip(sizes, each_axis(settings["padding"]), strict=True)
        added = (s and s + (2 * p if isinstance(p, int) else sum(p)) for s, p in padded)
        return [(batch, *added, channels)]
    if not (match := _WINDOWS.fullmatch(kind)):
        return []
    window = each_axis(settings.get("pool_size") or settings["kernel_size"])
    strides = each_axis(settings.get("strides") or window)
    dilations = each_axis(settings.get("dilation_rate", 1))
    is_padded = {"valid": False, "same": True, "causal": True}[settings["padding"]]
    windows = [
        size and -(-(size - (0 if is_padded else (width - 1) * dilation)) // stride)
        for size, width, stride, dilation in zip(sizes, window, strides, dilations, strict=True)
    ]
    if match["kind"].startswith("Depthwise"):
        channels = _product([channels, settings["depth_multiplier"]])
    elif "Conv" in kind:
        channels = settings["filters"]
    return [(batch, *windows, channels)]


def _product(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)
