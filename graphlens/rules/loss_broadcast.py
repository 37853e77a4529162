"""Finds a loss in which each example meets every other, as in `(n, 1) - (n,)`."""

from __future__ import annotations

import ast
import collections
import functools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from graphlens.analysis.dataflow import Tensor
from graphlens.analysis.training import Loss
from graphlens.autofix.context import FixContext
from graphlens.ir import op_categories
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.order import reachable_from
from graphlens.location import Source
from graphlens.rules.learning import ELEMENTWISE, expressions_at, line_of, losses_of, reduced_axes
from graphlens.rules.rule import WRONG_RESULT, Findings, Rule
from graphlens.source import syntax
from graphlens.source.parsed_module import ParsedModule
from graphlens.source.patch import NoPatch
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord

_MOST_EDITS = 12
_AVERAGES = OpPattern("Sum|Mean|L2Loss")
_REDUCTIONS = OpPattern("Sum|Mean|Max|Min|Prod")
# The mean of a result is the same, however their inputs are paired.
_LINEAR = OpPattern("Add(N|V2)?|Sub|Neg|Cast")
_SCALING = OpPattern("Mul|(Real)?Div(NoNan)?")
_RESHAPING = OpPattern("Reshape|Squeeze|ExpandDims|Transpose|StridedSlice|Cast|StopGradient")
# These treat too high and too low alike, which a ranking loss does not.
_DISTANCES = OpPattern("Square|SquaredDifference|Abs|Pow")
_RANDOM = OpPattern("(Stateless)?Random.*")
_OPERATORS = {"Sub": ast.Sub, "AddV2": ast.Add, "Mul": ast.Mult, "RealDiv": ast.Div}
_FUNCTIONS = {"Sub": "subtract", "AddV2": "add", "Mul": "multiply", "RealDiv": "divide"}


class _Spread(NamedTuple):
    """Holds an op that spreads the first axis of `flat` along an axis of size 1 in `column`."""

    op: Tensor
    column: Tensor
    flat: Tensor


class LossBroadcast(Rule):
    """Reports a batch axis that is spread against itself, where nothing shows a purpose."""

    kind = "loss_broadcast"
    title = "Broadcast in the loss"
    severity = WRONG_RESULT + 2
    order = 32

    _EXAMPLE = """
        weight = tf.Variable(tf.ones((3, 1)))

        @tf.function
        def step(x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((x @ weight - y) ** 2){}
            weight.assign_sub(tape.gradient(loss, weight))

        step(tf.ones((4, 3)), tf.ones({}))
        """
    valid = (_EXAMPLE.format("", "(4, 1)"),)
    invalid = (_EXAMPLE.format("  # finding", "4"),)

    def check_graph(self, site: SiteRecord, trace: TraceRecord, graph: StoredGraph) -> Findings:
        """Report the first op of each group of tensors that hold all pairs by accident."""
        lines = set()
        for step, loss in losses_of(graph):
            main = step.program.main
            known = {(main.nodes[each].output(0).shape or (0,))[0] for each in main.parameters}
            for first, group in _Pairs(loss, len(loss.asked.lengths - known) > 1).accidents():
                if line_of(first.op) not in lines:
                    lines.add(line_of(first.op))
                    yield _finding(site, trace, graph, loss, first, group)


def _spread(loss: Loss, op: Tensor) -> _Spread | None:
    shaped = [(each, each.shape) for each in loss.inputs(op)[:3] if each.shape]
    for column, long in shaped:
        for flat, short in shaped:
            extra = len(long) - len(short)
            if extra > 0 and long[extra] == 1 and long[0] == short[0] != 1:
                return _Spread(op, column, flat)
    return None


