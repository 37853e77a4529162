"""Finds regularizers and `add_loss` terms of trained layers that never reach the loss."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlens.analysis.dataflow import Tensor
from graphlens.analysis.training import Loss, TrainingStep, recorded_step
from graphlens.autofix.context import FixContext
from graphlens.autofix.edits import operand
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.layer_scopes import LayerScopes
from graphlens.ir.model import Layer
from graphlens.ir.notes import AddedLoss
from graphlens.location import Source
from graphlens.rules import ops
from graphlens.rules.learning import expressions_at, layer_titles
from graphlens.rules.rule import WRONG_RESULT, Findings, Rule
from graphlens.source.parsed_module import ParsedModule, argument, every
from graphlens.source.patch import NoPatch
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord


class _Term(NamedTuple):
    """Describes a term that a layer wants added to a loss."""

    loss: Loss
    is_used: bool
    is_regularizer: bool
    layer: str
    line: Source | None
    op: Tensor


class UnusedLoss(Rule):
    """Reports the terms in `model.losses` that a step leaves out."""

    kind = "unused_loss"
    title = "Unused loss"
    severity = WRONG_RESULT + 2
    order = 36

    _EXAMPLE = """
        layer = keras.layers.Dense(1, kernel_regularizer="l2"){}
        layer.build((None, 3))

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(layer(x) ** 2){}
            return tape.gradient(loss, layer.trainable_weights)

        step(tf.ones((2, 3)))
        """
    valid = (_EXAMPLE.format("", " + sum(layer.losses)"),)
    invalid = (_EXAMPLE.format("  # finding", ""),)

    def check_graph(self, site: SiteRecord, trace: TraceRecord, graph: StoredGraph) -> Findings:
        """Report each loss that lacks such terms. A term counts as used if any loss has it."""
        # The function around a nested one is checked too, and may add the terms with another tape.
        is_part = trace.is_nested and trace.origin in ("function", "method")
        if is_part or not (step := graph.derived(recorded_step)):
            return
        by_loss: dict[Loss, list[_Term]] = {}
        for term in (*_regularizers(step, graph), *_added_losses(step)):
            by_loss.setdefault(term.loss, []).append(term)
        for terms in by_loss.values():
            if not all(each.is_used for each in terms):
                yield _finding(site, trace, graph, terms)


def _regularizers(step: TrainingStep, graph: StoredGraph) -> Iterator[_Term]:
    """Yield a term for each trained weight with a regularizer.

    It counts as used if anything but its own layer reads the weight on the way to a loss.
    """
    layers = (each for root in step.program.main.layers for each in root.flattened())
    owners = {path: layer for layer in layers for path in layer.regularized}
    reads: dict[Tensor, list[Tensor]] = {}
    trained_by: dict[Tensor, Loss] = {}
    for loss in step.losses if owners else ():
        for weight in loss.readers:
            if weight.node.variable and weight.node.variable.path in owners:
                reads.setdefault(weight, []).extend(loss.readers[weight])
                if weight in loss.weights:
                    trained_by.setdefault(weight, loss)
    for weight, loss in reversed(trained_by.items()):
        assert weight.node.variable
        scopes, owner = graph.derived(ops.layer_scopes), owners[weight.node.variable.path]
        is_used = not all(_is_in_layer(scopes, each, owner) for each in reads[weight])
        read = reads[weight][0]
        op = next(iter(loss.readers.get(read, ())), read)
        yield _Term(loss, is_used, True, owner.name, owner.source or op.node.user_source, op)


def _is_in_layer(scopes: LayerScopes, read: Tensor, owner: Layer) -> bool:
    """True if the op is part of the layer's call, or of the built-in layer that it belongs to."""
    # tf_keras computes a penalty under the name of the weight's layer.
    if "/Regularizer" in read.node.name:
        return False
    chain = scopes.chain(read.call.number, read.node.name)
    layer = chain[-1] if chain else None
    if layer is None or layer is owner:
        return layer is owner
    return not (layer.has_user_call or layer.is_container) and owner in layer.flattened()


def _added_losses(step: TrainingStep) -> Iterator[_Term]:
    """Yield a term for each line at which a trained layer called `add_loss`.

    Keras keeps only the terms of a model's latest call, so one call of several is enough.
    """
    made: dict[tuple[object, Source | None], tuple[AddedLoss, list[Tensor]]] = {}
    for call, note in step.notes(AddedLoss):
        outputs = made.setdefault((note.layer, note.line), (note, []))[1]
        outputs += step.flow.named(call, note.outputs)
    if not made:
        return
    used = {each for loss in step.losses for each in loss.readers}
    trainers = {each: loss for loss in reversed(step.losses) for each in loss.asked.variables}
    for note, outputs in made.values():
        loss = next((trainers[each] for each in note.variables if each in trainers), None)
        if loss and outputs and outputs[0].node.type != "Const":
            is_used = not used.isdisjoint(outputs)
            line = note.line or outputs[0].node.user_source
            yield _Term(loss, is_used, note.is_regularizer, note.name, line, outputs[0])


