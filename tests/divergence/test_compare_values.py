"""`compare_values` between graphs, eager code and XLA."""

import inspect
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from graphlens.divergence.judging import Judge
from graphlens.divergence.side import Reference
from graphlens.divergence.sides import GraphSide
from graphlens.errors import InputError
from graphlens.ir.graph import resolved_graph_of
from tests.divergence import cases
from tests.divergence.cases import around, normal
from tests.programs import random_nest

QUICK = (cases.frozen_direction, cases.overflow, cases.other_ops_for_the_same_loss)


def listed(functions):
    slow = [pytest.mark.slow]
    return [pytest.param(e, id=e.__name__, marks=[] if e in QUICK else slow) for e in functions]


def compared(case):
    keras.utils.set_random_seed(0)
    with graphlens.watch():
        arguments = case()
    return graphlens.compare_values(*arguments)


@pytest.mark.parametrize("case", listed(cases.DIFFERENT))
def test_a_difference_is_placed_on_its_line_and_step_with_its_reason(case):
    lines, first = inspect.getsourcelines(case)
    (line,) = [number for number, text in enumerate(lines, first) if "# at fault" in text]
    words, *steps = case.__doc__.split(" | ")

    result = compared(case)

    finding = result.finding
    assert result
    assert (finding.kind, finding.file, finding.line) == ("diverges", cases.__file__, line)
    assert words in finding.message
    assert result.steps == tuple(map(int, steps))
    assert finding.fix
    assert "raised" in words or result.by_op[result.op.path].error > 0


@pytest.mark.parametrize("case", listed(cases.ALIKE))
def test_sound_models_agree_and_say_how_many_ops_were_compared(case):
    result = compared(case)
    assert not result
    assert (result.finding, result.op, result.steps) == (None, None, ())
    assert "agree" in result.summary
    assert "could be compared" in result.summary
    assert result.by_op


@pytest.mark.slow
def test_a_mean_that_is_zero_but_for_rounding_has_no_large_error():
    models = cases.with_half(lambda: around(keras.layers.LayerNormalization()))
    result = graphlens.compare_values(*models, normal(4, 6))
    assert 0 < max(each.error for each in result.by_op.values()) < 0.01


