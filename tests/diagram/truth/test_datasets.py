"""The pictures of generated `tf.data` pipelines agree with the calls that made them."""

import collections
import random

import pytest
import tensorflow as tf

import graphlens
from tests.diagram.truth import checks, models

Dataset = tf.data.Dataset
Pair = collections.namedtuple("Pair", "left right")

# For each method, the values to choose its settings from. None leaves a setting out.
SETTINGS = {
    "shuffle": {
        "buffer_size": [2, 8],
        "seed": [None, 0, 7],
        "reshuffle_each_iteration": [None, False],
    },
    "batch": {
        "batch_size": [1, 2],
        "drop_remainder": [None, True],
        "num_parallel_calls": [None, 2],
    },
    "take": {"count": [20, 30]},
    "skip": {"count": [0, 1]},
    "repeat": {"count": [None, 2]},
    "shard": {"num_shards": [1, 2], "index": [0]},
    "prefetch": {"buffer_size": [1, tf.data.AUTOTUNE]},
    "cache": {},
    "map": {"num_parallel_calls": [2, tf.data.AUTOTUNE], "deterministic": [None, False, True]},
    "filter": {},
    "interleave": {"cycle_length": [2, tf.data.AUTOTUNE], "block_length": [None, 3]},
    "window": {"size": [2], "shift": [1, 3], "stride": [None, 2], "drop_remainder": [None, True]},
}
FUNCTIONS = {
    "map": lambda *parts: parts[0] if len(parts) == 1 else parts,
    "filter": lambda *_: True,
    "interleave": lambda *parts: Dataset.from_tensors(parts[0] if len(parts) == 1 else parts),
}
# What a number becomes, with the names that the picture must give to the result's tensors.
STRUCTURES = [
    (lambda n: n, ["result"]),
    (lambda n: (tf.fill([3], tf.cast(n, tf.float32)), tf.as_string(n)), ["result", "result"]),
    (lambda n: {"size": n, "image": tf.ones([2, 2])}, ["image", "size"]),
    (
        lambda n: ({"a": n, "b": Pair(n > 0, n)}, n),
        ["[0].a", "[0].b.left", "[0].b.right", "result"],
    ),
]


def generated(seed):
    """Returns each stage of a pipeline with the settings that it was given, and some names."""
    choose = random.Random(seed)
    start, stop, step = choose.choice([(0, 40, 1), (-1, 90, 3), (40, -1, -1)])
    stages = [(Dataset.range(start, stop, step), {"start": start, "stop": stop, "step": step})]
    structure, names = choose.choice(STRUCTURES)
    stages.append((stages[-1][0].map(structure), {}))
    methods = choose.sample(sorted(SETTINGS), 4)
    # Nothing here takes a window's datasets, so it comes last.
    for method in sorted(methods, key="window".__eq__):
        chosen = {name: choose.choice(values) for name, values in SETTINGS[method].items()}
        given = {name: value for name, value in chosen.items() if value is not None}
        function = [FUNCTIONS[method]] if method in FUNCTIONS else []
        stages.append((getattr(stages[-1][0], method)(*function, **given), given))
    return stages, names


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(300 if models.WHOLE_RANGE else 20))
def test_a_generated_pipeline(seed):
    tf.random.set_seed(None)
    stages, names = generated(seed)
    drawn = checks.Drawn(graphlens.trace(stages[-1][0]))
    checks.check_drawing(drawn)
    *boxes, _ = drawn.diagrams[drawn.main].items
    for box, (dataset, given) in zip(boxes, stages, strict=True):
        node = drawn.main.rows[box.row].node
        check_settings(box, {each.name: each.value for each in node.attributes}, given)
        check_elements(box, dataset)
    body = drawn.diagrams[drawn.main.rows[boxes[1].row].inner].items
    assert [item.title for item in body if item.kind == "input"] == ["n"]
    assert [item.title for item in body if item.kind == "output"] == names