def _finding(
    site: SiteRecord, trace: TraceRecord, graph: StoredGraph, terms: Sequence[_Term]
) -> FindingRecord:
    ctx, loss = FixContext([trace], {graph.key: graph}), terms[0].loss
    unused = [each for each in terms if not each.is_used]
    parts = [
        f"{what} of {layer_titles(graph, (e.layer for e in unused if e.is_regularizer == kind))}"
        for kind, what in ((True, "the regularizer"), (False, "the `add_loss` term"))
        if any(each.is_regularizer == kind for each in unused)
    ]
    message = (
        f"The loss that this step trains on lacks {' and '.join(parts)}. Keras only collects such "
        "terms in `model.losses`, and they have no effect until they are added to the loss."
    )

    def write() -> None:
        if len(unused) < len(terms):
            raise NoPatch("The loss already has some of these terms, which would then count twice.")
        if [(each.shape, each.dtype) for each in loss.values] != [((), "float32")]:
            raise NoPatch("The loss is not one float32 number, as each of the terms is.")
        (_add_losses if loss.asked.tape_line else _return_losses)(ctx, loss)

    advice = (
        "Add `sum(model.losses)` to the loss, inside the tape's block and after the model's call."
        if loss.asked.tape_line
        else "Add `sum(self.losses)` to what the model's `compute_loss` returns."
    )
    fix = ctx.fix(advice, write, "The loss now includes these terms.", is_safe=False)
    lines = [each.line for each in unused if each.line]
    source = next(iter(lines), loss.asked.tape_line or site.where.source)
    op = graph.key, unused[0].op.path
    return UnusedLoss.finding(source, site, message, fix, [loss.asked.tape_line, *lines], op)


def _return_losses(ctx: FixContext, loss: Loss) -> None:
    """Add the model's losses to the result of its own `compute_loss`."""
    code, expressions = expressions_at(ctx, loss.values[0].node.call_source)
    method = code.function(expressions[0])
    if not isinstance(method, ast.FunctionDef) or method.name != "compute_loss":
        raise NoPatch("The loss is not computed in a `compute_loss` of yours.")
    results = [each.value for each in every(method, ast.Return) if code.function(each) is method]
    for each in filter(None, results):
        added = f"{operand(code, each)} + sum({method.args.args[0].arg}.losses)"
        ctx.draft.replace(code, each, added)


def _add_losses(ctx: FixContext, loss: Loss) -> None:
    """Add the models' losses to the tape's target, at the end of the tape's block."""
    code, expressions = expressions_at(ctx, loss.asked.line)
    calls = [each for each in expressions if isinstance(each, ast.Call)]
    calls = [each for each in calls if getattr(each.func, "attr", "") in ("gradient", "minimize")]
    if len(calls) != 1 or not loss.asked.tape_line:
        raise NoPatch("graphlens cannot tell which call asks the tape for the gradient.")
    target, sources = argument(calls[0], 0, "target"), argument(calls[0], 1, "sources")
    if not isinstance(target, ast.Name):
        raise NoPatch("The loss is not in a variable.")
    stores = code.reaching(target)
    block = code.statement_at(loss.asked.tape_line.line)
    store = code.statement(stores[0]) if len(stores) == 1 and stores[0] else None
    if ctx.project.code(loss.asked.tape_line) is not code or not (
        store and isinstance(block, ast.With) and store in block.body
    ):
        raise NoPatch("The loss is not assigned once, directly in the tape's block.")
    added = " + ".join(f"sum({each}.losses)" for each in _models(code, sources))
    ctx.draft.after(code, store, [f"{target.id} += {added}"])


def _models(code: ParsedModule, weights: ast.expr | None) -> list[str]:
    """Return the code for each model in an expression such as `model.trainable_weights`."""
    if isinstance(weights, ast.Name) and len(stores := code.reaching(weights)) == 1:
        value = code.value_of(stores[0])
        scopes = None, code.function(weights)
        if value and not isinstance(value, ast.Name) and code.function(value) in scopes:
            return _models(code, value)
    if isinstance(weights, ast.BinOp) and isinstance(weights.op, ast.Add):
        return _models(code, weights.left) + _models(code, weights.right)
    if isinstance(weights, ast.Attribute) and weights.attr.startswith("trainable_"):
        return [operand(code, weights.value)]
    raise NoPatch("The code does not show which model the weights belong to.")
