"""Tells whether a Python function only reads and computes, so that its calls can overlap."""

from __future__ import annotations

import argparse
import builtins
import dis
import inspect
import re
from collections.abc import Iterator
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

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
    "|copyto|readinto|place|partition|tofile|unlink|(mk|rm)dir|rename|touch|print",
    re.IGNORECASE,
)
_WRITES = re.compile("(STORE|DELETE)_(GLOBAL|ATTR|SUBSCR|SLICE)|INPLACE_.*|IMPORT_NAME")
_BRANCHES = re.compile(".*JUMP.*IF.*")
_CALLS = re.compile("(PRE)?CALL(_METHOD|_FUNCTION)?")
_ATTRIBUTES = "LOAD_ATTR", "LOAD_METHOD"


def is_pure(value: object, refused: tuple[str, ...] = (), may_branch: bool = True) -> bool:
    """True if the code shows no state: it reads only plain data, and changes nothing.

    It must also use none of the `refused` names.
    """
    functions, others, arrays = _reached(value)
    return (
        all(map(_is_plain, others))
        and not any(_shows_state(each, arrays, refused) for each in functions)
        and (may_branch or not any(map(_branches, functions)))
    )


def traces_alike(function: object) -> bool:
    """True if one trace without state shows that no other trace of the function has any.

    Another could take a branch that this one did not, or pass `training=True` to a layer.
    """
    functions, others, arrays = _reached(function)
    return all(_is_plain(each) or type(each).__name__ == "EagerTensor" for each in others) and not (
        any(map(_branches, functions)) and any(_shows_state(each, arrays) for each in functions)
    )


def _reached(start: object) -> tuple[list[FunctionType], list[object], set[str]]:
    """Return the user's functions that a call can reach, other values, and the names of arrays."""
    functions: list[FunctionType] = []
    others: list[object] = []
    # Of the user's objects, only the attributes that some function names are followed.
    objects: list[object] = []
    names = {"__call__", "__getitem__", "__getattr__", "__iter__", "__len__", "__enter__"}
    pending: list[tuple[Any, Any]] = [("", start)]
    seen, arrays = set(), set()
    while pending:
        name, value = pending.pop()
        if type(value).__name__ == "ndarray":
            arrays.add(name)
        if id(value) in seen:
            pass
        elif type(value) in (list, tuple, dict):
            pending += value.items() if isinstance(value, dict) else enumerate(value)
        elif isinstance(value, MethodType):
            pending += enumerate((value.__func__, value.__self__))
        elif isinstance(value, FunctionType) and user_code.is_users(value.__code__.co_filename):
            functions.append(value)
            names.update(each.argval for each in _steps(value) if each.opname in _ATTRIBUTES)
            pending += _outer_values(value)
        elif not isinstance(value, int | float | str):
            (objects if _is_users_object(value) else others).append(value)
        seen.add(id(value))
        if not pending:
            found = ((n, inspect.getattr_static(each, n, None)) for each in objects for n in names)
            pending = [each for each in found if id(each[1]) not in seen]
    return functions, others, {each for each in arrays if isinstance(each, str)}


def _is_users_object(value: object) -> bool:
    """True for an object with no behaviour but the user's own methods."""
    methods = ([*vars(each).values()] for each in type(value).__mro__[:-1])
    return type(value) in (SimpleNamespace, argparse.Namespace) or all(
        any(user_code.is_users(e.__code__.co_filename) for e in own if isinstance(e, FunctionType))
        for own in [*methods] or [[]]
    )


def _is_plain(value: object) -> bool:
    if value is None or isinstance(value, int | float | str | bytes | range | PurePath):
        return True
    if isinstance(value, ModuleType):
        return _is_library_name(value.__name__)
    if inspect.isroutine(value):
        name = getattr(value, "__name__", "_")
        if value is getattr(builtins, name, None):
            return bool(_BUILT_INS.fullmatch(name))
        return _is_library_name(f"{getattr(value, '__module__', '')}.{name}")
    if isinstance(value, type):
        return value.__module__ == "builtins" and bool(_BUILT_INS.fullmatch(value.__name__))
    is_number = type(value).__module__ == "numpy" and hasattr(value, "dtype")
    return is_number and not value.dtype.hasobject  # type: ignore[attr-defined]


def _is_library_name(dotted: str) -> bool:
    library, *rest = dotted.split(".")
    return library in _LIBRARIES and not any(map(_HAS_STATE.fullmatch, rest))


def _outer_values(function: FunctionType) -> Iterator[tuple[Any, object]]:
    """Yield what the function reads from outside, by name. `...` is for a name with no value."""
    yield from enumerate((function.__defaults__, function.__kwdefaults__))
    for name in (each.argval for each in _steps(function) if each.opname == "LOAD_GLOBAL"):
        yield name, function.__globals__.get(name, getattr(builtins, name, ...))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield name, ... if cell == CellType() else cell.cell_contents


def _branches(function: FunctionType) -> bool:
    return any(_BRANCHES.fullmatch(each.opname) for each in _steps(function))


def _shows_state(function: FunctionType, arrays: set[str], refused: tuple[str, ...] = ()) -> bool:
    # NumPy and OpenCV write into `out` and `dst`. The names of a call's keywords are a constant.
    constants = (each for code in _with_inner(function.__code__) for each in code.co_consts)
    if any(type(each) is tuple and {"out", "dst"} & set(each) for each in constants):
        return True
    steps = list(_steps(function))
    for index, step in enumerate(steps):
        name, value = step.opname, step.argval
        if (
            _WRITES.fullmatch(name)
            or (name == "BINARY_OP" and step.argrepr.endswith("="))
            or (name == "STORE_DEREF" and value in function.__code__.co_freevars)
            or (name in _ATTRIBUTES and _HAS_STATE.fullmatch(value))
            or (name in (*_ATTRIBUTES, "LOAD_GLOBAL") and value in refused)
            # A last argument may be `out` too, as in `np.add(a, b, shared)`.
            or (_CALLS.fullmatch(name) and value > 1 and steps[index - 1].argrepr in arrays)
        ):
            return True
    return False


def _steps(function: FunctionType) -> Iterator[dis.Instruction]:
    return (each for code in _with_inner(function.__code__) for each in dis.get_instructions(code))


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
