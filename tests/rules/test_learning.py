"""The rules about a training step, on faulty programs and on sound ones that look like them.

learning/KIND.txt holds programs, each under a line with its name and what must come of it: `sound`,
`patched` (the finding goes when its patch is applied) or `advised` (there is no patch). The words
`keras` and `tf_keras` after that choose the libraries. `# named` marks the lines of the finding.
"""

import re
from pathlib import Path

import pytest
import tensorflow as tf

import graphlens
from tests.patching import Run
from tests.pictures import main_diagram, titles

HEAD = """\
import numpy as np
import tensorflow as tf
import {} as keras
layers = keras.layers
X = tf.random.normal((8, 3))
Y, LABELS = X[:, 0], tf.cast(X[:, 0] > 0, tf.int32)

def net(*parts):
    return keras.Sequential([keras.Input((3,)), *parts])

def descend(gradients, weights):
    for gradient, weight in zip(gradients, weights):
        weight.assign_sub(0.01 * tf.convert_to_tensor(gradient))

def train(loss_of, model, *batch, is_open=False):
    def step(*batch):
        with tf.GradientTape() as tape:
            loss = loss_of(*batch)
        descend(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    specs = [tf.TensorSpec([None, *each.shape[1:]], each.dtype) for each in batch]
    tf.function(step, input_signature=specs if is_open else None)(*batch)

"""
QUICK = ("an_open_batch", "through_a_split", "a_teacher")


def programs():
    for file in sorted((Path(__file__).parent / "learning").glob("*.txt")):
        pattern = r"(?ms)^#### (\w+): (\w+) ?(.*?)\n(.*?)(?=^#### |\Z)"
        for name, claim, libraries, text in re.findall(pattern, file.read_text()):
            for library in libraries.split() or ["keras"]:
                marks = [] if name in QUICK and library == "keras" else [pytest.mark.slow]
                values = file.stem, claim, HEAD.format(library) + text
                yield pytest.param(*values, id=f"{file.stem}-{name}-{library}", marks=marks)


@pytest.mark.parametrize(("kind", "claim", "text"), list(programs()))
def test_a_program(kind, claim, text, tmp_path):
    run = Run(tmp_path, {"main.py": text})
    if claim == "sound":
        # Several steps in one program count as retracing.
        assert (run.error, set(run.kinds) - {"retracing"}) == (None, set())
        return
    assert (run.error, run.kinds) == (None, [kind])
    finding = run.finding()
    marked = {n for n, line in enumerate(text.splitlines(), 1) if line.endswith("# named")}
    assert finding.line in marked <= {each.line for each in (finding, *finding.related)}
    assert run.records[0].op
    if claim == "advised":
        assert finding.patch is None
    else:
        after = run.patched()
        assert (after.error, after.findings, finding.patch_is_safe) == (None, [], False)
        assert eval(after.names.get("AFTER_THE_PATCH", "True"), after.names)
        assert not eval(run.names.get("AFTER_THE_PATCH", "False"), run.names)


def test_the_picture_has_the_loss_that_the_recording_saw():
    """With constants for data, nothing in the graph tells the model from the loss."""
    weight, data = tf.Variable(tf.ones((3, 1))), tf.ones((8, 3))

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(data @ weight))
        weight.assign_sub(tape.gradient(loss, weight))

    with graphlens.watch():
        step()
    assert "loss" in titles(main_diagram(step), "loss")
