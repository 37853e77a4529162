"""Reads the user's files, cells and modules once for all findings, and not once for each."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

_results: contextvars.ContextVar[dict[Any, Any]] = contextvars.ContextVar("results")


@contextlib.contextmanager
def source_frozen() -> Iterator[None]:
    """Take the user's source to stay the same inside the block."""
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def cached_while_frozen(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Cache a function's results until the end of the `source_frozen` block, if there is one."""

    @functools.wraps(function)
    def cached(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        results, key = _results.get({}), (function, args, *kwargs.items())
        if key not in results:
            results[key] = function(*args, **kwargs)
        result: _T = results[key]
        return result

    return cached
