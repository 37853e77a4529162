"""XLA reads its flags once, so these run in a process of their own."""

import json

import pytest

from tests.forked_python import run_python_forked

pytestmark = pytest.mark.subprocess

TRAINING = """
    import json, tests.pretend_gpu, keras, numpy as np, tensorflow as tf, graphlens

    def new_model():
        model = keras.Sequential([keras.Input((None,)), keras.layers.Rescaling(1.0)])
        model.add(keras.layers.Reshape((-1, 1)))
        model.add(keras.layers.GlobalAveragePooling1D())
        model.add(keras.layers.Dense(1))
        model.compile("sgd", "mse")
        return model

    def data(rows, length=2):
        return np.ones((rows, length), "float32"), np.ones((rows, 1), "float32")

    def train(model, rows, length=2):
        model.fit(*data(rows, length), batch_size=8, verbose=0)

    def folds():
        for _ in range(3):
            train(new_model(), 9)

    def one_model_on_many_sets():
        model = new_model()
        for rows in range(9, 14):
            train(model, rows)

    def one_line():
        model, (x, y), options = new_model(), data(9), {"batch_size": 8, "verbose": 0}
        model.fit(x, y, **options); model.evaluate(x, y, **options); model.evaluate(x[:3], y[:3])

    def compiled_parts():
        parts = [tf.function(lambda x: x + 1, jit_compile=True) for _ in range(5)]
        tf.function(lambda x: [part(x) for part in parts])(tf.ones(2))

    def new_lengths():
        model = new_model()
        train(new_model(), 8)
        for length in range(1, 6):
            train(model, 8, length)

    found = {}
    for story in (folds, one_model_on_many_sets, one_line, compiled_parts, new_lengths):
        with graphlens.watch() as recording:
            story()
        messages = [each.message for each in recording.findings if each.kind == "recompiling"]
        found[story.__name__] = max(site.compiles for site in recording.sites), messages
    print(json.dumps(found))
"""


def test_compiles_count_for_each_function_and_a_backslash_is_no_escape(tmp_path):
    folder = tmp_path / r"Users\new 'x'\temp"
    folder.mkdir()

    found = json.loads(run_python_forked(TRAINING, TMPDIR=str(folder)).splitlines()[-1])

    compiles, (message,) = found.pop("new_lengths")
    assert compiles == 6 and "5 times here" in message and "from 1 to 5" in message
    assert all(compiles >= 5 and not messages for compiles, messages in found.values()), found
    assert list(tmp_path.iterdir()) == [folder] and not list(folder.glob("graphlens*"))
