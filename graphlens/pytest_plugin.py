"""Provides `@pytest.mark.max_traces(n)`. Tests without the mark import nothing more."""

from __future__ import annotations

import contextlib
import functools
import inspect
import unittest
from collections.abc import Generator, Iterator
from typing import Any

import pytest


def pytest_configure(config: pytest.Config) -> None:
    """Register the `max_traces` mark."""
    config.addinivalue_line(
        "markers", "max_traces(n): fail if any one call site makes more than n tf.function traces"
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: Any) -> Generator[None, Any, None]:
    """Count the traces of a marked test, and fail it if a call site makes too many."""
    marker = item.get_closest_marker("max_traces")
    if marker is None:
        yield
        return
    given = [*marker.args, *marker.kwargs.values()]
    is_valid = len(given) == 1 and type(given[0]) is int and given[0] >= 0
    problems = (
        [] if is_valid else ["max_traces takes one whole number, as in @pytest.mark.max_traces(1)."]
    )
    counting = (
        functools.partial(_counting, given[0], problems) if is_valid else contextlib.nullcontext
    )
    is_case = isinstance(getattr(item, "instance", None), unittest.TestCase)
    if is_valid and is_case and not inspect.iscoroutinefunction(item.obj):
        # pytest runs a TestCase's setUp and tearDown as a part of the call.
        item.obj = _counting(given[0], problems)(item.obj)
        counting = contextlib.nullcontext
    with counting():
        outcome = yield
    if any(problems) and not outcome.excinfo:
        outcome.force_exception(pytest.fail.Exception("\n".join(problems), pytrace=False))


@contextlib.contextmanager
def _counting(most: int, problems: list[str]) -> Iterator[None]:
    from graphlens.api import running, showing
    from graphlens.recording.store import store_of
    from graphlens.viewer.summary import over_budget

    with showing.watch() as recording, running.noting_eager_calls(store_of(recording)):
        yield
    problems.append(over_budget(store_of(recording), most))
