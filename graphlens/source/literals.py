"""Decides which strings and numbers may be shown: those that are written in the user's source.

All others are data, which must not reach a notebook, a page or a report. The source is searched as
text, so that cells with magics need no parser.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import itertools
import linecache
import os
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType

from graphlens.source import cells, user_code

HIDDEN_STRING = "<string>"

_NUMBER = r"-?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|True|False"
_NUMBER_RUN = re.compile(rf"(?<![\w.])(?:{_NUMBER})(?:[\s,\[\]()]+(?:{_NUMBER}))*")
_COUNTER = re.compile(r"(?<!\d)\d{1,3}(?!\d)")
_FORMAT_FIELD = r"(?:\{[^{}]*\}|%\d*[ds]|\d+)"
_LONGEST_NAME = 200
# Keras makes these names, which become dict keys and argument names.
_KERAS_NAME = re.compile(
    r"(.*[/_])?(kernel|bias|gamma|beta|embeddings|moving_(mean|variance))(:0)?"
    r"|(args?|data|iterator|inputs?|input_layer|keras_tensor|outputs?|training|mask|loss)(_\d{1,3})*"
)

# The lines of each of the user's files that has been imported or has run.
_files: dict[str, list[str]] = {}
# A name keeps its first answer, since two traces are compared by their keys.
_shown_names: dict[int, str | None] = {}
_hidden_name_numbers = itertools.count(1)
_is_from_file = contextvars.ContextVar("is_from_file", default=False)


class SourceText:
    """Python source, searched for the strings, names and numbers that it spells out."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._text = "\n".join(texts)
        self._quoted: dict[int, bool] = {}
        self._word_parts: dict[int, bool] = {}

    @staticmethod
    def of_libraries(files: Iterable[str]) -> SourceText:
        """Read those of the files that are not the user's."""
        return _libraries(frozenset(each for each in set(files) if not user_code.is_users(each)))

    def has_string(self, value: str | bytes) -> bool:
        """True if the source has this string as a whole literal."""
        if hash(value) not in self._quoted:
            text = value.decode(errors="replace") if isinstance(value, bytes) else value
            forms = {text, repr(value).removeprefix("b")[1:-1]}
            self._quoted[hash(value)] = not text or any(
                f"{quote}{form}{quote}" in self._text for form in forms for quote in "'\""
            )
        return self._quoted[hash(value)]

    @functools.cached_property
    def words(self) -> frozenset[str]:
        """Return all words of the source."""
        return frozenset(re.findall(r"\w+", self._text))

    def has_word(self, word: str) -> bool:
        """True if the word is in `words`. This is faster for a few look-ups in a long text."""
        return bool(re.search(rf"{re.escape(word)}(?<!\w{re.escape(word)})\b", self._text))

    def has_word_part(self, word: str) -> bool:
        """True for a word or a part of an identifier: "head" is in `head_size` and `TwoHeadNet`."""
        if hash(word) not in self._word_parts:
            forms = map(re.escape, dict.fromkeys((word, word.lower(), word.capitalize())))
            patterns = (rf"{e}(?![a-z])" + rf"(?<![a-z]{e})" * (not e[0].isupper()) for e in forms)
            self._word_parts[hash(word)] = any(re.search(each, self._text) for each in patterns)
        return self._word_parts[hash(word)]

    def has_name(self, name: str) -> bool:
        """True for a string or an identifier, also with a counter in it, as in f"block{i}"."""
        if len(name) > _LONGEST_NAME:
            return False
        stem = re.sub(r"(_?\d{1,3})$", "", name, count=1) if _COUNTER.search(name[-4:]) else name
        if self.has_string(name) or (stem and self.has_string(stem)):
            return True
        # TensorFlow numbers the parts of an argument `x` as `x_1`, `x_2`.
        if name.isidentifier() and any(map(self.has_word, {name, re.sub(r"_\d{1,3}$", "", name)})):
            return True
        pieces = _COUNTER.split(name)
        pattern = _FORMAT_FIELD.join(map(re.escape, pieces))
        return len(pieces) > 1 and bool(re.search(f"['\"]{pattern}['\"]", self._text))

    @functools.cached_property
    def _number_runs(self) -> str:
        runs = (re.findall(_NUMBER, run) for run in _NUMBER_RUN.findall(self._text))
        return "\n".join(_formatted(map(_parsed, run)) for run in runs)

    def has_numbers(self, numbers: Sequence[float]) -> bool:
        """True if they are written next to each other, in this order, as in a list."""
        return _formatted(numbers) in self._number_runs


