"""Answers an explorer's questions by running its graph on the example inputs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphlens.errors import InputError
from graphlens.program import families
from graphlens.program.model_file import Subject
from graphlens.program.probe import NonFinite, Ran
from graphlens.program.walk import Visit, visits
from graphlens.tf.replay import addresses, tapping, watching
from graphlens.tf.replay.addresses import Address
from graphlens.tf.replay.non_finite import NonFiniteSearch
from graphlens.tf.replay.original import Library
from graphlens.tf.replay.signature import Signature
from graphlens.tf.replay.watching import Watch
from graphlens.tf_private import copies as private

_NOISE = re.compile(r"\{\{.*?\}\}| \[Op:.*|Detected at node .*|<stack traces unavailable>")


def probe_of(
    subject: Subject, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ReplayProbe | None:
    live = subject.live
    if not live or not tf.executing_eagerly():
        return None
    try:
        arguments = Signature(live, subject.offer.name).flat_inputs(args, kwargs)
    except InputError:
        return None
    # Each question would take the next item from an iterator.
    handles = [tensor for tensor in arguments if tensor.dtype == tf.resource]
    is_repeatable = all(map(private.is_variable, handles))
    return ReplayProbe(subject, arguments, kept=(args, kwargs)) if is_repeatable else None


class ReplayProbe:
    def __init__(self, subject: Subject, arguments: Sequence[tf.Tensor], kept: object) -> None:
        self._subject = subject
        self._arguments = arguments
        # A variable that is an argument lives only as long as its Python object.
        self._kept = kept

    def count(self) -> Ran:
        return self._run({})

    def rows(self, path: str, port: int) -> tuple[Ran, Visit, Sequence[Any]]:
        (visit,) = addresses.locate(self._subject.program, [path])
        if port not in tapping.array_ports(visit):
            raise InputError("This output is no array. Select the op that reads it.")
        taps = tapping.Taps([visit])
        run = self._run(taps.watches())
        rows = taps.values()[path]
        return run, visit, rows[port] if isinstance(rows, tuple) else rows

    def non_finite(self) -> tuple[Ran, list[NonFinite]]:
        search = NonFiniteSearch(self._watchable())
        try:
            run = self._run(search.watches(), is_checked=False)
        except InputError as error:
            # A NaN is a likely reason for the failure.
            if not search.found():
                raise
            run = Ran([], [str(error)])
        return run, search.found()

    def _watchable(self) -> Iterable[Visit]:
        for visit in visits(self._subject.program):
            if not visit.is_dead and not any(map(_is_threaded, addresses.callers(visit))):
                yield visit

    def _run(self, watches: Mapping[Address, Watch], is_checked: bool = True) -> Ran:
        counts: list[tuple[Visit, dict[str, int]]] = []
        watches = dict(watches)
        unseen = []
        for visit in self._watchable():
            if visit.node.kind in ("loop", "choice"):
                runs = {body.role: 0 for body in visit.node.bodies}
                counts.append((visit, runs))
                for role in runs:
                    address = (*addresses.address_of(visit), role)
                    watches[address] = _counting(watches.get(address), runs, role)
            elif _is_threaded(visit) and not is_checked:
                unseen.append(f"The inside of '{visit.path}' is left out: it runs on many threads.")
        library = Library(self._subject, "run")
        try:
            return Ran(counts, watching.run(library, watches, self._arguments, is_checked) + unseen)
        except tf.errors.OpError as error:
            raise InputError(f"The run failed on the example inputs: {_reason(error)}") from None


def _is_threaded(visit: Visit) -> bool:
    return visit.node.type in families.THREADED


def _counting(watch: Watch | None, runs: dict[str, int], role: str) -> Watch:
    def receive(*arrays: Any) -> None:
        runs[role] += 1
        if watch:
            watch.receive(*arrays)

    return Watch(watch.pick if watch else lambda _outputs: [], receive)


def _reason(error: tf.errors.OpError) -> str:
    """The message without TensorFlow's stacks and node tags."""
    last = error.message.rpartition("\n\n")[2].partition("\n\t [[")[0]
    return _NOISE.sub("", last).strip()
