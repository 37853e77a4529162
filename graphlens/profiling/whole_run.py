"""Measures where a whole run's time goes. Every way to ask for a profile of a run ends here."""

from __future__ import annotations

import collections
import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from graphlens.analysis.run_times import RunTimes, UserFrame
from graphlens.errors import optional
from graphlens.profiling.stacks import RawFrame, StackSampler
from graphlens.recording.once_imported import once_imported
from graphlens.rules.registry import all_rules
from graphlens.source.locating import locate

if TYPE_CHECKING:
    from graphlens.profiling.sampler import Sampler


@contextlib.contextmanager
def measuring(on_end: Callable[[RunTimes], None]) -> Iterator[None]:
    """Measure the block, and pass the result to `on_end`, also if the block raises."""
    started, stacks = time.perf_counter(), StackSampler()
    samplers: list[Sampler] = []
    events: list[object] = []

    @contextlib.contextmanager
    def hooked() -> Iterator[None]:
        from graphlens.profiling.sampler import Sampler

        samplers.append(Sampler(time.perf_counter() - started, stacks.doing))
        with samplers[0].installed(), contextlib.ExitStack() as undos:
            for rule in all_rules():
                with optional(f"The check for {rule.kind}"):
                    undos.callback(rule.install_profile_hooks(events.append) or bool)
            yield

    try:
        with once_imported(hooked), stacks.running():
            yield
    finally:
        with optional("The profile of the run"):
            seconds = sum(stacks.seconds.values())
            times = samplers[0].times(seconds) if samplers else RunTimes(seconds)
            by_stack: Any = collections.defaultdict(collections.Counter)
            located = functools.cache(_located)
            for (frames, part), spent in stacks.seconds.items():
                by_stack[tuple(map(located, frames))][part] += spent
            on_end(times._replace(stacks=dict(by_stack), events=events))


def _located(frame: RawFrame) -> UserFrame:
    return UserFrame(locate(frame.file, frame.line), frame.function, frame.first_line)
