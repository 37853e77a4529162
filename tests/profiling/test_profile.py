import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from tests import programs, stories
from tests.forked_python import run_forked


def planted(x, n):
    for i in tf.range(n):
        x = tf.linalg.svd(x)[1] if i % 3 == 0 else tf.cos(x)
    return x


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_slow_op_in_a_branch_in_a_loop_comes_first(jit_compile):
    function, inputs = tf.function(planted, jit_compile=jit_compile), (tf.eye(60), tf.constant(7))
    graph = graphlens.trace(function, *inputs)
    (slow,), (cosine,) = graph.find("Svd"), graph.find("Cos")

    profile = graphlens.profile(function, *inputs)

    assert next(iter(profile.by_op)) == slow.path
    assert profile.by_op.keys() == {op.path for op in graph.find()}
    assert profile.by_op[slow.path].runs == 3
    assert profile.by_op[cosine.path][1:4] == (4, 4 * 3600, 4 * 3600)
    assert ("uncompiled run" in repr(profile)) == jit_compile


@pytest.mark.slow
def test_an_lstms_runs_are_counted_and_a_fused_op_keeps_its_flops():
    model, tokens = stories.text_lstm(), np.ones((4, 20), "int32")
    graph = graphlens.trace(model)

    # The graph's own batch size and length are open.
    profile = graphlens.profile(graph, tokens)

    products = [profile.by_op[op.path] for op in graph.find("MatMul")]
    assert [(each.runs, each.flops) for each in products] == [
        (20, 20 * 2 * 4 * 64 * 512),
        (20, 20 * 2 * 4 * 128 * 512),
        (1, 2 * 4 * 128 * 10),
    ]
    assert (products[2].fate, products[2].fused_into) == ("fused", graph.find("BiasAdd")[-1].path)
    assert profile.seconds > 0
    assert "text/html" in profile._repr_mimebundle_()[0]


def check_unplaced_share():
    graph, tokens = graphlens.trace(stories.text_lstm()), np.ones((4, 20), "int32")
    # A busy machine can pause any op for longer than the whole call takes.
    assert min(graphlens.profile(graph, tokens).unplaced for _ in range(3)) < 0.05


@pytest.mark.subprocess
def test_nearly_all_of_an_lstms_time_is_placed(tmp_path):
    # The profiler also sees the ops of other tests' background threads.
    done = run_forked(check_unplaced_share, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_ops_are_placed_under_a_branch_that_inlining_has_renamed():
    graph = graphlens.trace(programs.random_nest(33))

    ops = graphlens.profile(graph, tf.ones((2, 3))).by_op

    products = [ops[op.path] for op in graph.find("MatMul", name="cond*/matmul")]
    assert {each.fate for each in products if each.runs} == {"ran"}


@pytest.mark.slow
def test_a_cheap_op_is_still_timed_once_tensorflow_knows_that_it_is_cheap():
    def cheap(x):
        for _ in tf.range(500):
            x = tf.cos(x)
        return x

    (op,) = graphlens.trace(cheap, tf.ones(1)).find("Cos")
    cosine = graphlens.profile(cheap, tf.ones(1)).by_op[op.path]

    assert cosine.fate == "ran" and cosine.seconds > 0


@pytest.mark.slow
def test_a_training_step_trains_nothing():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile("adam", "mse")
    batch = tf.ones((2, 3)), tf.ones((2, 2))
    model.train_on_batch(*batch)
    state = [*model.variables, *model.optimizer.variables]
    before = [each.numpy() for each in state]

    graphlens.profile(model.train_step, batch)

    assert all(map(np.array_equal, before, state))


def test_a_running_profiler_and_a_missing_input_are_explained(tmp_path):
    running = tf.profiler.experimental.Profile(str(tmp_path))
    with running, pytest.raises(ValueError, match="profiler is already running"):
        graphlens.profile(lambda x: x + 1, tf.ones(2))
    assert list(tmp_path.rglob("*.xplane.pb"))
    with pytest.raises(ValueError, match="no value is given for `inputs`"):
        graphlens.profile(stories.gru())
