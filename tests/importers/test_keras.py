import contextlib
import json
import os
import random
import shutil
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import graphlens
from graphlens.errors import InputError
from graphlens.importers.keras import built_in
from graphlens.ir.graph import resolved_graph_of
from graphlens.viewer.payload import pack

EVERY_SAVE = pytest.mark.parametrize(
    ("library", "suffix"),
    [(library, suffix) for library in (keras, tf_keras) for suffix in ("keras", "h5", "json")],
    ids=lambda value: getattr(value, "__name__", value),
)


def gate_of(library):
    class Gate(library.layers.Layer):
        def build(self, shape):
            self.w = self.add_weight(name="w", shape=(shape[-1], 4))

        def call(self, x, shift=0.0):
            return tf.matmul(x, self.w) + shift

    return Gate


def saved(model, path):
    path.write_text(model.to_json()) if path.suffix == ".json" else model.save(str(path))
    return path


def layers_of(path):
    """Each layer's op, and the outputs that it reads, by the layers' paths."""
    nodes = resolved_graph_of(graphlens.load(path)).program.main.nodes
    ops = {node.tensorflow_name: node for node in nodes if not node.variable}
    inputs = {
        name: [(nodes[n].tensorflow_name, port) for n, port in op.inputs if not nodes[n].variable]
        for name, op in ops.items()
    }
    weights = {
        name: [nodes[n].variable.type.shape for n, _ in op.inputs if nodes[n].variable]
        for name, op in ops.items()
    }
    return ops, inputs, weights


def listing(path, title):
    listings = resolved_graph_of(graphlens.load(path)).file.listings
    return dict(next(each.rows for each in listings if each.title == title))


@pytest.mark.slow
@EVERY_SAVE
def test_layers_and_wiring_come_from_the_config_and_the_advice_runs(library, suffix, tmp_path):
    layers, gate = library.layers, gate_of(library)
    inner = library.Input((8,))
    encoder = library.Model(inner, layers.Dense(6, name="squeeze")(inner), name="encoder")
    a, b = library.Input((8,), name="a"), library.Input((5, 3), name="b")
    _, h, c = layers.LSTM(8, return_state=True, name="lstm")(b)
    first, second = encoder(a), layers.Dense(4, name="side")(encoder(h))
    gated = gate(name="gate")(first, shift=second)
    doubled = layers.Lambda(lambda x: x * 2, output_shape=(4,), name="twice")(gated)
    model = library.Model([a, b], [layers.Concatenate(name="join")([doubled, c]), h])
    path = saved(model, tmp_path / f"m.{suffix}")
    ops, inputs, weights = layers_of(path)
    assert inputs == {
        "a": [],
        "b": [],
        "lstm": [("b", 0)],
        "encoder/squeeze": [("a", 0)],
        "encoder_1/squeeze": [("lstm", 1)],
        "side": [("encoder_1/squeeze", 0)],
        "gate": [("encoder/squeeze", 0), ("side", 0)],
        "twice": [("gate", 0)],
        "join": [("twice", 0), ("lstm", 2)],
    }
    assert {name for name, op in ops.items() if op.missing_functions} == {"gate", "twice"}
    assert str(ops["side"].output(0)) == "float32[?, 4]"
    if suffix != "json":
        assert (weights["gate"], weights["encoder_1/squeeze"]) == ([(6, 4)], [(8, 6), (6,)])
        assert weights["lstm"] == [(3, 32), (8, 32), (32,)]
    assert listing(path, "Layers")["gate"] == "Gate, inside unknown"
    assert listing(path, "Layers")["twice"] == "Lambda, inside unknown"
    statements, _, shown = listing(path, "Layers only")["For the ops"].rpartition("; ")
    names = {"Gate": gate, "graphlens": graphlens}
    # The advice may switch safe mode off, and leaving this switches it back.
    with library.src.saving.serialization_lib.SafeModeScope(None):
        exec(statements, names)
        assert "While" in repr(eval(shown, names))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["keras", "h5", "json"])
def test_a_lambda_is_drawn_and_not_run(suffix, tmp_path):
    marker = tmp_path / "ran"
    layer = keras.layers.Lambda(lambda x, marker=str(marker): (open(marker, "w").close(), x)[1])
    path = saved(keras.Sequential([keras.Input((2,)), layer]), tmp_path / f"m.{suffix}")
    marker.unlink()
    assert len(graphlens.load(path).find(type="Lambda")) == 1
    assert not marker.exists()


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_shapes_that_a_config_does_not_state_are_those_of_keras(library, tmp_path):
    layers = library.layers
    stack = [
        layers.ZeroPadding2D(((1, 2), (0, 1))),
        layers.Conv2D(4, (3, 2), strides=2),
        layers.SeparableConv2D(5, 3, dilation_rate=2),
        layers.UpSampling2D(2),
        layers.DepthwiseConv2D(3, strides=2, padding="same", depth_multiplier=2),
        layers.MaxPooling2D(3, 2, data_format="channels_first"),
        layers.BatchNormalization(),
        layers.TimeDistributed(layers.Flatten()),
        layers.Conv1D(6, 3, padding="causal"),
        layers.Bidirectional(layers.GRU(3, return_sequences=True)),
        layers.Reshape((-1, 3)),
        layers.GlobalAveragePooling1D(),
        layers.RepeatVector(2),
        layers.LSTM(7),
        layers.Dense(2),
    ]
    model = library.Sequential([library.Input((30, 31, 3)), *stack])
    ops, _, _ = layers_of(saved_without_shapes(model, tmp_path))
    found = [ops[layer.name].output(0) for layer in stack]
    assert found == [("float32", tuple(layer.output.shape)) for layer in stack]


