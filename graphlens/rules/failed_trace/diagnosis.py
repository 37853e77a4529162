"""Defines the input and the result of the functions that diagnose a failed trace."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from graphlens.autofix.context import FixContext
from graphlens.ir.graph_entry import StoredGraph
from graphlens.location import Source
from graphlens.source.parsed_module import ParsedModule
from graphlens.source.patch import NoPatch
from graphlens.traces.records import Failure, Fix, SiteRecord, TraceRecord


class Diagnosis(NamedTuple):
    """Holds what an error means, its fix, and the other lines that matter."""

    meaning: str
    fix: Fix
    related: Sequence[Source | None] = ()


class FailureContext:
    """Holds a failed trace, and gives access to its error and its source."""

    def __init__(
        self,
        site: SiteRecord,
        trace: TraceRecord,
        failure: Failure,
        source: Source,
        graphs: Mapping[str, StoredGraph],
    ) -> None:
        self.site, self.trace, self.failure = site, trace, failure
        self.source, self.graphs = source, graphs
        self.ctx = FixContext([trace], graphs)

    def says(self, pattern: str) -> re.Match[str] | None:
        """Search the error's message for a regular expression."""
        return re.search(pattern, self.failure.message)

    def statement(self) -> tuple[ParsedModule, ast.stmt]:
        """Return the failing statement and its module. Raise `NoPatch` without the source."""
        code = self.ctx.project.code(self.source)
        return code, code.statement_at(self.source.line)

    def has_source(self) -> bool:
        """True if the source of the failing statement can be read."""
        try:
            return bool(self.statement())
        except NoPatch:
            return False

    def fix(self, advice: str, write: Callable[[], object]) -> Fix:
        """Return the advice, with the patch that `write` makes if it can make one."""
        return self.ctx.fix(advice, write, "It changes only code that raised while tracing.")