@pytest.mark.slow
def test_each_error_is_what_a_tap_of_both_sides_gives():
    keras.utils.set_random_seed(0)
    a, b, x = cases.rounded_gate()
    result = graphlens.compare_values(a, b, x)
    pairs = result.by_op[result.op.path].pairs
    assert (pairs.runs, pairs.mark) == ([0, 1, 2, 3, 4], 1)
    ops = a.find(type="Tanh", in_loop=True)
    ours = graphlens.tap(a, ops, x)
    edited = graphlens.trace(b, x)
    theirs = graphlens.tap(edited, edited.find(type="Tanh", in_loop=True), x)
    for op, other in zip(ops, theirs.values(), strict=True):
        steps = zip(ours[op.path], other, strict=True)
        worst = max(np.linalg.norm(two - one) / np.linalg.norm(one) for one, two in steps)
        assert result.by_op[op.path].error == pytest.approx(worst, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_nest_of_control_flow_runs_op_by_op_as_it_does_whole(seed):
    nest = random_nest(seed)
    result = graphlens.compare_values(nest, nest, normal(2, 3))
    assert not result
    assert all(each.error == 0 for each in result.by_op.values())

    reference = Reference(resolved_graph_of(graphlens.trace(nest)), [normal(2, 3)], {})
    stepped = Judge(reference, GraphSide(reference), None).run()
    for value, wanted in zip(stepped, nest(normal(2, 3)), strict=True):
        np.testing.assert_allclose(value.plain, wanted, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("other", ["eager", "xla", "itself"])
def test_variables_and_random_sequences_stay_as_they_were(other):
    def draws_after(compares):
        keras.utils.set_random_seed(1)
        total, generator = tf.Variable(0.0), tf.random.Generator.from_seed(2)

        def step(x):
            total.assign_add(tf.reduce_sum(x))
            draws = tf.random.normal([2]) + tf.random.uniform([2], seed=3) + generator.normal([2])
            return x * total + draws + np.random.rand() + random.random()

        if compares:
            graphlens.compare_values(step, step if other == "itself" else other, normal(2))
        return step(tf.ones(2)).numpy().tolist(), float(total)

    assert draws_after(True) == draws_after(False)
    assert not tf.config.functions_run_eagerly()


@pytest.mark.slow
def test_a_wrong_update_counts_though_the_outputs_agree():
    total = tf.Variable(0.0)

    def with_rate(rate):
        def step(x):
            total.assign_add(rate * tf.reduce_sum(x))
            return tf.tanh(x)

        return step

    result = graphlens.compare_values(with_rate(0.1), with_rate(0.2), normal(3))
    assert result.op.type == "Mul"
    assert "a variable is given other values" in result.summary
    assert total == 0


def test_a_difference_that_goes_away_when_watched_is_not_called_agreement():
    calls = []

    def first_call_differs(x):
        calls.append(None)
        return x + np.float32(len(calls) == 1)

    def flaky(x):
        return tf.ensure_shape(tf.numpy_function(first_call_differs, [x], tf.float32), x.shape)

    result = graphlens.compare_values(flaky, "eager", normal(3))
    assert result
    assert result.op is None
    assert "goes away when the ops are watched" in result.summary


def test_an_eager_run_that_raises_is_reported():
    def only_in_a_graph(x):
        if tf.executing_eagerly():
            raise KeyError("scale")
        return 2 * x

    result = graphlens.compare_values(only_in_a_graph, "eager", normal(3))
    assert "The eager run raised an error" in result.summary
    assert "KeyError('scale')" in result.finding.message


@pytest.mark.slow
def test_bad_input_gets_the_cause_and_the_next_step():
    model, x = around(), normal(4, 6)
    graph = graphlens.trace(model, x)
    unrelated = keras.Sequential([keras.Input((6,)), keras.layers.Dense(5)])
    for arguments, words in [
        ((model, "xla", normal(4, 7)), "`a` cannot be traced on these inputs"),
        ((graph, "xla", normal(4, 7)), "do not fit the graph"),
        ((graph, "xla", np.array([["a"] * 6] * 4)), "do not fit the graph"),
        ((graph, "xla", x, x), "do not fit the graph"),
        ((graph, "xla"), "no value is given"),
        ((graph, "jit", x), "neither a file nor a way to run"),
        (("eager", model, x), "The reference comes first"),
        ((graph, unrelated, x), "nothing in common"),
        ((graph, lambda x: (x, x), x), "`a` gives 1 output and `b` gives 2"),
        ((tf.function(tf.tanh).get_concrete_function(x), "eager", x), "no Python code"),
        ((lambda x: None, "eager", x), "returns no tensor"),
        ((lambda i: tf.gather(x, i), "eager", np.array([9])), "Neither side can run"),
    ]:
        with pytest.raises(InputError, match=words):
            graphlens.compare_values(*arguments)


@pytest.mark.subprocess
def test_the_explorer_opens_on_the_blamed_op_and_its_picture_is_coloured_by_error(tmp_path):
    result = compared(cases.frozen_direction)
    assert graphlens.show(result).selected == result.op
    svg = result.save(tmp_path / "difference.svg").read_text()
    assert "Roll" in svg
    assert ">Error<" in svg


@pytest.mark.parametrize(
    ("factors", "note"),
    [
        ((1, 1.5, 1), "1 of the 3 outputs differs."),
        ((1.1, 1.5, 1), "2 of the 3 outputs differ, and the error is the largest."),
    ],
)
def test_with_several_outputs_the_error_is_that_of_the_worst(factors, note):
    def scaled(by):
        return tf.function(lambda x: [tf.exp(x + n) * float(each) for n, each in enumerate(by)])

    x = tf.linspace(0.1, 1.0, 20)
    result = graphlens.compare_values(scaled([2, 2, 2]), scaled([2 * e for e in factors]), x)
    alone = graphlens.compare_values(scaled([2]), scaled([3]), x)

    assert note in repr(result) and "of the 1 output" not in repr(alone)
    assert result.summary.partition("differ by")[2] == alone.summary.partition("differ by")[2] != ""
