"""Wraps the private API that is needed to save a call of a `tf.function` and run it on copies."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import tensorflow as tf

from graphlens.tf_internal import hooks

_WRITES = re.compile(
    r"WriteFile|Save(V2|Slices)?|MergeV2Checkpoints|Write\w*Summary|CreateSummary\w+Writer"
    r"|ImportEvent|\w*DatasetToTFRecord|SaveDataset\w*|Snapshot\w*Dataset\w*|DebugIdentity\w+"
    r"|DataServiceDataset\w*|RegisterDataset\w*|Rpc\w*|Collective\w+"
    # Tables and queues cannot be copied, so they must not change.
    r"|LookupTable(Insert|Remove)\w*|Queue(Enqueue|Dequeue|Close)\w*"
)
_CALLS_PYTHON = re.compile(r"(Eager)?PyFunc\w*")
_SETS_VARIABLE = re.compile(r"Assign\w*VariableOp|Resource(Sparse)?(Apply|Scatter)\w+")
_FILE_CHANGES = (
    "WritableFile DeleteFile CreateDir RecursivelyCreateDir CopyFile RenameFile DeleteRecursively"
)
_STATELESS = {
    "random_uniform": ("StatelessRandomUniform", "shape", "dtype"),
    "random_uniform_int": ("StatelessRandomUniformInt", "shape", "minval", "maxval"),
    "random_standard_normal": ("StatelessRandomNormal", "shape", "dtype"),
    "truncated_normal": ("StatelessTruncatedNormal", "shape", "dtype"),
    "multinomial": ("StatelessMultinomial", "logits", "num_samples", "output_dtype"),
    "random_shuffle": ("", "value"),
}


def variable_class() -> Any:
    """Return the class of variables that own their storage, and do not wrap other variables."""
    from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable

    return BaseResourceVariable


def on_lookup(listener: Callable[[bool], None]) -> hooks.Undo:
    """Call `listener(will_trace)` whenever a function looks for a trace in its cache."""
    from tensorflow.core.function.polymorphism.function_cache import FunctionCache

    return hooks.after(FunctionCache, "lookup", lambda found, *_, **__: listener(found is None))


def is_call(frame: FrameType) -> bool:
    """True if the frame is that of a call of a `tf.function`."""
    code = frame.f_code
    return code.co_name == "__call__" and code.co_filename.endswith("polymorphic_function.py")


def call_in(frame: FrameType) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Return the function and the arguments of a frame for which `is_call` holds."""
    names = frame.f_locals
    return names["self"], names["args"], names["kwds"]


def options_of(function: Any) -> dict[str, Any]:
    """Return the keywords for `tf.function` that make a function with the same options."""
    return {
        "input_signature": function.input_signature,
        "autograph": function._autograph,
        "jit_compile": function._jit_compile,
        "reduce_retracing": function._reduce_retracing,
        "experimental_autograph_options": function._experimental_autograph_options,
    }


def instance_of(function: Any) -> Any:
    """Return the object that a decorated method is bound to, or None for other functions."""
    target: Any = getattr(getattr(function.python_function, "__wrapped__", None), "__self__", None)
    return target.target if type(target).__name__ == "TfMethodTarget" else None


def copy_variable(variable: Any) -> Any:
    """Return a copy of a variable that optimizers and Keras take for the original."""
    copy = tf.Variable(variable.read_value(), variable.trainable, shape=variable.shape)
    # Optimizers find a variable's state by its id or name. Keras adds attributes of its own.
    kept = ("_unique_id", "_handle_name", "_constraint", "_aggregation", "_synchronization")
    vars(copy).update({k: v for k, v in vars(variable).items() if k in kept or k not in vars(copy)})
    return copy


def swap_variables(stand_in: Callable[[Any], Any]) -> hooks.Undo:
    """Run each graph with `stand_in(variable)` in place of each variable that it uses."""

    def make(hook: hooks.Hook) -> Callable[..., Any]:
        def call_with_stand_ins(concrete: Any, tensor_inputs: Any, captured_inputs: Any) -> Any:
            used = concrete.variables if hook.is_on and tf.executing_eagerly() else ()
            new = {
                id(e.handle): stand_in(e).handle for e in used if isinstance(e, variable_class())
            }
            inputs = ([new.get(id(e), e) for e in own] for own in (tensor_inputs, captured_inputs))
            return hook.inner(concrete, *inputs)

        return call_with_stand_ins

    return hooks.wrap_calls(make)


def _stages(dataset: Any) -> Iterator[Any]:
    yield dataset
    for each in dataset._inputs():
        yield from _stages(each)


