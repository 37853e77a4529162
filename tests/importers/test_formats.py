import json
import random
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from graphlens import cli
from tests import pictures
from tests.fresh_python import run_graphlens
from tests.importers.samples import FORMATS, PUBLIC_FILES, public_rows

COUNTS = "top_ops total_ops functions functional_loops functional_branches v1_loops meta_graphs"


def info(path, capsys, status=0):
    capsys.readouterr()
    assert cli.main(["info", str(path), "--json"]) == status
    return json.loads(capsys.readouterr().out)


def entry_titles(graph):
    return [f"{o['name']}{o['signature']} {o['note']}".strip() for o in catalog(graph)["entries"]]


def catalog(graph):
    return graphlens.show(graph)._catalog


@pytest.mark.slow
@pytest.mark.parametrize("row", public_rows())
def test_info_matches_the_index_of_public_files(row, capsys):
    found = info(PUBLIC_FILES / row["name"], capsys, 2 if row["format"] == "not_a_graph" else 0)
    assert found["format"] == row["format"]
    for column in COUNTS.split():
        assert found[column] == (int(row[column]) if row[column] else None), column


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_detected_by_content_under_any_name(name, samples, tmp_path, capsys):
    source = samples[name]
    copy = tmp_path / "мой 模型 v2.txt"
    shutil.copy(next(source.glob("saved_model.*")) if source.is_dir() else source, copy)
    assert info(copy, capsys)["format"] == FORMATS[name]
    assert graphlens.load(copy).find() == graphlens.load(source).find() != []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["loops.pbtxt", "lstm.json"])
@pytest.mark.parametrize(
    ("encoding", "ending"),
    [
        ("utf-8-sig", "\r\n"),
        ("utf-16", "\r\n"),
        ("utf-16-be", "\n"),
        ("utf-8", "\r"),
        ("cp1252", "\n\n"),
    ],
)
def test_text_reads_the_same_in_any_encoding(name, encoding, ending, samples, tmp_path):
    text = samples[name].read_text()
    if name.endswith("json"):
        text = "\n" + json.dumps(json.loads(text), indent=1, sort_keys=True)
    else:
        text = f"# saved elsewhere: é\n\n{text}"
    (tmp_path / "copy").write_bytes(text.replace("\n", ending).encode(encoding))
    copy, clean = graphlens.load(tmp_path / "copy"), graphlens.load(samples[name])
    assert copy.find() == clean.find() and not graphlens.diff(copy, clean)


@pytest.mark.slow
def test_a_binary_graph_reads_whatever_its_first_bytes_spell(tmp_path):
    for length in range(1, 140):
        for letter in "a" + '"' * (length in (34, 115)):
            graph = tf.compat.v1.GraphDef(node=[{"name": letter * length, "op": "NoOp"}])
            (tmp_path / "graph").write_bytes(graph.SerializeToString())
            assert len(graphlens.load(tmp_path / "graph").find(dead=True)) == 1, length


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lstm", "lstm.keras", "lstm.h5"])
def test_the_lstm_is_the_same_live_and_from_a_file(name, samples):
    live, stored = graphlens.trace(samples.lstm), graphlens.load(samples[name])
    assert stored.find(in_loop=True) == live.find(in_loop=True)
    summary = graphlens.diff(live, stored).summary
    assert summary == "Same graph. The weights are the same."
    [one], [other] = pictures.loops(live), pictures.loops(stored)
    assert other.caption == one.caption == "time < steps"
    assert [(s.role, s.value.type) for s in other.loop_vars] == [
        (s.role, s.value.type) for s in one.loop_vars
    ]
    assert {"kernel", "recurrent_kernel", "bias", "time"} <= set(pictures.roles(other))


@pytest.mark.slow
def test_the_lstm_shows_its_loop_in_tflite(samples):
    graph = graphlens.load(samples["lstm.tflite"])
    assert len(graph.find(type="LOGISTIC", in_loop=True)) == 3
    [loop] = pictures.loops(graph)
    carried = [str(slot.value.type) for slot in loop.loop_vars if slot.role == "carried"]
    assert carried.count("float32[1, 128]") == 2
    assert "<" in loop.caption and "constant" not in loop.caption


