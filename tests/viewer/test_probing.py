"""Tests the answers to the explorer's questions about values, without a browser."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from graphlens.viewer import probe_answers
from tests import stories


def ask(explorer, ask, **details):
    answer = probe_answers.answer(explorer._probe, {"ask": ask, "port": 0, "slice": 0, **details})
    return json.loads(json.dumps(answer, allow_nan=False))


def first(function, *args):
    found = ask(graphlens.show(function, *args), "non-finite")["found"]
    return [(each["title"], each["name"], each["when"]) for each in found]


def chart_of(value, steps=0):
    """The answer for an op that gives `value`, once or in each of so many steps."""

    def give(x):
        if not steps:
            return tf.stop_gradient(x)
        return tf.while_loop(
            lambda _: True, lambda y: [tf.stop_gradient(y)], [x], None, 1, True, False, steps
        )

    (op,) = graphlens.trace(give, value).find("StopGradient")
    answer = ask(graphlens.show(give, value), "values", path=op.path)
    return answer | {each["name"]: each for each in answer.get("figure", {}).get("data", ())}


@pytest.mark.slow
def test_only_real_example_inputs_can_be_run():
    model = stories.gru()
    numbers = iter(tf.data.Dataset.range(3))

    assert graphlens.show(model, np.ones((1, 2), "int32"), training=True)._probe
    assert graphlens.show(model)._probe is None
    assert graphlens.show(model, tf.TensorSpec([1, 2], tf.int32))._probe is None
    assert graphlens.show(lambda source: next(source), numbers)._probe is None


def test_loops_and_branches_are_counted():
    explorer = graphlens.show(stories.nested_control_flow(), tf.constant(5))
    assert ask(explorer, "count")["counts"] == {
        "while": "ran 5 times",
        "while > body > cond": "then 3×, else 2×",
        "while > body > cond > then": "taken 3 times",
        "while > body > cond > else": "taken 2 times",
        "while > body > cond > then > while": "ran 9 times over 3 starts",
    }
    counts = ask(graphlens.show(stories.nested_control_flow(), tf.constant(0)), "count")["counts"]
    assert list(counts.values()) == ["ran 0 times", "never reached", "never reached"]


def test_rows_under_a_branch_are_called_runs_since_they_skip_steps():
    function = stories.nested_control_flow()
    graph, explorer = graphlens.trace(function), graphlens.show(function, tf.constant(4))

    def steps(op_type):
        answer = ask(explorer, "values", path=graph.find(op_type, in_loop=True)[0].path)
        return [(step["label"], step["text"]) for step in answer["steps"]]

    assert steps("FloorMod")[2:] == [("step 2", "0"), ("step 3", "1")]
    assert steps("Sub") == [("run 0", "-1"), ("run 1", "1")]


def test_the_first_nan_is_first_in_time_though_not_in_the_source():
    def nested(x):
        for i in tf.range(4.0):
            late = tf.sqrt(2 - i)
            for j in tf.range(5.0):
                early = tf.function(tf.acos)((i + j) / 5)
                x += early + late
        return x

    assert first(nested, tf.constant(0.0)) == [
        ("First NaN", "Acos", "step 4 of the loop over j, in step 2 of the loop over i")
    ]


@pytest.mark.slow
def test_a_nan_in_the_input_is_followed_to_its_step():
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.LSTM(4, name="b")], name="a")
    x = np.ones((2, 10, 3), "float32")
    assert first(model, x) == []
    x[1, 7, 2] = np.nan

    assert first(model, x) == [
        ("First NaN", "argument inputs", ""),
        ("First NaN in a loop", "TensorListGetItem in a/b", "step 7"),
    ]
    chart = ask(graphlens.show(model, x), "values", path="inputs", slice=-1)
    assert (chart["slice"], chart["start"]) == (1, 7)


def test_a_deliberate_inf_or_a_numerics_check_does_not_stop_the_nan_search():
    def attend(scores):
        masked = tf.where(scores > 0, tf.clip_by_value(scores, 0, np.inf), -np.inf)
        weights = tf.nn.softmax(tf.debugging.check_numerics(masked, "masked"))
        return weights

    scores = tf.constant([[1.0, -1.0], [-1.0, -1.0]], tf.float16)
    assert first(attend, scores) == [
        ("First Inf", "masked = SelectV2", ""),
        ("First NaN", "weights = Softmax", ""),
    ]
    with pytest.raises(ValueError, match="run failed on the example inputs: masked : Tensor had"):
        ask(graphlens.show(attend, scores), "count")


@pytest.mark.slow
def test_values_of_any_rank_and_kind_are_drawn_or_listed():
    cube = np.arange(24, dtype="float32").reshape(2, 3, 4)

    assert chart_of(cube)["values"]["z"] == cube[0].T.tolist()
    assert chart_of(cube[0])["values"]["z"] == cube[0].T.tolist()
    assert chart_of(cube[0, 0] > 1)["mean"]["y"] == [0, 0, 1, 1]
    assert chart_of(cube, steps=2)["values"]["z"] == [[unit, unit] for unit in range(12)]
    assert chart_of(tf.constant(3 + 4j), steps=2)["mean"]["y"] == [5, 5]
    assert chart_of(tf.constant(2.5))["steps"][0]["text"] == "2.5"
    assert chart_of(tf.constant(["<b>", "é"]), steps=2)["steps"][1]["text"] == "'<b>', 'é'"
    assert "no numbers" in chart_of(tf.zeros([0, 3]))["summary"]
    with_nan = chart_of(tf.constant([np.nan, np.inf], tf.bfloat16), steps=3)
    assert with_nan["steps"][0]["text"] == "1 NaN, 1 Inf"
    assert with_nan["non-finite"]["z"] == [[1] * 3] * 2


@pytest.mark.slow
def test_a_long_wide_loop_is_averaged_and_its_range_stays_exact():
    chart = chart_of(tf.range(1024.0), steps=1000)

    assert np.shape(chart["values"]["z"]) == (256, 334)
    assert chart["values"]["z"][1][0] == 5.5
    assert (min(chart["range"]["y"]), max(chart["range"]["y"])) == (0, 1023)
    assert "mean of 3 steps and 4 units" in chart["summary"]
    assert chart["steps"][1]["label"] == "step 3–5"


def test_readings_have_the_digits_that_tell_values_apart():
    close = chart_of(tf.constant([0.996, 0.998]), steps=2)
    assert close["steps"][0]["text"] == "0.996 to 0.998, mean 0.997"
    whole = chart_of(tf.range(123456, 123462), steps=2)
    assert whole["steps"][0]["text"] == "123456 to 123461, mean 123458.5"
    assert [row[0] for row in whole["values"]["z"]] == list(range(123456, 123462))


def test_an_unrolled_loop_is_charted_like_any_other():
    def unrolled(x):
        for _ in range(8):
            x = tf.negative(tf.abs(x) * 2)
        return x

    graph, explorer = (
        each(unrolled, tf.constant(1.0)) for each in (graphlens.trace, graphlens.show)
    )
    op = graph.find("Neg")[3]

    steps = ask(explorer, "values", path=op.path)["steps"]
    assert [(s["label"], s["text"]) for s in steps] == [
        (f"step {n}", str(-(2 ** (n + 1)))) for n in range(8)
    ]
    assert graphlens.tap(graph, op, 1.0).steps[op.path].tolist() == [[3]]


def test_a_carried_value_has_values_and_a_gradient_on_a_log_scale():
    def shrink(x):
        return tf.while_loop(lambda _: True, lambda y: [y / 10], [x], maximum_iterations=4)

    explorer = graphlens.show(shrink, tf.constant(1000.0))

    def drawn(question, end):
        figure = ask(explorer, question, path=f"while > #{end}2")["figure"]
        return figure["data"][-1]["y"], figure["layout"]["yaxis"].get("type")

    assert drawn("values", "in") == ([1000, 100, 10, 1], None)
    assert drawn("values", "out") == ([100, 10, 1, 0.1], None)
    assert drawn("gradient", "in") == ([0.0001, 0.001, 0.01, 0.1], "log")


def test_a_gradient_loop_is_charted_in_forward_time_and_says_so():
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x
            for _ in tf.range(3):
                y = tf.math.divide(y, 2.0)
        return tape.gradient(y, x)

    x = tf.constant(1.0)
    op = [op for op in graphlens.trace(slope, x).find("RealDiv") if "_grad" in op.path][0]
    answer = ask(graphlens.show(slope, x), "values", path=op.path)

    assert [step["text"] for step in answer["steps"]] == ["0.125", "0.25", "0.5"]
    assert "ran from the last step" in answer["notes"][0]


def test_a_change_of_the_weights_is_noticed():
    weight = tf.Variable(1.0)
    explorer = graphlens.show(lambda x: x * weight, tf.constant(1.0))
    earlier = ask(explorer, "non-finite")["state"]

    assert ask(explorer, "changed", state=earlier) == {"isStale": False}
    weight.assign(2.0)
    later = ask(explorer, "values", path="mul")["state"]
    assert ask(explorer, "changed", state=later) == {"isStale": False}
    assert ask(explorer, "changed", state=earlier) == {"isStale": True}


def test_one_run_gives_the_size_of_the_gradient_at_every_op():
    def halve(x):
        for _ in tf.range(2):
            x = tf.negative(x) / 2
        return x

    probe = graphlens.show(halve, tf.ones(3))._probe
    _, sizes = probe.gradient_sizes()

    assert (sizes["x"], sizes["while > body > Neg"]) == (0.25, (0.5 + 0.25) / 2)
    assert probe.timing().by_op["while > body > Neg"].runs == 2
