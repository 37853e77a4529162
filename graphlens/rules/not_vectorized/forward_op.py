"""Finds the op that a gradient op differentiates, while the trace is still running."""

from __future__ import annotations

import re
from collections.abc import Iterator

import tensorflow as tf

from graphlens.capture.user_lines import line_of
from graphlens.location import Source
from graphlens.tf_internal.errors import stack_of
from graphlens.tf_internal.gradients import gradient_function_in
from graphlens.tf_internal.graph_building import registered_gradient
from graphlens.tf_internal.stacks import differentiates

_TAPE = "gradient_tape/"
_GRADIENT_OF = re.compile(r"(?:^|/)gradients(?:_\d+)?/(.+?)_grad(?:_\d+)?/")


def name_and_line(op: tf.Operation) -> tuple[str, Source | None]:
    """Return the op's name and line, or for a gradient op those of its forward op.

    If the forward pass ran eagerly, its ops have no line.
    """
    if named := _GRADIENT_OF.search(op.name):
        # The gradient of a function is a graph of its own, which captures the forward tensors.
        graphs = {op.graph, *(each.graph for each in _captured(op.graph))}
        found = [e for graph in graphs for e in graph.get_operations() if e.name == named[1]]
        return named[1], line_of(found[0]) if len(found) == 1 else None
    if not any(map(differentiates, stack_of(op))):
        return op.name, line_of(op)
    function = _gradient_function(op)
    # A tape puts a gradient op under the name scope that its forward op was made in.
    name = op.name.rpartition(_TAPE)[2]
    candidates = [
        each
        for each in op.graph.get_operations()
        if getattr(registered_gradient(each.type), "__name__", None) == function
        and f"/{name}".startswith(f"/{each.name}".rpartition("/")[0] + "/")
    ]
    for tensor in _forward_tensors(op, function) if len(candidates) > 1 else ():
        touching = (e for e in candidates if any(tensor is t for t in (*e.inputs, *e.outputs)))
        candidates = list(touching) or candidates
    if len(candidates) > 1:
        deepest = max(each.name.count("/") for each in candidates)
        candidates = [each for each in candidates if each.name.count("/") == deepest]
    lines = set(map(line_of, candidates))
    line = lines.pop() if len(lines) == 1 else None
    return candidates[0].name if len(candidates) == 1 else "", line


def _captured(graph: tf.Graph) -> list[tf.Tensor]:
    return list(filter(tf.is_symbolic_tensor, getattr(graph, "external_captures", ())))


def _gradient_function(op: tf.Operation) -> str:
    return gradient_function_in(stack_of(op)[::-1])


def _forward_tensors(op: tf.Operation, function: str) -> Iterator[tf.Tensor]:
    """Yield the forward tensors that the gradient function reads, nearest first."""
    pending = [op]
    for reader in pending:
        for tensor in reader.inputs:
            made_by = _gradient_function(tensor.op)
            if not made_by:
                yield tensor
            elif made_by == function and tensor.op not in pending:
                pending.append(tensor.op)
