"""Takes the user's data out of an error message, so that the message can be saved and shared."""

from __future__ import annotations

import builtins
import itertools
import linecache
import os
import re
import traceback
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import FrameType, ModuleType
from typing import Any

from graphlens.source import literals, user_code
from graphlens.source.literals import HIDDEN_STRING, SourceText
from graphlens.tf_internal.stacks import autograph_frames

_MOST_CAUSES = 50
_MOST_OBJECTS = 5_000
_MOST_PARTS = 200
_SHORTEST_PIECE = 5
_LONGEST_MESSAGE = 200_000

# TensorFlow spells out a failed op's attributes and constant inputs.
_OP_DETAILS = re.compile(r"for '\{\{node .*?' with input shapes", re.DOTALL)
_INPUT_VALUES = re.compile(r" and with (computed input|input tensors computed).*")
_QUOTED = re.compile(r"""(?<![\w'"])b?(['"])((?:\\.|(?!\1)[^\\\n])*)(?:\1|\Z)""")
# What Python and TensorFlow put before or after the name of a class, an op or an argument.
_BEFORE_A_NAME = re.compile(
    r"(class|Input|argument|attribute|[Aa]ttr|parameter|Tensor|Operation|Variable|[Ll]ayer|type"
    r"|type\(s\) for \S+|instances of|' and|not in:( \"\w+\",)*) $"
)
_AFTER_A_NAME = re.compile(r" (object|Op)\b")
_NUMBERS = r"(?:[-+\d.,ej\s\[\]…]|nan|inf|True|False|<string>|np\.\w+\([^()]*\))*"
_ELEMENTS = re.compile(rf"\[{_NUMBERS}\]|\[{_NUMBERS}\Z")
_SHAPE = re.compile(r"(\[(\d+(, ?\d+)*)?\](, )?)+")
_ABOUT_SHAPES = re.compile(r"shape|dimension|size|axis|axes|rank|perm", re.IGNORECASE)
_SCALAR = re.compile(r"(numpy=|\b(?:array|tf\.Tensor|np\.\w+)\()(?:[-+\d][-+\w.]*|True|False)")
_FLOAT = re.compile(r"(?<![\w.])-?\d+(\.\d+(e[-+]?\d+)?|e[-+]?\d+)(?!\w|\.\d)")
_DTYPE = re.compile(r"(b?float|u?int|complex)\d*|bool|string")
_FROM_TENSORFLOW = re.compile(
    r"Exception encountered when calling .*|shape=\([\w, ]*\)|\((?:\d+|None),[\w, ]*\)|<string>"
    r"|<?tf\.Tensor|dtype|numpy=|array"
)


def without_data(message: str, error: BaseException) -> str:
    """Replace the strings that are not literals, and the contents of tensors and arrays."""
    frames = list(_frames(error))
    lines = [*autograph_frames(error), *((f.f_code.co_filename, line) for f, line in frames)]
    user, library = literals.users_source(), SourceText.of_libraries(file for file, _ in lines)
    values = list(itertools.islice(_values([frame for frame, _ in frames]), _MOST_OBJECTS))

    def is_written(word: str) -> bool:
        return word in user.words or word in vars(builtins) or bool(_DTYPE.fullmatch(word))

    def quoted(found: re.Match[str]) -> str:
        text, start = found[2], found.start()
        is_name = re.fullmatch(r"[\w./:<>\[\]-]+", text) and (
            _BEFORE_A_NAME.search(found.string[max(start - 100, 0) : start])
            or _AFTER_A_NAME.match(found.string, found.end())
            or all(map(is_written, re.findall(r"\w+", text)))
        )
        is_shown = is_name or user.has_string(text) or library.has_string(text)
        return found[0] if is_shown else HIDDEN_STRING

    message = _OP_DETAILS.sub("for '{{node …}}' with input shapes", message[:_LONGEST_MESSAGE])
    message = _INPUT_VALUES.sub(".", message)
    strings = {
        text
        for text in map(_text, values)
        if text and not (user.has_string(text) or _DTYPE.fullmatch(text))
    }
    message = _without_strings(message, strings, user, library)
    head, mark, rest = message.partition("'{{node …}}'")
    message = _QUOTED.sub(quoted, head) + mark + _QUOTED.sub(quoted, rest)
    message = _SCALAR.sub(r"\1…", _ELEMENTS.sub(_shape_or_nothing, message))
    message = _FLOAT.sub(lambda m: m[0] if user.has_numbers([float(m[0])]) else "…", message)
    if not any(_is_users_raise(*each) for each in lines):
        return message
    # The user's own message can hold anything, so only what their source spells out stays.
    sizes = {str(size) for value in values for size in _sizes(value)}
    return re.sub(
        rf"({_FROM_TENSORFLOW.pattern})|\w+",
        lambda m: m[0] if m[1] or is_written(m[0]) or m[0] in sizes else "…",
        message,
    )