@pytest.mark.slow
def test_tflite_opens_an_if_and_the_initialiser_of_its_variables(tmp_path):
    class Counter(tf.Module):
        def __init__(self):
            self.total = tf.Variable([1.0, 2.0], name="total")

        @tf.function(input_signature=[tf.TensorSpec([2])])
        def add(self, x):
            chosen = tf.cond(x[0] > 0, lambda: tf.sin(x), lambda: tf.cos(x))
            return {"sum": self.total.assign_add(chosen)}

    counter = Counter()
    tf.saved_model.save(counter, str(tmp_path / "m"), signatures={"add": counter.add})
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "m"))
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    graph = graphlens.load(tmp_path / "m.tflite", signature="add")
    assert " > then > " in graph.find(type="SIN")[0].path
    assert " > else > " in graph.find(type="COS")[0].path
    assert any(" > init > " in op.path for op in graph.find(type="ASSIGN_VARIABLE"))
    lines = pictures.lines(pictures.levels(graph)[0])
    assert (lines[0], lines[-1]) == ("x float32[2]", "sum float32[2]")


def test_a_saved_model_opens_at_its_serving_signature_under_its_keys(samples):
    graph = graphlens.load(samples["module"])
    lines = pictures.lines(pictures.levels(graph)[0])
    assert lines[0] == "words string[?]"
    assert lines[-2:] == ["count int32[]", "ids int64[?]"]
    assert not [op for op in graph.find(dead=True) if op.type in ("SaveV2", "RestoreV2")]
    assert "table (words.txt)" in repr(graphlens.show(graph))
    assert all(op.source is None for op in graph.find())


def test_saved_traces_are_listed_under_their_python_name(samples):
    assert entry_titles(graphlens.load(samples["module"])) == [
        "serving_default(words: string[?])",
        "whole graph",
        "look_up(words: string[?])",
        "scale(x: float32[2], times=1) trace 1 of 2",
        "scale(x: float32[3, 3], times=2) trace 2 of 2",
    ]
    scale = graphlens.load(samples["module"], signature="scale")
    assert repr(scale) == "<Graph scale(x: float32[3, 3], times=2)>"
    assert "Mul  (factor)" in repr(graphlens.show(scale))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["module", "lstm", "v1/model"])
def test_variables_are_listed_under_their_checkpoint_names(name, samples, capsys):
    stored = tf.train.list_variables(str(samples[name] / "variables/variables"))
    keys = {key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE") for key, _ in stored}
    listed = info(samples[name], capsys)["contents"]["Variables"]
    assert set(listed) == keys - {"_CHECKPOINTABLE_OBJECT_GRAPH"}


def test_a_model_shows_without_its_variables_and_assets(samples, tmp_path, capsys):
    shutil.copy(samples["module"] / "saved_model.pb", tmp_path)
    assert graphlens.load(tmp_path).find() == graphlens.load(samples["module"]).find()
    contents = info(tmp_path, capsys)["contents"]
    assert contents["Assets"] == {"words.txt": "missing"}
    assert contents["Tables"] == {"table": "words.txt"}


@pytest.mark.parametrize("name", ["v1/model", "v1_text"])
def test_the_second_meta_graph_shows_its_table_and_asset(name, samples):
    for tags in ("vocabulary", ["vocabulary"], {"vocabulary"}):
        outline = repr(graphlens.show(samples[name], tags=tags))
        assert outline.splitlines()[:4] == [
            "look_up(words: string[?])",
            "  words string[?]",
            "  LookupTableFindV2  (hash_table (words.txt))",
            "  ids int64[?]",
        ]


def test_a_signature_that_feeds_a_tensor_in_the_middle_cuts_the_graph_there(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        _, second = tf.split(tf.exp(v1.placeholder(tf.float32, [4])), 2)
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": second}, {"y": -second})
    assert pictures.lines(pictures.levels(graphlens.load(tmp_path / "m"))[0]) == [
        "x float32[2]",
        "Neg",
        "y float32[2]",
    ]


def test_a_loaded_model_gets_the_names_that_its_file_has(samples):
    loaded = tf.saved_model.load(str(samples["module"]))
    outline = repr(graphlens.show(loaded))
    assert outline.startswith("signatures['serving_default'](words: string[?])")
    assert "table (words.txt)" in outline and "ids int64[?]" in outline
    assert "scale(x: float32[3, 3], times=2) trace 2 of 2" in entry_titles(loaded)
    traces = graphlens.show(loaded)._content.entries
    scale = next(entry for entry in traces if entry.name == "scale").graph.program()
    assert [node.variable.path for node in scale.main.nodes if node.variable] == ["inner/factor"]


@pytest.mark.slow
def test_a_loaded_v1_model_has_its_loops_keys_and_tables(samples):
    loaded = tf.saved_model.load(str(samples["v1/model"]), tags="serve")
    for shown in (loaded, loaded.signatures["serving_default"]):
        outer, inner = sorted(pictures.loops(shown), key=lambda loop: "rounds" not in loop.caption)
        assert outer.caption == "step < rounds"
        lines = pictures.lines(pictures.levels(shown)[0])
        assert [line.split()[0] for line in lines] == ["rounds", "While", "total"]
    vocabulary = tf.saved_model.load(str(samples["v1/model"]), tags="vocabulary")
    assert "hash_table (words.txt)" in repr(graphlens.show(vocabulary))


@pytest.mark.slow
def test_frozen_weights_show_by_name_and_never_enter_the_page(tmp_path, capsys):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 6000], name="x")
        kernel = tf.constant(
            np.random.default_rng(0).random((6000, 5000), "float32"), name="kernel"
        )
        bias = tf.identity(tf.constant([0.123456], name="bias"), name="bias/read")
        tf.add(x @ kernel, bias, name="y")
    tf.io.write_graph(graph, str(tmp_path), "frozen.pb", as_text=False)
    explorer = graphlens.show(tmp_path / "frozen.pb")
    assert "graphlens: reading" in capsys.readouterr().err
    assert "MatMul  (kernel 6000×5000)" in repr(explorer)
    assert explorer.save(tmp_path / "frozen.html").stat().st_size < 2_000_000
    ops = graphlens.load(tmp_path / "frozen.pb")._program.main.nodes
    assert "0.123456" not in repr(ops)


