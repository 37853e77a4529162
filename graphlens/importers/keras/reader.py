"""Opens a Keras file as traced ops, or else as layers with advice on how to get the ops."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from graphlens.errors import InputError, explained
from graphlens.formatting import named
from graphlens.importers import Tracer
from graphlens.importers.format_detection import DetectedFile
from graphlens.importers.keras import config, custom_objects, layers, loading, weights
from graphlens.importers.keras.wiring import program_of
from graphlens.ir import model_file
from graphlens.ir.graph_entry import GraphEntry, StoredGraph
from graphlens.ir.model_file import Counts, Listing, ModelFile, ResolvedGraph, StoredWeight

_FORMATS = {
    "keras": ("keras", "model"),
    "hdf5": ("keras_h5", "model in HDF5"),
    "keras_json": ("keras_json", "config"),
}
_COMMAND_ROW = "For the ops"
# JSON that Keras did not write can hold anything anywhere.
_MALFORMED_CONFIG = (LookupError, TypeError, AttributeError, RecursionError)


class _NotTraced(Exception):
    """Carries the reason that the model is not traced, the command that traces it, and a note."""


def read_keras(found: DetectedFile, name: str, tracer: Tracer) -> ModelFile:
    """Read a Keras file's config. The model is loaded only when its graph is opened."""
    return _KerasFile(found, name, tracer).file