def _without_strings(message: str, strings: set[str], user: SourceText, library: SourceText) -> str:
    """Remove the strings that the user's code held, and pieces that were cut from them."""
    secrets = {each for each in os.environ.values() if len(each) > _SHORTEST_PIECE}
    for text in sorted(strings | secrets, key=len, reverse=True):
        for form in {text, repr(text)[1:-1]}:
            if form in message and not (user.has_string(text) or library.has_string(text)):
                # A short string may also be a word of the message itself.
                is_word = len(form) < _SHORTEST_PIECE and (len(form) < 3 or form in library.words)
                bare = "" if is_word else rf"|(?<![A-Za-z]){re.escape(form)}(?![A-Za-z])"
                message = re.sub(rf"b?(['\"]){re.escape(form)}\1{bare}", HIDDEN_STRING, message)
    held = "\n".join(strings).lower()

    def piece(found: re.Match[str]) -> str:
        word = found[0]
        is_data = word.lower() in held and word not in user.words and word not in library.words
        return "…" if is_data else word

    return re.sub(rf"(?<![\w<])\w{{{_SHORTEST_PIECE},}}", piece, message) if held else message


def _shape_or_nothing(found: re.Match[str]) -> str:
    before = found.string[max(found.start() - 200, 0) : found.start()].rpartition("\n")[2]
    is_array = before.endswith(("array(", "Tensor(", "numpy="))
    is_index = before[-1:].isalnum() and re.fullmatch(r"\[\d+\]", found[0])
    is_shape = _SHAPE.fullmatch(found[0]) and _ABOUT_SHAPES.search(before) and not is_array
    return found[0] if is_shape or is_index else "[…]"


def _is_users_raise(file: str, line: int) -> bool:
    text = linecache.getline(file, line) if user_code.is_users(file) else ""
    return bool(re.search(r"(^|:)\s*(raise|assert)\b *\S", text))


def _frames(error: BaseException | None) -> Iterator[tuple[FrameType, int]]:
    """Yield the frames of an error and its causes, since TensorFlow and Keras raise new errors."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            return
        yield from traceback.walk_tb(error.__traceback__)
        error = error.__cause__ or error.__context__


def _values(frames: list[FrameType]) -> Iterator[Any]:
    """Yield what the user's frames hold or have passed on, without running any of their code."""
    pending: list[Any] = []
    was_users = False
    for frame in frames:
        code = frame.f_code
        is_users = user_code.is_users(code.co_filename) or user_code.is_generated(code.co_filename)
        if is_users and code.co_name != "<module>":
            pending += frame.f_locals.values()
        if is_users:
            pending += (frame.f_globals.get(name) for name in code.co_names)
        elif was_users or code.co_name == "func_graph_from_py_func":
            pending += (frame.f_locals.get(name) for name in ("args", "kwargs"))
        was_users = is_users
    seen = set()
    for value in pending:
        if id(value) not in seen:
            seen.add(id(value))
            yield value
            pending += itertools.islice(_parts(value), _MOST_PARTS)


def _parts(value: Any) -> Iterator[Any]:
    kind = type(value)
    if issubclass(kind, dict):
        yield from itertools.chain.from_iterable(dict.items(value))
    elif container := next((c for c in (list, tuple, set, frozenset) if issubclass(kind, c)), None):
        yield from container.__iter__(value)
    elif not issubclass(kind, (type, ModuleType)) and not _is_tensorflows(kind):
        try:
            attributes: Mapping[str, Any] = object.__getattribute__(value, "__dict__")
        except (AttributeError, TypeError):
            return
        is_layer = any(map(_is_tensorflows, kind.__mro__))
        for name, each in list(attributes.items()):
            if not (is_layer and (name == "name" or name.startswith("_"))):
                yield each


def _is_tensorflows(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in ("tensorflow", "keras", "tf_keras")


def _text(value: Any) -> str:
    kind = type(value)
    if issubclass(kind, bytes):
        return bytes.decode(value, errors="replace")
    if issubclass(kind, PurePath):
        return PurePath.__str__(value)
    return str.__str__(value) if issubclass(kind, str) else ""


def _sizes(value: Any) -> tuple[Any, ...]:
    """Return the numbers that are not contents: a Python int, or a tensor's rank and sizes."""
    if type(value) is int:
        return (value,)
    if not (_is_tensorflows(type(value)) or type(value).__name__ == "ndarray"):
        return ()
    try:
        return (*value.shape, len(value.shape))
    except Exception:
        return ()
