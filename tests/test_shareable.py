"""What graphlens saves holds none of the program's data. The secrets here are made at run time."""

import base64
import collections
import dataclasses
import functools
import gzip
import hashlib
import json
import os
import re
import types

import keras
import nbclient
import nbformat
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import graphlens
from graphlens.ir.graph import resolved_graph_of


def secret(number):
    return "Zq" + hashlib.sha256(bytes([number])).hexdigest()[:12]


FLOATS = (np.arange(1, 4) * np.pi * 1000).astype("float32")
INTS = np.arange(1, 4, dtype="int32") * 9973 + 7
# As the viewer prints them, and as NumPy begins to.
NUMBERS = [*(f"{each:.6g}"[:6] for each in FLOATS), *map(str, INTS)]


def unpacked(page):
    """Return a saved page's data as text, with its graphs decompressed."""
    data = json.loads(re.search(r'id="graphlens-data">(.*?)</script>', page, re.DOTALL)[1])
    assert data["graphs"]
    del data["viewer"]
    parts = [part for graph in data.pop("graphs").values() for part in graph.values()]
    graphs = [gzip.decompress(base64.b64decode(each)).decode() for each in parts]
    del data["digests"]
    outline = re.search("<title>.*</noscript>", page, re.DOTALL)[0]
    return "\n".join([outline, json.dumps(data, ensure_ascii=False), *graphs])


def saved(recording, folder):
    page = graphlens.show(recording).save(folder / "page.html").read_text(encoding="utf-8")
    return unpacked(page) + recording.save(folder / "report.json").read_text()


def leaks(text):
    secrets = [secret(number)[2:9] for number in range(8)]
    found = (re.search(rf".{{0,80}}{each}.{{0,20}}", text, re.IGNORECASE) for each in secrets)
    numbers = (re.search(rf".{{0,80}}(?<![\w.]){re.escape(each)}", text) for each in NUMBERS)
    return [each[0] for each in (*found, *numbers) if each]


@dataclasses.dataclass(frozen=True)
class Settings:
    token: str


class Tagged(tf.experimental.ExtensionType):
    values: tf.Tensor
    tag: str


class Greeter(keras.layers.Layer):
    def __init__(self, word, centres):
        super().__init__()
        self.word, self.centres = word, centres
        self.dense = keras.layers.Dense(1)

    def call(self, x):
        return self.dense(x * self.centres)


def arguments():
    step = tf.function(lambda x, config, **more: x)
    pair = collections.namedtuple("pair", "name size")
    for n in range(6):
        text = secret(n)
        config = {"token": text, text: [text.encode(), tf.ones(1)], "pair": pair(text, 1)}
        config |= {"settings": Settings(text), "tagged": Tagged(tf.ones(1), text)}
        step(tf.ones(1), config, **{text: tf.ones(1)})


def dict_keys_and_shapes():
    @tf.function
    def step(features):
        return {key: 2 * value for key, value in features.items()}

    for size in range(1, 7):
        step({secret(0): tf.ones(size), "age": tf.ones(size)})


def constants():
    eager, scalar = tf.constant(FLOATS), tf.constant(FLOATS[0])

    @tf.function
    def step(x, text):
        tf.print("token " + text, x, output_stream="file://" + os.devnull)
        tf.debugging.assert_positive(x, message=text)
        cleaned = tf.strings.regex_replace(tf.constant([text, "known"]), text, secret(7))
        picked = tf.gather(INTS, tf.cast(x, tf.int32) * 0)
        buckets = tf.raw_ops.Bucketize(input=x, boundaries=FLOATS.tolist())
        filled = x[0] * tf.constant(FLOATS[1], shape=[50])
        return cleaned, x * FLOATS + eager + scalar, picked, buckets, filled

    for n in range(2):
        step(tf.ones(3), secret(n))


def names():
    @tf.function
    def step(x, text):
        with tf.name_scope(text):
            for _ in tf.range(2):
                x = tf.sin(x)
            state = tf.while_loop(
                lambda s: s[text][0] < 3, lambda s: [{text: s[text] + 1}], [{text: x}]
            )
        return tf.identity(state[0][text], name=f"out-{secret(3)}")

    step.get_concrete_function(tf.TensorSpec([2], name=secret(2)), secret(1))


