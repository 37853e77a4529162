"""Finds probabilities that go into a loss that takes logits."""

from __future__ import annotations

import ast
import collections
import contextlib
import itertools
from collections.abc import Iterator

from graphlens.analysis.dataflow import Tensor
from graphlens.analysis.training import Loss
from graphlens.autofix.context import FixContext
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.order import reachable_from
from graphlens.location import Source
from graphlens.rules.learning import line_of, losses_of, replace_activation
from graphlens.rules.rule import WRONG_RESULT, Findings, Rule
from graphlens.source.parsed_module import every
from graphlens.source.patch import NoPatch
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord

_ACTIVATIONS = OpPattern("Softmax|Sigmoid")
_TAKES_LOGITS = OpPattern("(Sparse)?SoftmaxCrossEntropyWithLogits|LogSoftmax|Log1p")
# The result holds elements or averages of the first input, or the values that are joined.
_MOVES = OpPattern(
    "Reshape|Squeeze|ExpandDims|Transpose|Cast|(Strided)?Slice|SplitV|Unpack|Gather(V2|Nd)?|Tile"
    "|Reverse.*|EnsureShape|CheckNumerics.*|ClipByValue|Resize(Bilinear|NearestNeighbor)"
    "|TensorList(Stack|GetItem|FromTensor|Gather)|Mean|Max|(Avg|Max)Pool(3D)?"
)
_JOINS = OpPattern("Split|Pack|ConcatV2|TensorListSetItem")


class DoubleActivation(Rule):
    """Reports a softmax or sigmoid whose output a cross-entropy takes for logits."""

    kind = "double_activation"
    title = "Activation applied twice"
    severity = WRONG_RESULT + 2
    order = 34

    _EXAMPLE = """
        weight = tf.Variable(tf.ones((3, 4)))

        @tf.function
        def step(x, y):
            with tf.GradientTape() as tape:
                out = {}(x @ weight)
                loss = tf.nn.sparse_softmax_cross_entropy_with_logits(y, out){}
            weight.assign_sub(tape.gradient(loss, weight))

        step(tf.ones((2, 3)), tf.constant([0, 1]))
        """
    valid = (_EXAMPLE.format("tf.identity", ""),)
    invalid = (_EXAMPLE.format("tf.nn.softmax", "  # finding"),)

    def check_graph(self, site: SiteRecord, trace: TraceRecord, graph: StoredGraph) -> Findings:
        """Report each activation whose output is all that some loss gets as logits."""
        found: dict[Source | None, tuple[Tensor, list[Tensor]]] = {}
        for _, loss in losses_of(graph):
            consumers = list(_logits_taken(loss))
            origins = _activations_behind(loss, [logits for _, logits in consumers])
            for consumer, logits in consumers:
                if activation := origins.get(logits):
                    found.setdefault(line_of(activation), (activation, []))[1].append(consumer)
        return [_finding(site, trace, graph, *each) for each in found.values()]

    def identity(self, finding: FindingRecord) -> tuple[Source, ...]:
        """Tell apart the outputs of one model, which may share a loss's line."""
        return finding.related[:1]


