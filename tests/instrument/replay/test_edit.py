import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from tests import programs, stories

TOKENS = np.random.default_rng(0).integers(0, 100, (4, 9)).astype("int32")
LIMIT = 0.01


def outputs_and_gradients(function, sources, *args):
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = function(*args)
        loss = sum(tf.reduce_sum(tf.sin(each)) for each in tf.nest.flatten(outputs)[:2])
    gradients = tape.gradient(loss, sources, unconnected_gradients="zero")
    return [tf.convert_to_tensor(each) for each in (*tf.nest.flatten(outputs), *gradients)]


def assert_alike(one, other, sources, *args):
    results = [outputs_and_gradients(function, sources, *args) for function in (one, other)]
    for a, b in zip(*results, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)


def made_by(graph, op_type, start):
    (op,) = [each for each in graph.find(op_type, in_loop=True) if each.source.text[:4] == start]
    return op


def clip(c):
    return tf.clip_by_value(c, -LIMIT, LIMIT)


def by_hand(weights, on_state=clip):
    """`recurrent_model` with a cell of our own, which changes its state as the edit does."""
    embeddings, kernel, recurrent_kernel, bias, head, head_bias = weights

    class Cell(keras.layers.Layer):
        state_size = (recurrent_kernel.shape[0],) * 2

        def call(self, x, states):
            h, c = states
            i, f, g, o = tf.split(x @ kernel + h @ recurrent_kernel + bias, 4, axis=1)
            c = on_state(tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g))
            h = tf.sigmoid(o) * tf.tanh(c)
            return h, [h, c]

    layer = keras.layers.RNN(Cell())
    return lambda tokens: layer(tf.gather(embeddings, tokens)) @ head + head_bias


def small_lstm():
    return stories.recurrent_model(keras, keras.layers.LSTM(16))


@pytest.mark.slow
@pytest.mark.parametrize("build", [small_lstm, stories.tf_keras_lstm])
def test_clipping_the_cell_state_matches_a_custom_cell_and_trains(build):
    model = build()
    graph = graphlens.trace(model)
    untouched = model(TOKENS).numpy()
    state = made_by(graph, "AddV2", "c = ")

    edited = graphlens.edit(graph, after={state: clip})

    weights = list(edited.trainable_variables)
    assert [id(each) for each in weights] == [
        id(each if isinstance(each, tf.Variable) else each.value) for each in model.weights
    ]
    assert_alike(edited, by_hand(weights), weights, TOKENS)
    assert not np.allclose(edited(TOKENS), untouched, atol=1e-4)
    np.testing.assert_array_equal(model(TOKENS), untouched)
    difference = graphlens.diff(graph, graphlens.trace(edited))
    assert {op.type for op in difference.added} == {"Const", "Minimum", "Maximum"}
    assert (difference.removed, difference.changed) == ([], [])

    optimizer = keras.optimizers.SGD(0.5)

    @tf.function
    def train():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((edited(TOKENS) - 1) ** 2)
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    losses = [float(train()) for _ in range(4)]
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0] / 2
    assert not np.allclose(model(TOKENS), untouched)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_an_edit_with_no_changes_gives_the_original_on_random_nests(seed):
    nest = programs.random_nest(seed)
    weight, steps = nest.keep_alive
    graph = graphlens.trace(nest)
    x = tf.random.stateless_normal([2, 3], [seed, 0])

    edited = graphlens.edit(graph)

    assert not graphlens.diff(graph, edited)
    assert set(graphlens.trace(edited).find()) == set(graph.find())
    nest(x)
    effects = int(steps)
    edited(x)
    assert int(steps) == 2 * effects
    assert_alike(nest, edited, [x, weight], x)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 4])
def test_a_new_variable_reaches_every_depth_and_gets_its_gradient(seed):
    nest = programs.random_nest(seed)
    graph = graphlens.trace(nest)
    scale, x = tf.Variable(1.0), tf.random.stateless_normal([2, 3], [seed, 0])
    ops = [op for kind in ("Tanh", "MatMul", "Mul") for op in graph.find(kind)]

    edited = graphlens.edit(graph, after=dict.fromkeys(ops, lambda value: value * scale))

    assert any(each is scale for each in edited.trainable_variables)
    assert_alike(nest, edited, [x], x)
    slope = outputs_and_gradients(edited, [scale], x)[-1]
    losses = []
    for value in (1.001, 0.999):
        scale.assign(value)
        losses.append(sum(np.sin(each).sum() for each in edited(x)[:2]))
    assert float(slope) == pytest.approx((losses[0] - losses[1]) / 0.002, rel=0.05)


