"""Hears each run of a graph, at a cost of about a microsecond."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphlens.errors import explained, warn
from graphlens.recording import Journal
from graphlens.tf.capture.ledger import ledger


def counting(active: Callable[[], Sequence[Journal]], call: Any) -> Callable[..., Any]:
    def count_and_call(concrete: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            if (usage := ledger.usage(concrete.graph)) and usage.run():
                for journal in active():
                    journal.tell_listeners()
        except RecursionError:
            pass
        except Exception as fault:
            warn(f"A run was not checked for stale values ({explained(fault)}).")
        try:
            return call(concrete, *args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    return count_and_call
