"""Gives the time of each op that ran to the traced op that it came from."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphlens.ir.model import Program
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.probe import OpProfile, Timing
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.profiling.events import Kernel
from graphlens.profiling.replacements import Replacement

# Inlining puts a body's ops under `while/body/_12/`, and the optimizer names its ops after a rule.
_BODY = re.compile(r"/(body|cond|then|else|branch_?\d+)/_\d+(?=/)")
_REWRITTEN = re.compile(
    r"^(Func|ConstantFoldingCtrl)/|ArithmeticOptimizer/[A-Za-z]+_((Leaf|Internal)_\d+_)?"
)
# Inlining may also add a 0 to the name of an op with bodies.
_RENAMED = re.compile(r"((?:while|cond|case|PartitionedCall)(?:_\d+)?)_0(?=/)")
# A function that returns a loop's results for its gradient gives the loop the next free number.
_RENUMBERED = re.compile(r"_\d+(?=/(?:body|cond|then|else|branch\d+)/)")
_LAST_PART = re.compile(r"[/_-][^/_-]*$")
_ROUTING = OpPattern("_?(Switch|Merge|Enter|Exit|NextIteration|LoopCond|Identity|NoOp|Const)N?")
_FUSING = re.compile(r"_.*(Fused|Swish|Mish|LayerNorm).*")
_REPLACED = (
    "A part of this ran as another implementation, as an LSTM or a GRU does with cuDNN. Its time "
    "is on its loop or its call, and the ops in it count as fused."
)


class OpWork(NamedTuple):
    """Holds an op's runs, FLOPs and bytes in one call. None means unknown."""

    runs: int | None
    flops: int | None
    bytes: int | None


def live_ops(program: Program) -> list[OpInstance]:
    """Return the ops, in all bodies, that reach a result or have an effect."""
    return [instance for instance in walk_ops(program) if not instance.is_dead]


def timing(
    live: Sequence[OpInstance],
    work: Mapping[str, OpWork],
    kernels: Mapping[Kernel, float],
    profiled_calls: int,
    seconds: float,
    possible: Sequence[Replacement],
) -> Timing:
    """Divide the kernels' time among the traced ops, and say what became of each op.

    `seconds` is the time of one warm call. `possible` lists the parts that may have run as another
    implementation.
    """
    index = _index(live)
    by_scope: dict[str, float] = collections.defaultdict(float)
    for kernel, spent in kernels.items() if possible else ():
        for scope in _scopes(kernel):
            by_scope[scope] += spent
    replaced = [each for each in possible if each.is_certain or _was_replaced(each, by_scope)]
    replacing = collections.defaultdict(list)
    for each in replaced:
        for name in _run_names(each, each.names):
            replacing[name].append(each.owner)
    into = {instance.path: each.owner.path for each in replaced for instance in each.replaced}
    placed: dict[str, float] = collections.defaultdict(float)
    fusing, unplaced = set(), 0.0
    for kernel, spent in kernels.items():
        owners = _owners(kernel, index)
        if found := next(filter(None, map(replacing.get, _scopes(kernel))), None):
            # An op outside a swapped function can have the same name as one in it.
            owners = [v for v in index.get(kernel.name, ()) if v.path not in into] or found
        # A function that was not inlined has the same names wherever it is called.
        shares = {
            instance.path: 1 if (runs := work[instance.path].runs) is None else runs
            for instance in owners
        }
        whole = sum(shares.values())
        unplaced += 0 if whole else spent / profiled_calls
        for path in filter(shares.get, shares):
            placed[path] += spent / profiled_calls * shares[path] / whole
            if _FUSING.fullmatch(kernel.type):
                fusing.add(path)
    fused = _fused(live, work, placed, fusing) | into
    by_op = {}
    for instance in sorted(live, key=lambda each: -placed.get(each.path, 0)):
        path = instance.path
        by_op[path] = OpProfile(placed.get(path, 0.0), *work[path])
        if work[path].runs == 0:
            by_op[path] = by_op[path]._replace(fate="not reached")
        elif path in fused:
            by_op[path] = by_op[path]._replace(fate="fused", fused_into=fused[path])
        elif path not in placed and not instance.node.bodies and instance.node.inputs:
            by_op[path] = by_op[path]._replace(fate="removed")
    return Timing(seconds, by_op, unplaced, (_REPLACED,) if replaced else ())