@pytest.mark.slow
def test_it_saves_loads_is_edited_again_and_converts_to_tflite(tmp_path):
    model = small_lstm()
    graph = graphlens.trace(model, tf.TensorSpec([1, None], tf.int32))
    edited = graphlens.edit(graph, after={made_by(graph, "AddV2", "c = "): clip})
    expected = edited(TOKENS[:1])
    del model, graph
    gc.collect()

    tf.saved_model.save(edited, str(tmp_path))

    content = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    (output,) = graphlens.lite_runner(content)(inputs=TOKENS[:1]).values()
    np.testing.assert_allclose(output, expected, atol=1e-6)
    loaded = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(loaded(TOKENS[:1]), expected, atol=1e-6)
    for function in (loaded, loaded.signatures["serving_default"]):
        graph = graphlens.trace(function)
        (lower,) = graph.find("Maximum", in_loop=True)
        again = graphlens.edit(graph, replace={lower: lambda c, _: c})
        weights = list(again.trainable_variables)
        only_upper = by_hand(weights, lambda c: tf.minimum(c, LIMIT))
        assert_alike(again, only_upper, weights, TOKENS[:1])


def test_the_signature_and_the_structure_of_the_outputs_are_kept():
    @tf.function
    def step(batch, mode, scale, *, shift):
        y = tf.exp(batch["x"]) * scale + shift
        return {"y": y, "rest": (batch["ids"] * 2, None), "mode": mode}

    batch = {"x": tf.zeros([2]), "ids": tf.ragged.constant([[1], [2, 3]])}
    graph = graphlens.trace(step, batch, "train", tf.constant(3.0), shift=tf.constant(1.0))

    edited = graphlens.edit(graph, replace={graph.find("Exp")[0].path: lambda x: x + 5})

    result = edited(batch, "train", shift=tf.constant(2.0), scale=tf.constant(3.0))
    assert isinstance(edited, tf.Module)
    assert isinstance(edited.__call__, tf.types.experimental.GenericFunction)
    assert result["y"].numpy().tolist() == [17, 17]
    assert result["rest"][0].to_list() == [[2], [4, 6]] and result["rest"][1] is None
    with pytest.raises(ValueError, match="`mode` was 'train' in the trace, and is 'test' here"):
        edited(batch, "test", tf.constant(3.0), shift=tf.constant(2.0))


@pytest.mark.slow
def test_like_its_keras_model_it_takes_tensors_of_another_width():
    model = small_lstm()
    graph, wide = graphlens.trace(model), tf.constant(TOKENS, tf.int64)
    edited = graphlens.edit(graph)

    np.testing.assert_allclose(tf.function(edited)(wide), model(wide), atol=1e-6)
    assert len(graphlens.tap(graph, graph.find("Tanh"), wide)) == 2


def test_it_replays_the_graph_that_was_shown():
    factor = [2.0]

    @tf.function
    def powers(x):
        for _ in tf.range(3):
            x = tf.sin(x) * factor[0]
        return x

    x = tf.constant(1.0)
    graph = graphlens.trace(powers.get_concrete_function(x))
    factor[0] = 100.0
    outputs_and_gradients(powers, [x], x)  # Rewrites the cached While.

    edited = graphlens.edit(graph)

    assert not graphlens.diff(graph, edited)
    assert_alike(edited, powers, [x], x)


@pytest.mark.slow
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_custom_gradient_in_a_loop_is_kept(is_loaded, tmp_path):
    @tf.custom_gradient
    def odd(x):
        y = tf.tanh(x)
        return y, lambda upstream: upstream * (y + 3)

    def repeated(x, activation=tf.sin):
        for _ in tf.range(3):
            x = odd(activation(x))
        return x

    x = tf.constant([0.3, -2.0])
    graph = graphlens.trace(lambda x: repeated(x), x)

    edited = graphlens.edit(graph, replace={graph.find("Sin")[0]: tf.cos})

    assert [op.type for op in graphlens.diff(graph, edited).changed] == []
    if is_loaded:
        graph = graphlens.trace(lambda x: odd(tf.sin(x)), x)
        tf.saved_model.save(graphlens.edit(graph), str(tmp_path))
        graph = graphlens.trace(tf.saved_model.load(str(tmp_path)))
        edited = graphlens.edit(graph, replace={graph.find("Sin")[0]: tf.cos})
        assert_alike(edited, lambda x: odd(tf.cos(x)), [x], x)
    else:
        assert_alike(edited, lambda x: repeated(x, tf.cos), [x], x)


