"""Searches one order of a function's ops for repeated steps that are connected the same way."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlens.ir import op_categories
from graphlens.ir.model import Node, Ref

LEAST_REPEATS = 5
LEAST_OPS = 12

_MOST_PERIODS_TRIED = 16
# The search gives up after this many comparisons for each op.
_COMPARISONS_PER_OP = 40


class RepeatedSteps(NamedTuple):
    """Holds consecutive steps that each have the same `period` ops."""

    # The ops of all steps, one step after another. Constants and variable reads are left out.
    ops: Sequence[int]
    period: int

    @property
    def repeats(self) -> int:
        """Return the number of steps."""
        return len(self.ops) // self.period


class PeriodSearch:
    """Finds repeated steps in one order of ops. A position is an index into `order`.

    Ops with the same token are of the same kind.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        leaves: dict[int, int],
        order: list[int],
        tokens: dict[int, int],
        is_exact: bool,
    ) -> None:
        self._nodes, self._leaves, self._order = nodes, leaves, order
        self._is_exact = is_exact
        self._tokens = [tokens[index] for index in order]
        self._position = {index: position for position, index in enumerate(order)}
        self._comparisons_left = _COMPARISONS_PER_OP * len(order)
        self._spans = list(self._repeatable_spans())
        self.repeatable = sum(map(len, self._spans))

    def _repeatable_spans(self) -> Iterator[range]:
        """Yield the ranges between ops of a rare kind and ops that read a rarely read weight."""
        nodes, leaves = self._nodes, self._leaves
        kinds = collections.Counter(self._tokens)
        readers: dict[int, list[int]] = {}
        weights = {index for index in set(leaves.values()) if nodes[index].is_weight}
        for position, index in enumerate(self._order):
            for source, _ in nodes[index].inputs:
                if leaves.get(source) in weights:
                    readers.setdefault(leaves[source], []).append(position)
        ends = {p for each in readers.values() if len(each) < LEAST_REPEATS for p in each}
        rare = {token for token, count in kinds.items() if count < LEAST_REPEATS}
        ends.update([position for position, token in enumerate(self._tokens) if token in rare])
        start = 0
        for end in (*sorted(ends), len(self._order)):
            span = self._tokens[start:end]
            if len(span) >= LEAST_OPS and max(collections.Counter(span).values()) >= LEAST_REPEATS:
                yield range(start, end)
            start = end + 1

    def runs(self) -> list[RepeatedSteps]:
        """Return each sequence of repeated steps, except those of only bookkeeping ops."""
        found, floor = [], 0
        for span in self._spans:
            following, rarest = self._recurrences(span)
            start = span.start
            while span.stop - start >= LEAST_OPS and self._comparisons_left > 0:
                period, repeats = self._longest(start, span.stop, following, rarest)
                if not repeats:
                    start += 1
                    continue
                start, period, repeats = self._shortest_period(start, period, repeats, span.stop)
                # The first step may start from a variable, which ended the span before it.
                earlier = start
                while earlier > max(floor, start - period) and (
                    self._tokens[earlier - 1] == self._tokens[earlier - 1 + period]
                ):
                    earlier -= 1
                if earlier < start and self._repeats(earlier, period, span.stop) > repeats:
                    start, repeats = earlier, repeats + 1
                floor = start + period * repeats
                step = (self._nodes[index] for index in self._order[start : start + period])
                if not all(
                    node.type in op_categories.BOOKKEEPING or node.only_routes for node in step
                ):
                    found.append(RepeatedSteps(self._order[start:floor], period))
                start = floor
        return found

    def _recurrences(self, span: range) -> tuple[dict[int, int], int]:
        """Return the next position of each op's kind, and the gap between the rarest kind's ops."""
        following: dict[int, int] = {}
        first: dict[int, int] = {}
        for position in reversed(span):
            following[position] = first.get(self._tokens[position], span.stop)
            first[self._tokens[position]] = position
        counts = collections.Counter(self._tokens[span.start : span.stop])
        common = [token for token, count in counts.items() if count >= LEAST_REPEATS]
        if not common:
            return following, len(span)
        second = following[first[min(common, key=counts.__getitem__)]]
        return following, following[second] - second

    def _longest(
        self, start: int, stop: int, following: dict[int, int], rarest: int
    ) -> tuple[int, int]:
        """Return the period and the number of repeats that cover the most ops from `start`."""
        longest_period = (stop - start) // LEAST_REPEATS
        periods: list[int] = []
        other = following[start]
        while other - start <= longest_period and len(periods) < _MOST_PERIODS_TRIED:
            periods.append(other - start)
            other = following[other]
        best, covered, tokens = (0, 0), LEAST_OPS - 1, self._tokens
        for period in (*periods, *[rarest] * (rarest <= longest_period)):
            self._comparisons_left -= 1
            is_multiple = best[0] and 2 * period <= covered
            if is_multiple or tokens[start + (LEAST_REPEATS - 1) * period] != tokens[start]:
                continue
            repeats = self._repeats(start, period, stop)
            if repeats >= LEAST_REPEATS and repeats * period > covered:
                best, covered = (period, repeats), repeats * period
        return best

    def _shortest_period(
        self, start: int, period: int, repeats: int, stop: int
    ) -> tuple[int, int, int]:
        """Return the start, period and repeats for the shortest period that covers the same ops.

        Pairs of steps can start to repeat one step earlier than single steps do.
        """
        for part in (each for each in range(1, period // 2 + 1) if period % each == 0):
            if (finer := self._repeats(start + part, part, stop)) * part >= period * repeats - part:
                return start + part, part, finer
        return start, period, repeats

    def _repeats(self, start: int, period: int, stop: int) -> int:
        pattern = None
        repeats = 1
        for step in range(start + period, stop - period + 1, period):
            wiring = self._wiring(start, step, period)
            if wiring is None or wiring != (pattern or wiring):
                break
            pattern = wiring
            repeats += 1
        return repeats

    def _wiring(self, start: int, step: int, period: int) -> list[bool] | None:
        """Return, for each input of a step, whether the previous step read the same value.

        Return None if the two steps differ in their ops or connections.
        """
        nodes, order, tokens, place = self._nodes, self._order, self._tokens, self._position
        same = []
        for position in range(step, step + period):
            self._comparisons_left -= 1
            if tokens[position] != tokens[position - period]:
                return None
            pairs = zip(nodes[order[position]].inputs, nodes[order[position - period]].inputs)  # noqa: B905
            for now, before in pairs:
                at, was_at = place.get(now.node, -1), place.get(before.node, -1)
                if at >= start + period:
                    if at - was_at != period or now.port != before.port:
                        return None
                    same.append(False)
                elif was_at >= start:
                    return None
                elif at >= start:
                    same.append(False)  # What the first step started from, outside the run.
                elif (is_same := self._is_same_outside(now, before)) is None:
                    return None
                else:
                    same.append(is_same)
        return same

    def _is_same_outside(self, now: Ref, before: Ref) -> bool | None:
        one, other = (self._nodes[self._leaves.get(r.node, r.node)] for r in (now, before))
        if one is other:
            return now.port == before.port or now.node in self._leaves
        if one.is_weight or other.is_weight or one.output(now.port) != other.output(before.port):
            return None
        if one.type == other.type == "Const":
            return self._is_exact and one.checksum == other.checksum
        return None if "Const" in (one.type, other.type) else False
