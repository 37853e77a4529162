"""Calls a TFLite signature with dicts and lists, and checks them first.

LiteRT resizes an input to whatever it is given, and a weight of the wrong shape can then end the
process.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlens.errors import InputError
from graphlens.formatting import named
from graphlens.ir.constants import TensorType
from graphlens.lite import keys

_MOST_LISTED = 8


class _InputValue(NamedTuple):
    argument: str
    path: keys.Path
    value: Any
    # The signature's name for it, as an identifier.
    name: str

    def __str__(self) -> str:
        return keys.written(self.argument, self.path)


class Runner:
    """Calls one TFLite signature with nested arguments. `graphlens.lite_runner` makes one."""

    def __init__(self, interpreter: Any, key: str | None) -> None:
        interpreter = interpreter_of(interpreter)
        self._key = _signature_key(list(interpreter.get_signature_list()), key)
        self._run = interpreter.get_signature_runner(self._key)
        details = self._run.get_input_details()
        self._names = {keys.identifier(name): name for name in details}
        if len(self._names) < len(details):
            self._names = {name: name for name in details}
        self._types = {name: _type(details[own]) for name, own in self._names.items()}

    def __repr__(self) -> str:
        return f"<runner of '{self._key}', which takes {named(self._names.values(), _MOST_LISTED)}>"

    def __call__(self, /, *args: Any, **arguments: Any) -> dict[str, Any]:
        __tracebackhide__ = True
        if args:
            raise InputError(
                "A TFLite signature takes arguments by name only, as in runner(weights=weights)."
            )
        given = [each for item in arguments.items() for each in self._named(*item, arguments)]
        self._check_names(given)
        arrays = {self._names[each.name]: _array(each, self._types[each.name]) for each in given}
        outputs: dict[str, Any] = self._run(**arrays)
        return outputs

    def _named(self, argument: str, value: Any, others: Mapping[str, Any]) -> list[_InputValue]:
        """Give each tensor of an argument its input name, by the scheme that fits the model."""
        own = argument if argument in self._names else keys.identifier(argument)
        numbered = [
            name
            for name in self._names
            if name == own or (re.fullmatch(rf"{re.escape(own)}_\d+", name) and name not in others)
        ]
        found = list(keys.leaves(value))
        paths = [path for path, _ in found]
        is_numbers = all(isinstance(leaf, int | float | str | bytes) for _, leaf in found)
        if paths == [()] or (numbered == [own] and is_numbers and not keys.has_keys(paths)):
            return [_InputValue(argument, (), value, own)]
        by_number = [f"{own}_{index}" if index else own for index in range(len(found))]
        namings = [keys.names(paths), keys.names([(argument, *path) for path in paths]), by_number]
        names = max(namings, key=lambda each: sum(name in self._names for name in each))
        given = [
            _InputValue(argument, *each, name) for each, name in zip(found, names, strict=True)
        ]
        if names is by_number and len(numbered) != len(given):
            raise self._count_error(given, len(numbered))
        return given

    def _count_error(self, given: Sequence[_InputValue], count: int) -> InputError:
        """Return the error for a wrong number of tensors.

        Numbered inputs have no keys, so the shapes are used to find the missing or extra one.
        """
        shared = list(zip(given, range(count), strict=False))
        first = next(
            (i for each, i in shared if not fits(np.shape(each.value), self._types[each.name])),
            len(shared),
        )
        argument = given[0].argument
        if len(given) > count:
            hint = f"{given[first]} is the first that has no place"
        else:
            wanted = self._types.get(f"{given[0].name}_{first}" if first else given[0].name)
            place = f"before {given[first]}" if first < len(given) else f"after {given[-1]}"
            hint = f"one of {wanted} seems to be missing {place}, in the order of sorted keys"
        return InputError(
            f"'{self._key}' takes {count} tensors in `{argument}`, but is given {len(given)}: "
            f"{hint}. Pass the same keys that the model was converted with."
        )

    def _check_names(self, given: Sequence[_InputValue]) -> None:
        by_name: dict[str, _InputValue] = {}
        for each in given:
            first = by_name.setdefault(each.name, each)
            if first is not each and each.name in self._names:
                one, other = first.argument, each.argument
                raise InputError(
                    f"{first} and {each} have one name in '{self._key}', so they cannot be told "
                    f'apart. Convert the model with specs = graphlens.spec_like({{"{one}": ..., '
                    f'"{other}": ...}}) and input_signature=[specs["{one}"], specs["{other}"]].'
                )
        paths = [each.path for each in given if each.path]
        prefixes = tuple(f"{each.argument}__" for each in given if each.path)
        missing = [
            repr(keys.likely_key(_without(name, prefixes), paths if "__" in name else ()))
            for name in self._names
            if name not in by_name
        ]
        unknown = [str(each) for each in given if each.name not in self._names]
        problems = [f"is given no value for {named(missing, _MOST_LISTED)}"] * bool(missing)
        problems += [f"has no input for {named(unknown, _MOST_LISTED)}"] * bool(unknown)
        if problems:
            raise InputError(
                f"'{self._key}' {', and '.join(problems)}. "
                "Pass the same arguments and keys that the model was converted with."
            )


def interpreter_of(given: Any, keeps_tensors: bool = False) -> Any:
    """Return an interpreter as it is, or a new one for the bytes or the path of a model."""
    if hasattr(given, "get_signature_runner"):
        return given
    if not isinstance(given, bytes | str | os.PathLike):
        raise InputError(
            "lite_runner() takes a LiteRT Interpreter, or the bytes or the path of a .tflite "
            f"model, not a {type(given).__name__}. Convert it with tf.lite.TFLiteConverter first."
        )
    try:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
    except ImportError:
        raise InputError(
            "Running a .tflite model needs LiteRT. Install graphlens's `lite` extra, or run "
            "pip install ai-edge-litert."
        ) from None
    # A delegate would run many ops as one.
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    watched = {"experimental_preserve_all_tensors": True, "experimental_op_resolver_type": resolver}
    options = watched if keeps_tensors else {}
    try:
        if isinstance(given, bytes):
            return Interpreter(model_content=given, **options)
        return Interpreter(model_path=os.fspath(given), **options)
    except ValueError as error:
        raise InputError(f"LiteRT cannot open this model ({error}). Pass a .tflite file.") from None


def _signature_key(known: Sequence[str], key: str | None) -> str:
    if not known:
        raise InputError(
            "This TFLite model has no signatures. Convert it from a SavedModel, with "
            "tf.lite.TFLiteConverter.from_saved_model."
        )
    if key is None and len(known) == 1:
        return known[0]
    if key is None or key not in known:
        problem = "several signatures" if key is None else f"no signature {key!r}"
        raise InputError(f"This model has {problem}. Name one of {', '.join(map(repr, known))}.")
    return key


def _type(details: Mapping[str, Any]) -> TensorType:
    shape = tuple(None if size < 0 else int(size) for size in details["shape_signature"])
    return TensorType(_dtype_name(np.dtype(details["dtype"])), shape)


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSU" else dtype.name


def fits(shape: Sequence[int], wanted: TensorType) -> bool:
    """True if an input of this type takes an array of this shape."""
    sizes = wanted.shape or ()
    return len(shape) == len(sizes) and all(
        b in (a, None) for a, b in zip(shape, sizes, strict=True)
    )


def _array(given: _InputValue, wanted: TensorType) -> Any:
    value = given.value
    try:
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
        kind = "None" if value is None else f"a {type(value).__name__} that makes no array"
        raise InputError(f"{given} is {kind}, but the model takes {wanted} there.")
    if not fits(array.shape, wanted):
        raise InputError(
            f"{given} has shape {TensorType('', array.shape)}, but the model takes "
            f"{TensorType('', wanted.shape)} there. Pass a value of that shape."
        )
    held = converted(array, wanted.dtype)
    if held is None:
        raise InputError(
            f"{given} is {_dtype_name(array.dtype)}, but the model takes {wanted.dtype} there, "
            "which cannot hold its values. Convert it first."
        )
    return held


def converted(array: Any, dtype: str) -> Any:
    """Return the array in this dtype, or None if that loses more than a float's precision."""
    if "string" in (dtype, _dtype_name(array.dtype)):
        if dtype != _dtype_name(array.dtype):
            return None
        texts = [item.encode() if isinstance(item, str) else item for item in array.flat]
        return np.array(texts, dtype=bytes).reshape(array.shape)
    if array.dtype.kind in "iu" and np.dtype(dtype).kind in "iu":
        cast = array.astype(dtype, order="C", copy=False)
        return cast if np.array_equal(cast, array) else None
    is_castable = np.can_cast(array.dtype, dtype, "same_kind")
    return array.astype(dtype, order="C", copy=False) if is_castable else None


def _without(name: str, prefixes: Sequence[str]) -> str:
    return next((name.removeprefix(each) for each in prefixes if name.startswith(each)), name)
