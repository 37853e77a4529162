"""A graph is read after its trace, and by then its source file may have been edited."""

import os
import runpy
import time

import pytest

import graphlens
from graphlens.ir.graph import resolved_graph_of

PROGRAM = """\
import tensorflow as tf
@tf.function(autograph=False)
def step(x):
    waves = tf.sin(x)
    return waves + 1
step(tf.ones(2))
"""


@pytest.mark.parametrize(("is_edited", "text"), [(False, "waves = tf.sin(x)"), (True, "")])
def test_a_file_that_was_edited_after_the_trace_gives_no_names_or_text(tmp_path, is_edited, text):
    path = tmp_path / "train.py"
    path.write_text(PROGRAM)
    with graphlens.watch():
        step = runpy.run_path(str(path))["step"]
    if is_edited:
        path.write_text(PROGRAM.replace("waves = tf.sin", "other = tf.cos"))
        os.utime(path, (time.time(),) * 2)
    graph = graphlens.trace(step)
    (op,) = graph.find("Sin")
    assert (op.source.line, op.source.text) == (4, text)
    nodes = resolved_graph_of(graph).program.main.nodes
    assert [e.assigned for e in nodes if e.type == "Sin"] == [() if is_edited else ("waves",)]
