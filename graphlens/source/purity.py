"""Tells whether a Python function only reads and computes, so that its calls can overlap."""

from __future__ import annotations

import builtins
import dis
import inspect
import re
from collections.abc import Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType

from graphlens.source import user_code

_LIBRARIES = ("numpy", "math", "time", "json", "io", "scipy", "PIL", "cv2", "tensorflow")
_BUILT_INS = re.compile(
    "abs|all|any|bool|bytes|dict|enumerate|float|int|len|list|m(ax|in)|open|range|round|sorted|str"
    "|sum|tuple|zip"
)
# The names in those libraries, and the methods of plain data, that change or depend on some state.
_HAS_STATE = re.compile(
    r"_.*|.*(rand|shuffle|seed|write|save|dump|time|clock|counter|monotonic|assign|dropout).*|rvs"
    "|append|extend|insert|pop.*|remove|clear|update|set.*|sort|reverse|add|discard|at|put.*|fill.*"
    "|copyto|place|partition|tofile|unlink|(mk|rm)dir|rename|touch|print",
    re.IGNORECASE,
)
_WRITES = re.compile("(STORE|DELETE)_(GLOBAL|ATTR|SUBSCR|SLICE)|INPLACE_.*|IMPORT_NAME")


def is_pure(value: object, refused: tuple[str, ...] = (), seen: set[int] | None = None) -> bool:
    """True if the code shows no state: it reads only plain data, and changes nothing.

    It must also use none of the `refused` names.
    """
    seen = set() if seen is None else seen
    if value is None or isinstance(value, int | float | str | bytes | range | PurePath):
        return True
    if id(value) in seen:
        return True
    seen.add(id(value))
    if type(value) in (list, tuple, dict):
        items = value.values() if isinstance(value, dict) else value
        return all(is_pure(each, refused, seen) for each in items)  # type: ignore[attr-defined]
    if isinstance(value, FunctionType) and user_code.is_users(value.__code__.co_filename):
        reads = _reads(value, refused)
        return reads is not None and all(is_pure(each, refused, seen) for each in reads)
    if isinstance(value, ModuleType):
        return _is_library_name(value.__name__)
    if inspect.isroutine(value):
        name = getattr(value, "__name__", "_")
        if value is getattr(builtins, name, None):
            return bool(_BUILT_INS.fullmatch(name))
        return not inspect.ismethod(value) and _is_library_name(f"{value.__module__}.{name}")
    if isinstance(value, type):
        return value.__module__ == "builtins" and bool(_BUILT_INS.fullmatch(value.__name__))
    is_number = type(value).__module__ == "numpy" and hasattr(value, "dtype")
    return is_number and not value.dtype.hasobject  # type: ignore[attr-defined]


def _is_library_name(dotted: str) -> bool:
    library, *rest = dotted.split(".")
    return library in _LIBRARIES and not any(map(_HAS_STATE.fullmatch, rest))


def _reads(function: FunctionType, refused: tuple[str, ...]) -> list[object] | None:
    """Return the values that the function takes from outside, or None if it may change any."""
    found = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    try:
        found += (cell.cell_contents for cell in function.__closure__ or ())
    except ValueError:  # The variable has no value yet.
        return None
    codes = list(_with_inner(function.__code__))
    # NumPy writes into the argument `out`. The names of a call's keywords are a constant.
    if any(type(each) is tuple and "out" in each for code in codes for each in code.co_consts):
        return None
    for step in (each for code in codes for each in dis.get_instructions(code)):
        name, value = step.opname, step.argval
        if (
            _WRITES.fullmatch(name)
            or (name == "BINARY_OP" and step.argrepr.endswith("="))
            or (name == "STORE_DEREF" and value in function.__code__.co_freevars)
            or (name in ("LOAD_ATTR", "LOAD_METHOD") and _HAS_STATE.fullmatch(value))
            or (name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL") and value in refused)
        ):
            return None
        if name == "LOAD_GLOBAL":
            found.append(function.__globals__.get(value, getattr(builtins, value, object())))
    return found


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
