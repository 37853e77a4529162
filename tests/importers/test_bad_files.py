import gzip
import os
import random
import shutil

import pytest
import tensorflow as tf
from google.protobuf import text_format

import graphlens
from graphlens import cli, isolation
from graphlens.errors import InputError
from graphlens.ir import model_file
from graphlens.ir.graph import resolved_graph_of
from graphlens.viewer.payload import pack
from tests import pictures
from tests.importers.samples import FORMATS

v1 = tf.compat.v1
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def error_message(path, **choice):
    with pytest.raises(InputError) as raised:
        graphlens.load(path, **choice)
    return str(raised.value)


def outline_of(text, tmp_path):
    (tmp_path / "graph.pbtxt").write_text(text)
    return repr(graphlens.show(tmp_path / "graph.pbtxt"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n# nothing\n", "is empty"),
        (POINTER, "git lfs pull"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is not a graph"),
        (b"name: 'a config'\nlayers { size: 3 }\n", "is not a graph"),
        (b"<!doctype html><title>404</title>", "is not a graph"),
        (
            tf.train.Example(features={"feature": {"a": tf.train.Feature()}}).SerializeToString(),
            "is not a graph",
        ),
        (b"\x08\x07\x12\x07pytorch\x1a\x031.9", "ONNX"),
        (gzip.compress(b"model"), "Unpack it"),
        (b"PK\x03\x04 and no more", "cut short"),
        (b"node {\n name: 'a'\n op: 'NoOp'\n input 3\n}", "line 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_holds_no_graph_gets_one_message(content, cause, tmp_path, capsys):
    (tmp_path / "saved_model.pb").write_bytes(content)
    assert cause in error_message(tmp_path)
    for command in ("show", "info"):
        assert cli.main([command, str(tmp_path / "saved_model.pb")]) == 2
        output, errors = capsys.readouterr()
        assert (output, errors.count("\n")) == ("", 1) and cause in errors


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lstm", "loops.meta", "lstm.tflite", "lstm.keras", "lstm.h5"])
def test_a_truncated_file_is_reported_as_damaged(name, samples, tmp_path):
    data = (samples[name] / "saved_model.pb" if name == "lstm" else samples[name]).read_bytes()
    (tmp_path / "cut").write_bytes(data[: len(data) // 2])
    assert "cut short or damaged" in error_message(tmp_path / "cut")


def test_a_folder_with_no_model_lists_the_models_in_it(samples, tmp_path):
    assert "holds no saved_model.pb. Pass a SavedModel" in error_message(tmp_path)
    shutil.copytree(samples["module"], tmp_path / "0001")
    shutil.copy(samples["loops.pb"], tmp_path)
    assert error_message(tmp_path).endswith("Open one of the models in it: 0001, loops.pb.")
    assert "No such file" in error_message(tmp_path / "absent")
    os.mkfifo(tmp_path / "pipe")
    assert "pipe or a device" in error_message(tmp_path / "pipe")


def test_a_path_that_is_not_local_says_so():
    assert "only local paths open" in error_message("gs://bucket/model")
    assert "No such file" in error_message("~nobody_of_this_name/model")


@pytest.mark.slow
def test_a_checkpoint_is_recognised_by_any_of_its_paths(samples, tmp_path):
    prefix = tf.train.Checkpoint(v=tf.Variable(1.0)).save(str(tmp_path / "ckpt"))
    for path in (tmp_path, prefix, *tmp_path.iterdir()):
        assert "is a checkpoint" in error_message(path) and "Build the model" in error_message(path)
    shutil.copy(samples["loops.meta"], tmp_path)
    assert error_message(prefix).endswith("Open the graph beside it: loops.meta.")
    assert "Open the SavedModel" in error_message(samples["module"] / "variables")
    samples.lstm.save_weights(tmp_path / "lstm.weights.h5")
    assert "weights or other data, but no model" in error_message(tmp_path / "lstm.weights.h5")


@pytest.mark.slow
def test_an_unknown_choice_lists_the_known_ones(samples):
    assert error_message(samples["v1/model"], tags="train").endswith("['serve'], ['vocabulary'].")
    assert error_message(samples["module"], signature="predict").endswith(
        "Its signatures are: serving_default. Its functions are: look_up, scale."
    )
    assert "has no tags" in error_message(samples["lstm.tflite"], tags="serve")
    assert "has no signature" in error_message(samples["lstm.keras"], signature="serve")
    assert "`tags` takes" in error_message(samples["module"], tags=3)


@pytest.mark.subprocess
def test_a_crash_or_a_hang_in_isolated_work_is_only_a_failure():
    assert isolation.run_isolated(lambda: {"a": (1, None)}, 60) == {"a": (1, None)}
    for work, seconds in ((os.abort, 60), (lambda: 1 / 0, 60), (lambda: sum(iter(int, 1)), 0.2)):
        with pytest.raises(isolation.IsolatedWorkFailed):
            isolation.run_isolated(work, seconds)


def test_odd_names_edges_and_shapes_still_show(tmp_path):
    outline = outline_of(
        """
        node { name: "x:0" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "a > b/" op: "Neg" input: "x:0" attr { key: "_output_shapes" value {
            list { shape { dim { size: -7 } } shape {} shape {} } } } }
        node { name: "#in0" op: "Mine" input: "a > b/" input: "ghost:3" input: "^gone" }
        node { name: "twice" op: "Sin" input: "twice" }
        node { name: "twice" op: "Split" input: "x:0:9" attr { key: "num_split" value { i: -4 } } }
        """,
        tmp_path,
    )
    assert all(word in outline for word in ("x:0", "Neg", "Mine", "Missing", "Sin", "Split"))


def test_missing_and_recursive_functions_still_show(tmp_path):
    call = 'op: "PartitionedCall" attr {{ key: "f" value {{ func {{ name: "{}" }} }} }}'.format
    text = f"""
        node {{ name: "lost" {call("absent")} }}
        node {{ name: "first" {call("again")} }}
        library {{ function {{
            signature {{ name: "again" }} node_def {{ name: "n" {call("again")} }} }} }}
    """
    assert "again call" in outline_of(text, tmp_path)
    graph = graphlens.load(tmp_path / "graph.pbtxt")
    assert [op.path for op in graph.find(dead=True)] == ["lost", "first", "first > body > n"]
    lost, again = (op["hint"] for op in pictures.parts(graph)[0]["ops"] if "hint" in op)
    assert "does not hold" in lost and "already open" in again


@pytest.mark.slow
def test_a_chain_of_100_000_ops_in_reverse_order_shows(tmp_path):
    graph = v1.GraphDef()
    for number in range(100_000, 0, -1):
        graph.node.add(name=f"n{number}", op="Neg", input=[f"n{number - 1}"])
    graph.node.add(name="n0", op="Placeholder")
    (tmp_path / "chain.pb").write_bytes(graph.SerializeToString())
    loaded = graphlens.load(tmp_path / "chain.pb")
    assert [op.name for op in loaded.find()[::50_000]] == ["n0", "n50000", "n100000"]
    assert "Neg" in repr(graphlens.show(loaded))


def nested_calls(depth, calls):
    graph = v1.GraphDef()
    graph.node.add(name="top", op="f0")
    for level in range(depth):
        function = graph.library.function.add(signature={"name": f"f{level}"})
        for number in range(calls):
            function.node_def.add(name=f"n{number}", op=f"f{level + 1}")
    return text_format.MessageToString(graph)


@pytest.mark.slow
def test_what_is_past_a_limit_is_refused_with_the_limit(tmp_path):
    assert "f0 call" in outline_of(nested_calls(model_file.MOST_NESTING, 1), tmp_path).replace(
        " › f99", ""
    )
    with pytest.raises(InputError, match="more than 100 deep"):
        outline_of(nested_calls(3000, 1), tmp_path)
    with pytest.raises(InputError, match="shows up to 20,000,000"):
        outline_of(nested_calls(60, 2), tmp_path)
    node = v1.GraphDef(node=[{"name": "n", "op": "NoOp"}]).SerializeToString()
    (tmp_path / "many.pb").write_bytes(node * (model_file.MOST_OPS + 1))
    assert "reads up to 1,000,000" in error_message(tmp_path / "many.pb")
    os.truncate(tmp_path / "many.pb", 3 << 30)
    assert "up to 2,048 MB" in error_message(tmp_path / "many.pb")


def damaged(data, choose):
    data = bytearray(data)
    # Weights fill most of a file, and its structure sits near one end or the other.
    places = [choose.randrange(len(data)), choose.randrange(min(len(data), 9000))]
    start = choose.choice([*places, len(data) - 1 - places[1]])
    damage = choose.choice(["cut", "flip", "flip", "flip", "zero", "drop", "repeat"])
    span = slice(start, start + choose.randint(1, 200))
    if damage == "flip":
        for _ in range(choose.choice([1, 1, 3, 10])):
            data[(start + choose.randrange(2000)) % len(data)] ^= 1 << choose.randrange(7)
    elif damage == "cut":
        del data[start:]
    else:
        data[span] = {"zero": bytes(len(data[span])), "drop": b"", "repeat": data[span] * 2}[damage]
    return bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_file_ends_in_a_picture_or_a_clear_error(name, samples, tmp_path):
    source = samples[name]
    data = (next(source.glob("saved_model.*")) if source.is_dir() else source).read_bytes()
    rounds = int(os.environ.get("GRAPHLENS_DAMAGE_ROUNDS", 40)) // (4 if ".h5" in name else 1)
    refused = 0
    for seed in range(rounds):
        (tmp_path / "damaged").write_bytes(damaged(data, random.Random(seed)))
        try:
            graph = graphlens.load(tmp_path / "damaged")
            assert repr(graphlens.show(graph)), seed
            for entry in resolved_graph_of(graph).entries:
                assert pack(entry.graph).parts(), seed
        except InputError as error:
            assert "damaged'" in str(error) and "\n" not in str(error), seed
            refused += 1
    assert refused