def _was_replaced(replacement: Replacement, by_scope: Mapping[str, float]) -> bool:
    """Return True if more time went to ops that only the other function has than to its own."""
    own = frozenset(instance.node.tensorflow_name for instance in replacement.replaced)
    other_time, own_time = (
        sum(by_scope.get(name, 0.0) for name in _run_names(replacement, names))
        for names in (replacement.names - own, own - replacement.names)
    )
    return other_time > own_time


def _run_names(replacement: Replacement, names: frozenset[str]) -> Iterator[str]:
    """Yield the names as they may be after any amount of inlining."""
    owner = replacement.owner
    if owner.node.kind == "call":
        prefixes = ["", *(f"{each}/" for each in _names(owner))]
    else:
        prefixes = [each.removesuffix(owner.node.tensorflow_name) for each in _names(owner)]
    return (prefix + name for prefix in prefixes for name in names)


def _scopes(kernel: Kernel) -> Iterator[str]:
    """Yield a kernel's name without the optimizer's additions, then each scope around it."""
    name = _plain(_without_body_numbers(kernel.name))
    while name:
        yield name
        name = name.rpartition("/")[0]


def _without_body_numbers(name: str) -> str:
    return _BODY.sub(lambda found: "/" + found[1].replace("_", ""), name)


def _plain(name: str) -> str:
    return _RENAMED.sub(r"\1", _REWRITTEN.sub("", name))


def _index(live: Sequence[OpInstance]) -> dict[str, list[OpInstance]]:
    """Map each name that an op can have, after full or partial inlining, to the ops."""
    whole, partial = collections.defaultdict(list), collections.defaultdict(list)
    for instance in live:
        *inner, outermost = _names(instance)
        whole[outermost].append(instance)
        for name in inner:
            partial[name].append(instance)
    return {**partial, **whole}


def _names(instance: OpInstance) -> Iterator[str]:
    name, call = instance.node.tensorflow_name, instance.call
    yield name
    while call.caller and call.body:
        role = "" if call.caller.node.kind == "call" else f"{call.body.role.replace(' ', '')}/"
        name, call = f"{call.caller.node.tensorflow_name}/{role}{name}", call.caller.call
        yield name


def _owners(kernel: Kernel, index: Mapping[str, list[OpInstance]]) -> Sequence[OpInstance]:
    """Return the traced ops that a kernel may have come from."""
    name = _without_body_numbers(kernel.name)
    if found := index.get(name):
        return found
    # Most exact first: a number may also be the op's own, as in `while_1`.
    names = [name := _plain(name)]
    for number in reversed(list(_RENUMBERED.finditer(name))):
        names += [each[: number.start()] + each[number.end() :] for each in names]
    if found := next(filter(None, map(index.get, names)), None):
        return found
    # An added op is named under the op that it serves: a loop's Switch, a convolution's Transpose.
    while (shorter := [_LAST_PART.sub("", each) for each in names]) != names:
        if found := next(filter(None, map(index.get, names := shorter)), None):
            return [v for v in found if not v.node.bodies or kernel.type in _ROUTING]
    return ()


def _fused(
    live: Sequence[OpInstance],
    work: Mapping[str, OpWork],
    placed: Mapping[str, float],
    fusing: set[str],
) -> dict[str, str]:
    """Map each fused op to the op that has its time.

    A fused kernel has the name of its last op. The others lead to it, and have no event.
    """
    into: dict[str, str] = {}
    for instance in reversed(live):
        path = instance.path
        if last := path if path in fusing else into.get(path):
            for ref in instance.node.inputs:
                before = instance.call.path(ref.node)
                has_no_event = before in work and before not in placed
                if has_no_event and not instance.call.function.nodes[ref.node].bodies:
                    into.setdefault(before, last)
    return {path: last for path, last in into.items() if work[path].flops != 0}
