"""Saves the objects that a call can reach, so that copies of them can be built later.

Pickle walks the objects, and the bytes never leave this process. Functions, classes and Keras
objects are taken apart here, so that a copy can be built with patched code.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import io
import itertools
import pickle
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from graphlens.autofix.check.copies import (
    MissingObject,
    ObjectCopies,
    ObjectSnapshot,
    is_users_namespace,
)
from graphlens.source import documents
from graphlens.tf_internal import functions, rerunning

# The bound on memory. Variables get more, since the script mostly keeps them alive anyway.
MOST_BYTES = {"variables": 1 << 30, "data": 256 << 20}
# A smaller array is copied. A larger one is referred to, and counts once for all calls.
_LARGE_BYTES = 1 << 20
_MOST_ITEMS = 20_000
_MOST_OBJECTS = 2_000_000

_CONTAINERS = object, list, set, dict, collections.OrderedDict
_SCALARS = type(None), bool, int, float, complex
_PYTHON_TYPES = (
    types.ModuleType,
    types.CodeType,
    types.MappingProxyType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.WrapperDescriptorType,
    type(threading.Lock()),
    type(threading.RLock()),
    threading.local,
    re.Pattern,
    enum.Enum,
    np.dtype,
)
_TENSORFLOW_TYPES = (
    tf.Tensor,
    tf.DType,
    tf.TensorShape,
    tf.TypeSpec,
    tf.Graph,
    tf.Operation,
    tf.data.Dataset,
    tf.distribute.Strategy,
    tf.distribute.StrategyExtended,
    tf.types.experimental.ConcreteFunction,
)
_CACHED = type(functools.cache(len))
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_NOT_COPIED = "__dict__", "__weakref__", "__del__", "_abc_impl"


class TooLarge(Exception):
    """Says that a call does not fit within the memory limit."""


class SnapshotStore:
    """Takes snapshots within the memory limit, and recognizes an object in a later one."""

    def __init__(self) -> None:
        self._bytes_left = dict(MOST_BYTES)
        self._held: dict[int, Any] = {}
        self._keys: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._numbers = itertools.count()
        # For each `tf.function` that the user's code made: the file, and the call's span there.
        self.made_at: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def take(
        self, values: Any, names: Iterable[str], module: dict[str, Any], local: dict[str, Any]
    ) -> ObjectSnapshot:
        """Save `values`, and the local and global variables that they or `names` refer to."""
        stream = io.BytesIO()
        saver = _Saver(stream, self, set(names), module)
        saver.dump(values)
        saved: set[tuple[int, str]] = set()
        while True:
            scopes: list[Any] = [(ObjectCopies.set_local, (), local, saver.local_names)]
            scopes += ((ObjectCopies.set_global, (m,), m.names, saver.names) for m in saver.modules)
            for setter, where, scope, wanted in scopes:
                for name in wanted & scope.keys():
                    if (id(scope), name) not in saved:
                        saved.add((id(scope), name))
                        saver.later.append((setter, ObjectCopies, *where, name, scope[name]))
            if not saver.later:
                break
            while saver.later:
                saver.dump(saver.later.popleft())
        saver.dump(None)
        if not self._spend("data", stream.tell()):
            raise TooLarge
        return ObjectSnapshot(stream.getvalue(), saver.shared)

    def key(self, value: Any) -> int:
        """Return a number that stands for the object. Unlike `id`, it is never used again."""
        known = self._keys.get(id(value))
        if known is None or known[0]() is not value:
            number = next(self._numbers)
            try:
                known = self._keys[id(value)] = weakref.ref(value), number
            except TypeError:
                return number
        return known[1]

    def refer_to(self, value: Any) -> Callable[[], Any]:
        """Keep the object alive if it fits in the bound. Otherwise only the script does."""
        is_variable = isinstance(value, rerunning.variable_class())
        owner = value
        while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
            owner = owner.base
        size = 0 if id(owner) in self._held else _bytes_in(owner)
        if size and not self._spend("variables" if is_variable else "data", size):
            reference, lost = (
                weakref.ref(value),
                MissingObject("a value that was too large to keep"),
            )
            return lambda: lost if (alive := reference()) is None else alive
        if size:
            self._held[id(owner)] = owner
        return lambda: value

    def _spend(self, kind: str, size: int) -> bool:
        fits = size <= self._bytes_left[kind]
        self._bytes_left[kind] -= size * fits
        return fits


def _bytes_in(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, tf.data.Dataset):
        return sum(map(_bytes_in, rerunning.dataset_tensors(value)))
    if not isinstance(value, tf.Tensor | tf.Variable):
        return 0
    if value.dtype == tf.string and hasattr(value, "numpy"):
        return sum(map(len, np.ravel(np.array(value.numpy(), object))))
    return int((value.shape.num_elements() or 0) * value.dtype.size)


class _Module(NamedTuple):
    """Marks the globals of one of the user's modules, which are referred to and never pickled."""

    names: dict[str, Any]