def check_settings(box, panel, given):
    defaults = {"start": 0, "step": 1, "count": -1, "block_length": 1, "stride": 1}
    defaults |= {"drop_remainder": False, "reshuffle_each_iteration": True}
    defaults |= {"deterministic": "default"}
    tuned = {name: "AUTOTUNE" for name, value in given.items() if value == -1 and "_" in name}
    given = given | tuned
    del panel["element_spec"]
    assert panel == {name: defaults[name] for name in panel.keys() - given.keys()} | given
    shown = [part for note in box.notes if "[" not in note for part in note.split(", ")]
    changed = {name: value for name, value in given.items() if value != defaults.get(name)}
    assert sorted(shown) == sorted(n if v is True else f"{n} {v}" for n, v in changed.items())


def check_elements(box, dataset):
    specs, expected = tf.nest.flatten(dataset.element_spec), []
    for spec, value in zip(specs, tf.nest.flatten(next(iter(dataset))), strict=True):
        is_window = isinstance(value, Dataset)
        spec, value = (spec.element_spec, next(iter(value))) if is_window else (spec, value)
        assert spec.is_compatible_with(value)
        sizes = ", ".join("?" if size is None else str(size) for size in spec.shape)
        expected.append(f"{'dataset of ' * is_window}{value.dtype.name}[{sizes}]")
    shown = ", ".join(note for note in box.notes if "[" in note)
    for text in expected:
        before, found, shown = shown.partition(text)
        assert found and before.rstrip().endswith((":", ",")) == bool(before), box
    assert shown == ""


def test_what_a_function_captures_is_no_part_of_the_element():
    mean, std, gain = tf.constant([1.0, 2.0]), tf.constant([3.0, 4.0]), tf.Variable(2.0)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)

    def prepare(image, label):
        return {"pixels": (image - mean) / std * gain, "kind": table.lookup(label)}

    dataset = Dataset.from_tensor_slices((tf.ones((3, 2)), ["a"] * 3)).map(prepare)
    drawn = checks.Drawn(graphlens.trace(dataset.map(lambda row: row["pixels"][row["kind"]])))
    checks.check_drawing(drawn)
    _, first, second = (diagram.items for diagram in drawn.diagrams.values())
    assert [item.title for item in first if item.kind == "input"] == ["image", "label"]
    assert [item.title for item in second if item.kind == "input"] == ["kind", "pixels"]
    assert [item.notes for item in first if item.label == "Mul"] == [("gain",)]


def test_ragged_and_sparse_elements_are_called_so():
    parts = tf.ragged.constant([[1], [2, 3]]), tf.sparse.from_dense([[0.0, 1.0]]), None
    dataset = Dataset.from_tensors(parts).map(lambda words, counts, _: (words, counts))
    drawn = checks.Drawn(graphlens.trace(dataset))
    stages, body = (diagram.items for diagram in drawn.diagrams.values())
    assert stages[0].notes == ("ragged int32[2, ?], sparse float32[1, 2]",)
    assert [item.title for item in body if item.kind == "input"] == ["words", "counts"]


@pytest.mark.parametrize(
    ("element", "padding", "shown"),
    [
        ([1], None, ""),
        ([1], -1, ", padding_values -1"),
        ([1.0], 0.5, ", padding_values 0.5"),
        (([1], [2]), (0, -100), ", padding_values [0, -100]"),
    ],
)
def test_a_padded_batch_gives_its_padding(element, padding, shown):
    dataset = Dataset.from_tensors(element).padded_batch(2, padding_values=padding)
    drawn = checks.Drawn(graphlens.trace(dataset))
    notes = drawn.diagrams[drawn.main].items[1].notes
    assert ", ".join(note for note in notes if "32[" not in note) == f"batch_size 2{shown}"


@pytest.mark.slow
def test_a_stage_with_several_functions_names_each():
    dataset = Dataset.range(4).group_by_window(lambda n: n % 2, lambda _, rows: rows.batch(2), 2)
    outline = repr(graphlens.show(dataset))
    assert "key_func\n      FloorMod" in outline.replace("  (", "\n"), outline
    assert "reduce_func" in outline
