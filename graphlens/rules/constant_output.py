"""Finds a softmax or a normalization over one unit, whose result cannot vary."""

from __future__ import annotations

from collections.abc import Iterator

from graphlens.analysis.dataflow import Tensor
from graphlens.analysis.training import Loss, TrainingStep
from graphlens.autofix.context import FixContext
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.model import Ref
from graphlens.ir.op_categories import READS, OpPattern
from graphlens.rules.learning import (
    ELEMENTWISE,
    line_of,
    losses_of,
    reduced_axes,
    replace_activation,
)
from graphlens.rules.rule import WRONG_RESULT, Findings, Rule
from graphlens.source.patch import NoPatch
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord

_CROSS_ENTROPIES = OpPattern("(Sparse)?SoftmaxCrossEntropyWithLogits")
_OVER_LAST_AXIS = OpPattern("(Sparse)?SoftmaxCrossEntropyWithLogits|LogSoftmax|Softmax")
_NORMALIZING = OpPattern("SquaredDifference|Sub|RealDiv")
_WEIGHTED = OpPattern("BiasAdd|Add(V2)?|(Batch)?MatMul(V[23])?|Conv[23]?D?")
_RESHAPING = OpPattern("Reshape|Squeeze|ExpandDims|Transpose")

_ADVICE = (
    "For two classes, use one unit with a sigmoid and binary cross-entropy. Otherwise give the "
    "layer one unit for each class, or apply the softmax along the axis that has the choices."
)
_CAUSE_AND_ADVICE = {
    "Softmax": ("A softmax over one unit is always 1", _ADVICE),
    "LogSoftmax": ("A log-softmax over one unit is always 0", _ADVICE),
    "RealDiv": ("One unit divided by its own sum is always 1", _ADVICE),
    **dict.fromkeys(
        ("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"),
        ("A categorical cross-entropy over one unit is always 0", _ADVICE),
    ),
    **dict.fromkeys(
        ("Sub", "SquaredDifference"),
        (
            "One unit minus its own mean is always 0",
            "Normalize before the layer that has one unit, or along another axis.",
        ),
    ),
}


class ConstantOutput(Rule):
    """Reports an op that gives one value for any output of a layer with one unit."""

    kind = "constant_output"
    title = "Constant output"
    severity = WRONG_RESULT + 2
    order = 35

    _EXAMPLE = """
        weight = tf.Variable(tf.ones((3, {})))

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                out = tf.nn.softmax(x @ weight){}
                loss = tf.reduce_mean(out**2)
            weight.assign_sub(tape.gradient(loss, weight))

        step(tf.ones((2, 3)))
        """
    valid = (_EXAMPLE.format(2, ""),)
    invalid = (_EXAMPLE.format(1, "  # finding"),)

    def check_graph(self, site: SiteRecord, trace: TraceRecord, graph: StoredGraph) -> Findings:
        """Report the first such op behind each layer."""
        softmaxes, reported = None, set()
        for step, loss in losses_of(graph):
            softmaxes = dict(_softmaxes(step)) if softmaxes is None else softmaxes
            # Keras's cross-entropy goes around a softmax, which then leads only to the output.
            found = [(softmaxes[each], each) for each in loss.readers if each in softmaxes]
            found += reversed(list(_constant_ops(loss)))
            units: dict[Tensor, Tensor | None] = {}
            for op, value in found:
                is_learned = value in loss.learned and (value.shape or ())[-1:] == (1,)
                unit = _single_unit(loss, value, units) if is_learned else None
                if unit and line_of(unit) not in reported:
                    reported.add(line_of(unit))
                    yield _finding(site, trace, graph, loss, op, unit)


def _softmaxes(step: TrainingStep) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the input and the output of each softmax."""
    for call in step.calls:
        for index, node in enumerate(call.function.nodes):
            if node.type == "Softmax":
                yield step.flow.at(call, node.inputs[0]), step.flow.at(call, Ref(index, 0))


def _constant_ops(loss: Loss) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each op that is constant if the last axis of a tensor has size 1, with that tensor."""
    yield from ((op, loss.inputs(op)[0]) for op in loss.forward(_OVER_LAST_AXIS))
    for op in loss.forward(_NORMALIZING):
        value, total = loss.inputs(op)
        total = loss.inputs(total)[0] if total.node.type == "StopGradient" else total
        kind = "Sum" if op.node.type == "RealDiv" else "Mean"
        is_own = total.node.type == kind and loss.inputs(total)[0] is value
        if is_own and op.shape == value.shape:
            axes, shape = reduced_axes(loss, total), value.shape or ()
            yield from [(op, value)] * (axes == {len(shape) - 1} and len(shape) > 1)


def _single_unit(loss: Loss, value: Tensor, known: dict[Tensor, Tensor | None]) -> Tensor | None:
    """Return the op whose weight gives this tensor its one unit.

    It is None if the size comes from the data, as in attention to a single token.
    """
    passed = []
    while value not in known:
        known[value] = None
        passed.append(value)
        node, inputs = value.node, loss.inputs(value)
        if node.type in _WEIGHTED and _is_weight_of_one_unit(loss, inputs[1]):
            known[value] = value
        elif node.type in ELEMENTWISE or node.type == "BiasAdd" or _keeps_the_unit(value, inputs):
            same = (e for e in inputs if e in loss.learned and (e.shape or ())[-1:] == (1,))
            value = next(same, value)
    known.update(dict.fromkeys(passed, known[value]))
    return known[value]


def _keeps_the_unit(op: Tensor, inputs: list[Tensor]) -> bool:
    """True for a reshape that cannot have put a batch or a sequence of one in the unit's place."""
    return op.node.type in _RESHAPING and 1 not in (inputs[0].shape or ())[:-1]


def _is_weight_of_one_unit(loss: Loss, tensor: Tensor) -> bool:
    is_one = (tensor.shape or ())[-1:] == (1,)
    while tensor.node.type in ("Cast", "Reshape"):
        tensor = loss.inputs(tensor)[0]
    return is_one and tensor.node.type in READS


def _finding(
    site: SiteRecord, trace: TraceRecord, graph: StoredGraph, loss: Loss, op: Tensor, unit: Tensor
) -> FindingRecord:
    ctx = FixContext([trace], {graph.key: graph})
    is_in_loss = op.node.type in _CROSS_ENTROPIES or op.node.training_role == "loss"
    lines = [line_of(unit), line_of(op)] if is_in_loss else [line_of(op), line_of(unit)]
    cause, advice = _CAUSE_AND_ADVICE[op.node.type]

    # Scores for the steps of a sequence are attention, which needs another axis instead.
    is_attention = op.node.type == "Softmax" and op in loss.readers and len(op.shape or ()) == 3
    if is_attention:
        advice = "To weigh the steps of a sequence, use `axis=1`. For yes or no, use a sigmoid."

    def write() -> None:
        if op.node.type != "Softmax" or is_attention or any(loss.forward(_CROSS_ENTROPIES)):
            raise NoPatch("The fix depends on what the model should predict.")
        replace_activation(ctx, op.node.user_source, "softmax", "sigmoid")

    fix = ctx.fix(advice, write, "The output now depends on the input.", is_safe=False)
    shape = unit.node.output(0).brief
    message = f"{cause}, whatever the input and the weights are. The layer's output is {shape}."
    source = next(filter(None, lines), site.where.source)
    # The picture leaves out a softmax that nothing reads.
    shown = op if op in loss.readers else unit
    return ConstantOutput.finding(source, site, message, fix, lines, (graph.key, shown.path))