class _Pairs:
    """Judges the tensors of one loss that have a value for each pair of examples.

    A loss that wants pairs shows it: it compares a tensor with itself, adds an axis for the
    purpose, or treats the pairs in any other way than by adding them all up.
    """

    def __init__(self, loss: Loss, open_sizes_differ: bool) -> None:
        self._loss, self._open_sizes_differ = loss, open_sizes_differ
        found = (_spread(loss, op) for op in loss.forward(ELEMENTWISE))
        self._spreads = {each.op: each for each in found if each}

    def accidents(self) -> Iterator[tuple[_Spread, set[Tensor]]]:
        """Yield the first op and all the tensors of each group that shows no purpose."""
        loss = self._loss
        square = reachable_from(self._spreads, self._elementwise_readers)

        def neighbours(tensor: Tensor) -> list[Tensor]:
            return [*self._elementwise_readers(tensor), *square.intersection(loss.inputs(tensor))]

        seen: set[Tensor] = set()
        for op in reversed(self._spreads):
            if op not in seen:
                seen |= (group := reachable_from([op], neighbours))
                spreads = [self._spreads[each] for each in group if each in self._spreads]
                if self._is_only_added_up(group) and all(
                    self._is_accident(each, group) for each in spreads
                ):
                    yield min(spreads, key=lambda e: (e.op.call.prefix, e.op.ref)), group

    def _elementwise_readers(self, tensor: Tensor) -> list[Tensor]:
        return [each for each in self._loss.readers[tensor] if each.node.type in ELEMENTWISE]

    def _is_accident(self, spread: _Spread, group: set[Tensor]) -> bool:
        op, column, flat = spread
        loss = self._loss
        if not self._has_examples(flat, column) or self._origin(column) is self._origin(flat):
            return False
        # Scores of one kind less scores of another are a ranking loss.
        are_scores = {column, flat} <= loss.learned and op.node.type not in _SCALING
        if are_scores and not self._is_distance_to_labels(group):
            return False
        adds_axis = column.node.type in ("ExpandDims", "StridedSlice", "Reshape") and (
            len(loss.inputs(column)[0].shape or ()) < len(column.shape or ())
            and column.node.library_source is None
        )
        return not (adds_axis and (line_of(column) == line_of(op) or column in loss.learned))

    def _is_distance_to_labels(self, group: set[Tensor]) -> bool:
        """True if a sum with a term from the data is squared, or the like."""
        loss = self._loss

        def terms(tensor: Tensor) -> list[Tensor]:
            is_sum = tensor.node.type in _LINEAR or tensor.node.type == "SquaredDifference"
            return loss.inputs(tensor) if is_sum and tensor in loss.learned else []

        distances = (e for op in group if op.node.type in _DISTANCES for e in loss.inputs(op))
        return not self._from_inputs.isdisjoint(reachable_from(distances, terms) - loss.learned)

    def _origin(self, tensor: Tensor) -> Tensor:
        while tensor.node.type in _RESHAPING:
            tensor = self._loss.inputs(tensor)[0]
        return tensor

    def _has_examples(self, flat: Tensor, column: Tensor) -> bool:
        """True if `flat` runs over the batch, and not over bins or units of the same number."""
        if flat in self._summaries:
            return False
        if (flat.shape or (0,))[0] is None and (
            self._open_sizes_differ or any((flat in e) != (column in e) for e in self._selected)
        ):
            return False
        both = {flat, column}
        data = self._from_arrays if both.isdisjoint(self._from_inputs) else self._from_inputs
        return both <= data or self._is_drawn(flat, column)

    def _is_drawn(self, flat: Tensor, column: Tensor) -> bool:
        """True if a random number for each example goes into both, as a noise level does."""
        one, other = (reachable_from([each], self._loss.values_read) for each in (flat, column))
        draws = (each.shape for each in one & other if each.node.type in _RANDOM)
        return any(each and each[:1] == (flat.shape or ())[:1] for each in draws)

    @functools.cached_property
    def _selected(self) -> list[set[Tensor]]:
        """Return what follows from each mask, and from rows of an input. It has its own length."""
        starts = collections.defaultdict(list)
        for op in self._loss.forward(OpPattern("Where|Unique|StridedSlice")):
            starts[self._selection(op)].append(op)
        return [self._downstream(iter(ops)) for key, ops in starts.items() if key]

    def _selection(self, op: Tensor) -> Hashable:
        """Return a key that is equal for ops that select alike; None if an op keeps the batch."""
        inputs = self._loss.inputs(op)
        if op.node.type != "StridedSlice":
            test = self._origin(inputs[0])
            parts = (e.node.constant or e for e in self._loss.inputs(test))
            return test.node.type, *(parts if test.node.type in ELEMENTWISE else [test])
        is_row = op.shape and op.node.attribute("shrink_axis_mask") & 1
        return "row" if is_row and inputs[0].node.type == "Placeholder" else None

    def _downstream(self, starts: Iterator[Tensor]) -> set[Tensor]:
        return reachable_from(starts, self._loss.readers.__getitem__)

    @functools.cached_property
    def _from_inputs(self) -> set[Tensor]:
        """Return the tensors that depend on the step's arguments or on its iterator."""
        return self._downstream(
            each
            for each in self._loss.forward(OpPattern("Placeholder|IteratorGetNext.*"))
            if each.node.type != "Placeholder" or not self._loss.inputs(each)
            if not (each.node.is_weight or each.node.constant or each.shape == ())
        )

    @functools.cached_property
    def _from_arrays(self) -> set[Tensor]:
        """Return the tensors that depend on an array that the step took from outside."""
        constants = (each for each in self._loss.readers if each.node.constant)
        return self._downstream(e for e in constants if e.shape and not _may_be_a_shape(e))

    @functools.cached_property
    def _summaries(self) -> set[Tensor]:
        """Return the tensors whose first axis is what was left after reducing the batch."""
        loss = self._loss
        reduced = (e for e in loss.forward(_REDUCTIONS) if 0 in (reduced_axes(loss, e) or {0}))
        return reachable_from(
            (each for each in reduced if each.shape),
            lambda each: [e for e in self._elementwise_readers(each) if e.shape == each.shape],
        )

    def _is_only_added_up(self, group: set[Tensor]) -> bool:
        """True if the pairs train the weights, meet no other pairs, and are only added up."""
        loss = self._loss
        if group.isdisjoint(loss.learned):
            return False
        for tensor in group:
            others = (each.shape for each in loss.inputs(tensor) if each not in group)
            if any(shape is None or _has_pairs(shape, tensor) for shape in others):
                return False
        exits = [e for tensor in group for e in loss.readers[tensor] if e not in group]
        if not all(each.node.type in _AVERAGES for each in exits):
            return False
        partial = reachable_from(exits, lambda each: () if _is_number(each) else loss.readers[each])
        kinds = (_AVERAGES, _LINEAR, _SCALING, OpPattern("Reshape|Squeeze|ExpandDims"))
        if not all(any(each.node.type in kind for kind in kinds) for each in partial):
            return False
        if any(each.node.type == "L2Loss" for each in exits):
            return True
        return not all(each.node.type in _LINEAR or _is_scaled(loss, each) for each in group)


