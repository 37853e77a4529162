"""Picks the NaN or Inf that reaches a loss, a weight or an output, and says where it began."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from graphlens.analysis.costs import variable_behind
from graphlens.ir.model import Ref
from graphlens.ir.probe import NanTrace, NonFinite
from graphlens.ir.walk import OpInstance
from graphlens.nan import numeric_checks
from graphlens.nan.propagation import MarkedRun, NanCause, Propagation, earliest, mark_at


class Targets(NamedTuple):
    """Lists the places at which a NaN or an Inf does harm."""

    # By the prefix of a call.
    losses: Mapping[str, Collection[Ref]]
    # The paths of the ops that add a loss to a variable, such as a metric's.
    loss_writes: Collection[str] = ()
    # The paths of the other writes that count, or None for all. Those to `weights` count too.
    writes: Collection[str] | None = None
    weights: Collection[str] = ()
    counts_outputs: bool = True


def find_cause(run: MarkedRun, targets: Targets) -> NanTrace | None:
    """Return the earliest NaN or Inf that reaches a target, or else the first harmless one.

    The result is None if every value was finite.
    """
    propagation = Propagation(run, targets.losses)
    at_losses, written = list(propagation.at_losses), []
    for (path, _), (instance, cause) in propagation.at_writes.items():
        name = _variable(instance)
        counts = targets.writes is None or path in targets.writes or name in targets.weights
        if path in targets.loss_writes:
            at_losses.append(cause)
        elif counts and _is_fault(cause):
            written.append((name, cause))
    outputs = list(filter(_is_fault, propagation.at_outputs)) if targets.counts_outputs else []
    first = earliest([*at_losses, *(each for _, each in written), *outputs])
    if first is None:
        return propagation.first and NanTrace(tuple(_trail(run, propagation.first)))
    names = list(dict.fromkeys(name for name, _ in written))
    weights = tuple([name for name in names if name in targets.weights] or names)
    trail = tuple(_trail(run, first))
    is_forward = trail[0].origin == "op" and not trail[0].place.instance.node.is_gradient
    is_dropped = (
        is_forward and bool(targets.losses) and not at_losses and propagation.reaches_gradient
    )
    return NanTrace(trail, bool(at_losses), bool(outputs), weights, is_dropped)


def _trail(run: MarkedRun, cause: NanCause) -> Iterator[NonFinite]:
    """Yield where the value began, where an Inf became a NaN, and where it entered a loop."""
    if cause.after:
        yield from _trail(run, cause.after)
    kind, (_, instance, port, iteration, _) = _kind(cause.mark), cause.event
    is_gradient = cause.origin == "op" and instance.node.is_gradient
    if forward := run.forward(instance, iteration) if is_gradient else None:
        # A gradient may compute a bad forward value again, instead of reading it.
        place, own = run.place(forward[0], 0, forward[1]), mark_at(run, forward[0], 0, forward[1])
        yield NonFinite(_kind(own), "op", place) if own else NonFinite(kind, "gradient", place)
    else:
        name = instance.node.assigned_to(0) or instance.node.name
        holder = {"weight": _variable(instance), "data": name * (not instance.node.inputs)}
        place = run.place(instance, port, iteration)
        yield NonFinite(kind, cause.origin, place, holder.get(cause.origin, ""))
    if entered := cause.entered:
        yield NonFinite(
            kind, "passed", run.place(entered.instance, entered.port, entered.iteration)
        )


def _kind(mark: int) -> Literal["NaN", "Inf"]:
    return "NaN" if mark & numeric_checks.NAN else "Inf"


def _is_fault(cause: NanCause) -> bool:
    return cause.origin != "written" or cause.mark == numeric_checks.NAN


def _variable(instance: OpInstance) -> str:
    found = (
        each for ref in instance.node.inputs[:1] for _, each in variable_behind(instance.call, ref)
    )
    return next((each.path for each in found), "a variable")