def names_without_a_name_keyword():
    row = collections.namedtuple("row", [secret(3), "age"])
    scope = functools.partial(tf.name_scope, secret(4))

    @tf.function
    def step(x, row):
        features = {secret(1): tf.io.FixedLenFeature([], tf.float32, 0.0)}
        parsed = tf.io.parse_single_example(b"", features)
        with scope():
            x = tf.sin(x)
        _, (row,) = tf.while_loop(lambda i, _: i < 2, lambda i, r: (i + 1, r), (0, [row]))
        return tf.add(x, 1.0, secret(0)), tf.nn.dropout(x, 0.5, None, None, secret(2)), parsed, row

    for size in (1, 2):
        step(tf.ones(1), row(tf.ones(size), tf.ones(1)))


def stale_values():
    config = types.SimpleNamespace(token=secret(0), weights={secret(2): tf.Variable(1.0)})

    @tf.function
    def step():
        return tf.constant(config.token), [each + 1 for each in config.weights.values()]

    step()
    config.token = secret(1)
    step()


def datasets():
    files = tf.data.Dataset.from_tensor_slices([secret(0), secret(1)])
    files.map(lambda name: tf.strings.join([secret(2), name]))

    @tf.function
    def count():
        lines = tf.data.TextLineDataset(f"/data/{secret(3)}.txt")
        rows = tf.data.Dataset.from_tensor_slices((FLOATS, INTS)).map(lambda a, b: a + FLOATS)
        return lines.cardinality() + rows.cardinality()

    count.get_concrete_function()


def layers():
    layer = Greeter(secret(0), FLOATS.tolist())
    lookup = keras.layers.StringLookup(vocabulary=[secret(1)], oov_token=secret(2))
    tf.function(lambda x, word: (layer(x), lookup(word)))(tf.ones((1, 3)), tf.constant(["a"]))


@pytest.mark.parametrize(
    "program",
    [arguments, dict_keys_and_shapes, constants, names, names_without_a_name_keyword]
    + [stale_values, datasets, layers],
)
def test_a_page_and_a_report_hold_no_data(program, tmp_path):
    with graphlens.watch() as recording:
        program()
    assert leaks(saved(recording, tmp_path)) == []


@pytest.mark.slow
def test_a_pipeline_holds_no_data(tmp_path):
    rows = tf.data.Dataset.from_tensor_slices({secret(0): FLOATS, "age": INTS})
    rows = rows.map(lambda row: {secret(1): row[secret(0)] * FLOATS})
    pipeline = tf.data.Dataset.zip(rows, tf.data.TextLineDataset(secret(2), name=secret(3)))
    text = unpacked(graphlens.show(pipeline).save(tmp_path / "page.html").read_text("utf-8"))
    assert leaks(text) == [] and "age" in text


def raises_with_values(x, text):
    labels = INTS
    raise ValueError(f"bad token {text[:10].upper()} for {labels}, {labels[0]} and {FLOATS.mean()}")


def raises_with_a_temporary(x, text):
    raise RuntimeError(f"cannot reach {secret(4)}")


def asserts(x, text):
    assert text == "known", (text, FLOATS, tf.constant(INTS))


class Refuses(keras.layers.Layer):
    def call(self, x, note, table):
        return x + None


FAILURES = [
    raises_with_values,
    raises_with_a_temporary,
    asserts,
    lambda x, text: {}[text],
    lambda x, text: float(secret(5)),
    lambda x, text: os.stat(secret(5)),
    lambda x, text: getattr(x, text),
    lambda x, text: x + text,
    lambda x, text: tf.constant(FLOATS.tolist(), tf.int32),
    lambda x, text: tf.constant([INTS.tolist(), text]),
    lambda x, text: tf.concat([x, FLOATS], 0),
    lambda x, text: tf.nn.conv1d(x, x, 1, padding=text),
    lambda x, text: keras.activations.get(text),
    lambda x, text: keras.layers.Dense(1)(x, **{text: FLOATS}),
    lambda x, text: keras.layers.Dense(1)([text, FLOATS]),
    lambda x, text: Refuses()(x, note=text, table=INTS),
    lambda x, text: tf.matmul(x, FLOATS[None], name=text),
]


@pytest.mark.slow
@pytest.mark.parametrize("body", FAILURES)
def test_an_error_brings_no_data(body, tmp_path):
    with graphlens.watch() as recording, pytest.raises(Exception):  # noqa: B017
        tf.function(body)(tf.ones((2, 2)), secret(0))
    assert [site.failed for site in recording.sites][:1] == [1]
    assert leaks(saved(recording, tmp_path)) == []


