"""Predicts how many traces a fix leaves, from the recorded calls. No user code runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from graphlens.ir.constants import TensorType
from graphlens.traces.arguments import Argument, Arguments, Key, differences

Shape = tuple[int | None, ...] | None


def replaced(
    arguments: Arguments, path: Sequence[Key], change: Callable[[Argument], Argument]
) -> Arguments:
    """Return the arguments with `change` applied to the one at `path`."""

    def inside(argument: Argument) -> Argument:
        if not path[1:]:
            return change(argument)
        return argument._replace(parts=replaced(argument.parts, path[1:], change))

    return tuple((key, inside(each) if key == path[0] else each) for key, each in arguments)


def tensor(dtype: str, shape: Shape) -> Argument:
    """Return the type of a plain tensor argument."""
    return Argument("tensor", tensor=TensorType(dtype, shape))


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """Return the shape that covers all of these, with None for what differs."""
    distinct = set(shapes)
    known = [shape for shape in distinct if shape is not None]
    if len(known) < len(distinct) or len(set(map(len, known))) != 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known, strict=True))


def covering(calls: Sequence[Arguments]) -> Arguments | None:
    """Return the narrowest types that fit every call, or None if more than shapes differ."""
    result = calls[0]
    for call in calls[1:]:
        for difference in differences(result, call):
            before, after = difference.before, difference.after
            if difference.cause != "shape" or not (
                before and before.tensor and after and after.tensor
            ):
                return None
            shape = common_shape([before.tensor.shape, after.tensor.shape])
            wider = before._replace(tensor=TensorType(before.tensor.dtype, shape))
            result = replaced(result, difference.path, lambda _, wider=wider: wider)  # type: ignore[misc]
    return result


def traces_needed(calls: Sequence[Arguments], reduce_retracing: bool = False) -> int:
    """Return how many traces TensorFlow would make for these calls."""
    if not reduce_retracing:
        return len(set(calls))
    cache: list[Arguments] = []
    for call in calls:
        if all(differences(traced, call) for traced in cache):
            for traced in cache:
                call = covering([call, traced]) or call
            cache.append(call)
    return len(cache)