class _Undecorated:
    """Stands for one of the user's functions without the decorators that a patch may add."""

    def __init__(self, function: types.FunctionType) -> None:
        self.function = function


class _Saver(pickle.Pickler):
    """Pickles a snapshot. In it, the class `ObjectCopies` stands for the instance that loads it."""

    def __init__(
        self, stream: io.BytesIO, store: SnapshotStore, names: set[str], module: dict[str, Any]
    ) -> None:
        super().__init__(stream, protocol=4)
        self._store, self._stream = store, stream
        self._places: dict[int, int | None] = {}
        # It keeps temporary objects alive, so that their ids stay theirs.
        self._met: list[Any] = []
        self.shared: list[Callable[[], Any]] = []
        self.names, self.local_names = set(names), set(names)
        self.modules = [_Module(module)]
        # Calls that fill objects in. Putting them off keeps cycles and deep models off the stack.
        self.later: collections.deque[tuple[Any, ...]] = collections.deque()

    def persistent_id(self, value: Any) -> int | None:
        """Return the index of an object that is referred to, or None for one that is copied."""
        if type(value) is _Undecorated:
            return None
        if type(value) in _SCALARS or (type(value) in (str, bytes) and len(value) < _LARGE_BYTES):
            return None
        if id(value) not in self._places:
            if len(self._met) > _MOST_OBJECTS or self._stream.tell() > MOST_BYTES["data"] // 4:
                raise TooLarge
            self._met.append(value)
            self._places[id(value)] = None
            missing = _why_missing(value)
            if missing or type(value) is _Module or _is_shared(value):
                kept = value.names if type(value) is _Module else value
                self._places[id(value)] = len(self.shared)
                self.shared.append(
                    self._store.refer_to(MissingObject(missing) if missing else kept)
                )
        return self._places[id(value)]

    def reducer_override(self, value: Any) -> Any:
        """Take apart the objects that pickle would refuse, or would save only by name."""
        kind: Any = type(value)
        if kind is types.FunctionType and is_users_namespace(value.__globals__):
            return ObjectCopies.decorate, (ObjectCopies, _Undecorated(value), value.__code__)
        if kind in (types.FunctionType, _Undecorated):
            return self._function(value)
        if kind is functions.function_class():
            return self._tf_function(value)
        if issubclass(kind, type):
            members = {k: v for k, v in vars(value).items() if k not in _NOT_COPIED}
            names = {k: members[k] for k in ("__module__", "__orig_bases__") if k in members}
            names["__qualname__"] = value.__qualname__
            self.later.append(
                (ObjectCopies.add_members, ObjectCopies, value, self._module_of(value))
            )
            head = (
                ObjectCopies,
                self._store.key(value),
                kind,
                value.__name__,
                value.__bases__,
                names,
            )
            return ObjectCopies.new_class, head, members, None, None, ObjectCopies.fill_class
        if kind is types.ModuleType:
            return ObjectCopies.module, (ObjectCopies, self._module(vars(value)))
        if kind is _CACHED:
            return ObjectCopies.new_cache, (ObjectCopies, self._store.key(value), value.__wrapped__)
        if kind is types.CellType:
            return ObjectCopies.new_cell, ()
        if kind is types.MethodType:
            return ObjectCopies.new_method, (ObjectCopies, value.__func__, value.__self__)
        if kind is property:
            return kind, (value.fget, value.fset, value.fdel)
        if kind in (staticmethod, classmethod):
            return kind, (value.__func__,)
        if issubclass(kind, weakref.ref):
            return weakref.ref, (value(),)
        return self._instance(value) if _is_plain(kind) else NotImplemented

    def _module(self, names: dict[str, Any]) -> _Module:
        if not any(each.names is names for each in self.modules):
            self.modules.append(_Module(names))
        return next(each for each in self.modules if each.names is names)

    def _module_of(self, cls: type) -> _Module:
        return self._module(vars(sys.modules[cls.__module__]))

    def _function(self, saved: types.FunctionType | _Undecorated) -> Any:
        function = saved.function if isinstance(saved, _Undecorated) else saved
        code, cells = function.__code__, function.__closure__ or ()
        if is_users_namespace(function.__globals__):
            module = self._module(function.__globals__)
            self.names.update(_names_in(code), [code.co_name])
            self.local_names.update(code.co_freevars, [code.co_name])
            with contextlib.suppress(OSError):
                documents.as_it_runs(code.co_filename)
        else:
            module = _Module(function.__globals__)
        self.later.append((ObjectCopies.fill_cells, saved, _closure(function)))
        extras = "__defaults__", "__kwdefaults__", "__name__", "__qualname__", "__module__"
        state = {name: getattr(function, name) for name in extras} | vars(function)
        head = ObjectCopies, self._store.key(function), code, module, cells
        return ObjectCopies.new_function, head, state, None, None, ObjectCopies.fill_class

    def _tf_function(self, function: Any) -> Any:
        if (instance := rerunning.instance_of(function)) is not None:
            return ObjectCopies.bind, (instance, function.__name__)
        made = function.python_function, rerunning.options_of(function)
        key, place = self._store.key(function), self._store.made_at.get(function)
        return ObjectCopies.new_tf_function, (ObjectCopies, key, *made, place)

    def _instance(self, value: Any) -> Any:
        kind: Any = type(value)
        base = _builtin_base(kind)
        items = None if base is object else list(getattr(base, "items", base.__iter__)(value))
        state = base, items, dict(vars(value))
        made = ObjectCopies.new_instance, (ObjectCopies, self._store.key(value), kind, base)
        # A key with a hash of its own, or a decorator, is used while the snapshot still loads.
        if base is object and kind.__hash__ is object.__hash__ and kind.__name__ != "TFDecorator":
            self.later.append((ObjectCopies.fill_instance, value, state))
            return made
        return *made, state, None, None, ObjectCopies.fill_instance


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _names_in(each)