def dataset_tensors(dataset: Any) -> list[Any]:
    """Return the tensors that all the stages of a dataset hold."""
    return [each for stage in _stages(dataset) for each in getattr(stage, "_tensors", ())]


def side_effect_of(traced: Any) -> str:
    """Name an op of a dataset or concrete function whose effect would outlast the copies.

    Python callbacks count, because they run the script's own code on the script's own objects.
    """
    if not isinstance(traced, tf.data.Dataset):
        return _first_op(traced.graph, _CALLS_PYTHON)
    for stage in _stages(traced):
        name = type(stage).__name__.lstrip("_")
        if _WRITES.fullmatch(name) or (name == "CacheDataset" and stage._filename.numpy()):
            return name
        for each in stage._functions():
            if found := _first_op(each.function.graph, _CALLS_PYTHON, _SETS_VARIABLE):
                return found
    return ""


def _first_op(graph: Any, *patterns: re.Pattern[str]) -> str:
    proto = graph.as_graph_def()
    nodes = [*proto.node, *(node for each in proto.library.function for node in each.node_def)]
    found = (n.op for n in nodes if _writes(n) or any(each.fullmatch(n.op) for each in patterns))
    return next(found, "")


def _writes(node: Any) -> bool:
    if node.op == "PrintV2":
        return bool(node.attr["output_stream"].s.startswith(b"file://"))
    return bool(_WRITES.fullmatch(node.op)) or node.op.startswith("CacheDataset")


def on_writes(listener: Callable[[str], None]) -> hooks.Undo:
    """Call `listener(name)` before TensorFlow builds or runs anything that writes a file."""
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.data.ops.cache_op import CacheDataset
    from tensorflow.python.lib.io import _pywrap_file_io

    def on_op(op: Any) -> None:
        if op.type != "Const" and _writes(op.node_def):
            listener(op.type)

    def on_eager_op(_context: Any, name: str, *args: Any) -> None:
        if _WRITES.fullmatch(name) or (name == "PrintV2" and "file://" in repr(args)):
            listener(name)

    def on_slow_eager_op(context: Any, _device: str, name: Any, *args: Any) -> None:
        on_eager_op(context, tf.compat.as_str(name), *args)

    def on_cache(_self: Any, _dataset: Any, filename: Any, *_: Any) -> None:
        if filename:
            listener("Dataset.cache")

    def on_file(*_: Any) -> None:
        listener("tf.io.gfile")

    return hooks.together(
        hooks.on_new_op(lambda op, _graph: on_op(op)),
        hooks.before(pywrap_tfe, "TFE_Py_FastPathExecute", on_eager_op),
        hooks.before(pywrap_tfe, "TFE_Py_Execute", on_slow_eager_op),
        hooks.before(CacheDataset, "__init__", on_cache),
        hooks.before(tf.io.TFRecordWriter, "__init__", on_file),
        *(hooks.before(_pywrap_file_io, name, on_file) for name in _FILE_CHANGES.split()),
    )


def make_random_repeatable(counter: Callable[[], Any]) -> hooks.Undo:
    """Make the n-th call of `tf.random` depend only on n, whichever op or graph makes it.

    `counter()` gives an int64 variable that counts the calls, or None to leave them as they are. A
    seed is not enough: each op has its own stream, and a patch may change which op is used.
    """
    from tensorflow.python.ops import gen_random_ops

    def replace(name: str, op: str, *parameters: str) -> hooks.Undo:
        def call_stateless(stateful: Any, *args: Any, **kwargs: Any) -> Any:
            if (count := counter()) is None:
                return stateful(*args, **kwargs)
            given = {k: v for k, v in kwargs.items() if k in parameters}
            given.update(zip(parameters, args, strict=False))
            # XLA takes only int32 seeds, and a GPU holds no int32 variables.
            seed = tf.fill([2], tf.cast(count.assign_add(1), tf.int32))
            stateless = getattr(tf.raw_ops, op, _stateless_shuffle)
            return stateless(seed=seed, **given)

        return hooks.around(gen_random_ops, name, call_stateless)

    return hooks.together(*(replace(name, *rest) for name, rest in _STATELESS.items()))


def _stateless_shuffle(value: Any, seed: Any) -> Any:
    return tf.gather(value, tf.argsort(tf.random.stateless_uniform(tf.shape(value)[:1], seed)))


def cancellation() -> tuple[Any, Callable[[], None]]:
    """Return a context manager, and a function that stops the graphs that run inside it."""
    from tensorflow.python.eager import cancellation

    manager = cancellation.CancellationManager()
    return cancellation.CancellationManagerContext(manager), manager.start_cancel
