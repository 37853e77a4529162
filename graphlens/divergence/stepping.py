"""Runs a graph op by op from Python, so that each value can be judged and dropped as it comes."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import tensorflow as tf

from graphlens.instrument.replay import addresses, bodies, effects
from graphlens.instrument.replay.copying import copy_of_main
from graphlens.instrument.replay.example import ExampleInputs, run_interruptibly
from graphlens.instrument.replay.source_graph import SourceFunction, SourceLibrary, SourceOp
from graphlens.instrument.replay.uncompiled import asks_for_xla
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.order import Liveness
from graphlens.ir.probe import IterationIndex
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances
from graphlens.tf_internal import graph_building as private
from graphlens.tf_internal.calls import Cancellable, independent_copy
from graphlens.tf_internal.single_ops import Kernel, eager_kernel

V = TypeVar("V")

# These only move values, or say something about a shape.
MOVING = OpPattern(
    "Const|Placeholder.*|ReadVariableOp|Reshape|Transpose|Split.*|Concat.*|(Un)?[Pp]ack|Squeeze"
    "|(Strided)?Slice|ExpandDims|Tile|Shape.*|Size|Rank|Reverse.*|BroadcastTo|EnsureShape|Fill"
    "|StopGradient|(Empty)?TensorList.*|Optional.*|(Zeros|Ones)Like|Range|FakeParam"
)
JOINING = OpPattern("ConcatV2|Pack")
RANDOM = OpPattern("(?!.*Get(Key|Alg)).*(Random|TruncatedNormal|Multinomial|Shuffle|Dropout).*")
_SILENT = OpPattern("NoOp|PrintV2")
_MUST_COMPILE = "_XlaMustCompile"


@dataclass(slots=True, eq=False)
class Step:
    """Holds one op of a function, ready to run."""

    instance: OpInstance
    old: SourceOp
    # The ops whose values nothing needs after this one.
    last_read: list[str]
    bodies: Sequence[FunctionInstance]
    is_compiled: bool
    kernel: Kernel | None = None


class Stepper(Generic[V]):
    """Runs loops, branches and calls. A subclass runs the other ops, on values of its own type."""

    def __init__(self, library: SourceLibrary, use_xla: bool | None = None) -> None:
        """`use_xla` overrides what the graph asks for."""
        self.library, self._use_xla = library, use_xla
        self.effects = effects.effects_of(library).without_callbacks()
        # How many steps each loop made, by its path and the iteration in which it began.
        self.lengths: dict[tuple[str, IterationIndex], int] = {}
        # The op that runs now, which explains an error.
        self.current: tuple[OpInstance, IterationIndex] | None = None
        self._skipped = {instance.path for instance in self.effects.skippable}
        self._liveness = Liveness(library.program)
        self._plans: dict[str, tuple[SourceFunction, list[Step]]] = {}
        self._compiled: dict[Hashable, Kernel] = {}

    def apply(self, step: Step, inputs: Sequence[V], iteration: IterationIndex) -> Sequence[V]:
        """Run an op that has no loop, branch or call."""
        raise NotImplementedError

    def condition(self, step: Step, value: V, iteration: IterationIndex) -> int:
        """Return what `truth` makes of the value that decides a loop or a branch."""
        raise NotImplementedError

    def run_main(self, inputs: Sequence[V], example: ExampleInputs) -> Sequence[V]:
        """Run the graph, and put back the tables that it changes."""
        program = self.library.program
        with effects.state_restored(program, self.effects, example.inputs):
            return self._function(FunctionInstance(program.main, 0), inputs, ())

    def run_bodies(self, step: Step, inputs: Sequence[V], iteration: IterationIndex) -> Sequence[V]:
        """Run a loop, a branch or a call."""
        kind = step.instance.node.kind
        if kind == "call":
            return self._function(step.bodies[0], inputs, (*iteration, 0))
        if kind == "choice":
            number, roles = self.condition(step, inputs[0], iteration), _by_role(step)
            last = f"branch {len(roles) - 1}"
            role = ("then" if number else "else") if "then" in roles else f"branch {number}"
            return self._function(roles.get(role) or roles[last], inputs[1:], (*iteration, 0))
        roles, count = _by_role(step), 0
        while True:
            self.lengths[step.instance.path, iteration] = count
            (goes_on,) = self._function(roles["cond"], inputs, (*iteration, count))
            if not self.condition(step, goes_on, iteration):
                return inputs
            inputs = self._function(roles["body"], inputs, (*iteration, count))
            count += 1

    def kernel(self, step: Step) -> Kernel:
        """Return the function that runs the op on tensors."""
        if step.kernel is None:
            step.kernel = self._new_kernel(step)
        return step.kernel

    def _function(
        self, call: FunctionInstance, inputs: Sequence[V], iteration: IterationIndex
    ) -> Sequence[V]:
        if call.prefix not in self._plans:
            source = self.library.original_of(call)
            self._plans[call.prefix] = source, list(self._plan(call, source))
        source, plan = self._plans[call.prefix]
        held: dict[str, Sequence[V]] = {
            name: [value] for name, value in zip(source.parameters, inputs, strict=False)
        }
        for step in plan:
            values: Sequence[V] = [held[name][port] for name, port in step.old.inputs]
            self.current = step.instance, iteration
            if step.bodies:
                values = self.run_bodies(step, values, iteration)
            elif not step.instance.node.is_copy:
                values = self.apply(step, values, iteration)
            held[step.old.node.name] = values
            for name in step.last_read:
                del held[name]
        return [held[name][port] for name, port in source.results]

    def _plan(self, call: FunctionInstance, source: SourceFunction) -> Iterator[Step]:
        nodes, given = call.function.nodes, set(source.parameters)
        live = {nodes[i].tensorflow_name: i for i in self._liveness.live_nodes(call.number)}
        outer = [each.call for each in addresses.callers(OpInstance(call, 0, False))]
        is_compiled = self._use_xla
        if is_compiled is None:
            is_compiled = any(
                asks_for_xla(self.library.original_of(each).attributes) for each in (*outer, call)
            )
        last: dict[str, Step] = {}
        for name, old in source.ops.items():
            if name in given or name not in live or old.node.op in _SILENT:
                continue
            instance = OpInstance(call, live[name], False)
            if instance.path in self._skipped or (is_compiled and old.node.op == "Assert"):
                continue
            has_bodies = bodies.kind_of(old.node) != "function"
            inner = list(body_instances(self.library.program, instance)) if has_bodies else []
            step = Step(instance, old, [], inner, is_compiled)
            last |= dict.fromkeys((name, *(each for each, _ in old.inputs)), step)
            yield step
        for name in last.keys() - {name for name, _ in source.results}:
            last[name].last_read.append(name)

    def _new_kernel(self, step: Step) -> Kernel:
        old = step.old
        if old.node.op in effects.STATEFUL_RANDOM:
            # Run eagerly, it would share its sequence with the user's ops of the same seed.
            alone = function_kernel([old], step.is_compiled)
            return _first_that_works(alone, function_kernel([old], is_compiled=False))
        if old.node.op in ("Const", "HostConst"):
            value = old.node.attr["value"].tensor
            constant = [tf.io.parse_tensor(value.SerializeToString(), value.dtype)]
            return lambda _: constant
        plain = eager_kernel(old.node, len(old.outputs))
        if not step.is_compiled or step.instance.node.bodies:
            return plain
        key = old.node.op, str(sorted(old.node.attr.items())), len(old.inputs)
        compiled = self._compiled.setdefault(key, function_kernel([old], is_compiled=True))
        if old.node.op in MOVING or _is_counting(old):
            # Compiling is slow, and only matters for these where the plain kernel refuses.
            return _first_that_works(plain, compiled)
        return _first_that_works(compiled, plain)


def computing(types: Iterable[str]) -> list[str]:
    """Return the op types that do more than move or cast values."""
    return [each for each in types if each not in MOVING and each != "Cast"]


def truth(tensor: tf.Tensor) -> int:
    """Return the number of the branch that a condition chooses. For a loop, 0 ends it."""
    if tensor.shape.rank:
        return int(bool(tensor.shape.num_elements()))
    return int(tensor) if tensor.dtype.is_integer else int(bool(tensor.numpy()))


def function_kernel(ops: Sequence[SourceOp], is_compiled: bool) -> Kernel:
    """Return a function that runs these ops together, and gives the last one's outputs.

    It takes the inputs that none of the ops makes, in the order of the ops.
    """
    entries: dict[Hashable, Any] = {}

    def build(inputs: Sequence[tf.Tensor]) -> Any:
        graph = private.new_graph("graphlens_op", "function", "body")
        with private.building(graph):
            graph.inputs = [tf.compat.v1.placeholder(each.dtype, each.shape) for each in inputs]
            for outer, parameter in zip(inputs, graph.inputs, strict=True):
                private.copy_handle_data(outer, parameter)
            given = iter(graph.inputs)
            made: dict[str, Sequence[tf.Tensor]] = {}
            for number, (node, refs, *_) in enumerate(ops):
                values = [made[name][port] if name in made else next(given) for name, port in refs]
                attributes = {name: each for name, each in node.attr.items() if name[0] != "_"}
                alone = type(node)(name=f"op{number}", op=node.op, attr=attributes)
                made[node.name] = private.make_op(alone, values, [], None).outputs
            graph.outputs = list(made[ops[-1].node.name])
        return private.body_entry(graph, _compiling(is_compiled))

    def run(inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        key = tuple((each.dtype, tuple(each.shape)) for each in inputs)
        if key not in entries:
            entries[key] = build(inputs)
        return Cancellable()(entries[key], inputs)

    return run


def own_inputs(library: SourceLibrary, example: ExampleInputs) -> Sequence[tf.Tensor]:
    """Return the inputs for one run, with copies of the variables if an op might change one."""
    nodes = (node for function in library.program.functions for node in function.nodes)
    may_write = any(node.has_effect and not node.bodies for node in nodes)
    return example.on_copies() if may_write else example.inputs


def run_whole(
    library: SourceLibrary, example: ExampleInputs, use_xla: bool | None = None
) -> Sequence[tf.Tensor]:
    """Run the graph as a call would, without changing a variable, and return its flat outputs."""
    replay, inputs = effects.Isolated(library), own_inputs(library, example)
    found = replay.effects.without_callbacks()
    attributes = {} if use_xla is None else _compiling(use_xla)
    with effects.state_restored(library.program, found, example.inputs):
        if found.skippable:
            entry = copy_of_main(replay, inputs, {**library.main.attributes, **attributes})
        else:
            entry = independent_copy(private.entry_of(library.concrete), attributes)
        return run_interruptibly(lambda call: call(entry, inputs))[: len(library.main.results)]


def _compiling(is_on: bool) -> Mapping[str, Any]:
    return {_MUST_COMPILE: tf.compat.v1.AttrValue(b=is_on)}


def _by_role(step: Step) -> dict[str, FunctionInstance]:
    return {each.body.role: each for each in step.bodies if each.body}


def _is_counting(old: SourceOp) -> bool:
    """True for the exact arithmetic on a loop's counter."""
    is_simple = old.node.op in ("AddV2", "Sub", "Less", "LogicalAnd")
    dtype = old.node.attr.get("T")
    return is_simple and (dtype is None or dtype.type == tf.int32.as_datatype_enum)


def _first_that_works(first: Kernel, second: Kernel) -> Kernel:
    def run(inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        with contextlib.suppress(tf.errors.OpError):
            return first(inputs)
        return second(inputs)

    return run
