"""Finds BatchNorm and Dropout layers that a step trains without `training=True`."""

from __future__ import annotations

import ast
import collections
import functools
from collections.abc import Callable, Iterator, Sequence

from graphlens.analysis.dataflow import Tensor
from graphlens.analysis.training import Loss, TrainingStep
from graphlens.autofix.context import FixContext
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.notes import LayerCall, ModalCall
from graphlens.location import Source
from graphlens.rules.learning import expressions_at, layer_titles, losses_of
from graphlens.rules.rule import WRONG_RESULT, Findings, Rule
from graphlens.source import syntax
from graphlens.source.patch import NoPatch
from graphlens.traces.records import FindingRecord, SiteRecord, TraceRecord

_Ran = tuple[ModalCall, Tensor]


class InferenceMode(Rule):
    """Reports the call of a trained model that says nothing about `training`."""

    kind = "inference_mode"
    title = "Trained in inference mode"
    severity = WRONG_RESULT + 2
    order = 33

    _EXAMPLE = """
        model = keras.Sequential([keras.Input((3,)), keras.layers.BatchNormalization()])

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                out = model(x{}
                loss = tf.reduce_mean(out**2)
            return tape.gradient(loss, model.trainable_weights)

        step(tf.ones((2, 3)))
        """
    valid = (_EXAMPLE.format(", training=True)"), _EXAMPLE.format(", training=False)"))
    invalid = (_EXAMPLE.format(")  # finding"),)

    def check_graph(self, site: SiteRecord, trace: TraceRecord, graph: StoredGraph) -> Findings:
        """Report each line of the user's from which such layers were called."""
        ctx = FixContext([trace], {graph.key: graph})
        passes_on = functools.cache(functools.partial(_passes_its_own_flag, ctx))
        by_line: dict[Source, list[_Ran]] = collections.defaultdict(list)
        notes = None
        for step, loss in losses_of(graph):
            notes = _by_output(step) if notes is None else notes
            for note, output in _in_inference_mode(loss, notes):
                if _is_left_out(note.calls, passes_on):
                    lines = (call.line for call in note.calls if call.line)
                    by_line[next(lines, site.where.source)].append((note, output))
        for line, ran in by_line.items():
            yield _finding(site, ctx.another(), graph, line, ran)


def _by_output(step: TrainingStep) -> dict[Tensor, list[ModalCall]]:
    found = collections.defaultdict(list)
    for call, note in step.notes(ModalCall):
        for output in step.flow.named(call, note.outputs):
            found[output].append(note)
    return found


def _in_inference_mode(loss: Loss, notes: dict[Tensor, list[ModalCall]]) -> Iterator[_Ran]:
    """Yield the layers of the trained models that ran in no other mode for this loss.

    Where a layer ran in both modes, the second call gives a target, as in Q-learning.
    """
    ran = [(note, e) for e in reversed(loss.readers) for note in notes.get(e, ())]
    trained = {note.layer for note, _ in ran if not note.calls}
    is_trained = functools.cache(lambda variables: bool(variables & loss.asked.variables))
    for note, output in ran:
        if note.layer not in trained and output in loss.differentiated:
            # A Dropout between two layers that the step calls itself is in no model.
            is_own = is_trained(note.variables) if note.variables else output in loss.learned
            yield from [(note, output)] * is_own


def _is_left_out(calls: Sequence[LayerCall], passes_on: Callable[[Source], bool]) -> bool:
    """True if no call chose a mode. Passing on the default of `training=False` is no choice."""
    has_default = False
    for call in calls:
        is_passed_on = call.given is False and has_default
        if call.given is not None and not (
            is_passed_on and (not call.line or passes_on(call.line))
        ):
            return False
        has_default |= call.default is False
    return True


def _passes_its_own_flag(ctx: FixContext, line: Source) -> bool:
    """True if a line gives layers only the `training` that its own function was given."""
    try:
        code, expressions = expressions_at(ctx, line)
    except NoPatch:
        return False
    flags = [each for each in expressions if getattr(code.parent(each), "arg", "") == "training"]
    # tf_keras also takes it by position.
    flags = flags or [each for each in expressions if getattr(each, "id", "") == "training"]
    return bool(flags) and all(
        isinstance(each, ast.Name) and all(isinstance(e, ast.arg) for e in code.reaching(each))
        for each in flags
    )


def _finding(
    site: SiteRecord, ctx: FixContext, graph: StoredGraph, line: Source, ran: list[_Ran]
) -> FindingRecord:
    notes = [note for note, _ in ran]
    effects = [
        f"{effect} ({layer_titles(graph, (e.name for e in notes if e.normalizes == kind))})"
        for kind, effect in (
            (True, "batch normalization never updates its mean and variance"),
            (False, "dropout is off"),
        )
        if any(each.normalizes == kind for each in notes)
    ]
    models = list(dict.fromkeys(note.calls[0] for note in notes))
    related = [] if models[0].line else [site.where.source]
    if models[0].line:
        cause = "This step trains the model that this line calls without `training=True`"
        advice = "Pass `training=True`. If you want inference mode, pass `training=False`."
        write = functools.partial(_pass_the_flag, ctx, models, related)
    else:
        cause = "`fit` passes no `training=True` to a model whose `call` has no such parameter"
        advice = "Give the model's `call` the parameter `training=None`."
        write = functools.partial(_take_the_flag, ctx, line, models)
    fix = ctx.fix(advice, write, "These layers now run in training mode.", is_safe=False)
    message = f"{cause}. So {', and '.join(effects)}."
    # A Dropout that is off has no op of its own.
    output = next((each for note, each in ran if note.normalizes), ran[0][1])
    return InferenceMode.finding(line, site, message, fix, related, (graph.key, output.path))


def _pass_the_flag(ctx: FixContext, models: Sequence[LayerCall], edited: list[Source]) -> None:
    """Edit the calls, and list their lines. AutoGraph knows only where their statement starts."""
    code, expressions = expressions_at(ctx, models[0].line)
    calls = [each for each in expressions if isinstance(each, ast.Call)]
    calls = [each for each in calls if not (ctx.called(code, each) or ctx.callee(code, each))]
    called = {each: seen.identity for each in calls for seen in ctx.types(code, each.func)}
    # A loop's variable is known only by its last value, so a single call needs no proof.
    if len(calls) > 1 or not all(isinstance(e.func, ast.Name | ast.Subscript) for e in calls):
        wanted = {model.layer for model in models}
        calls = [e for e in called if called[e] in wanted] if wanted <= {*called.values()} else []
    calls = [each for each in calls if not {k.arg for k in each.keywords} & {"training", None}]
    if not calls:
        raise NoPatch("graphlens cannot tell which call on this line is the model's.")
    for call in calls:
        ctx.draft.add_argument(code, call, "training=True")
        edited.append(code.place(call))


def _take_the_flag(ctx: FixContext, line: Source, models: Sequence[LayerCall]) -> None:
    """Add the parameter. Keras then hands the mode to the layers inside by itself."""
    code, expressions = expressions_at(ctx, line)
    method = code.function(expressions[0])
    own = [seen.identity for e in expressions if code.is_self(e) for seen in ctx.types(code, e)]
    if not isinstance(method, ast.FunctionDef) or method.name != "call":
        raise NoPatch("This line is not in the model's `call`.")
    given = method.args
    if models[0].layer not in own or "training" in syntax.parameters_of(method) or given.vararg:
        raise NoPatch("graphlens cannot add the parameter to this `call`.")
    last = max([*given.args, *given.defaults], key=syntax.position)
    ctx.draft.insert(code, code.span(last)[1], ", training=None")
