"""Builds copies of the script's objects from snapshots, with its old code or its patched code."""

from __future__ import annotations

import functools
import io
import pickle
import types
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import tensorflow as tf

from graphlens.autofix.check import sandbox
from graphlens.autofix.check.patched import ExpressionSpan, PatchedSource, compiled
from graphlens.source import user_code
from graphlens.tf_internal import functions, keras_runs, rerunning

Namespace = dict[str, Any]


class ObjectSnapshot(NamedTuple):
    """The objects that one call can reach, as they were at that call."""

    data: bytes
    # For each object that is referred to and not copied, a function that gives it.
    shared: list[Callable[[], Any]]


def is_users_namespace(names: Namespace) -> bool:
    """True if these are the globals of one of the user's own modules."""
    file, package = names.get("__file__"), str(names.get("__name__")).partition(".")[0]
    # With `pip install --target`, their paths do not show that they are libraries.
    is_library = package in ("tensorflow", "keras", "tf_keras", "numpy")
    return isinstance(file, str) and user_code.is_users(file) and not is_library


class MissingObject:
    """Stands in for an object that could not be kept. Using it ends the check."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __getattr__(self, name: str) -> MissingObject:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def _refuse(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        sandbox.refuse(f"the call uses {self._what}")

    __call__ = __iter__ = __next__ = __getitem__ = __contains__ = __len__ = __bool__ = _refuse
    __array__ = __tf_tensor__ = __enter__ = __exit__ = __setitem__ = _refuse


class ObjectCopies:
    """Holds one set of copies. An object in several snapshots gets one, which each load updates.

    So a copied `tf.function` keeps its traces from call to call, as the real one did.
    """

    def __init__(self, source: PatchedSource) -> None:
        self._source = source
        self._objects: dict[int, Any] = {}
        self._modules: dict[int, types.ModuleType] = {}
        # By the `id` of the real object: that object, and what is used in its place.
        self._shared: dict[int, tuple[Any, Any]] = {}
        self._locals: Namespace = {}
        self._instances: list[Any] = []
        # Each copied function, inside the decorators that the patch adds.
        self._decorated: dict[types.FunctionType, Any] = {}
        # The real variables with their copies, by the `id` of the real one.
        self.variables: dict[int, tuple[Any, Any]] = {}
        # The ids of those copies that only count Keras's steps, and are no result.
        self.step_counters: set[int] = set()

    def load(self, snapshot: ObjectSnapshot) -> tuple[Any, Namespace]:
        """Return copies of the snapshot's values and of its local variables."""
        copies = self

        class Loader(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return copies.share(snapshot.shared[place]())

        loader, self._locals = Loader(io.BytesIO(snapshot.data)), {}
        values = loader.load()
        while step := loader.load():
            step[0](*step[1:])
        while self._instances:
            instance = self._instances.pop()
            self._source.extend_instance(instance)
            self.step_counters.update(map(id, keras_runs.step_counters(instance)))
        return values, self._locals

    def share(self, value: Any) -> Any:
        """Return what the copies use in place of an object that a snapshot only refers to."""
        if value is ObjectCopies:
            return self
        if id(value) not in self._shared:
            self._shared[id(value)] = value, self._protect(value)
        return self._shared[id(value)][1]

    def _protect(self, value: Any) -> Any:
        if isinstance(value, rerunning.variable_class()):
            copy = rerunning.copy_variable(value)
            self.variables[id(value)] = value, copy
            return copy
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        # These were traced by the script, so they still refer to its variables and its code.
        is_graph = isinstance(value, tf.data.Dataset | tf.types.experimental.ConcreteFunction)
        is_loaded = isinstance(value, functions.function_class())
        for traced in functions.cached_traces(value) if is_loaded else [value] * is_graph:
            if op := rerunning.side_effect_of(traced):
                return MissingObject(
                    f"a dataset or graph that runs {op}, which cannot be run on copies"
                )
        return value

    def _once(self, key: int, make: Callable[[], Any]) -> Any:
        if key not in self._objects:
            self._objects[key] = make()
        return self._objects[key]

    # Snapshots call the methods below while they are loaded.

    def module(self, real: Namespace) -> types.ModuleType:
        """Return the copy of a module, given its real globals."""
        if id(real) not in self._modules:
            module = self._modules[id(real)] = types.ModuleType(real["__name__"])
            # New code may use imports and constants that the old code did not.
            vars(module).update((k, v) for k, v in real.items() if _is_constant(k, v))
            self._source.prepare(vars(module))
        return self._modules[id(real)]

    def set_global(self, module: Namespace, name: str, value: Any) -> None:
        """Set a global variable in the copy of a module."""
        vars(self.module(module))[name] = value

    def set_local(self, name: str, value: Any) -> None:
        """Set a local variable of the frame that made the call."""
        self._locals[name] = value

    def new_function(
        self, key: int, code: types.CodeType, module: Namespace, cells: tuple[Any, ...]
    ) -> Any:
        """Return the copy of a function, with the patched code if it has any."""

        def make() -> types.FunctionType:
            names = vars(self.module(module)) if is_users_namespace(module) else module
            new, by_name = (
                self._source.code_for(code),
                dict(zip(code.co_freevars, cells, strict=True)),
            )
            return types.FunctionType(new, names, closure=tuple(map(by_name.get, new.co_freevars)))  # type: ignore[arg-type]

        return self._once(key, make)

    def decorate(self, function: types.FunctionType, code: types.CodeType) -> Any:
        """Return a copied function inside the decorators that the patch adds to its old `code`."""
        if function not in self._decorated:
            added, result = self._source.added_decorators(code), function
            if added is None:
                sandbox.refuse("the patch adds a decorator around another one")
            for each in added:
                result = eval(compiled(each, "eval"), function.__globals__)(result)
            self._decorated[function] = result
        return self._decorated[function]

    def new_method(self, function: Any, instance: Any) -> Any:
        """Return a bound method. One that has gained a decorator is bound as its class would."""
        is_decorated = any(e is function and e is not k for k, e in self._decorated.items())
        if is_decorated and hasattr(function, "__get__"):
            return function.__get__(instance, type(instance))
        return types.MethodType(function, instance)

    @staticmethod
    def new_cell() -> types.CellType:
        """Return an empty closure cell."""
        return types.CellType()

    @staticmethod
    def fill_cells(function: types.FunctionType, values: Namespace) -> None:
        """Set the variables in a copied function's closure."""
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name in values:
                cell.cell_contents = values[name]

    def new_tf_function(
        self, key: int, function: Any, options: Namespace, made_at: ExpressionSpan | None
    ) -> Any:
        """Return the copy of a `tf.function`, with the options that the patch gives it."""

        def make() -> Any:
            changed = self._source.options_at(made_at) if made_at else {}
            return function if changed is None else tf.function(function, **options | changed)

        return self._once(key, make)

    def new_cache(self, key: int, function: Any) -> Any:
        """Return the copy of a `functools.cache` function, with an empty cache."""
        return self._once(key, lambda: functools.cache(function))

    @staticmethod
    def bind(instance: Any, name: str) -> Any:
        """Return a decorated method, bound to a copied instance."""
        return getattr(type(instance), name).__get__(instance, type(instance))

    def new_class(self, key: int, meta: type, name: str, bases: Any, names: Namespace) -> Any:
        """Return the copy of a class, still without its members."""
        return self._once(key, lambda: meta(name, bases, names))

    @staticmethod
    def fill_class(owner: Any, members: Namespace) -> None:
        """Set the attributes of a copied class or function."""
        for name, value in members.items():
            setattr(owner, name, value)

    def add_members(self, cls: type, module: Namespace) -> None:
        """Give a copied class the methods that the patch adds."""
        self._source.extend_class(cls, vars(self.module(module)))

    def new_instance(self, key: int, cls: type, base: Any) -> Any:
        """Return the copy of an instance, still without its state."""
        self._instances.append(self._once(key, lambda: base.__new__(cls)))
        return self._instances[-1]

    @staticmethod
    def fill_instance(instance: Any, state: tuple[Any, list[Any] | None, Namespace]) -> None:
        """Set the state directly: Keras's own ways to set it would track each value again."""
        base, items, attributes = state
        vars(instance).clear()
        vars(instance).update(attributes)
        if items is not None:
            base.clear(instance)
        for item in items or ():
            if issubclass(base, dict):
                base.__setitem__(instance, *item)
            else:
                (list.append if base is list else set.add)(instance, item)


def _is_constant(name: str, value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return not is_users_namespace(vars(value))
    return name.startswith("__") or isinstance(value, int | float | str | tf.DType | tf.TypeSpec)