@functools.lru_cache(maxsize=2)
def _libraries(files: frozenset[str]) -> SourceText:
    """Join the files. It is cached, since a function's traces all run through the same ones."""
    return SourceText(map(_library_text, sorted(files)))


def _library_text(file: str) -> str:
    """Read a file and keep it small, since a training step runs through megabytes of source."""
    was_cached = file in linecache.cache
    text = "".join(linecache.getlines(file))
    if not was_cached:
        linecache.cache.pop(file, None)
    # One wide character would make Python store the whole joined text in four bytes for each.
    return text.encode("ascii", "backslashreplace").decode()


def _parsed(number: str) -> float:
    return float(number == "True" if number.isalpha() else number.replace("_", ""))


def _formatted(numbers: Iterable[float]) -> str:
    """Format numbers with six digits: all that is shown, and all that a float32 keeps."""
    return f" {' '.join(f'{each:.6g}' for each in numbers)} "


def note_running_files() -> None:
    """Remember the user's files on the stack. A script is not among the modules after its end."""
    frame = inspect.currentframe()
    while frame:
        _note(frame.f_code.co_filename)
        frame = frame.f_back


def _note(file: str) -> None:
    # A cell is no file. It counts only until it is edited, which `cells` knows.
    if user_code.is_users(file) and (
        file in _files or (file.endswith(".py") and os.path.isfile(file))
    ):
        lines = linecache.getlines(file)
        if _files.get(file) is not lines and _files.get(file) != lines:
            _files[file] = lines
            _joined.cache_clear()


@functools.lru_cache(maxsize=1)
def _note_modules(_count: int) -> None:
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and type(file := vars(module).get("__file__")) is str:
            _note(file)


@functools.lru_cache(maxsize=1)
def _joined(_shell: object, _cell: int | None) -> SourceText:
    files = map("".join, list(_files.values()))
    return SourceText([*files, *(cell.text for cell in cells.current())])


def users_source() -> SourceText:
    """Return the user's scripts and modules, and the notebook's cells as they last ran."""
    note_running_files()
    _note_modules(len(sys.modules))
    return _joined(cells.running_shell(), cells.running())


@contextlib.contextmanager
def from_a_model_file(is_true: bool) -> Iterator[None]:
    """Show all strings and names inside the block, because they are a model file's own."""
    token = _is_from_file.set(is_true or _is_from_file.get())
    try:
        yield
    finally:
        _is_from_file.reset(token)


def is_in_a_model_file() -> bool:
    """True inside `from_a_model_file`, where all values are shown."""
    return _is_from_file.get()


def is_literal(value: str | bytes) -> bool:
    """True if the string may be shown: it is in the user's source or in a model file."""
    return _is_from_file.get() or users_source().has_string(value)


def shown_string(value: str | bytes) -> str:
    """Return a short `repr` of a literal, and a placeholder for any other string."""
    return reprlib.repr(value) if is_literal(value) else HIDDEN_STRING


def shown_name(name: str) -> str:
    """Return a key or a name, or a numbered placeholder if it comes from data."""
    if _is_from_file.get():
        return name
    if hash(name) not in _shown_names:
        is_shown = _is_written(name, users_source())
        _shown_names[hash(name)] = None if is_shown else f"<string {next(_hidden_name_numbers)}>"
    return _shown_names[hash(name)] or name


def shown_field(kind: object, name: str) -> str:
    """Return a named tuple's field like `shown_name`, or as it is if its library spells it out.

    Fields can come from data, as the columns of a pandas `itertuples()` do.
    """
    is_from_library = _is_word_in_library(getattr(kind, "__module__", ""), name)
    return name if is_from_library else shown_name(name)


@functools.lru_cache(maxsize=1024)
def _is_word_in_library(module: str, word: str) -> bool:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return type(file) is str and SourceText.of_libraries([file]).has_word(word)


def _is_written(name: str, source: SourceText) -> bool:
    """True if the source spells the name, or each key of a path such as `layers[2].bias`."""
    name = re.sub(r"\[\d+\]|<string \d+>", "", name)
    if _KERAS_NAME.fullmatch(name) or source.has_name(name):
        return True
    return "." in name and all(_is_written(part, source) for part in name.split("."))
