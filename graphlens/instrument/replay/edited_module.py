"""Wraps an edited graph as a `tf.Module` that is called, trained and saved like the original."""

from __future__ import annotations

import gc
import re
from collections.abc import Collection, Iterator
from typing import Any

import tensorflow as tf

from graphlens.capture import variables
from graphlens.capture.registry import function_registry
from graphlens.instrument.replay import editing
from graphlens.instrument.replay.copying import Copy
from graphlens.instrument.replay.signature import Signature
from graphlens.instrument.replay.source_graph import SourceFunction, SourceLibrary
from graphlens.ir.model_file import ResolvedGraph
from graphlens.recording.trace_hook import our_traces
from graphlens.tf_internal import graph_building as private
from graphlens.tf_internal.functions import skip_autograph
from graphlens.tf_internal.graphs import variable_handles


class EditedModule(tf.Module):
    """Runs the result of `graphlens.edit`. It holds the original's own variables, not copies."""

    def __init__(
        self, function: Any, concrete: Any, signature: Signature, frozen: Collection[int]
    ) -> None:
        super().__init__(name="edited")
        self.__call__ = function  # type: ignore[method-assign]
        self._signature = signature
        owners = list(_owners(concrete))
        self.weights = [each for each in owners if isinstance(each, tf.Variable)]
        self._resources = [each for each in owners if not isinstance(each, tf.Variable)]
        self._is_frozen = frozenset(frozen).__contains__

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        """Return the weights to train. Keras freezes a layer without marking its variables."""
        return tuple(v for v in self.weights if v.trainable and not self._is_frozen(id(v)))

    @property
    def non_trainable_variables(self) -> tuple[tf.Variable, ...]:
        """Return the other weights, which include those of frozen Keras layers."""
        return tuple(v for v in self.weights if not v.trainable or self._is_frozen(id(v)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the edited graph with the arguments that the original takes."""
        __tracebackhide__ = True
        bound = self._signature.bind(args, kwargs)
        # Python looks for `__call__` on the class, and saving looks on the instance.
        return vars(self)["__call__"](*bound.args, **bound.kwargs)


skip_autograph(EditedModule.__call__)


def edit(resolved: ResolvedGraph, after: Any, replace: Any) -> EditedModule:
    """Trace a copy of the graph with the edits applied, and return it as a module."""
    __tracebackhide__ = True
    library = SourceLibrary(resolved, "edited")
    changes = editing.changes(resolved.program, after, replace)
    signature = Signature(library.runtime, resolved.entry.name)

    def edited(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if tf.executing_eagerly():
            return concrete(*args, **kwargs)  # Under `tf.config.run_functions_eagerly`.
        return _build(library, changes, signature.flat_inputs(args, kwargs))

    edited.__name__ = re.sub(r"\W", "_", f"edited_{resolved.entry.name}")
    edited.__signature__ = signature.python  # type: ignore[attr-defined]
    variables.introduce(edited, [*library.named_variables(), *_functions(after, replace)])
    compiled = library.main.attributes.get("_XlaMustCompile")
    specs = signature.input_signature
    function = tf.function(
        edited, specs, autograph=False, jit_compile=True if compiled and compiled.b else None
    )
    with our_traces():
        concrete = function.get_concrete_function(*(signature.examples if specs is None else ()))
    function_registry.store_trace(concrete.graph, edited)
    return EditedModule(function, concrete, signature, library.runtime.frozen)


def _functions(*edits: Any) -> Iterator[tuple[str, Any]]:
    return (("edit", function) for each in edits for function in (each or {}).values())


def _build(library: SourceLibrary, changes: editing.Rewrites, arguments: list[tf.Tensor]) -> Any:
    __tracebackhide__ = True
    main, graph = library.main, tf.compat.v1.get_default_graph()
    for variable in library.runtime.variables:
        private.watch(variable)
    # A variable argument comes as its own handle, which the graph has captured.
    parameters = list(map(graph.capture, arguments))
    names = main.parameters[len(arguments) :]
    for tensor, name in zip(library.concrete.captured_inputs, names, strict=True):
        with graph.device(main.ops[name].node.device):
            parameters.append(graph.capture(tensor, name))
    result_ops = _result_ops(main, {address[0] for address in (*changes.after, *changes.replace)})
    copy = Copy(editing.Editor(library, changes), main)
    copy.fill(parameters, skipped=result_ops)
    results = [main.ops[key[0]].inputs[0] if key[0] in result_ops else key for key in main.results]
    flat = [copy.outputs[name][port] for name, port in results]
    return library.concrete.function_type.pack_output(flat)


def _result_ops(main: SourceFunction, edited: set[str]) -> set[str]:
    """Return each result's Identity and the NoOp before them, which `tf.function` adds again."""
    read = {name for old in main.ops.values() for name, _ in old.inputs}
    awaited = {name for old in main.ops.values() for name in old.controls}
    result_ops = {
        name
        for name, _ in main.results
        if re.fullmatch(r"Identity(_\d+)?", name)
        and name not in (read | awaited | edited)
        and all(main.ops[each].node.op == "NoOp" for each in main.ops[name].controls)
    }
    still_awaited = {
        c for name, old in main.ops.items() if name not in result_ops for c in old.controls
    }
    return result_ops | (
        {c for name in result_ops for c in main.ops[name].controls} - still_awaited - edited
    )


def _owners(concrete: Any) -> Iterator[Any]:
    """Yield the variable or table of each captured handle. A module cannot be saved without it."""
    used = concrete.variables
    known = {id(h): each for each in used for h in variable_handles(each)}
    handles = [tensor for tensor in concrete.captured_inputs if tensor.dtype == tf.resource]
    unknown = [handle for handle in handles if id(handle) not in known]
    if unknown:
        # A graph lists only the variables that it reads, and a handle has no link to its owner.
        near = gc.get_referrers(*unknown)
        near += gc.get_referrers(*(each for each in near if type(each) is dict))
        known |= {id(h): each for h in unknown for each in near if private.holds_handle(each, h)}
    found = [known[id(handle)] for handle in handles if id(handle) in known]
    yield from {id(each): each for each in (*found, *used)}.values()
