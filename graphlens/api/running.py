"""The public functions that run a graph or change it. Each imports TensorFlow when it is called."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from graphlens.errors import InputError, optional
from graphlens.program.graph import Graph, Op, subject_of
from graphlens.program.model_file import Subject
from graphlens.program.probe import Probe

_Edits = Mapping[Op, Callable[..., Any]] | Mapping[str, Callable[..., Any]]


def tap(
    graph: Graph, ops: Op | str | Iterable[Op | str], /, *args: Any, **kwargs: Any
) -> dict[str, Any]:
    """Runs the graph once, and returns `{op.path: array}` with a row for each time that an op ran.

    Rows of differing shapes come as a list, and an op with several outputs gives a tuple with an
    item for each. Your variables stay as they are. The values may come to 1 GiB in all.

    Args:
        graph: From `graphlens.trace`.
        ops: Ops from `graph.find`, or their paths, at any depth.
        *args: The inputs, as in a call of the traced function.
        **kwargs: Likewise, by keyword.
    """
    __tracebackhide__ = True
    subject = _subject("tap", graph)
    from graphlens.tf.replay import tapping

    chosen = ops if isinstance(ops, Iterable) and not isinstance(ops, str) else [ops]
    values, notes = tapping.tap(subject, chosen, args, kwargs)
    for note in notes:
        warnings.warn(f"graphlens: {note}", RuntimeWarning, stacklevel=2)
    return values


def edit(graph: Graph, after: _Edits | None = None, replace: _Edits | None = None) -> Any:
    """A `tf.Module` that is called like the traced function, with some of its ops changed.

    It shares the original's weights, and can be trained, saved and converted. The original is
    left as it is.

    Args:
        graph: From `graphlens.trace`.
        after: For each op, a function from the op's output to the value to use in its place.
        replace: For each op, a function from the op's inputs to its output.
    """
    __tracebackhide__ = True
    subject = _subject("edit", graph)
    from graphlens.tf.replay import module

    return module.edit(subject, after, replace)


def spec_like(value: Any) -> Any:
    """`tf.TensorSpec`s in the same nested structure as `value`, named after their keys.

    For an `input_signature` that takes a dict whole. `lite_runner` finds inputs by these names.
    """
    __tracebackhide__ = True
    from graphlens.tf.lite import specs

    return specs.spec_like(value)


def lite_runner(interpreter: Any, key: str | None = None) -> Callable[..., dict[str, Any]]:
    """A runner for one signature of a TFLite model, which takes dicts and lists whole.

    `runner(weights=weights)` checks every key, shape and dtype before it invokes anything.

    Args:
        interpreter: A LiteRT `Interpreter`, or the bytes or the path of a `.tflite` model.
        key: The signature's name. It may be left out if the model has only one.
    """
    __tracebackhide__ = True
    from graphlens.tf.lite import runner

    return runner.Runner(interpreter, key)


def probe_of(subject: Subject, args: Sequence[Any], kwargs: dict[str, Any]) -> Probe | None:
    """None unless the example inputs are real values."""
    from graphlens.tf.replay import probing

    with optional("Running the example inputs"):
        return probing.probe_of(subject, args, kwargs)
    return None


def _subject(function: str, graph: Any) -> Subject:
    if not isinstance(graph, Graph):
        raise InputError(
            f"{function}() takes a Graph first, not a {type(graph).__name__}. "
            "Get one with graph = graphlens.trace(model)."
        )
    return subject_of(graph)