def test_what_cannot_be_edited_is_refused_by_name():
    graph = graphlens.trace(stories.pipeline())
    factor, scaled = tf.Variable(2, dtype=tf.int64), graph.find("Mul")[0]
    assert graphlens.edit(graph, {scaled: lambda n: n + 1})(4) == 2 * (5 + 9 + 13)
    with pytest.raises(ValueError, match="MapDataset.* can take no new variable"):
        graphlens.edit(graph, {scaled: lambda n: n * factor})

    leaked = []

    @tf.function
    def leak(x):
        leaked.append(tf.exp(x))
        return leaked[0]

    @tf.custom_gradient
    def reads_the_leak(x):
        return -x, lambda upstream: upstream * leaked[0]

    x = tf.constant(1.0)
    edited = graphlens.edit(graphlens.trace(lambda x: reads_the_leak(leak(x)), x))
    with pytest.raises(ValueError, match="custom gradient at 'IdentityN' reads 'Exp:0'"):
        outputs_and_gradients(edited, [x], x)


@pytest.mark.slow
def test_an_edit_may_have_effects_control_flow_and_a_gradient_of_its_own():
    seen = tf.Variable(0)

    @tf.custom_gradient
    def rounded(x):
        return tf.round(x), lambda upstream: upstream

    def count_and_round(x):
        seen.assign_add(1, read_value=False)
        if x > 2:
            x = rounded(x)
        return x

    def grow(x):
        for _ in tf.range(3):
            x = x * 1.5
        return x

    x = tf.constant(1.0)
    graph = graphlens.trace(grow, x)

    edited = graphlens.edit(graph, after={graph.find("Mul")[0]: count_and_round})

    y, slope = outputs_and_gradients(edited, [x], x)
    assert (y, int(seen)) == (3, 3)
    assert float(slope) == pytest.approx(np.cos(3) * 1.5**3)


@pytest.mark.slow
def test_an_edit_after_every_op_shows_in_the_diff_and_nothing_else_does():
    graph = graphlens.trace(stories.tf_keras_lstm())
    scale = tf.Variable(1.0)
    ops = [op for kind in ("MatMul", "AddV2", "BiasAdd", "Mul", "Tanh") for op in graph.find(kind)]
    ops = [op for op in ops if "> body >" in op.path and op.source.text[:2] in ("z ", "c ", "h ")]

    edited = graphlens.edit(graph, dict.fromkeys(ops, lambda x: x * scale))

    difference = graphlens.diff(graph, edited)
    assert sum(op.type == "Mul" for op in difference.added) == len(ops) > 8
    assert (difference.removed, difference.changed) == ([], [])
    assert graphlens.trace(edited).find("Tanh")[0].source == graph.find("Tanh")[0].source


def test_an_op_can_be_taken_out_before_a_branch_that_reads_both_its_ends():
    def product(x):
        a = tf.exp(x)
        b = tf.sin(a)
        return tf.cond(x < 1, lambda: a * b, lambda: a)

    x = tf.constant(-1.0)
    graph = graphlens.trace(product, x)

    edited = graphlens.edit(graph, replace={graph.find("Sin")[0]: lambda a: a})

    assert_alike(edited, lambda x: tf.exp(2 * x), [x], x)


@pytest.mark.slow
def test_a_layer_may_be_the_edit_and_frozen_layers_stay_frozen():
    model, mixer = small_lstm(), keras.layers.Dense(16)
    model.layers[0].trainable = False
    graph = graphlens.trace(model)

    edited = graphlens.edit(graph, {graph.find("Sigmoid")[0]: mixer})

    trainable = [*model.trainable_variables, *mixer.trainable_variables]
    assert set(map(id, edited.trainable_variables)) == {id(each.value) for each in trainable}
    assert len(edited.variables) == len(trainable) + 1