@pytest.mark.slow
def test_a_loaded_function_that_refuses_a_call_brings_no_data(tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x, mode: x)
    module.f(tf.ones(1), "train")
    tf.saved_model.save(module, tmp_path / "model")
    loaded = tf.saved_model.load(tmp_path / "model")
    with graphlens.watch() as recording:
        for given in ((tf.constant(FLOATS), secret(0)), (tf.constant(INTS),)):
            with pytest.raises((TypeError, ValueError)):
                tf.function(lambda given=given: loaded.f(*given))()
    assert leaks(saved(recording, tmp_path)) == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            lambda x: tf.matmul(x, x),
            "but are 3 and 2 for '{{node …}}' with input shapes: [2,3], [2,3]",
        ),
        (lambda x: x.numpy(), "'SymbolicTensor' object has no attribute 'numpy'"),
        (lambda x: {}["missing"], "KeyError: 'missing'"),
        (lambda x: x * tf.ones(1, tf.int32), "Input 'y' of 'Mul' Op has type int32"),
    ],
)
def test_an_error_keeps_what_explains_it(body, words):
    with graphlens.watch() as recording, pytest.raises(Exception):  # noqa: B017
        tf.function(body)(tf.ones((2, 3)))
    assert words in recording.sites[0].history[0].error


def test_a_users_own_error_keeps_its_words_and_sizes():
    @tf.function
    def step(x):
        raise ValueError(f"expected 3 channels, got {x.shape[-1]} in {x.shape} of {secret(0)}")

    with graphlens.watch() as recording, pytest.raises(ValueError, match=secret(0)):
        step(tf.ones((2, 77)))
    error = recording.sites[0].history[0].error
    assert error == "ValueError: expected 3 channels, got 77 in (2, 77) of …"


def test_causes_name_literals_only():
    step = tf.function(lambda mode, token: tf.ones(1))
    with graphlens.watch() as recording:
        for mode, token in (("train", secret(0)), ("eval", secret(0)), ("eval", secret(1))):
            step(mode, token)
    assert [each.differences for each in recording.sites[0].history] == [
        (),
        ("mode: 'train' -> 'eval'",),
        ("token: another string",),
    ]


def test_a_stale_string_is_still_found():
    with graphlens.watch() as recording:
        stale_values()
    (finding,) = recording.findings
    assert "`config.token` was a string when" in finding.message
    assert "is now another one" in finding.message


@pytest.mark.parametrize("values", [(secret(0), secret(1)), (FLOATS, FLOATS[::-1])])
def test_diff_tells_hidden_constants_apart(values):
    def graph_with(value):
        return graphlens.trace(lambda: tf.constant(value))

    a, again, b = map(graph_with, (values[0], *values))
    assert graphlens.diff(a, b) and not graphlens.diff(a, again)
    assert leaks(repr(graphlens.diff(a, b))) == []


def test_literals_and_sizes_stay_in_the_picture(tmp_path):
    def step(x):
        for i in range(2):
            with tf.name_scope(f"block{i}"):
                x = tf.reshape(x * [0.229, 0.224], [-1, 7 * 13, 2])
        return tf.strings.join(["left", tf.strings.as_string(x)], separator="; ")

    page = graphlens.show(step, tf.ones((91, 2))).save(tmp_path / "page.html")
    text = unpacked(page.read_text(encoding="utf-8"))
    for each in ("[0.229, 0.224]", "[-1, 91, 2]", "block1/Reshape", '\\"left\\"', '\\"; \\"'):
        assert each in text


def test_a_scalar_that_a_model_computes_from_its_settings_stays(tmp_path):
    inputs = keras.Input((32,))
    scale = keras.ops.cast(keras.ops.sqrt(32), "float32")
    model = keras.Model(inputs, keras.layers.Dense(2)(inputs) * scale)
    page = graphlens.show(model).save(tmp_path / "page.html").read_text(encoding="utf-8")
    assert f"* {32**0.5:.6g}" in unpacked(page)


def test_the_fields_of_a_librarys_named_tuple_stay():
    step = tf.function(lambda result: result[0])
    with graphlens.watch() as recording:
        step(tf.math.top_k(tf.ones(3)))
        step(tf.compat.v1.SparseTensorValue(1, 2, 3))
    # Not written as one word, or this file would spell it out.
    assert "dense" + "_shape: 3" in recording.sites[-1].history[-1].signature


