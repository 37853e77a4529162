"""Finds the graphs of any object that `show` and `trace` take."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphlens.capture import trace_types
from graphlens.capture.registry import function_registry, store
from graphlens.errors import InputError, UntraceableError
from graphlens.graphdef import graph_def
from graphlens.ir.graph_entry import GraphEntry, StoredGraph
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.order import shortest_paths
from graphlens.progress import progress
from graphlens.recording.store import TraceStore
from graphlens.resolve import datasets, keras_models, loaded, loop_form, tracing
from graphlens.source import literals
from graphlens.tf_internal import MOVED
from graphlens.tf_internal.functions import function_name
from graphlens.tf_internal.graphs import is_imported
from graphlens.tf_internal.loop_form import tracing_options
from graphlens.traces import arguments

_ACCEPTED = "a Keras model or layer, a tf.Module, a function, a dataset, a tf.Graph or a GraphDef"
_MOST_TRACES_LISTED = 100
_FIRST_CHOICES = ("signatures['serving_default']", "__call__")


def resolve(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> ResolvedGraph:
    """Return the graph to show first. The target is traced if it has no trace that fits."""
    __tracebackhide__ = True
    if isinstance(target, (tf.Graph, tf.compat.v1.GraphDef)) or tracing.is_concrete(target):
        if args or kwargs:
            raise InputError(
                f"A {type(target).__name__} is already traced, so it takes no example inputs. "
                "Leave them out, or pass the function or model that it came from."
            )
        if tracing.is_concrete(target):
            return _traced(_name(target), tracing.from_concrete(target))
        return ResolvedGraph(GraphEntry("graph", "", _whole_graph(target)))
    if isinstance(target, tf.data.Dataset):
        if args or kwargs:
            raise InputError("A dataset takes no example inputs. Pass graphlens.show(dataset).")
        return ResolvedGraph(datasets.dataset_entry(target))
    if keras_models.is_layer(target):
        with progress(f"tracing {target.name}"):
            traced = keras_models.forward_pass(target, args, kwargs)
        return _traced(target.name, traced, "forward pass")
    if keras_models.is_step(target) and any(
        isinstance(each, tf.data.Iterator) for each in (*args, *kwargs.values())
    ):
        raise InputError(
            "This function of Keras's reads the iterator in Python, so it cannot be traced. Take "
            "one batch, as in batch = next(iterator), and pass it with model.train_step, "
            "test_step or predict_step."
        )
    name, function = _main_function(target, bool(args or kwargs))
    traces = [] if args or kwargs else tracing.existing_traces(function)
    if traces:
        traced = tracing.from_concrete(traces[-1], getattr(function, "python_function", None))
    else:
        use_xla = keras_models.is_compiled_method(function)
        with progress(f"tracing {name}"):
            traced = tracing.trace(function, name, args, kwargs, use_xla)
    return _traced(name, traced, "", target)


def other_entries(target: Any) -> Callable[[], list[GraphEntry]]:
    """Return a function that lists the target's current traces. It holds the target weakly."""
    try:
        reference = weakref.ref(target)
    except TypeError:
        return list
    on_request: dict[str, StoredGraph] = {}

    def entries() -> list[GraphEntry]:
        found = []
        for name, function in _functions(reference()):
            traces = tracing.existing_traces(function)
            python_function = getattr(function, "python_function", None)
            for number, concrete in list(enumerate(traces, 1))[-_MOST_TRACES_LISTED:]:
                note = f"trace {number} of {len(traces)}" if len(traces) > 1 else ""
                traced = tracing.from_concrete(concrete, python_function)
                found.append(_traced(name, traced, note, reference()).entry)
            if traces:
                options = tracing_options(function, traces[-1])
                found += loop_form.loop_form_entries(found[-1], traces[-1], options)
            if not traces and function.input_signature is not None:
                graph = on_request.setdefault(name, _traced_on_request(name, function))
                found.append(GraphEntry(name, "", graph, "traced when chosen", is_on_request=True))
        return found

    return entries


def recorded_loop_forms(traces: TraceStore) -> list[GraphEntry]:
    """List the loop form of each call site's latest trace, if that trace has a cuDNN op."""
    graphs = traces.graphs()
    found: list[GraphEntry] = []
    for site in traces.sites:
        kept = [each for each in site.history if each.graph_key in graphs]
        for trace in {each.step: each for each in kept}.values():
            entry = GraphEntry(site.where.function, trace.view.signature, graphs[trace.graph_key])
            found += loop_form.loop_form_entries(entry, *function_registry.origin(entry.graph))
    return found


def _traced(
    name: str, traced: tracing.TraceResult, note: str = "", owner: Any = None
) -> ResolvedGraph:
    concrete = traced.runtime.concrete
    try:
        with literals.from_a_model_file(is_imported(concrete.graph)):
            signature = arguments.signature(trace_types.arguments_of(concrete.function_type))
    except MOVED:
        signature = ""
    if traced.runtime.with_cudnn is not None:
        note = f"{note}, loop form".removeprefix(", ")
    graph = loaded.with_saved_names(traced.graph, concrete, owner)
    return ResolvedGraph(GraphEntry(name, signature, graph, note), traced.runtime)