class _KerasFile:
    def __init__(self, found: DetectedFile, name: str, tracer: Tracer) -> None:
        self._found, self._name, self._tracer = found, name, tracer
        self._config, self._major, self._is_quoted = config.read(found, name)
        self._package = "keras" if self._major == 3 else "tf_keras"
        self._custom_objects = custom_objects.find_custom_objects(self._config)
        try:
            self._model = layers.parsed(self._config)
        except _MALFORMED_CONFIG:
            raise config.damaged(name, "its config is not a model's") from None
        format_name, noun = _FORMATS[found.kind]
        rows = [
            (each.name, each.class_name + (", inside unknown" if each.unknown else ""))
            for each in self._model.layers or [self._model]
        ]
        description, listings = f"Keras {self._major} {noun}", [Listing("Layers", rows)]
        shown_name = found.path.absolute().name
        self.file = ModelFile(shown_name, format_name, description, Counts, listings, self._open)
        self.file = replace(self.file, weights=functools.partial(self._values, {}))

    def _values(self, names: Mapping[str, str]) -> Iterator[StoredWeight]:
        yield from weights.values(self._found, names)
        yield from weights.vocabularies(self._found, self._config)

    def _open(self, tags: frozenset[str] | None, signature: str | None) -> ResolvedGraph:
        model_file.refuse_choice(self._name, self.file.description, tags, signature)
        stored_weights = None if self._found.kind == "keras_json" else weights.read(self._found)
        try:
            return self._traced(stored_weights)
        except _NotTraced as reason:
            rows = list(zip(("Why", _COMMAND_ROW, "Note"), reason.args, strict=False))
        try:
            program, names = program_of(self._model, stored_weights, self._name)
        except _MALFORMED_CONFIG:
            raise config.damaged(self._name, "its layers are not wired as a model's") from None
        inputs = (program.main.nodes[each] for each in program.main.parameters)
        listed = ", ".join(f"{each.name}: {each.output(0)}" for each in inputs)
        graph = StoredGraph(lambda: program, len(program.main.nodes))
        entry = GraphEntry(self._model.name, f"({listed})", graph, "layers only")
        values = functools.partial(self._values, names)
        file = replace(self._with_listing("Layers only", rows), weights=values)
        return ResolvedGraph(entry, file=file, entries=[entry])

    def _traced(self, stored_weights: weights.Weights | None) -> ResolvedGraph:
        if self._major == 1:
            raise _NotTraced("No Keras that runs on TensorFlow 2 loads a model of Keras 1.")
        if lost := named(each.text for each in self._custom_objects if each.is_unloadable):
            raise _NotTraced(
                f"Keras cannot load {lost} from HDF5. Save the model as a .keras file."
            )
        if self._custom_objects:
            *first, last = dict.fromkeys(each.text for each in self._custom_objects)
            wanted = f"{named(first)} and {last}" if first else last
            why = f"graphlens runs no code for a file, and this one needs {wanted}."
            raise _NotTraced(why, self._command(stored_weights), *self._notes())
        if stored_weights is None:
            raise _NotTraced(
                "A config holds no ops.", self._command(stored_weights), *self._notes()
            )
        if not importlib.util.find_spec(self._package):
            raise _NotTraced("It needs the tf_keras package.", _install_command())
        model, file = None, None
        try:
            library = self._tracer.library(self._package)
            with loading.without_side_effects():
                with contextlib.suppress(Exception):
                    if stored_weights.is_loadable:
                        model = loading.with_weights(library, self._found, self._config)
                has_weights = model is not None
                model = model if has_weights else loading.without_weights(library, self._config)
                resolved = self._tracer.trace(model)
        except Exception as error:
            cause = " ".join(explained(error).split())
            if not isinstance(error, InputError):
                cause = f"This version of Keras cannot build it ({cause[:200]})."
            raise _NotTraced(cause) from None
        if not has_weights:
            # Values from weights that are not the file's would mislead.
            text = "They are missing, or Keras cannot read them, so the graph cannot be run."
            resolved, file = (
                resolved._replace(runtime=None),
                self._with_listing("Weights", [("Not read", text)]),
            )
        return resolved._replace(file=file, entries=[resolved.entry])

    def _with_listing(self, title: str, rows: Sequence[tuple[str, str]]) -> ModelFile:
        return replace(
            self.file, listings=[Listing(title, rows, [_COMMAND_ROW]), *self.file.listings]
        )

    def _command(self, stored_weights: weights.Weights | None) -> str:
        package, path = self._package, str(self._found.path)
        given = ", ".join(f"{each.key!r}: {each.code}" for each in self._custom_objects if each.key)
        options = f", custom_objects={{{given}}}" if given else ""
        is_unsafe = any(each.is_unsafe for each in self._custom_objects)
        if stored_weights is None:
            home = "config" if self._major == 3 else "__internal__"
            unlock = f"{package}.{home}.enable_unsafe_deserialization(); " * is_unsafe
            text = f"pathlib.Path({path!r}).read_bytes()"
            text, modules = (f"json.loads({text})", "json, ") if self._is_quoted else (text, "")
            load = f"{package}.models.model_from_json({text}{options})"
            return f"import {modules}pathlib, {package}; {unlock}graphlens.show({load})"
        options += ", safe_mode=False" * is_unsafe
        load = f"{package}.saving.load_model({path!r}, compile=False{options})"
        return f"import {package}; graphlens.show({load})"

    def _notes(self) -> list[str]:
        own = named(each.code for each in self._custom_objects if each.key)
        sentences = [f"Import or define {own} first."] if own else []
        if any(each.is_unsafe for each in self._custom_objects):
            sentences.append("That runs the file's code, so do it only if you trust the file.")
        if not importlib.util.find_spec(self._package):
            sentences.append(f"It needs `{_install_command()}`.")
        return [" ".join(sentences)] if sentences else []


def _install_command() -> str:
    """Return the command that installs the tf_keras that matches the user's TensorFlow.

    Any other version would replace their TensorFlow.
    """
    from importlib import metadata

    builds = ("tensorflow", "tensorflow-cpu", "tensorflow-macos", "tensorflow-intel", "tf-nightly")
    installed = (each for build in builds for each in metadata.distributions(name=build))
    version = next((".".join(each.version.split(".")[:2]) for each in installed), "")
    return "pip install --no-deps " + (f'"tf_keras=={version}.*"' if version else "tf_keras")
