"""The public functions that run a graph or change it. Each imports TensorFlow when it is called."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from graphlens.analysis.run_times import RunTimes
from graphlens.errors import InputError, optional
from graphlens.ir.graph import Graph, Op, resolved_graph_of
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.probe import Probe
from graphlens.progress import progress
from graphlens.recording.once_imported import once_imported
from graphlens.recording.store import TraceStore
from graphlens.rules import non_finite
from graphlens.source.locating import locate
from graphlens.traces.public import Finding

if TYPE_CHECKING:
    from graphlens.instrument.replay.tapping import Tapped

_Edits = Mapping[Op, Callable[..., Any]] | Mapping[str, Callable[..., Any]]


def tap(graph: Graph, ops: Op | str | Iterable[Op | str], /, *args: Any, **kwargs: Any) -> Tapped:
    """Run the graph once, and return `{op.path: array}` with a row for each time that an op ran.

    Rows of differing shapes come as a list, and an op with several outputs gives a tuple with an
    item for each. Your variables stay as they are. The values may come to 1 GiB in all. The
    result's `.steps[op.path]` has, for each row, the step of each loop around the op.

    Args:
        graph: From `graphlens.trace`.
        ops: Ops from `graph.find`, or their paths, at any depth.
        *args: The inputs, as in a call of the traced function.
        **kwargs: The inputs that are passed by keyword.
    """
    __tracebackhide__ = True
    resolved = _resolved("tap", graph)
    from graphlens.instrument.replay import tapping

    with progress(f"tapping {resolved.entry.name}"):
        values, notes = tapping.tap(resolved, _listed(ops), args, kwargs)
    _warn(notes)
    return values


def tap_gradients(
    graph: Graph, ops: Op | str | Iterable[Op | str], /, *args: Any, **kwargs: Any
) -> Tapped:
    """Run the graph once, and return the gradient at each op, in forward order.

    The result is laid out like that of `tap`. In a training step, such as `model.train_step`, it is
    the gradient of the loss. Elsewhere it is the gradient of the sum of the first float output or,
    after a softmax, of the predicted class's log-probability. The result's `.target` says which.
    """
    __tracebackhide__ = True
    resolved = _resolved("tap_gradients", graph)
    from graphlens.instrument.gradients import tapping

    with progress(f"tapping the gradients of {resolved.entry.name}"):
        values, notes = tapping.tap_gradients(resolved, _listed(ops), args, kwargs)
    _warn(notes)
    return values


def find_nan(graph: Graph, /, *args: Any, **kwargs: Any) -> Finding | None:
    """Run the graph once, and return a finding that says where a NaN or an Inf began.

    The result is None if no NaN or Inf reaches the loss, a weight or an output. Your variables stay
    as they are.
    """
    __tracebackhide__ = True
    resolved = _resolved("find_nan", graph)
    from graphlens import probing

    with progress(f"looking for a NaN in {resolved.entry.name}"):
        ran, found = probing.required_probe(resolved, args, kwargs).non_finite()
    _warn(ran.notes)
    if found is None or found.is_harmless:
        return None
    caller = sys._getframe(1)  # noqa: SLF001
    call = locate(caller.f_code.co_filename, caller.f_lineno)
    return non_finite.explained(found, non_finite.TrainingPosition(resolved.entry.name, call)).view


def noting_eager_calls(store: TraceStore) -> AbstractContextManager[None]:
    """Set `store.ran_eagerly` if a `tf.function` runs eagerly during the block.

    `run_functions_eagerly` stops all tracing, so a trace budget would otherwise always pass.
    """

    @contextlib.contextmanager
    def noting() -> Iterator[None]:
        from graphlens.tf_internal import hooks

        undo = hooks.on_eager_call(lambda: setattr(store, "ran_eagerly", True))
        try:
            yield
        finally:
            undo()

    return once_imported(noting)


def catching_nan(on_catch: Callable[[non_finite.BadStep], None]) -> AbstractContextManager[None]:
    """Watch each training step in the block, and report the first that makes a NaN or an Inf."""

    def guarding() -> AbstractContextManager[None]:
        from graphlens.nan.guard import graph_guard
        from graphlens.probing import ReplayProbe

        return graph_guard.guarding(on_catch, ReplayProbe)

    return once_imported(guarding)


def sampling(on_end: Callable[[RunTimes], None]) -> AbstractContextManager[None]:
    """Measure where the time of the block goes."""
    from graphlens.profiling.whole_run import measuring

    return measuring(on_end)


def edit(graph: Graph, after: _Edits | None = None, replace: _Edits | None = None) -> Any:
    """Return a `tf.Module` that is called like the traced function, with some ops changed.

    It shares the original's weights, and can be trained, saved and converted. The original is
    left as it is.

    Args:
        graph: From `graphlens.trace`.
        after: For each op, a function from the op's output to the value to use in its place.
        replace: For each op, a function from the op's inputs to its output.
    """
    __tracebackhide__ = True
    resolved = _resolved("edit", graph)
    from graphlens.instrument.replay import edited_module

    with progress(f"editing {resolved.entry.name}"):
        return edited_module.edit(resolved, after, replace)


def spec_like(value: Any) -> Any:
    """Return `tf.TensorSpec`s in the same nested structure as `value`, named after their keys.

    Use it for an `input_signature` that takes a whole dict. `lite_runner` finds inputs by these
    names.
    """
    __tracebackhide__ = True
    from graphlens.lite import specs

    return specs.spec_like(value)


def lite_runner(interpreter: Any, key: str | None = None) -> Callable[..., dict[str, Any]]:
    """Return a runner for one signature of a TFLite model. It takes whole dicts and lists.

    `runner(weights=weights)` checks every key, shape and dtype before it invokes anything.

    Args:
        interpreter: A LiteRT `Interpreter`, or the bytes or the path of a `.tflite` model.
        key: The signature's name. It may be left out if the model has only one.
    """
    __tracebackhide__ = True
    from graphlens.lite import runner

    return runner.Runner(interpreter, key)


def probe_of(resolved: ResolvedGraph, args: Sequence[Any], kwargs: dict[str, Any]) -> Probe | None:
    """Return a probe that runs the graph on these inputs, or None if they are not real values."""
    from graphlens import probing

    with optional("Running the example inputs"):
        return probing.probe_of(resolved, args, kwargs)
    return None


def _listed(ops: Any) -> Iterable[Any]:
    return ops if isinstance(ops, Iterable) and not isinstance(ops, str) else [ops]


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(f"graphlens: {note}", RuntimeWarning, stacklevel=3)


def _resolved(function: str, graph: Any) -> ResolvedGraph:
    if not isinstance(graph, Graph):
        raise InputError(
            f"{function}() takes a Graph first, not a {type(graph).__name__}. "
            "Get one with graph = graphlens.trace(model)."
        )
    return resolved_graph_of(graph)
