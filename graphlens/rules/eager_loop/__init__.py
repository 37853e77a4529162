"""Finds code that runs many small ops one by one, where a graph would be faster.

`counting` samples the ops, and `shares` joins them with the profile's times. `next_calls` catches a
few calls of each busy function, for `reviewing` whether it would do the same in a graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from graphlens.analysis.run_times import RunTimes
from graphlens.autofix.context import FixContext, refused
from graphlens.formatting import duration
from graphlens.location import Source
from graphlens.rules.eager_loop import patching
from graphlens.rules.eager_loop.evidence import EagerCode, Function, Line, Setting
from graphlens.rules.eager_loop.shares import Lines, Share, Shares
from graphlens.rules.rule import SLOW, Findings, Rule, RuleContext
from graphlens.source import locating, syntax
from graphlens.source.patch import NoPatch
from graphlens.traces.records import FindingRecord, Fix

# A call of a graph costs about as much as several eager ops, and a trace as much as several calls.
_FEWEST_CALLS, _FEWEST_OPS_IN_A_CALL = 10, 12
# The share of the run from which there is a finding: with a function to compile, and without one.
_SHARE_WITH_A_FIX, _SHARE_WITHOUT = 0.1, 0.25
_SETTINGS: dict[Setting, str] = {
    "run_eagerly": "run_eagerly=True",
    "run_functions_eagerly": "tf.config.run_functions_eagerly(True)",
}
_WHY = "The code only builds ops, and nothing that it reads from Python changes between calls."


class EagerLoop(Rule):
    """Reports where most of the time goes into starting small ops."""

    kind = "eager_loop"
    title = "Many small ops run one by one"
    severity = SLOW + 1
    patch_goal = "faster"
    example_command = "run --profile"
    valid = ("x = tf.ones((700, 700))\nfor _ in range(30):\n    x = tf.tanh(x @ x)",)
    invalid = (
        "def step(x):\n    for _ in range(20):\n        x = tf.tanh(x + 1)\n    return x\n"
        "x = tf.ones(2)\nfor _ in range(800):\n    x = step(x)  # finding",
    )

    def install_profile_hooks(self, keep: Callable[[object], None]) -> Callable[[], None]:
        """Count the eager ops."""
        from graphlens.rules.eager_loop.counting import OpCounter

        keep(found := EagerCode())
        return OpCounter(found).install()

    def check_profile(self, times: RunTimes, context: RuleContext) -> Findings:
        """Report the settings, then the functions to compile, and then the loops that remain."""
        for code in times.events_of(EagerCode):
            search = _Search(code, times)
            yield from (*search.settings(), *search.functions(), *search.loops())


class _Choice(NamedTuple):
    function: Function
    share: Share
    fix: Fix


class _Search:
    def __init__(self, code: EagerCode, times: RunTimes) -> None:
        self._code, self._run, self._shares = code, times.seconds, Shares(code, times)
        # Why a busy function has no patch.
        self._refusals: dict[Function, str] = {}

    def settings(self) -> Iterator[FindingRecord]:
        for setting, written in _SETTINGS.items():
            steps = {e.lines[-1] for e in self._shares.stacks if e.setting == setting}

            def belongs(lines: Lines, steps: set[Line] = steps) -> bool:
                return not steps.isdisjoint(lines)

            share = self._shares.of(belongs)
            calls = [self._code.calls[each] for each in steps]
            is_slow = share and self._shares.is_slow(share, _SHARE_WITH_A_FIX)
            self._shares.take(belongs)
            if not (share and is_slow) or sum(each.count for each in calls) < _FEWEST_CALLS:
                continue
            ctx, stack = FixContext((), {}), _sources(share.busiest.lines)
            often = [each for each in calls if each.reviews]
            fix = ctx.fix(
                f"Turn `{written}` off. It is meant for debugging.",
                lambda: patching.turn_off(ctx, setting, often or calls, share.ops, stack),  # noqa: B023
                _WHY,
            )
            places = [code.place(node) for code, node in patching.settings(ctx, setting, stack)]
            cause = f"`{written}` keeps the step at this line from running as a graph. It"
            yield EagerLoop.finding(stack[-1], None, self._message(cause, share), fix, places)

    def functions(self) -> Iterator[FindingRecord]:
        depths: dict[Function, int] = {}
        for stack in self._shares.stacks:
            for depth, line in enumerate(stack.lines):
                depths[line.function] = min(depths.get(line.function, depth), depth)
        order = [each for each in sorted(depths, key=depths.__getitem__) if self._is_busy(each)]
        for function in order:
            if not (best := self._choice(function)):
                continue
            if not _is_safe(best.fix):
                # A safe patch on an inner function is better, if that has most of the gain.
                lines = best.share.busiest.lines
                inner = (self._choice(e.function) for e in lines if e.function in order)
                half = best.share.overhead / 2
                safe = (e for e in inner if e and _is_safe(e.fix) and e.share.overhead > half)
                best = next(safe, best)
            self._shares.take(_inside(best.function))
            leading = _leading_to(best.function, best.share.busiest.lines)
            message = self._message(f"`{best.function.name}` is not compiled. It", best.share)
            definition = locating.locate(*best.function[:2])
            related = [definition, *_loop_around(leading[-1])]
            yield EagerLoop.finding(_sources(leading)[-1], None, message, best.fix, related)

    def _is_busy(self, function: Function) -> bool:
        calls = self._code.calls[function]
        is_named = not function.name.startswith("<")
        is_long = calls.ops_in_a_call >= _FEWEST_OPS_IN_A_CALL
        return is_named and is_long and calls.count >= _FEWEST_CALLS

    def _choice(self, function: Function) -> _Choice | None:
        share, calls = self._shares.of(_inside(function)), self._code.calls[function]
        if not (share and self._shares.is_slow(share, _SHARE_WITH_A_FIX)):
            return None
        leading, ctx = _leading_to(function, share.busiest.lines), FixContext((), {})
        # A function that is defined anew every few calls would be traced as often.
        outer = (self._code.calls[each].count for each in _defined_in(function))
        if not leading or max(outer, default=0) * _FEWEST_CALLS > calls.count:
            return None
        advice = f"Put `@tf.function` on `{function.name}`, so that a call runs as one graph."
        try:
            patching.compile_function(ctx, calls, share.ops, _sources(leading))
            return _Choice(function, share, Fix([advice], ctx.draft.patch(_WHY)))
        except NoPatch as refusal:
            self._refusals[function] = refusal.reason
            return None

    def loops(self) -> Iterator[FindingRecord]:
        while (rest := self._shares.of(bool)) and self._shares.is_slow(rest, _SHARE_WITHOUT):
            lines = rest.busiest.lines
            found = (self._loop(lines, depth) for depth in reversed(range(len(lines))))
            if finding := next(filter(None, found), None):
                yield finding
            self._shares.take(lines.__eq__)

    def _loop(self, lines: Lines, depth: int) -> FindingRecord | None:
        """Return the finding for the innermost slow loop around one line of the stack."""
        line, called = lines[depth], lines[depth + 1 :]
        if line.function in self._refusals and not called:
            return None  # The function is named at its call.
        for loop in reversed(syntax.parse(line.function.file).loops_around(line.number)):

            def belongs(stack: Lines, loop: syntax.Loop = loop) -> bool:
                own = (each for each in stack if each.function == line.function)
                return any(syntax.spans(loop, each.number) for each in own)

            share = self._shares.of(belongs)
            is_slow = share and self._shares.is_slow(share, _SHARE_WITHOUT)
            if share and is_slow and share.ops.library_calls >= 2 * _FEWEST_CALLS:
                self._shares.take(belongs)
                advice = (
                    "Move the TensorFlow code of a step into a function that takes and returns "
                    "tensors, and put `@tf.function` on it. Leave NumPy, `.numpy()`, printing "
                    "and changes to Python objects outside."
                )
                if blocked := [e.function for e in called if e.function in self._refusals]:
                    reason = self._refusals[blocked[-1]]
                    advice = refused(advice, f"`{blocked[-1].name}` cannot be compiled. {reason}")
                start = locating.locate(line.function.file, loop.lineno)
                message = self._message("This loop", share)
                inner = (place for each in called for place in _loop_around(each))
                related = [*_sources(lines[depth:]), *inner]
                return EagerLoop.finding(start, None, message, advice, related)
        return None

    def _message(self, what: str, share: Share) -> str:
        count = round(share.ops.count, 2 - len(str(share.ops.count)))
        return (
            f"{what} ran about {count:,} ops one by one, which took {duration(share.eager)}, "
            f"{share.eager / self._run:.0%} of the run. An op took "
            f"{duration(share.eager / share.ops.count)} on average, and most of that was Python's "
            "work to start it."
        )


def _is_safe(fix: Fix) -> bool:
    return bool(fix.patch and fix.patch.is_safe)


def _inside(function: Function) -> Callable[[Lines], bool]:
    return lambda lines: any(each.function == function for each in lines)


def _defined_in(function: Function) -> Iterator[Function]:
    for each in syntax.parse(function.file).functions:
        if syntax.first_line(each) < function.first_line <= (each.end_lineno or 0):
            yield Function(function.file, syntax.first_line(each), syntax.name_of(each))


def _leading_to(function: Function, lines: Lines) -> Lines:
    return lines[: [each.function for each in lines].index(function)]


def _sources(lines: Sequence[Line]) -> list[Source]:
    return [locating.locate(each.function.file, each.number) for each in lines]


def _loop_around(line: Line) -> list[Source]:
    loops = syntax.parse(line.function.file).loops_around(line.number)
    return [locating.locate(line.function.file, each.lineno) for each in loops[-1:]]
