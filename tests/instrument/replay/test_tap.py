import _thread
import signal
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from graphlens.instrument.replay import tapping
from graphlens.ir.graph import resolved_graph_of
from tests import programs, stories


def tap_one(graph, op, *args, **kwargs):
    return graphlens.tap(graph, [op], *args, **kwargs)[op.path]


def numpy_gates(inputs, kernel, recurrent_kernel, bias):
    """An LSTM's input, forget and output gates at each step, from its equations."""

    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    h = c = np.zeros((len(inputs), len(recurrent_kernel)))
    gates = []
    for x in inputs.swapaxes(0, 1):
        zi, zf, zc, zo = np.split(x @ kernel + h @ recurrent_kernel + bias, 4, axis=1)
        i, f, o = sigmoid(zi), sigmoid(zf), sigmoid(zo)
        c = f * c + i * np.tanh(zc)
        h = o * np.tanh(c)
        gates.append((i, f, o))
    return np.array(gates).swapaxes(0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("build", [stories.text_lstm, stories.tf_keras_lstm])
def test_tapped_gates_equal_a_numpy_lstm_at_every_step(build):
    model = build()
    graph = graphlens.trace(model)
    numbers = np.random.default_rng(0)
    # Set after the trace: a tap reads the weights as they are now.
    model.set_weights([numbers.normal(0, 0.15, each.shape) for each in model.get_weights()])
    tokens = numbers.integers(0, 100, (3, 25))
    gates = graph.find(type="Sigmoid", in_loop=True)

    values = graphlens.tap(graph, gates, tokens)

    embeddings, *weights = model.get_weights()[:4]
    assert list(values) == [gate.path for gate in gates]
    expected = numpy_gates(embeddings[tokens], *weights)
    np.testing.assert_allclose(np.array(list(values.values())), expected, atol=1e-5)


def test_nested_loops_give_one_axis_in_order_and_a_branch_not_taken_gives_no_rows():
    graph = graphlens.trace(stories.nested_control_flow())
    (inner,) = [op for op in graph.find(type="AddV2") if op.source.text == "total += j"]
    (odd,) = [op for op in graph.find(type="Sub") if op.source.text == "total -= 1"]
    total, sums = 0, []
    for i in range(7):
        total -= i % 2
        for j in range(0 if i % 2 else i + 1):
            total += j
            sums.append(total)

    assert tap_one(graph, inner, 7).tolist() == sums
    never = tap_one(graph, odd, 1)
    assert (never.shape, never.dtype) == ((0,), np.int32)


def test_each_call_of_a_function_has_its_own_rows():
    double = tf.function(lambda x: 2 * x)
    graph = graphlens.trace(lambda x: double(double(x)), tf.TensorSpec([]))

    values = graphlens.tap(graph, graph.find(type="Mul"), 3.0)

    assert [rows.tolist() for rows in values.values()] == [[6], [12]]


def test_a_tap_does_not_clash_with_the_function_of_an_earlier_one():
    graph = graphlens.trace(lambda x: tf.debugging.check_numerics(x, ""), tf.TensorSpec([]))
    # The error's traceback keeps the first tap's function alive.
    with pytest.raises(tf.errors.InvalidArgumentError) as kept:
        graphlens.tap(graph, graph.find(), np.nan)

    assert tap_one(graph, graph.find()[0], 1.0).tolist() == [1] and kept


@pytest.mark.slow
def test_rows_of_differing_shapes_come_as_a_list_and_several_outputs_as_a_tuple():
    def prefixes(x):
        total = 0.0
        for i in tf.range(1, 4):
            low, high = tf.split(tf.exp(x[:i]), 2, axis=1)
            total += tf.reduce_sum(low * high)
        return total

    x = np.arange(6, dtype="float32").reshape(3, 2)
    graph = graphlens.trace(prefixes, x)

    low, high = tap_one(graph, *graph.find(type="Split"), x)

    assert [row.shape for row in low] == [(1, 1), (2, 1), (3, 1)]
    np.testing.assert_allclose(high[2], np.exp(x[:, 1:]), rtol=1e-6)


@pytest.mark.slow
def test_every_op_can_be_tapped_at_once_and_those_without_arrays_say_so():
    graph = graphlens.trace(stories.gru())
    ops = graph.find(dead=True)

    with pytest.warns(RuntimeWarning, match="gives no array"):
        values = graphlens.tap(graph, ops, np.ones((2, 4), "int32"))

    for op in ops:
        rows = values[op.path][0] if isinstance(values[op.path], tuple) else values[op.path]
        assert len(rows) == (4 if "> body >" in op.path else 5 if "> cond >" in op.path else 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_no_row_is_missing_or_out_of_order_in_random_nests(seed):
    graph = graphlens.trace(programs.random_nest(seed))
    x = tf.random.stateless_normal([2, 3], [seed, 0])
    with pytest.warns(RuntimeWarning, match="gives no array"):
        values = graphlens.tap(graph, graph.find(dead=True), x)

    def runs(path):
        rows = values[path]
        return len(next(r for r in rows if r is not None) if isinstance(rows, tuple) else rows)

    bodies = {}
    for path in values:
        *caller, role = path.rpartition(" > ")[0].rsplit(" > ", 1)
        if caller:
            assert bodies.setdefault(caller[0], {}).setdefault(role, runs(path)) == runs(path)
        else:
            assert runs(path) == 1
    for caller, counts in bodies.items():
        if "cond" in counts:
            # A While's first output is its number of rounds.
            rounds = values[caller][0].tolist()
            answers = [each for n in rounds for each in [True] * n + [False]]
            last = [path for path in values if path.startswith(f"{caller} > cond > ")][-1]
            assert values[last].tolist() == answers
            assert counts["body"] == sum(rounds)
        else:
            assert sum(counts.values()) == runs(caller)


@pytest.mark.slow
def test_variables_keep_their_values_though_the_run_sees_its_own_assignments():
    count, unread = tf.Variable(10), tf.Variable(0)

    def advance(passed, n):
        for _ in tf.range(n):
            count.assign_add(1)
            unread.assign_add(1, read_value=False)
            passed.assign(-count)
        tf.debugging.assert_less(n, 5)

    passed = tf.Variable(0)
    graph = graphlens.trace(advance, passed, tf.TensorSpec([], tf.int32))
    (negated,) = graph.find(type="Neg")

    assert tap_one(graph, negated, passed, 3).tolist() == [-11, -12, -13]
    with pytest.raises(tf.errors.InvalidArgumentError):
        tap_one(graph, negated, passed, 6)
    assert [int(each) for each in (count, unread, passed)] == [10, 0, 0]


@pytest.mark.slow
def test_a_variable_that_the_first_call_sets_is_still_unset_after_a_tap():
    made = []

    @tf.function
    def since_first(x):
        if not made:
            made.append(tf.Variable(x))
        return x - made[0]

    graph = graphlens.trace(since_first, tf.constant(5.0))

    assert tap_one(graph, *graph.find(type="Sub"), 5.0).tolist() == [0]
    assert [since_first(tf.constant(x)) for x in (1.0, 4.0)] == [0, 3]


@pytest.mark.slow
def test_a_training_step_is_tapped_in_its_gradient_loop_and_trains_nothing():
    graph = graphlens.trace(stories.train_step())
    weights = resolved_graph_of(graph).runtime.variables
    before = [each.numpy() for each in weights]
    ops = graph.find(type="SigmoidGrad", in_loop=True)

    values = graphlens.tap(graph, ops, tf.ones((2, 5), tf.int32), tf.ones((2, 10)))

    assert [rows.shape for rows in values.values()] == [(5, 2, 128)] * 3
    assert all(rows.any() for rows in values.values())
    assert all(np.array_equal(*pair) for pair in zip(before, weights, strict=True))


def test_dropout_gives_the_mask_of_the_next_call():
    model = keras.Sequential([keras.Input((50,)), keras.layers.Dropout(0.5)])
    x = tf.ones((1, 50))
    graph = graphlens.trace(model, x, training=True)

    tapped = tap_one(graph, graph.find()[-1], x, training=True)

    np.testing.assert_array_equal(tapped[0], model(x, training=True))
    with pytest.raises(ValueError, match="`training` was True in the trace"):
        graphlens.tap(graph, [], x, training=False)


@pytest.mark.slow
@pytest.mark.parametrize("is_nested", [False, True])
def test_under_xla_it_runs_without_compilation_and_says_so(is_nested):
    @tf.function(jit_compile=True)
    def squares(x):
        for _ in tf.range(3):
            x = tf.square(x)
        return x

    graph = graphlens.trace((lambda x: squares(x)) if is_nested else squares, tf.constant(2.0))

    with pytest.warns(RuntimeWarning, match="without compilation"):
        assert tap_one(graph, *graph.find(type="Square"), 2.0).tolist() == [4, 16, 256]


@pytest.mark.slow
def test_the_functions_of_a_dataset_are_tapped_unless_they_run_in_parallel():
    graph = graphlens.trace(stories.pipeline())
    assert tap_one(graph, graph.find(type="Mul")[0], 4).tolist() == [0, 4, 8, 12]

    def parallel():
        squares = tf.data.Dataset.range(4).map(tf.square, num_parallel_calls=2)
        return squares.reduce(np.int64(0), tf.add)

    graph = graphlens.trace(parallel)
    with pytest.raises(ValueError, match="several threads"):
        graphlens.tap(graph, graph.find(type="Square"))


def test_dicts_ragged_tensors_strings_and_large_constants():
    table, greeting = np.arange(100.0), "hello " * 50

    def describe(batch, scale):
        picked = tf.gather(table, batch["ids"].flat_values) * scale
        return picked, tf.strings.join([greeting, batch["name"]])

    batch = {"ids": tf.ragged.constant([[7, 99], [3]]), "name": tf.constant("you")}
    graph = graphlens.trace(describe, batch, 2)

    assert tap_one(graph, *graph.find(type="Mul"), batch).tolist() == [[14, 198, 6]]
    joined = tap_one(graph, *graph.find(type="StringJoin"), scale=2, batch=batch)
    assert joined.tolist() == [f"{greeting}you".encode()]


@pytest.mark.slow
def test_values_over_the_cap_are_refused(monkeypatch):
    monkeypatch.setattr(tapping, "MAX_BYTES", 2**20)

    def grow(n):
        x = tf.zeros([2**16])
        for _ in tf.range(n):
            x = tf.cos(x)
        return x

    graph = graphlens.trace(grow, tf.constant(1))
    (cos,) = graph.find(type="Cos")

    assert len(tap_one(graph, cos, 3)) == 3
    with pytest.raises(ValueError, match=r"come to 0.00977 GiB, and the cap is .*Cos' alone"):
        tap_one(graph, cos, 40)


def test_an_example_is_named_after_the_models_input():
    model = keras.Sequential([keras.Input((2,), name="point"), keras.layers.ReLU()])
    point = np.float32([[-1, 2]])
    graph = graphlens.trace(model, point)

    assert tap_one(graph, *graph.find(type="Relu"), point=point).tolist() == [[[0, 2]]]


@pytest.mark.slow
def test_bad_input_names_the_cause():
    model = stories.gru()
    graph = graphlens.trace(model)
    gates, tokens = graph.find(type="Sigmoid"), np.ones((1, 2), "int32")
    with graphlens.watch() as recording:
        tf.function(model)(tokens)
    for arguments, message in [
        ((model, gates, tokens), "takes a Graph first"),
        ((graph, "Sigmoid", tokens), "no op at 'Sigmoid'"),
        ((graph, tokens), "not by a ndarray"),
        ((graph, gates), "no value is given for `inputs`"),
        ((graph, gates, tokens, False, 3), "too many positional"),
        ((graph, gates, tokens[0]), r"was int32\[\?, \?\] in the trace, and is int32\[2\] here"),
        ((graph, gates, tokens / 2), r"is float64\[1, 2\] here"),
        ((graph, gates, tf.TensorSpec([1, 2], tf.int32)), "holds no values"),
        ((graphlens.trace(recording), gates, tokens), "no function and weights behind it"),
        ((graphlens.trace(stories.v1_graph()), []), "no function and weights behind it"),
    ]:
        with pytest.raises(ValueError, match=message):
            graphlens.tap(*arguments)


@pytest.mark.slow
def test_tapping_and_editing_count_at_no_call_site():
    graph = graphlens.trace(stories.nested_control_flow())
    with graphlens.watch() as recording:
        graphlens.tap(graph, graph.find(type="Sub"), 3)
        graphlens.edit(graph)(3)
    assert recording.sites == []


@pytest.mark.slow
def test_each_row_has_the_step_of_each_loop_around_it():
    graph = graphlens.trace(stories.nested_control_flow())
    inner, (skipping,) = graph.find(type="AddV2", name="*cond/while/add"), graph.find(type="Sub")

    values = graphlens.tap(graph, [*inner, skipping, "n"], 4)

    assert isinstance(values, dict)
    assert values.steps[inner[0].path].tolist() == [[0, 0], [2, 0], [2, 1], [2, 2]]
    assert values.steps[skipping.path].tolist() == [[1], [3]]
    assert values.steps["n"].shape == (1, 0)


def endless(x, on_step):
    while tf.reduce_all(x < 2):
        tf.numpy_function(on_step, [], [])
        x = tf.cos(x)
    return x


@pytest.mark.slow
def test_a_tap_stops_at_the_cap_or_does_not_start_if_its_shapes_exceed_it(monkeypatch):
    monkeypatch.setattr(tapping, "MAX_BYTES", 2**20)
    x, runs = tf.zeros([2**16]), []
    graph = graphlens.trace(lambda x: endless(x, lambda: None), x)
    with pytest.raises(ValueError, match="come to more than"):
        tap_one(graph, *graph.find(type="Cos"), x)

    def long(x):
        tf.numpy_function(lambda: runs.append(1), [], [])
        for _ in tf.range(160_000):
            x = tf.cos(x)
        return x

    graph = graphlens.trace(long, x)
    with pytest.raises(ValueError, match="come to 39.1 GiB"):
        tap_one(graph, *graph.find(type="Cos"), x)
    assert runs == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tap", "tap_gradients", "find_nan", "profile"])
def test_an_interrupt_ends_a_run_that_would_never_end(name):
    # A shell starts a background job with interrupts ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    once = iter([_thread.interrupt_main])
    graph = graphlens.trace(lambda x: endless(x, lambda: next(once, list)() and None), tf.zeros(()))
    if name == "profile":
        # A profile leaves out a callback that has side effects.
        def zero():
            return np.float32(next(once, list)() or 0)

        def timed(x):
            while x < 2:
                x = tf.cos(x + tf.reshape(tf.numpy_function(zero, [], x.dtype, stateful=False), ()))
            return x

        graph = graphlens.trace(timed, tf.zeros(()))
    ops = [graph.find(type="Cos")] * name.startswith("tap")

    with pytest.raises(KeyboardInterrupt):
        getattr(graphlens, name)(graph, *ops, 0.0)

    for thread in threading.enumerate():
        if thread.name == "graphlens run":
            thread.join(30)
            assert not thread.is_alive()


@pytest.mark.slow
def test_a_long_nest_keeps_its_order_and_rows_of_any_shape_or_dtype():
    @tf.function(input_signature=[tf.TensorSpec(None, tf.int32)])
    def count(start):
        total = start
        for outer in tf.range(3):
            for inner in tf.range(outer * 2_500):
                tf.autograph.experimental.set_loop_options(shape_invariants=[(total, None)])
                ramp = tf.range(inner % 3)
                word = tf.strings.as_string(inner)
                total = tf.abs(total) + tf.size(ramp) + tf.strings.length(word)
        return total

    graph = graphlens.trace(count)
    ops = [graph.find(type=kind, in_loop=True)[-1] for kind in ("Range", "AsString", "Abs")]
    values = graphlens.tap(graph, ops, tf.zeros((1, 2), tf.int32))
    ramps, words, totals = (values[op.path] for op in ops)
    steps = [(outer, inner) for outer in range(3) for inner in range(outer * 2_500)]
    added = [inner % 3 + len(str(inner)) for _, inner in steps]

    assert values.steps[ops[0].path].tolist() == list(map(list, steps))
    assert [each.tolist() for each in ramps] == [list(range(inner % 3)) for _, inner in steps]
    assert words.tolist() == [b"%d" % inner for _, inner in steps]
    assert totals.shape == (7_500, 1, 2)
    assert totals[:, 0, 1].tolist() == np.cumsum([0, *added[:-1]]).tolist()
