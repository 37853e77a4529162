"""Opens a TFLite model, and runs one of its signatures on real values."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlens import importers
from graphlens.divergence.lite.subgraphs import Subgraph, Values
from graphlens.divergence.side import Reading, SideFailed
from graphlens.errors import InputError
from graphlens.importers.lite.model import DAMAGE, LiteModel, text_of
from graphlens.instrument.replay.example import run_interruptibly
from graphlens.ir.constants import TensorType
from graphlens.lite.runner import converted, fits, interpreter_of
from graphlens.tf_internal import litert


def model_bytes(given: Any) -> bytes | None:
    """Return the TFLite model in bytes, a path or an interpreter, or else None."""
    if isinstance(given, bytes | bytearray | memoryview):
        if bytes(given[4:8]) != b"TFL3":
            raise InputError("These bytes are not a TFLite model. Pass what convert() returned.")
        return bytes(given)
    if isinstance(given, str | os.PathLike):
        found = importers.detect_format(os.fsdecode(given))
        return found.path.read_bytes() if found.kind == "tflite" else None
    if not hasattr(type(given), "get_signature_runner"):
        return None
    for data in litert.possible_models(given):
        if _is_model_of(given, data):
            return data
    raise InputError(
        "This Interpreter does not keep the values inside the model, and its file cannot be "
        "found. Pass the path or the bytes of the .tflite model."
    )


def _is_model_of(interpreter: Any, data: bytes) -> bool:
    try:
        model = LiteModel(data)
        return all(
            (not len(stored := model.buffer(tensor.buffer)) or tensor.sparsity)
            or model.type_of(tensor).dtype in ("string", "int4")
            or interpreter.get_tensor(number, subgraph).tobytes() == stored
            for subgraph, each in enumerate(model.subgraphs)
            for number, tensor in enumerate(each.tensors or ())
        ) and all(
            details["name"] == text_of(tensor.name)
            and np.array_equal(
                details["quantization_parameters"]["scales"],
                scales
                if (scales := getattr(tensor.quantization, "scale", None)) is not None
                else [],
            )
            for details in interpreter.get_tensor_details()
            for tensor in model.subgraphs[0].tensors[details["index"] :][:1]
        )
    except DAMAGE:
        return False


class Entry:
    """Runs one signature of a model, or its first subgraph if it has no signatures.

    Attributes:
        inputs, outputs: The number of each tensor, by its key.
    """

    def __init__(self, data: bytes, model: LiteModel, signature: Any) -> None:
        self._data = data
        self.key = text_of(signature.signatureKey) if signature else ""
        self.graph = graph = Subgraph(model, signature.subgraphIndex if signature else 0)
        self.inputs, self.outputs = (
            {text_of(e.name): e.tensorIndex for e in getattr(signature, end) or ()}
            if signature
            else {graph.name(e) or str(e): e for e in getattr(graph, end)}
            for end in ("inputs", "outputs")
        )

    def type_of(self, tensor: int) -> TensorType:
        """Return the type of an input or an output."""
        return self.graph.model.type_of(self.graph.tensors[tensor])

    def takes(self, tensor: int, value: Any) -> bool:
        """True if the value can be given for this input."""
        wanted = self.type_of(tensor)
        return (wanted.shape is None or fits(value.shape, wanted)) and (
            self._held(tensor, value) is not None
        )

    def _held(self, tensor: int, value: Any) -> Any:
        """Return the value as an input holds it. Floats for an int8 input are quantised."""
        held = self.graph.precision(tensor)
        if not (held.step and value.dtype.kind == "f"):
            return converted(value, held.dtype)
        steps = np.round(
            (np.clip(np.nan_to_num(value), held.low, held.high) - held.low) / held.step
        )
        return (steps + np.iinfo(held.dtype).min).astype(held.dtype)

    def interpreter(self, keeps_tensors: bool) -> Any:
        """Return a new interpreter, so that the user's own keeps its state."""
        return interpreter_of(self._data, keeps_tensors)

    def run(self, tensors: Sequence[int], values: Sequence[Any], keeps_tensors: bool) -> Values:
        """Run on a value for each input tensor. Raise `SideFailed` if LiteRT raises an error."""
        interpreter = self.interpreter(keeps_tensors)
        held = {each: self._held(each, value) for each, value in zip(tensors, values, strict=True)}
        try:
            run_interruptibly(lambda _: litert.invoke(interpreter, self.graph.number, held))
        except (RuntimeError, ValueError) as error:
            raise SideFailed(" ".join(str(error).split())) from None
        return Values(self.graph, interpreter)

    def results(self, tensors: Sequence[int], values: Sequence[Any]) -> dict[str, Reading]:
        """Run as the user would, and return the outputs by their keys."""
        ran, graph, found = self.run(tensors, values, keeps_tensors=False), self.graph, {}
        for key, tensor in self.outputs.items():
            op = graph.producer.get(tensor)
            inner = op.inputs[0] if op and op.type == "DEQUANTIZE" else tensor
            # Any op may have added to an output's error.
            precision = graph.precision(inner, graph.producer.values())
            found[key] = Reading(ran.real(tensor), precision, tensor)
        return found


def entries_of(data: bytes) -> list[Entry]:
    """Return the ways to run a model, `serving_default` first."""
    try:
        model = LiteModel(data)
        found = [Entry(data, model, each) for each in model.stored.signatureDefs or [None]]
    except DAMAGE:
        raise InputError("The TFLite model is cut short or damaged. Convert it again.") from None
    return sorted(found, key=lambda each: each.key != "serving_default")
