"""Writes the outcome of a comparison: its summary, its finding and its notes."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from typing import Literal

from graphlens.capture.user_lines import current_line
from graphlens.divergence import layer_search, reasons
from graphlens.divergence.judging import Judge
from graphlens.divergence.measures import Grade
from graphlens.divergence.outcome import Outcome
from graphlens.divergence.side import Reason, Reference, Side, Suspect
from graphlens.divergence.stepping import computing
from graphlens.formatting import counted, named
from graphlens.ir.graph import op_of
from graphlens.ir.layer_names import LayerNames
from graphlens.ir.layer_scopes import LayerScopes
from graphlens.ir.op_categories import category_of
from graphlens.ir.probe import IterationIndex
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.location import Source
from graphlens.rules.non_finite import when
from graphlens.source import user_code
from graphlens.traces.records import FindingRecord, Fix

# The picture holds a sample of each op's values, so a large graph gets fewer for each.
_POINTS_IN_ALL, _LEAST_POINTS, _MOST_POINTS = 20_000, 8, 200
_LONGEST_ERROR = 300
_MOST_RELATED = 12
_NOISE = re.compile(
    r"\{\{function_node \S+\}\}|\[\[.*?\]\]|\[_Xla.*?\]|\x1b\[\d+m|\[Op:.*"
    r"|(\{\{node \S+ )?The op is created at.*"
    r"|Graph execution error:|Detected at node .*?<stack traces unavailable>"
)

_Place = tuple[OpInstance, IterationIndex]


class Writer:
    """Turns what the judge saw into an `Outcome`."""

    def __init__(
        self, reference: Reference, judge: Judge, side: Side, names: tuple[str, str]
    ) -> None:
        self._resolved = reference.resolved
        self._judge, self._side, self.names = judge, side, names
        self.notes: list[str] = []
        self._notes_with_paths: list[str] = []
        self.has_other_shapes = False

    def note_outputs(self, differing: int, compared: int) -> None:
        """Say which of several outputs the error belongs to."""
        if not differing:
            note = f"The error is the largest of the {compared} outputs."
        elif differing == 1:
            note = f"1 of the {compared} outputs differs."
        else:
            note = f"{differing} of the {compared} outputs differ, and the error is the largest."
        self.notes.append(note)

    def agreed(self, grade: Grade, error: float, is_second_model: bool) -> Outcome:
        """Return the outcome for outputs that agree."""
        rounding = f"{grade.name} rounding".strip()
        how = f"to {rounding}, with an error of {_amount(error)}" if error else "exactly"
        verdict = f"agree {how}"
        if error > 3 * grade.limit:
            verdict = (
                f"differ by {_amount(error)}, but are so near zero that {rounding} explains it"
                if grade.is_coarse
                else f"agree to {rounding}, as both are near zero"
            )
        # Eager code and XLA may reach the same result by other ops, which says nothing.
        if (paths := list(self._judge.suspected)) and is_second_model:
            self.notes.append(
                f"More than rounding differs at {named(paths, 3)}, but little or none of it "
                "reaches an output."
            )
        both = " and ".join(self.names)
        return self._outcome(f"The outputs of {both} {verdict}; {self._coverage()}.")

    def blamed(
        self,
        suspect: Suspect,
        grade: Grade,
        error: float,
        reached: Literal["outputs", "part", "variable"],
    ) -> Outcome:
        """Return the outcome for a difference that has been placed."""
        instance, iteration = suspect.run.instance, suspect.run.iteration
        part = [each for each in suspect.part if computing([each.node.type])]
        is_unit = len(part) > 1 and suspect.kind == "op"
        nearby = [*part, instance]
        judge, end = self._judge, instance
        if suspect.kind == "op" and not suspect.part:
            judge.samples[instance.path] = judge.changed_later[instance.path]
        elif suspect.kind == "op" and (instance := _most_likely(part, end)) is not end:
            judge.samples[instance.path] = judge.samples[end.path]
            self.notes.append(f"Its error and values are those of the part's last {end.node.type}.")
        elif suspect.kind == "lost":
            # The error of the part that is lost.
            judge.samples[instance.path].error = 1.0
        if instance.node.type == "Const":
            instance = next(iter(self._readers(instance)), instance)
        if suspect.kind in ("grown", "branch", "clipped", "wide"):
            nearby += (OpInstance(instance.call, ref.node, False) for ref in instance.node.inputs)
        if not instance.node.inputs:
            nearby += self._readers(instance)
        reason = reasons.reason_for(suspect, self._side, grade)
        effect = {
            "outputs": f"their outputs differ{self._by(error)}",
            "part": f"a small part of their outputs differs{self._by(error)}",
            "variable": "a variable is given other values",
        }[reached]
        is_after = suspect.kind == "op" and not suspect.part
        at = "just after" if is_after else "at"
        summary, headline = (
            f"{' and '.join(self.names)} begin to differ {at} {where}, and {effect}."
            for where in (self._where(instance, iteration), self._where(instance, iteration, True))
        )
        unit = (
            f"The smallest part that both sides have is {counted(len(part), 'op')} "
            f"({named(each.node.type for each in part)}), so the cause may be any of them."
        )
        sentences = [_capital(reason.why), *[unit] * is_unit]
        if suspect.decides:
            is_loop = suspect.decides.node.kind == "loop"
            way = "makes another number of steps" if is_loop else "takes another branch"
            sentences.append(f"So {self.names[1]} {way}.")
        reason = reason._replace(why=" ".join(sentences))
        theirs = [line for line, _ in reason.related if user_code.is_users(line.file)]
        lines = theirs * is_after + [
            line
            for each in (instance, *nearby, suspect.reader, suspect.decides)
            if each
            for line in _lines(each)
        ]
        if not any(user_code.is_users(each.file) for each in lines) and (
            found := layer_search.lines_of([instance, *nearby], self._resolved.program)
        ):
            lines = found
            self.notes.append("This line is the only one in your loaded code that fits the layer.")
        if others := [p for p in judge.suspected if p != suspect.run.instance.path]:
            self._notes_with_paths.append(f"More than rounding also differs at {named(others, 3)}.")
        return self._outcome(summary, reason, (instance, iteration), lines, headline)

    def not_placed(self, output: OpInstance, error: float, is_seen: bool) -> Outcome:
        """Return the outcome for outputs that differ, where no op can be blamed."""
        start = f"The outputs of {' and '.join(self.names)} differ{self._by(error)}"
        if is_seen:
            reason = Reason(
                "No op that was compared is wrong by itself.",
                "Return values from inside the model as outputs, and compare again.",
            )
            return self._outcome(
                f"{start}, and no single op explains it.", reason, None, _lines(output)
            )
        reason = Reason(
            "Run op by op, they agree. So it comes from how a whole graph is optimised or "
            "compiled, or from something that changes between runs.",
            "Compare smaller parts of the model. If XLA is on, turn jit_compile off for the part "
            "that differs.",
        )
        summary = f"{start}, but the difference goes away when the ops are watched."
        return self._outcome(summary, reason, None, _lines(output))

    def failed(self, name: str, message: str, place: _Place | None) -> Outcome:
        """Return the outcome for one side that raised an error."""
        named_in_it = re.search(r"\{\{node ([^}]+)\}\}", message)
        if named_in_it and not place:
            ops = (each for each in walk_ops(self._resolved.program) if not each.call.in_loop)
            found = (each for each in ops if each.node.tensorflow_name == named_in_it[1])
            place = next(((each, ()) for each in found), None)
        at = f" at {self._where(*place)}" if place else ""
        (other,) = set(self.names) - {name}
        reason = Reason(
            f"The error: {gist(message)}", "Remove the cause of that error, and compare again."
        )
        summary = f"{name} raised an error{at} and {other} did not, so no outputs were compared."
        return self._outcome(summary, reason, place)

    def _outcome(
        self,
        summary: str,
        reason: Reason | None = None,
        place: _Place | None = None,
        lines: Sequence[Source] = (),
        headline: str = "",
    ) -> Outcome:
        judge, (instance, iteration) = self._judge, place or (None, None)
        most = min(max(_POINTS_IN_ALL // (len(judge.samples) or 1), _LEAST_POINTS), _MOST_POINTS)
        by_op = {}
        for path, samples in judge.samples.items():
            is_blamed = instance is not None and path == instance.path
            own = instance if instance and is_blamed else judge.sampled[path]
            numbers = functools.partial(judge.timeline.numbers, own)
            by_op[path] = samples.result(
                _MOST_POINTS if is_blamed else most, iteration if is_blamed else None, numbers
            )
        summary = _capital(summary)
        brief = [summary, *self.notes]
        outcome = Outcome(self._resolved, self.names, summary, by_op, self.notes, brief)
        if reason is None:
            return outcome
        lines = [
            *(lines or (_lines(instance) if instance else ())),
            *(e for e, _ in reason.related),
        ]
        if instance and lines and not any(user_code.is_users(e.file) for e in lines):
            self.notes.append(
                "To see the line that made this layer, build the model while graphlens records: "
                "after %load_ext graphlens, or inside graphlens.watch()."
            )
        source, *related = dict.fromkeys(lines or [current_line() or Source("", 0)])
        coverage = [f"{_capital(self._coverage())}."] if judge.samples else []
        finding = FindingRecord(
            "diverges",
            source,
            None,
            " ".join([summary, reason.why, *coverage]),
            Fix([reason.advice]).paragraphs,
            related=tuple(e for e in related if user_code.is_users(e.file))[:_MOST_RELATED],
        )
        yours = [f"Your line: {source}."] * user_code.is_users(source.file)
        brief = [_capital(headline or summary), reason.why, *yours, *coverage, *brief[1:]]
        outcome = outcome._replace(notes=[*self.notes, *self._notes_with_paths], brief=brief)
        if place is None:
            return outcome._replace(finding=finding)
        steps = tuple(column[0] for column in judge.timeline.numbers(place[0], [place[1]]))
        return outcome._replace(finding=finding, op=op_of(place[0]), steps=steps)

    def _coverage(self) -> str:
        ran = [path for path, (_, is_fixed) in self._judge.ran.items() if not is_fixed]
        # A function without arguments computes from its variables alone.
        ran = ran or list(self._judge.ran)
        compared = sum(path in self._judge.samples for path in ran)
        count = f"{compared:,} of {counted(len(ran), 'op')}" if compared else "no op"
        return f"{count} could be compared"

    def _by(self, error: float) -> str:
        if math.isfinite(error):
            return f" by {_amount(error)}"
        return " in shape" if self.has_other_shapes else " by a NaN or an Inf"

    def _where(
        self, instance: OpInstance, iteration: IterationIndex, is_brief: bool = False
    ) -> str:
        node, lengths = instance.node, self._judge.lengths
        target = node.assigned_to(0)
        if node.type == "Placeholder":
            return f"the input `{target or node.name}`"
        what = f"`{target} = {node.type}`" if target else f"the {node.type}"
        program = self._resolved.program
        name = f"'{LayerNames(program).of(node.tensorflow_name)}'"
        if is_brief:
            chain = LayerScopes(program.functions).chain(instance.call.number, node.name)
            layer = next((each for each in reversed(chain) if each and not each.is_container), None)
            name = f"of the layer '{layer.title}'" if layer else name
        steps = self._judge.timeline.steps(instance, iteration, lambda e, at: lengths[e.path, at])
        return f"{what} {name}" + (f" in {when(steps)} (counted from 0)" if steps else "")

    def _readers(self, instance: OpInstance) -> list[OpInstance]:
        nodes = enumerate(instance.call.function.nodes)
        found = (i for i, node in nodes if any(ref.node == instance.index for ref in node.inputs))
        return [OpInstance(instance.call, index, False) for index in found]


def gist(message: str) -> str:
    """Return the cause in one of TensorFlow's errors, without its stack and its node names."""
    lines = [each.strip() for each in message.splitlines() if each.strip()]
    last = max((n for n, each in enumerate(lines) if each.startswith('File "')), default=-1)
    text = _NOISE.sub("", " ".join(lines[last + 1 :]))
    text = " ".join(text.split())
    return text[:_LONGEST_ERROR].rstrip(".") + ("…" if len(text) > _LONGEST_ERROR else ".")


def _lines(instance: OpInstance) -> list[Source]:
    """Return the user's lines that explain an op, or else the library's."""
    node = instance.node
    own = [each for each in (node.user_source, node.call_source) if each]
    return own or ([node.source] if node.source else [])


def _most_likely(part: list[OpInstance], end: OpInstance) -> OpInstance:
    """Return the op to name for a part: its layer's main op, or else where it begins."""
    ops = [each for each in part if each.call.prefix == end.call.prefix] or [end]
    first = end if end.node.library_source and _layer(ops[0]) == _layer(end) else ops[0]
    main = next((each for each in ops if category_of(each.node.type) == "layer"), first)
    return end if main.index == end.index else main


def _layer(instance: OpInstance) -> object:
    """Return what the ops of one line, or of one built-in layer, have in common."""
    return instance.node.user_source or instance.node.tensorflow_name.split("/")[:2]


def _amount(error: float) -> str:
    if error < 1e-3 or error >= 10:
        return f"{error:.1e}" if error < 1 else f"{error:.3g} times their size"
    return f"{error:.{int(error < 0.1)}%}"


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