@pytest.mark.slow
def test_a_loaded_function_takes_example_inputs_and_keeps_its_defaults(tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x, twice=True: tf.exp(x) * (2 if twice else 1))
    module.f.get_concrete_function(tf.TensorSpec([None]))
    tf.saved_model.save(module, str(tmp_path))
    graph = graphlens.trace(tf.saved_model.load(str(tmp_path)).f, tf.zeros(1))

    edited = graphlens.edit(graph, {graph.find("Exp")[0]: tf.negative})

    assert edited(x=tf.zeros(1), twice=True) == -2


@pytest.mark.slow
def test_tensorflow_1_control_flow_is_refused_by_name():
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as old:
            tf.identity(tf.while_loop(lambda i: i < 3, lambda i: [i + 1], [0])[0], "end")
    finally:
        tf.compat.v1.enable_control_flow_v2()

    def imported():
        return tf.graph_util.import_graph_def(old.as_graph_def(), return_elements=["end:0"])

    with pytest.raises(ValueError, match="TensorFlow 1's control flow"):
        graphlens.edit(graphlens.trace(tf.compat.v1.wrap_function(imported, [])))


@pytest.mark.slow
def test_tables_and_unread_variables_are_saved_with_it(tmp_path):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [4]), -1)
    calls = tf.Variable(0)

    def look_up(word):
        calls.assign_add(1, read_value=False)
        return table.lookup(word) + 1

    graph = graphlens.trace(look_up, tf.TensorSpec([], tf.string))

    tf.saved_model.save(graphlens.edit(graph, {graph.find("AddV2")[0]: tf.square}), str(tmp_path))

    assert tf.saved_model.load(str(tmp_path))("a") == 25


@pytest.mark.slow
def test_a_compiled_function_stays_compiled():
    compiled = tf.function(lambda x: tf.exp(x), jit_compile=True)
    graph = graphlens.trace(compiled, tf.constant(0.0))

    edited = graphlens.edit(graph, after={graph.find("Exp")[0]: tf.negative})

    assert edited(0.0) == -1
    assert "negate" in edited.__call__.experimental_get_compiler_ir(tf.constant(0.0))()


def test_a_shape_may_change_where_nothing_depends_on_it():
    graph = graphlens.trace(stories.tf_keras_lstm())
    forget = graph.find("Sigmoid", in_loop=True)[1]
    (split,) = graph.find("Split", in_loop=True)
    after = {forget: lambda f: 1.0, graph.find("BiasAdd")[-1]: lambda y: y[:, :2]}

    assert graphlens.edit(graph, after)(TOKENS).shape == (4, 2)
    as_list = graphlens.edit(graph, {split: lambda parts: parts[::-1]})
    spread = graphlens.edit(graph, {split: lambda i, f, g, o: (o, g, f, i)})
    np.testing.assert_array_equal(as_list(TOKENS), spread(TOKENS))


def test_a_carried_value_must_keep_its_type():
    graph = graphlens.trace(small_lstm())
    h = made_by(graph, "Mul", "h = ")
    for function, result in [
        (lambda x: x[:, :8], r"float32\[\?, 8\]"),
        (lambda x: tf.cast(x, tf.float16), r"float16\[\?, 16\]"),
    ]:
        with pytest.raises(ValueError, match=rf"'{h.path}' turns float32\[\?, 16\] into {result}"):
            graphlens.edit(graph, after={h: function})

    graph = graphlens.trace(stories.nested_control_flow())
    (odd,) = graph.find("Sub")
    with pytest.raises(ValueError, match=r"into int32\[2\]. That makes a result of the \w*If"):
        graphlens.edit(graph, after={odd: lambda x: tf.stack([x, x])})


def test_bad_edits_name_the_cause():
    graph = graphlens.trace(small_lstm())
    gate, (loop,) = graph.find("Sigmoid")[0], graph.find("While")
    for edits, message in [
        ({"after": [gate]}, "takes a dict from ops to functions"),
        ({"after": {gate: 0.5}}, "has a float for"),
        ({"after": {gate: lambda x: None}}, "returns None"),
        ({"after": {gate: lambda x: x[:, :3]}}, "which the Mul .* cannot take"),
        ({"after": {graph.find("Split")[0]: lambda parts: parts[:2]}}, "has 4 outputs"),
        ({"replace": {graph.find("MatMul")[0]: tf.nn.relu6, loop: print}}, "would never run"),
        ({"replace": {graph.find("MatMul")[0]: lambda x: x}}, "one parameter for each"),
    ]:
        with pytest.raises(ValueError, match=message):
            graphlens.edit(graph, **edits)
