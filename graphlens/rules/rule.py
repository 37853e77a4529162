"""Defines `Rule`, the base class for one kind of finding."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeVar

from graphlens.analysis.run_times import RunTimes
from graphlens.ir.graph_entry import StoredGraph
from graphlens.location import Source
from graphlens.traces.records import FindingRecord, Fix, PatchGoal, SiteRecord, TraceRecord

if TYPE_CHECKING:
    import tensorflow as tf

    from graphlens.capture.active_traces import EventCollector

# Severities. Add a small number to rank a rule above the others of its group.
SLOW = 0
FAILURE = 10
WRONG_RESULT = 20

Findings = Iterable[FindingRecord]
_Event = TypeVar("_Event")


class RuleContext(NamedTuple):
    """Holds all that a check can read of a recording."""

    # A check gets the user's sites only, without the helper functions of Keras and TensorFlow.
    sites: list[SiteRecord]
    # Each function object that traced at several sites, with its avoidable traces at each.
    shared: dict[int, list[tuple[SiteRecord, int]]]
    graphs: dict[str, StoredGraph]
    # The old sites of cells that have run again. Their graphs may still be in use.
    retired: list[SiteRecord]
    # True if the program is over. Only `check_live_state` is told.
    has_ended: bool = False
    # How long the recording ran, if it is over. Only `check_live_state` is told.
    seconds: float | None = None
    # The sites of the helper functions.
    helpers: Sequence[SiteRecord] = ()
    # The profile of the run, if there is one. Only `check_live_state` is told.
    times: RunTimes | None = None


class Rule:
    """Defines one kind of finding. A subclass overrides only the methods that it needs.

    An error in a method becomes a warning, and the other rules still run.
    """

    # The name in reports and in `finding.kind`, and the heading in the explorer.
    kind: ClassVar[str]
    title: ClassVar[str]
    # The summary and the explorer show the highest first.
    severity: ClassVar[int] = SLOW
    # Among the findings of one site, `recording.findings` lists the lowest first.
    order: ClassVar[int] = 100
    # What `graphlens fix` must see a patch achieve, besides keeping the results.
    patch_goal: ClassVar[PatchGoal | None] = None

    # Short programs that the tests run, with `tf`, `np` and `keras` imported. A valid one has no
    # finding. An invalid one has this finding, at the line that ends with `# finding`.
    valid: ClassVar[Sequence[str]] = ()
    invalid: ClassVar[Sequence[str]] = ()
    # The `graphlens` command that runs them, if they need a process of their own.
    example_command: ClassVar[str] = ""

    # The op types that `collect_from_op` is called for.
    op_types: ClassVar[Sequence[str]] = ()

    def collect_from_op(self, op: tf.Operation) -> Iterable[object]:
        """Return the events to keep on the running trace, for a new op of one of `op_types`.

        An event is plain data. It must not keep an op or a graph alive.
        """
        return ()

    def collect_from_xla_error(self, message: str, graph_key: str) -> Iterable[Hashable]:
        """Return the events to keep on the call site, when a compiled call has raised."""
        return ()

    def install_hooks(self, events: EventCollector) -> Callable[[], None] | None:
        """Install other hooks on TensorFlow, and return the function that removes them."""
        return None

    def install_profile_hooks(self, keep: Callable[[object], None]) -> Callable[[], None] | None:
        """Install hooks for a profiled run only. What they `keep` arrives in `times.events`."""
        return None

    def check_profile(self, times: RunTimes, context: RuleContext) -> Findings:
        """Return the findings of a profiled run. It is called once, after the run."""
        return ()

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        """Return the findings of one call site, from its traces and events."""
        return ()

    def check_graph(self, site: SiteRecord, trace: TraceRecord, graph: StoredGraph) -> Findings:
        """Return the findings in one graph. It is called for a site's last and first graph."""
        return ()

    def check_recording(self, context: RuleContext) -> Findings:
        """Return the findings that involve several call sites."""
        return ()

    def check_live_state(self, context: RuleContext) -> Findings:
        """Return the findings that can change without a new trace.

        The results of the other checks are cached until the next trace. This one runs each time.
        """
        return ()

    def identity(self, finding: FindingRecord) -> Hashable:
        """Return what tells two findings at one line apart. By default, only the first is kept."""
        return None

    @classmethod
    def finding(
        cls,
        source: Source,
        site: SiteRecord | None,
        message: str,
        fix: Fix | str,
        related: Iterable[Source | None] = (),
        op: tuple[str, str] | None = None,
    ) -> FindingRecord:
        """Return a finding of this kind at the line `source`. `op` is a graph's key and a path."""
        fix = Fix([fix]) if isinstance(fix, str) else fix
        # A line that is read from the source can differ in its text from one that was recorded.
        lines = {(each.cell or each.file, each.line): each for each in related if each}
        lines.pop((source.cell or source.file, source.line), None)
        return FindingRecord(
            cls.kind,
            source,
            site.where.key if site else None,
            message,
            fix.paragraphs,
            patch=fix.patch,
            patch_goal=cls.patch_goal,
            related=tuple(lines.values()),
            op=op,
        )


def last_and_first(traces: Sequence[TraceRecord]) -> list[TraceRecord]:
    """Return the last and the first trace. A site's traces are alike, and checking all is slow."""
    return [*traces[-1:], *traces[:-1][:1]]


def trace_events(site: SiteRecord, kind: type[_Event]) -> Iterator[tuple[TraceRecord, _Event]]:
    """Yield the events of one class, from the site's last and first trace that have any."""
    for trace in last_and_first([each for each in site.history if each.events_of(kind)]):
        yield from ((trace, event) for event in trace.events_of(kind))