def _has_pairs(shape: tuple[int | None, ...], square: Tensor) -> bool:
    """True if an input of an op over pairs already has both axes, or is a row made for them."""
    return len(shape) == len(square.shape or ()) and len(shape) > 1 and shape[1] != 1


def _may_be_a_shape(tensor: Tensor) -> bool:
    return tensor.dtype.startswith("int") and tensor.shape in {(rank,) for rank in range(6)}


def _is_number(tensor: Tensor) -> bool:
    return tensor.shape is not None and set(tensor.shape) <= {1}


def _is_scaled(loss: Loss, op: Tensor) -> bool:
    return op.node.type in _SCALING and any(each.shape == () for each in loss.inputs(op))


def _shape(tensor: Tensor) -> str:
    sizes = ["n" if each is None else str(each) for each in tensor.shape or ()]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def _finding(
    site: SiteRecord,
    trace: TraceRecord,
    graph: StoredGraph,
    loss: Loss,
    first: _Spread,
    group: set[Tensor],
) -> FindingRecord:
    ctx, op = FixContext([trace], {graph.key: graph}), first.op
    shapes = [_shape(each) for each in loss.inputs(op) if each in first[1:]]
    sign = op_categories.operator_of(op.node.type) or "with"
    message = (
        f"Shape {shapes[0]} {sign} shape {shapes[1]} gives {_shape(op)}. So each example is "
        "paired with every example of the batch, and the loss adds up all the pairs."
    )

    # AutoGraph gives the first line of a statement for all its ops.
    edited: list[Source] = []

    def write() -> None:
        if len(op.shape or ()) != 2:
            raise NoPatch("graphlens cannot tell which axis is the extra one.")
        # Every flat tensor that meets the pairs becomes a column, or it would spread them again.
        places = [
            (each, position)
            for each in sorted(group, key=lambda each: each.ref)
            for position, value in enumerate(loss.inputs(each))
            if len(value.shape or ()) == 1 and value.shape != (1,)
        ]
        if len(places) > _MOST_EDITS:
            raise NoPatch("Too many ops would have to change.")
        for code, node in dict.fromkeys(e for place in places for e in _operands(ctx, *place)):
            ctx.draft.wrap(code, node, f"{ctx.draft.tf(code, node)}.reshape(", ", (-1, 1))")
            edited.append(code.place(node))

    advice = (
        "Give both sides the same shape, by adding the axis to one or removing it from the other."
    )
    fix = ctx.fix(advice, write, "Each example now meets only its own values.", is_safe=False)
    source = line_of(op) or site.where.source
    return LossBroadcast.finding(source, site, message, fix, edited, (graph.key, op.path))


def _operands(ctx: FixContext, op: Tensor, position: int) -> list[tuple[ParsedModule, ast.expr]]:
    """Return the expressions to make columns of, so that this input of an op becomes one."""
    source = line_of(op)
    code, expressions = expressions_at(ctx, source)
    assert source
    kind, calls = op.node.type, [each for each in expressions if isinstance(each, ast.Call)]
    if op.node.training_role == "loss" and op.node.library_source:
        found = [e for e in calls if ctx.called(code, e).startswith(("keras.", "tf_keras."))]
        found = [each for each in found if "losses." in ctx.called(code, each)]
        if len(found) == 1 and len(found[0].args) == 2:
            return [(code, each) for each in found[0].args]
    name = _FUNCTIONS.get(kind, "squared_difference" if kind == "SquaredDifference" else "")
    sides: list[list[ast.expr]] = [
        each.args for each in calls if name and ctx.called(code, each).endswith(f".{name}")
    ]
    sides += (
        [each.left, each.right]
        for each in expressions
        if isinstance(each, ast.BinOp) and type(each.op) is _OPERATORS.get(kind)
    )
    # Python makes the ops of a statement in the order in which their last operands end.
    sides = [each for each in sides if len(each) == 2]
    sides.sort(key=lambda each: (code.span(each[1])[1], -code.span(each[0])[0]))
    made = [
        index
        for index, node in enumerate(op.call.function.nodes)
        if node.type == kind and not (node.is_gradient or node.library_source)
        if (line := node.user_source) and line.file == source.file
        if syntax.spans(code.statement(expressions[0]), line.line)
    ]
    if not sides or len(made) % len(sides) or op.ref.node not in made:
        raise NoPatch("graphlens cannot tell which part of the line makes this op.")
    return [(code, sides[made.index(op.ref.node) % len(sides)][position])]