def test_shapes_resume_after_a_layer_with_an_unknown_output_shape(tmp_path):
    layers = keras.layers
    stack = [layers.Lambda(lambda x: x), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(2)]
    model = keras.Sequential([keras.Input((8, 8, 3)), *stack])
    ops, _, _ = layers_of(saved_without_shapes(model, tmp_path))
    found = [ops[layer.name].output(0).brief for layer in stack]
    assert found == ["any shape", "?×?×?×4", "?×?", "?×2"]


def saved_without_shapes(model, folder):
    config = json.loads(model.to_json())
    for layer in config["config"]["layers"]:
        layer.pop("build_config", None)
    (folder / "m.json").write_text(json.dumps(config))
    return folder / "m.json"


def test_a_sequential_of_keras_1_draws_with_its_merged_branches(tmp_path):
    def layer(kind, name, **config):
        return {"class_name": kind, "config": {"name": name, **config}}

    window = {"nb_filter": 4, "nb_row": 3, "nb_col": 3, "subsample": [2, 2], "border_mode": "valid"}
    image = layer("Convolution2D", "conv", batch_input_shape=[None, 9, 9, 1], **window)
    words = layer("Dense", "words", batch_input_shape=[None, 7], output_dim=5)
    branches = [[image, layer("Flatten", "flat")], [words]]
    merged = [{"class_name": "Sequential", "config": each} for each in branches]
    config = [layer("Merge", "merge", layers=merged, mode="concat"), layer("Highway", "road")]
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs["keras_version"] = np.bytes_("1.2.2")
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": config})
    ops, inputs, _ = layers_of(tmp_path / "m.h5")
    assert [ops[name].output(0).shape for name, _ in inputs["merge"]] == [(None, 64), (None, 5)]
    assert inputs["road"] == [("merge", 0)]
    assert not any(op.missing_functions for op in ops.values())


@pytest.mark.slow
def test_a_config_that_was_dumped_as_a_string_opens(samples, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(samples["lstm.json"].read_text()))
    assert layers_of(tmp_path / "m.json") == layers_of(samples["lstm.json"])
    exec(listing(tmp_path / "m.json", "Layers only")["For the ops"], {"graphlens": graphlens})


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_any_value_in_any_place_ends_in_a_picture_or_a_clear_error(library, tmp_path):
    layers, x = library.layers, library.Input((6, 4))
    inner = library.Sequential([layers.Conv1D(2, 3), layers.Bidirectional(layers.GRU(2))])
    text = library.Model(x, {"y": layers.Concatenate()([inner(x), inner(x) * 2])}).to_json()
    choose, drawn = random.Random(0), 0
    for _ in range(int(os.environ.get("GRAPHLENS_DAMAGE_ROUNDS", 150))):
        place = config = json.loads(text)
        while True:
            key = choose.choice(list(place) if isinstance(place, dict) else range(len(place)))
            if not (isinstance(place[key], dict | list) and place[key] and choose.random() < 0.9):
                break
            place = place[key]
        place[key] = choose.choice([None, -1, 0, 10**30, 1.5, "", "a/b > c", [], {}, [[]], [{}]])
        (tmp_path / "m.json").write_text(json.dumps(config))
        with contextlib.suppress(InputError):
            drawn += bool(
                pack(resolved_graph_of(graphlens.load(tmp_path / "m.json")).entry.graph).parts()
            )
    assert drawn > 50


def test_a_layers_box_has_its_settings_shape_and_parameters(tmp_path):
    stack = [keras.Input((3,)), gate_of(keras)(), keras.layers.Dense(5, "relu", name="head")]
    outline = repr(graphlens.show(saved(keras.Sequential(stack), tmp_path / "m.keras")))
    line = next(each for each in outline.splitlines() if "head" in each)
    assert all(part in line for part in ("Dense 5, relu", "?×5", "25 params"))


@pytest.mark.slow
def test_identical_layers_in_a_row_are_not_called_a_loop(tmp_path):
    model = keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(4) for _ in range(40))])
    assert "steps" not in repr(graphlens.show(saved(model, tmp_path / "m.json")))


