"""Picks the NaN or Inf that reaches a loss, a weight or an output, and says where it began."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator
from typing import Literal

from graphlens.measures.costs import variable_behind
from graphlens.measures.timeline import Timeline
from graphlens.program.layer_names import LayerNames
from graphlens.program.model import Ref
from graphlens.program.probe import Moment, NonFinite, Place, Spoilage
from graphlens.program.walk import Visit
from graphlens.source import owners
from graphlens.tf.non_finite import marks
from graphlens.tf.non_finite.lineage import Cause, Event, Lineage, earliest
from graphlens.tf.non_finite.marks import Marker
from graphlens.tf.replay import addresses
from graphlens.tf.replay.watching import row_in_time

_KINDS: dict[int, Literal["NaN", "Inf"]] = {marks.NAN: "NaN", marks.INF: "Inf"}
_TENSORFLOWS = re.compile("while|cond|TensorArray.*")


def spoilage(marker: Marker) -> Spoilage | None:
    """Of a run that has been made. None if every value was finite."""
    return _Search(marker).run() if marker.marks else None


class _Search:
    def __init__(self, marker: Marker) -> None:
        self._marker, self._library = marker, marker.library
        self._training = marker.training
        self._timeline = Timeline(self._library.program)
        self._layers = LayerNames(self._library.program)

    def run(self) -> Spoilage | None:
        updates = self._training.updates
        losses: dict[str, list[Ref]] = collections.defaultdict(list)
        for call, values in self._training.objectives:
            losses[call.prefix] += values
        lineage = Lineage(self._marker, self._timeline, losses)
        trainable = {path for path, each in self._library.named_variables() if each.trainable}
        # A training step's other outputs and variables are metrics, which may well be 0 / 0.
        written = [
            (name, cause)
            for path, (visit, cause) in lineage.at_writes.items()
            for name in [_variable(visit)]
            if _is_fault(cause) and (not updates or path in updates or name in trainable)
        ]
        outputs = [] if updates and losses else list(filter(_is_fault, lineage.at_outputs))
        cause = earliest([*lineage.at_losses, *(each for _, each in written), *outputs])
        if cause is None:
            return lineage.first and Spoilage(tuple(self._trail(lineage.first)))
        names = list(dict.fromkeys(name for name, _ in written))
        weights = tuple([name for name in names if name in trainable] or names)
        trail, spoils_loss = tuple(self._trail(cause)), bool(lineage.at_losses)
        is_forward = trail[0].origin == "op" and not trail[0].place.visit.node.is_gradient
        is_dropped = is_forward and bool(losses) and not spoils_loss and lineage.spoils_gradient
        return Spoilage(trail, spoils_loss, bool(outputs), weights, is_dropped)

    def _trail(self, cause: Cause) -> Iterator[NonFinite]:
        if cause.after:
            yield from self._trail(cause.after)
        kind = _KINDS[cause.mark]
        visit = cause.event.visit
        if cause.origin == "op" and (forward := self._forward(cause.event)):
            # A gradient may work a bad forward value out again, in place of reading it.
            place, own = (
                self._place(forward[0], 0, forward[1]),
                self._marker.mark(forward[0], 0, forward[1]),
            )
            yield NonFinite(_KINDS[own], "op", place) if own else NonFinite(kind, "gradient", place)
        else:
            name = visit.node.assigned_to(0) or visit.node.name
            holder = {"weight": _variable(visit), "data": name * (not visit.node.inputs)}
            place = self._place(visit, cause.event.port, cause.event.moment)
            yield NonFinite(kind, cause.origin, place, holder.get(cause.origin, ""))
        if met := cause.met:
            yield NonFinite(kind, "passed", self._place(met.visit, met.port, met.moment))

    def _forward(self, event: Event) -> tuple[Visit, Moment] | None:
        """The run of the forward op that a run of a gradient op belongs to."""
        if not event.visit.node.is_gradient:
            return None
        forward = self._training.forward_ops.of(event.visit)
        if forward is None:
            return None
        moment = []
        for depth, caller in enumerate(addresses.callers(event.visit)):
            step = event.moment[depth]
            if caller.node.kind == "loop" and caller.node.is_gradient:
                step = self._marker.clock.length(caller, event.moment[:depth]) - 1 - step
            moment.append(step)
        return forward, tuple(moment)

    def _place(self, visit: Visit, port: int, moment: Moment) -> Place:
        clock, frames = self._marker.clock, self._library.frames(visit)
        steps = self._timeline.steps(visit, moment, clock.length)
        row = row_in_time(self._timeline, clock, visit, steps)
        # Each call of a layer or a loss opens one name scope.
        layers = sum(f.function == "__call__" and _opens_scope(f.file) for f in frames)
        scopes = visit.node.tensorflow_name.split("/")[:-1]
        layer = "/".join([each for each in scopes if not _TENSORFLOWS.fullmatch(each)][:layers])
        lines = visit.node.user_source, visit.node.library_source
        return Place(visit, port, row, steps, *lines, self._layers.of(layer))


def _opens_scope(file: str) -> bool:
    return owners.is_keras(file) and file.endswith(("layer.py", "loss.py", "losses.py"))


def _is_fault(cause: Cause) -> bool:
    return cause.origin != "written" or cause.mark == marks.NAN


def _variable(visit: Visit) -> str:
    found = (each for ref in visit.node.inputs[:1] for _, each in variable_behind(visit.call, ref))
    return next((each.path for each in found), "a variable")
