"""Gives the time of each op that ran to the traced op that it came from."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphlens.program.families import Family
from graphlens.program.probe import OpProfile, Timing
from graphlens.program.walk import Visit
from graphlens.tf.profiling.events import Kernel

# Inlining puts a body's ops under `while/body/_12/`, and the optimizer names its ops after a rule.
_BODY = re.compile(r"/(body|cond|then|else|branch_?\d+)/_\d+(?=/)")
_REWRITTEN = re.compile(
    r"^(Func|ConstantFoldingCtrl)/|ArithmeticOptimizer/[A-Za-z]+_((Leaf|Internal)_\d+_)?"
)
# Inlining may also add a 0 to the name of an op with bodies.
_RENAMED = re.compile(r"((?:while|cond|case|PartitionedCall)(?:_\d+)?)_0(?=/)")
_LAST_PART = re.compile(r"[/_-][^/_-]*$")
_ROUTING = Family("_?(Switch|Merge|Enter|Exit|NextIteration|LoopCond|Identity|NoOp|Const)N?")
_FUSING = re.compile(r"_.*(Fused|Swish|Mish|LayerNorm).*")


class Work(NamedTuple):
    runs: int | None
    flops: int | None
    bytes: int | None


def timing(
    live: Sequence[Visit],
    work: Mapping[str, Work],
    kernels: Mapping[Kernel, float],
    profiled_calls: int,
    seconds: float,
) -> Timing:
    index = _index(live)
    placed: dict[str, float] = collections.defaultdict(float)
    fusing, unplaced = set(), 0.0
    for kernel, spent in kernels.items():
        # A function that was not inlined has the same names wherever it is called.
        shares = {
            visit.path: 1 if (runs := work[visit.path].runs) is None else runs
            for visit in _owners(kernel, index)
        }
        whole = sum(shares.values())
        unplaced += 0 if whole else spent / profiled_calls
        for path in filter(shares.get, shares):
            placed[path] += spent / profiled_calls * shares[path] / whole
            if _FUSING.fullmatch(kernel.type):
                fusing.add(path)
    fused = _fused(live, work, placed, fusing)
    by_op = {}
    for visit in sorted(live, key=lambda each: -placed.get(each.path, 0)):
        path = visit.path
        by_op[path] = OpProfile(placed.get(path, 0.0), *work[path])
        if work[path].runs == 0:
            by_op[path] = by_op[path]._replace(fate="not reached")
        elif path in fused:
            by_op[path] = by_op[path]._replace(fate="fused", fused_into=fused[path])
        elif path not in placed and not visit.node.bodies and visit.node.inputs:
            by_op[path] = by_op[path]._replace(fate="removed")
    return Timing(seconds, by_op, unplaced)


def _index(live: Sequence[Visit]) -> dict[str, list[Visit]]:
    """By the name that inlining gives an op, and by those that it has if less was inlined."""
    whole, partial = collections.defaultdict(list), collections.defaultdict(list)
    for visit in live:
        *inner, outermost = _names(visit)
        whole[outermost].append(visit)
        for name in inner:
            partial[name].append(visit)
    return {**partial, **whole}


def _names(visit: Visit) -> Iterator[str]:
    name, call = visit.node.tensorflow_name, visit.call
    yield name
    while call.caller and call.body:
        role = "" if call.caller.node.kind == "call" else f"{call.body.role.replace(' ', '')}/"
        name, call = f"{call.caller.node.tensorflow_name}/{role}{name}", call.caller.call
        yield name


def _owners(kernel: Kernel, index: Mapping[str, list[Visit]]) -> Sequence[Visit]:
    name = _BODY.sub(lambda found: "/" + found[1].replace("_", ""), kernel.name)
    plain = _RENAMED.sub(r"\1", _REWRITTEN.sub("", name))
    if found := index.get(name) or index.get(name := plain):
        return found
    # What is made for an op is named under it: a loop's Switch, or a convolution's Transpose.
    while (shorter := _LAST_PART.sub("", name)) != name:
        if found := index.get(name := shorter):
            return [v for v in found if not v.node.bodies or kernel.type in _ROUTING]
    return ()


def _fused(
    live: Sequence[Visit], work: Mapping[str, Work], placed: Mapping[str, float], fusing: set[str]
) -> dict[str, str]:
    """A fused kernel has the name of its last op. The others lead to it, and have no event."""
    into: dict[str, str] = {}
    for visit in reversed(live):
        path = visit.path
        if last := path if path in fusing else into.get(path):
            for ref in visit.node.inputs:
                before = visit.call.path(ref.node)
                has_no_event = before in work and before not in placed
                if has_no_event and not visit.call.function.nodes[ref.node].bodies:
                    into.setdefault(before, last)
    return {path: last for path, last in into.items() if work[path].flops != 0}