def _traced_on_request(name: str, function: Any) -> StoredGraph:
    reference = weakref.ref(function)

    def read() -> Any:
        if (alive := reference()) is None:
            raise InputError(f"'{name}' no longer exists. Build the model and show it again.")
        return tracing.trace(alive, name, (), {}).graph.program()

    return StoredGraph(read, size=None)


def _whole_graph(graph: Any) -> StoredGraph:
    is_live = isinstance(graph, tf.Graph)
    if not (graph.get_operations() if is_live else graph.node):
        raise InputError(
            "This graph has no ops. In TensorFlow 2 a model runs eagerly or in graphs of its own, "
            "so Session().graph and the default graph hold nothing of it. Pass the model or "
            "function itself: graphlens.show(model)."
        )
    return function_registry.store_graph(graph) if is_live else store(graph_def.read_graph(graph))


def _main_function(target: Any, has_examples: bool) -> tuple[str, Any]:
    if keras_models.is_step(target) and not has_examples:
        traced = [each for each in _functions(target) if tracing.existing_traces(each[1])]
        if not traced:
            raise InputError(
                "Keras has not traced this step. Run fit, evaluate or predict first, without "
                "run_eagerly=True, or pass the model itself: graphlens.show(model)."
            )
        return traced[0]
    if tracing.is_tf_function(target) or inspect.isroutine(target):
        return _name(target), target
    _refuse_non_graphs(target)
    kind = type(target).__name__
    functions = dict(_functions(target))
    if has_examples:
        if "__call__" not in functions and callable(target):
            return kind, target
        usable = [name for name in functions if name == "__call__"] or [
            name for name, function in functions.items() if tracing.is_tf_function(function)
        ]
        if len(usable) > 1:
            raise InputError(
                f"This {kind} has several functions ({', '.join(usable)}). Say which one the "
                f"example inputs are for: graphlens.show(module.{usable[0]}, x)."
            )
    else:
        usable = [name for name in functions if tracing.existing_traces(functions[name])] or [
            name for name in functions if tracing.needs_no_examples(functions[name])
        ]
    if usable:
        name = next((each for each in _FIRST_CHOICES if each in usable), usable[0])
        return name, functions[name]
    if functions:
        raise InputError(
            f"No function of this {kind} ({', '.join(functions)}) has traces or an "
            "input_signature. Call one, or pass example inputs: "
            f"graphlens.show(module.{next(iter(functions))}, x)."
        )
    if callable(target):
        return kind, target
    raise UntraceableError(
        f"An object of type {kind} cannot be traced: it is not callable and has no tf.function. "
        f"Pass {_ACCEPTED}."
    )


def _refuse_non_graphs(target: Any) -> None:
    if isinstance(target, type):
        raise UntraceableError(
            f"{target.__name__} is a class, which has no graph. "
            f"Pass an instance: graphlens.show({target.__name__}(...), x)."
        )
    if isinstance(target, tf.compat.v1.Session):
        raise UntraceableError("A Session is not a graph. Pass graphlens.show(session.graph).")
    if isinstance(target, (tf.Tensor, tf.Variable)):
        raise UntraceableError(
            f"This {type(target).__name__.lstrip('_')} is a value, and cannot be traced. Pass the "
            "function or model that makes it, without calling it: graphlens.show(model, x)."
        )


def _functions(target: Any) -> Iterator[tuple[str, Any]]:
    """Yield an object's `tf.function`s with their names, without evaluating its properties."""
    if target is None or tracing.is_concrete(target):
        return
    if tracing.is_tf_function(target):
        yield _name(target), target
        return
    if keras_models.is_step(target):
        yield from keras_models.functions_of_step(target)
        return
    if keras_models.is_layer(target):
        yield from keras_models.steps(target)
    for path, owner in shortest_paths(target, _submodules):
        for name, value in _attributes(owner).items():
            if tracing.is_tf_function(value):
                yield ".".join((*path, name)), getattr(owner, name)
            elif name == "signatures" and isinstance(value, Mapping):
                served = [each for each in value.items() if tracing.is_concrete(each[1])]
                yield from ((f"signatures[{key!r}]", concrete) for key, concrete in served)


def _submodules(owner: Any) -> list[tuple[str, Any]]:
    public = (each for each in _attributes(owner).items() if each[0][:1] != "_")
    return [(name, value) for name, value in public if issubclass(type(value), tf.Module)]


def _attributes(owner: Any) -> dict[str, Any]:
    """Return the attributes of an object and of its classes, without Keras's step functions."""
    found: dict[str, Any] = {}
    for holder in (*reversed(type(owner).__mro__), owner):
        found.update(getattr(holder, "__dict__", {}))
    if keras_models.is_layer(owner):
        return {name: value for name, value in found.items() if not name.endswith("_function")}
    return found


def _name(function: Any) -> str:
    if tracing.is_concrete(function):
        return str(function.graph.name)
    return function_name(function).strip("<>")