@pytest.mark.slow
def test_names_that_tensorflow_makes_are_not_hidden():
    class TwoHeadNet(tf.Module):
        @tf.Module.with_name_scope
        def __call__(self, x):
            return tf.nn.moments(x, [0])[1] + tf.tensordot(x, x, 2)

    net, weight = TwoHeadNet(), tf.Variable(1.0)

    def step(x):
        with tf.GradientTape() as tape:
            y = tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row, lambda: -row), x * weight)
        weight.assign_sub(tape.gradient(y, weight))
        tf.debugging.assert_near(x, x)
        for _ in range(1100):
            y = -y
        rows = tf.RaggedTensor.from_tensor(x).to_sparse().values
        image = tf.image.random_flip_left_right(tf.image.resize(x[..., None], (4, 4)))
        return net(y), rows, image, tf.vectorized_map(tf.sort, x), tf.strings.split(["a b"])

    program = resolved_graph_of(graphlens.trace(step, tf.ones((2, 2)))).program
    nodes = [node for function in program.functions for node in function.nodes]
    assert [node.tensorflow_name for node in nodes if node.has_hidden_name] == []


@pytest.mark.slow
def test_a_model_files_own_constants_stay(tmp_path):
    module = tf.Module()
    module.f = tf.function(
        lambda: (tf.constant(secret(0)), tf.constant(FLOATS)), input_signature=[]
    )
    tf.saved_model.save(module, tmp_path / "model", signatures=module.f)
    for model in (tmp_path / "model", tf.saved_model.load(tmp_path / "model")):
        page = graphlens.show(model).save(tmp_path / "page.html").read_text(encoding="utf-8")
        assert secret(0) in unpacked(page) and NUMBERS[0] in unpacked(page)


@pytest.mark.slow
def test_a_keras_files_own_constants_stay_and_a_live_models_do_not(tmp_path):
    scale = keras.layers.Normalization(mean=FLOATS.tolist(), variance=[1.0] * 3)
    model = keras.Sequential([keras.Input((3,)), scale])
    model.save(tmp_path / "model.keras")
    for target, is_shown in ((tmp_path / "model.keras", True), (model, False)):
        page = graphlens.show(target).save(tmp_path / "page.html").read_text(encoding="utf-8")
        assert bool(leaks(unpacked(page))) == is_shown


@pytest.mark.slow
def test_copies_of_a_graph_hold_no_data(tmp_path):
    eager = tf.constant(FLOATS)

    @tf.function
    def step(x):
        for _ in tf.range(2):
            x = tf.sin(x * FLOATS + eager)
        return x, tf.constant(secret(0))

    concrete = step.get_concrete_function(tf.ones(3))
    graph = graphlens.trace(concrete)
    edited = graphlens.edit(graph, after={graph.find(type="Sin")[0]: lambda x: -x})
    frozen = convert_variables_to_constants_v2(concrete)
    for copy in (edited, concrete.graph, concrete.graph.as_graph_def(), frozen):
        page = graphlens.show(copy).save(tmp_path / "page.html").read_text(encoding="utf-8")
        assert leaks(unpacked(page)) == [], copy


@pytest.mark.subprocess
def test_a_notebook_and_its_picture_hold_no_data(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHLENS_TEST_TOKEN", secret(0))
    cells = [
        "%load_ext graphlens\nimport os, numpy as np, tensorflow as tf\n"
        "token = os.environ['GRAPHLENS_TEST_TOKEN']\n"
        "mean = np.arange(1, 4, dtype='float32') * np.pi * 1000",
        "%%graphlens\n@tf.function\ndef step(x, config):\n"
        "    return x - mean, tf.strings.length(config['token'])\n"
        "for i in range(6):\n    step(tf.ones(3), {'token': token + i * '!', 'mode': 'train'})",
        "explorer = graphlens.show(step)\nexplorer.save('step.svg')\nexplorer",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=tmp_path)
    text = nbformat.writes(notebook)
    pictures = [base64.b64decode(each).decode() for each in re.findall(r"base64,([\w+/=]+)", text)]
    assert pictures and "config['token']: another string" in text and "'mode': 'train'" in text
    assert leaks("".join([text, *pictures, (tmp_path / "step.svg").read_text("utf-8")])) == []
