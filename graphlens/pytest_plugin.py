"""`@pytest.mark.max_traces(n)`. Tests without the mark import nothing and run as they did."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "max_traces(n): fail if any one call site makes more than n tf.function traces"
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    marker = item.get_closest_marker("max_traces")
    if marker is None:
        yield
        return
    from graphlens.api import showing
    from graphlens.recording import journal_of
    from graphlens.view.summary import over_budget

    with showing.watch() as recording:
        outcome = yield
    if outcome.excinfo:
        return
    given = [*marker.args, *marker.kwargs.values()]
    if len(given) != 1 or type(given[0]) is not int or given[0] < 0:
        problem = "max_traces takes one whole number, as in @pytest.mark.max_traces(1)."
    else:
        problem = over_budget(journal_of(recording), given[0])
    if problem:
        outcome.force_exception(pytest.fail.Exception(problem, pytrace=False))