def _logits_taken(loss: Loss) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each op of a cross-entropy that applies its own activation, with its logits."""
    for consumer in loss.forward(_TAKES_LOGITS):
        logits: Tensor | None = loss.inputs(consumer)[0]
        if consumer.node.type == "Log1p":
            logits = _logits_of_sigmoid_loss(loss, consumer)
        if logits and logits in loss.learned:
            yield consumer, logits


def _logits_of_sigmoid_loss(loss: Loss, log: Tensor) -> Tensor | None:
    """Return x in `log1p(exp(-abs(x)))`. TensorFlow has no single op for this loss."""
    exponential = loss.inputs(log)[0]
    if exponential.node.type != "Exp":
        return None
    negative = loss.inputs(exponential)[0]
    parts = loss.inputs(negative)
    if negative.node.type == "Neg" and parts[0].node.type == "Abs":
        return loss.inputs(parts[0])[0]
    is_choice = negative.node.type.startswith("Select") and parts[1].node.type == "Neg"
    return parts[2] if is_choice and loss.inputs(parts[1]) == parts[2:] else None


def _moved(loss: Loss, tensor: Tensor) -> list[Tensor]:
    """Return the tensors that, if they hold probabilities, keep this one between 0 and 1."""
    node, inputs = tensor.node, loss.inputs(tensor)
    if parts := _parts_taken(loss, tensor):
        return parts
    if node.type in _MOVES or _only_shrinks(node.type, inputs):
        return inputs[:1]
    if node.type in _JOINS or node.type == "Placeholder" or node.kind in ("loop", "choice"):
        return [each for each in inputs if not each.dtype.startswith("int")]
    return []


def _only_shrinks(op_type: str, inputs: list[Tensor]) -> bool:
    """True for a clip, or a division by a temperature. A factor above 1 can make good logits."""
    constant = inputs[1].node.constant if len(inputs) == 2 else None
    if not (constant and isinstance(constant.value, float)):
        return False
    if op_type == "RealDiv":
        return constant.value >= 1
    return op_type in ("Minimum", "Maximum") and 0 <= constant.value <= 1


def _parts_taken(loss: Loss, piece: Tensor) -> list[Tensor]:
    """Return the joined tensors that a slice or a split of the last axis overlaps, if known."""
    if piece.node.type not in ("Split", "SplitV", "StridedSlice"):
        return []
    joined = loss.inputs(piece)[piece.node.type == "Split"]
    if joined.node.type != "ConcatV2" or not joined.shape or joined.shape[-1] is None:
        return []
    parts = loss.inputs(joined)[:-1]
    widths = [(each.shape or (0,))[-1] or 0 for each in parts]
    taken = _columns(loss, piece, joined.shape) if sum(widths) == joined.shape[-1] else None
    if not taken:
        return []
    places = zip(parts, widths, itertools.accumulate(widths), strict=True)
    return [part for part, width, end in places if end - width <= max(taken) and min(taken) < end]


def _columns(loss: Loss, piece: Tensor, shape: tuple[int | None, ...]) -> range | None:
    """Return the positions along the last axis that a slice or a split takes, if they are known."""
    node, columns = piece.node, range(shape[-1] or 0)
    if node.type != "StridedSlice":
        widths = [(each.shape or (0,))[-1] or 0 for each in node.outputs]
        start = sum(widths[: piece.ref.port])
        return columns[start:][: widths[piece.ref.port]] if sum(widths) == len(columns) else None
    bounds = [each.node.constant and each.node.constant.vector for each in loss.inputs(piece)[1:]]
    begin, end, stride = bounds
    if not (begin and end and stride) or node.attribute("new_axis_mask"):
        return None
    # Bit i of each mask is about the i-th index between the brackets.
    last, ellipsis = 1 << len(begin) - 1, node.attribute("ellipsis_mask")
    if ellipsis & last or not (ellipsis or len(begin) == len(shape)):
        return None
    if node.attribute("shrink_axis_mask") & last:
        return columns[begin[-1] :][:1]
    first = None if node.attribute("begin_mask") & last else begin[-1]
    return columns[first : None if node.attribute("end_mask") & last else end[-1] : stride[-1]]


def _activations_behind(loss: Loss, ends: list[Tensor]) -> dict[Tensor, Tensor]:
    """Map each tensor that holds nothing but probabilities to an activation that made them."""
    moved = reachable_from(ends, lambda each: _moved(loss, each))
    starts = [each for each in loss.readers if each in moved and not _moved(loss, each)]

    holders: dict[Tensor, list[Tensor]] = collections.defaultdict(list)
    for tensor in filter(moved.__contains__, loss.readers):
        for each in _moved(loss, tensor):
            holders[each].append(tensor)

    others = (e for e in starts if e.node.type not in _ACTIVATIONS and e.dtype != "variant")
    mixed = reachable_from(others, holders.__getitem__)
    origins = {each: each for each in starts if each.node.type in _ACTIVATIONS}
    for tensor in (pending := list(origins)):
        new = [each for each in holders[tensor] if each not in origins and each not in mixed]
        origins |= dict.fromkeys(new, origins[tensor])
        pending += new
    return origins


def _finding(
    site: SiteRecord,
    trace: TraceRecord,
    graph: StoredGraph,
    activation: Tensor,
    consumers: list[Tensor],
) -> FindingRecord:
    consumer = min(consumers, key=lambda each: each.ref)
    ctx, name = FixContext([trace], {graph.key: graph}), activation.node.type.lower()
    second = "sigmoid" if consumer.node.type == "Log1p" else "softmax"
    made, line = line_of(activation), line_of(consumer) or site.where.source
    is_keras_own = consumer.node.training_role == "loss" and consumer.node.library_source
    option = _from_logits_line(ctx, line) if is_keras_own else None
    # The line that calls `fit` says nothing about the loss.
    source = option if option and line == site.where.source else line
    message = (
        f"This loss takes logits and applies a {second} itself, but it gets the output of a {name}"
        f"{f' from {made.in_words}' if made and made != source else ''}. Those values lie between "
        "0 and 1, so the loss stays high and its gradients are small."
    )
    fix = ctx.fix(
        f"Pass the loss the values from before the {name}. Apply the {name} only where you need "
        "probabilities.",
        lambda: replace_activation(ctx, activation.node.user_source, name, None),
        "The result of that line is now logits, also for any other code that uses it.",
        is_safe=False,
    )
    related, op = [made, option, line, *map(line_of, consumers)], (graph.key, activation.path)
    return DoubleActivation.finding(source, site, message, fix, related, op)


def _from_logits_line(ctx: FixContext, near: Source) -> Source | None:
    """Return the line with `from_logits=True`, if the program around a line has only one."""
    with contextlib.suppress(NoPatch):
        found = [
            code.place(each)
            for code in ctx.project.module(ctx.project.code(near), "from_logits")
            for each in every(code.tree, ast.keyword)
            if each.arg == "from_logits" and getattr(each.value, "value", True) is not False
        ]
        return found[0] if len(found) == 1 else None
    return None