@pytest.mark.slow
def test_reading_a_keras_file_leaves_pythons_random_numbers_alone(samples):
    path = samples["lstm.keras"]
    state = random.getstate()
    graphlens.load(path)
    assert random.getstate() == state


@pytest.mark.slow
def test_keras_operations_wrappers_and_preprocessing_are_traced(tmp_path):
    x = keras.Input((5, 4))
    y = keras.layers.Bidirectional(keras.layers.GRU(2, kernel_regularizer="l2"))(x[:, 1:] * 2 + 1)
    y = keras.layers.Dense(2, activation=keras.activations.gelu)(keras.layers.Rescaling(2.0)(y))
    model = keras.Model(x, {"y": keras.ops.softmax(keras.layers.BatchNormalization()(y))})
    model.compile(loss=lambda truth, guess: guess)
    model.save(tmp_path / "model.keras")
    assert len(graphlens.load(tmp_path / "model.keras").find(type="While")) == 2


@pytest.mark.subprocess
def test_the_commands_show_a_file_with_nothing_on_stderr(samples, tmp_path):
    arguments = ("show", samples["v1/model"], "--tags", "vocabulary", "--html", "out.html")
    shown = run_graphlens(*arguments, cwd=tmp_path, TF_CPP_MIN_LOG_LEVEL="0")
    assert (shown.returncode, shown.stderr) == (0, "")
    assert shown.stdout.startswith("look_up(words: string[?])")
    assert "graphlens-data" in (tmp_path / "out.html").read_text()


def test_info_counts_in_words(samples, capsys):
    path = samples["v1/model"]
    capsys.readouterr()
    assert cli.main(["info", str(path)]) == 0
    first, second, *rest = capsys.readouterr().out.splitlines()
    assert first == "model: TF1 SavedModel"
    assert second.endswith(" ops; 2 TF1 loops")
    assert "  hash_table  words.txt" in rest


@pytest.mark.slow
def test_a_traced_graphs_nameless_weights_are_counted_and_sized(tmp_path, capsys):
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.LSTM(4, name="memory")])
    traced = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([2, None, 3]))
    path = tmp_path / "graph.pb"
    path.write_bytes(traced.graph.as_graph_def(add_shapes=True).SerializeToString())
    assert cli.main(["show", str(path)]) == 0
    (line,) = (
        each
        for each in capsys.readouterr().out.splitlines()
        if "memory" in each and "reads" in each and "While" not in each
    )
    assert "reads 3 variables" in line and f"{model.count_params()} params" in line