def _closure(function: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not set yet.
            found[name] = cell.cell_contents
    return found


def _is_users_class(cls: type) -> bool:
    return is_users_namespace(getattr(sys.modules.get(cls.__module__), "__dict__", {}))


def _package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _builtin_base(cls: type) -> Any:
    """Return the nearest class that is not written in Python."""
    return next(
        each
        for each in cls.__mro__
        if each.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE
        and each.__name__ != "Generic"
        or isinstance(vars(each).get("__new__"), types.BuiltinFunctionType)
    )


def _is_plain(cls: type) -> bool:
    """Tell whether an instance is no more than its attributes, and its items if it has any."""
    has_slots = any(vars(each).get("__slots__") for each in cls.__mro__)
    base = _builtin_base(cls)
    return base in _CONTAINERS and base is not cls and bool(cls.__dictoffset__) and not has_slots


def _holds_state(value: Any, depth: int = 3) -> bool:
    """Tell whether a library's function leads to the user's code or to a model."""
    kind: Any = type(value)
    if kind is types.FunctionType:
        inner = _closure(value).values() if depth else ()
        return is_users_namespace(value.__globals__) or any(
            _holds_state(e, depth - 1) for e in inner
        )
    if kind is types.MethodType:
        return _holds_state(value.__self__, depth)
    return issubclass(kind, tf.__internal__.tracking.Trackable) or _is_users_class(kind)


def _is_shared(value: Any) -> bool:
    """Tell whether the copies use the object itself, because running a call cannot change it.

    Variables and large arrays count too: they are copied or made read-only when they are loaded.
    """
    kind: Any = type(value)
    if issubclass(kind, type):
        is_special = issubclass(value, enum.Enum | tuple | BaseException) or not _is_plain(value)
        return is_special or not _is_users_class(value)
    if kind in (types.FunctionType, _CACHED):
        return not _holds_state(value.__wrapped__ if kind is _CACHED else value)
    if kind is types.ModuleType:
        return not is_users_namespace(vars(value))
    if kind is types.BuiltinFunctionType:
        return isinstance(value.__self__, types.ModuleType | type | None)
    if kind in (tuple, list, dict, set, types.CellType, types.MethodType):
        return False
    if issubclass(kind, np.ndarray):
        return bool(value.nbytes > _LARGE_BYTES)
    if issubclass(kind, weakref.ref):
        return value() is None
    if issubclass(kind, functions.function_class()):
        return kind is not functions.function_class()  # A loaded function has no Python code.
    return (
        issubclass(kind, (*_PYTHON_TYPES, *_TENSORFLOW_TYPES, rerunning.variable_class()))
        or kind is object
        or kind.__name__ == "KerasTensor"
        or _package(kind) in ("typing", "logging", "absl", "dataclasses", "_abc")
        or isinstance(reduced := _reduced(value), str)
        # A second owner of a table, for example, would destroy it.
        or (_package(kind) == "tensorflow" and reduced is None)
    )


def _why_missing(value: Any) -> str:
    """Describe an object that can be neither copied nor shared, or return an empty string."""
    kind: Any = type(value)
    if issubclass(kind, (str, bytes, list, tuple, set, dict, collections.deque)):
        is_large = len(value) >= (_LARGE_BYTES if kind in (str, bytes) else _MOST_ITEMS)
        return f"a {kind.__name__} that was too large to keep" if is_large else ""
    is_stream = issubclass(kind, tf.data.Iterator | tf.distribute.DistributedIterator | io.IOBase)
    is_taken_apart = (
        issubclass(kind, type | weakref.ref | functions.function_class())
        or kind in (types.FunctionType, types.MethodType, types.ModuleType, types.CellType)
        or kind in (property, staticmethod, classmethod, _CACHED)
        or (_is_plain(kind) and _is_users_class(kind))
    )
    if is_stream or not (is_taken_apart or _is_shared(value) or _reduced(value) is not None):
        return f"a {kind.__name__}, which cannot be copied"
    return ""


def _reduced(value: Any) -> Any:
    """Return what pickle makes of an object: a global's name, or None if it cannot be copied."""
    if hasattr(type(value), "__del__"):
        return None
    try:
        return () if _is_plain(type(value)) else value.__reduce_ex__(4)
    except Exception:
        return None