@pytest.mark.slow
def test_a_subclassed_model_is_one_box_with_its_weights(tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    subclass = type("Own", (keras.Model,), {"call": lambda self, x: self.inner(x)})(name="own")
    subclass.inner = model
    subclass(np.ones((1, 3)))
    ops, _, weights = layers_of(saved(subclass, tmp_path / "m.keras"))
    assert (ops["own"].missing_functions, weights["own"]) == ("Own", [(3, 2), (2,)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "suffix"), [(keras, "keras"), (keras, "h5"), (tf_keras, "keras"), (tf_keras, "h5")]
)
def test_parts_of_keras_and_tensorflow_are_not_called_custom(library, suffix, tmp_path):
    x = library.Input((3,))
    tanh = keras.ops.tanh if library is keras else tf.tanh
    y = library.layers.Dense(2, tanh, kernel_initializer=tf.random_normal_initializer())(x)
    model = library.Model(x, library.layers.Dense(2, tf.nn.leaky_relu)(y))
    if library is tf_keras:
        model.add_loss(tf.reduce_mean(y))
    graph = graphlens.load(saved(model, tmp_path / f"m.{suffix}"))
    assert len(graph.find(type="Tanh")) == len(graph.find(type="LeakyRelu")) == 1
    assert resolved_graph_of(graph).runtime


def test_the_names_of_the_installed_keras_are_all_known():
    tools = "Layer Input InputSpec Wrapper AbstractRNNCell Initializer Regularizer Constraint"
    with_code = "Lambda TFSMLayer TorchModuleWrapper JaxLayer FlaxLayer"
    for library in (keras, tf_keras):
        modules = (library.layers, library.initializers, library.regularizers, library.constraints)
        classes = {name for module in modules for name in dir(module) if name[0].isupper()}
        unknown = {name for name in classes if not built_in.CLASSES.fullmatch(name)}
        assert unknown <= {*tools.split(), *with_code.split()}
        functions = {name for name in dir(library.activations) if name[0] != "_"}
        unknown = {name for name in functions if not built_in.ACTIVATIONS.fullmatch(name)}
        assert unknown == {"get", "serialize", "deserialize"}


@pytest.mark.slow
def test_a_folder_opens_under_any_name_and_with_any_weights(samples, tmp_path):
    folder, whole = tmp_path / "x.keras", graphlens.load(samples["lstm.keras"]).find()
    with zipfile.ZipFile(samples["lstm.keras"]) as archive:
        archive.extractall(folder)

    def opened(path):
        graph = graphlens.load(path)
        assert graph.find() == whole
        return resolved_graph_of(graph)

    assert opened(folder).runtime
    opened(shutil.make_archive(tmp_path / "again", "zip", tmp_path, "x.keras"))
    (folder / "model.weights.h5").unlink()
    assert opened(folder).runtime is None and "missing" in listing(folder, "Weights")["Not read"]
    samples.lstm.save_weights(folder / "model.weights.json", max_shard_size=0.002)
    opened(folder)
    (folder / "metadata.json").unlink()
    opened(folder)


@pytest.mark.slow
def test_an_h5_file_that_points_to_other_files_is_traced_without_weights(samples, tmp_path):
    shutil.copy(samples["lstm.h5"], tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "a") as file:
        file["model_weights/more"] = h5py.ExternalLink("other.h5", "/")
    graph = graphlens.load(tmp_path / "m.h5")
    assert graph.find(type="While") and resolved_graph_of(graph).runtime is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda layer: layer.update(module="mine", class_name="Gate"), "custom class Gate"),
        (lambda layer: layer.update(module="this"), "custom class Dense"),
        (lambda layer: layer.update(module=None, registered_name="Dense"), "custom class Dense"),
        (lambda layer: layer.update(module="keras.utils", class_name="Progbar"), "custom class"),
        (lambda layer: layer.update(class_name="TFSMLayer"), "TFSMLayer"),
        (lambda layer: layer["config"].update(activation="mine"), "custom activation mine"),
        (lambda layer: layer["config"].update(vocabulary="words.txt"), "another file"),
        (lambda layer: layer["config"].update(from_the_future=1), "cannot build it"),
        (
            lambda layer: layer["config"].update(
                activation={"module": "builtins", "class_name": "function", "config": "print"}
            ),
            "custom function print",
        ),
    ],
)
def test_what_keeps_a_model_from_being_traced_is_named(change, cause, samples, tmp_path):
    path = tmp_path / "m.keras"
    with zipfile.ZipFile(samples["lstm.keras"]) as old, zipfile.ZipFile(path, "w") as new:
        config = json.loads(old.read("config.json"))
        change(config["config"]["layers"][-1])
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    assert cause in listing(path, "Layers only")["Why"]
    assert len(graphlens.load(path).find(type="LSTM")) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"class_name": "Sequential",\n "config": [', "breaks at line 2"),
        ('{"class_name": "Café"}'.encode("cp1252"), "Save it as UTF-8"),
        (b'{"class_name": "Sequential", "config": [3]}', "not a model's"),
    ],
)
def test_a_broken_config_is_reported_with_its_cause(content, cause, tmp_path):
    (tmp_path / "m.json").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        graphlens.load(tmp_path / "m.json")
