"""Reads from ops' stacks the line that made each, and the Python variable that took its value."""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphlens.graphdef import layer_calls
from graphlens.ir.layer_scopes import LayerChain, LayerScopes, explaining_layer
from graphlens.ir.model import Function, Layer, Node, Operation, TrainingRole
from graphlens.location import Source
from graphlens.source import locating, user_code
from graphlens.source.statements import Statement, Statements
from graphlens.tf_internal.stacks import Frame, Stack, differentiates, starts_function

_KERAS_PACKAGE = re.compile(r"keras[\\/]src[\\/](optimizers|metrics|losses)\b")
_ROLES: dict[str, TrainingRole] = {
    **{"optimizers": "optimizer", "metrics": "metrics", "losses": "loss"},
    **{"compute_loss": "loss", "compute_metrics": "metrics"},
}


class OpSource(NamedTuple):
    """What an op's stack says about it: its lines, its Python names and its role in training."""

    source: Source | None = None
    statement: Statement | None = None
    targets: tuple[str, ...] = ()
    is_gradient: bool = False
    role: TrainingRole = ""
    user_source: Source | None = None
    library_source: Source | None = None
    call_source: Source | None = None
    # Whether a library's layer made it, with no line of the user's in between.
    is_in_layer: bool = False
    # The frames from a Functional model's op between layers, such as `x + y`, to this op.
    operation_frames: Stack = ()


class _Running(NamedTuple):
    file: str
    statement: Statement


class _StackSummary(NamedTuple):
    origin: OpSource
    # The statements that were running inside the op's own function, outermost first.
    running: tuple[_Running, ...]


class OpSources:
    """Reads the stacks of one program's ops."""

    def __init__(self) -> None:
        self._statements = Statements()
        self._locate = functools.cache(locating.locate)
        # The user's frames around the calls of layers, outermost first.
        self._layer_callers: dict[Frame, None] = {}

    def of(self, stacks: Sequence[Stack], nodes: Sequence[tuple[bool, str]]) -> list[OpSource]:
        """Return the source of each op of a function.

        `nodes` is in creation order. For each op it has whether its name marks a gradient, and its
        type.
        """
        # Equal stacks are one object, and hashing them is slow.
        read = {key: self._stack(frames) for key, frames in {id(f): f for f in stacks}.items()}
        known: dict[tuple[int, int, bool, str], OpSource] = {}
        origins = []
        following: tuple[_Running, ...] = ()
        for frames, (is_marked, op_type) in zip(reversed(stacks), reversed(nodes), strict=True):
            origin, running = read[id(frames)]
            # A captured value's placeholder is made in the middle of some other statement.
            is_capture = op_type == "Placeholder"
            if (key := (id(frames), id(following), is_marked, op_type)) not in known:
                is_gradient = origin.is_gradient or is_marked
                targets = () if is_gradient or is_capture else _targets(running, following, op_type)
                statement = running[-1].statement if running else None
                known[key] = OpSource(origin.source, statement, targets, is_gradient, *origin[4:])
            origins.append(known[key])
            following = following if is_capture else running
        return origins[::-1]

    def with_layer_lines(
        self, functions: Sequence[Function], origins: Sequence[Sequence[OpSource]]
    ) -> list[Function]:
        """Give each op of a library's layer the line that made that layer."""
        if not (functions[0].layers and any(e.is_in_layer for each in origins for e in each)):
            return list(functions)
        lines = (self._locate(*each[:2]) for each in self._layer_callers)
        layers = layer_calls.with_lines(functions[0].layers, lines)
        functions = [replace(functions[0], layers=layers), *functions[1:]]
        scopes, find = LayerScopes(functions), functools.cache(explaining_layer)

        def nodes(number: int) -> Iterator[Node]:
            pairs = list(itertools.zip_longest(functions[number].nodes, origins[number]))
            between_layers = dict(_operation_lines(pairs, functools.partial(scopes.chain, number)))
            for index, (node, origin) in enumerate(pairs):
                is_in_layer = origin is not None and origin.is_in_layer
                layer = find(scopes.chain(number, node.name)) if is_in_layer else None
                if layer and not layer.has_user_call:
                    yield node.replaced(user_source=layer.source)
                elif line := between_layers.get(index):
                    yield node.replaced(user_source=line)
                else:
                    yield node

        return [replace(each, nodes=tuple(nodes(n))) for n, each in enumerate(functions)]

    def _stack(self, frames: Stack) -> _StackSummary:
        useful: list[Frame] = []
        # Where in `useful` the op's own function starts, and the outermost traced one.
        outside, untraced = 0, None
        is_in_layer = False
        operation = None
        for place, frame in enumerate(frames):
            if user_code.calls_layer(frame.file, frame.function):
                operation = None
            elif operation is None and user_code.runs_operation(frame.file, frame.function):
                operation = place
            if user_code.explains_ops(frame.file):
                useful.append(frame)
                is_in_layer &= not user_code.is_users(frame.file)
                is_in_layer |= user_code.calls_layer(frame.file, frame.function)
            elif starts_function(frame):
                outside = len(useful)
                untraced = outside if untraced is None else untraced
            elif user_code.is_entry_point(frame.file):
                useful, outside, untraced, is_in_layer = [], 0, None, False
        if is_in_layer:
            self._layer_callers |= dict.fromkeys(f for f in frames if user_code.is_users(f.file))
        running = [_Running(f.file, self._statements.at(f.file, f.line)) for f in useful[outside:]]
        source = self._locate(*useful[-1][:2]) if useful else None
        own = next((each for each in reversed(useful) if user_code.is_users(each.file)), None)
        call = self._locate(*own[:2]) if own else None
        # A line such as `model.fit(x, y)` says nothing about one layer's op.
        user = None if is_in_layer and own not in useful[untraced:] else call
        # A frame outside the function, such as IPython's, only started the trace.
        library = source if (running or is_in_layer) and own is not useful[-1] else None
        role: TrainingRole = next(filter(None, map(_training_role, useful[outside:])), "")
        is_gradient = any(map(differentiates, frames))
        inner = frames[operation:] if is_in_layer and operation is not None else ()
        origin = OpSource(
            source, None, (), is_gradient, role, user, library, call, is_in_layer, inner
        )
        return _StackSummary(origin, (*running,))


def _operation_lines(
    ops: Sequence[tuple[Node, OpSource | None]], chain_of: Callable[[str], LayerChain]
) -> Iterator[tuple[int, Source | None]]:
    """Yield the position and the line of each op that a Functional model runs between layers.

    Such ops have no name scope, so they are matched by Keras's frames and by their order.
    """
    similar: dict[tuple[Layer, Stack, str], list[int]] = collections.defaultdict(list)
    for index, (node, origin) in enumerate(ops):
        if origin and origin.operation_frames and (chain := chain_of(node.name)) and chain[-1]:
            similar[chain[-1], origin.operation_frames, node.type].append(index)
    for (model, frames, op_type), indexes in similar.items():
        made = [each.source for each in _operations_of(model, frames)]
        # One step can make any number of constants and casts.
        is_in_order = len(made) == len(indexes) and op_type not in ("Const", "Cast")
        if is_in_order or len(set(made)) == 1:
            yield from zip(indexes, itertools.cycle(made))


def _operations_of(model: Layer, frames: Stack) -> list[Operation]:
    """Return the model's steps of the class that these frames run."""
    call, *inner = frames
    found = [
        each for each in model.operations if each.file == call.file and call.line in each.lines
    ]
    if len({each.class_name for each in found}) < 2:
        return found
    # Many classes share one method, which calls the backend's function of the class's name.
    name = next((each.function for each in inner if not each.function.endswith("wrapper")), "")
    return [each for each in found if each.class_name.lower() == name.replace("_", "")]


@functools.lru_cache(maxsize=4096)
def _training_role(frame: Frame) -> TrainingRole:
    if not user_code.is_keras(frame.file):
        return ""
    package = _KERAS_PACKAGE.search(frame.file)
    return _ROLES.get(package[1] if package else frame.function.lstrip("_"), "")


def _targets(
    running: Sequence[_Running], following: Sequence[_Running], op_type: str
) -> tuple[str, ...]:
    """Return the Python names that take an op's value.

    An op is the last of each statement that the next op is no longer in. The user's own name wins
    over a library's, so the result of `y = dense(x)` is called `y`.
    """
    shared = 0
    while shared < min(len(running), len(following)) and running[shared] == following[shared]:
        shared += 1
    from_library: tuple[str, ...] = ()
    for depth in reversed(range(shared, len(running))):
        file, statement = running[depth]
        # An op inside `f = lambda x: 2 * x` is on the line of the assignment, but is not `f`.
        is_in_lambda = statement.has_lambda and not op_type.endswith(("Identity", "Dataset"))
        targets = () if is_in_lambda else statement.targets
        if not user_code.is_users(file):
            from_library = targets if depth == len(running) - 1 else from_library
        elif len(targets) == 1 or (targets and depth == len(running) - 1):
            return targets
        elif not statement.returns:
            break
    return from_library
