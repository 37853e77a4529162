"""A saved page shares what is identical, and only that."""

import base64
import gzip
import json
import re
import subprocess
import sys

import keras
import pytest
import tensorflow as tf

import graphlens
from graphlens.diagram.drawing import draw
from graphlens.ir.graph import resolved_graph_of
from graphlens.viewer.payload import pack
from tests import pictures


def looping(step):
    def inner(x, weight):
        return tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: [step(y) * weight], [x])[0]

    return tf.function(inner)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Functions of one name that are copies, or that differ in one thing deep inside."""
    module = tf.Module()
    module.first, module.second = tf.Variable(2.0, name="first"), tf.Variable(2.0, name="second")

    def function(step, weight, size=3):
        inner = looping(step)
        return tf.function(lambda x: inner(x, weight) + 1, input_signature=[tf.TensorSpec([size])])

    module.plain = function(lambda y: y + 1, 2.0)
    module.copy = function(lambda y: y + 1, 2.0)
    module.constant = function(lambda y: y + 2, 2.0)
    module.op = function(lambda y: y - 1, 2.0)
    module.one = function(lambda y: y + 1, module.first)
    module.other = function(lambda y: y + 1, module.second)
    module.shape = function(lambda y: y + 1, 2.0, 4)
    path = tmp_path_factory.mktemp("copies")
    tf.saved_model.save(module, str(path), signatures=module.plain)
    return path


def content(parts):
    """Return a graph's parts with each op's kind written out, as the tables' order may differ."""
    found = []
    for part in parts:
        tables, *lines = map(json.loads, gzip.decompress(part).split(b"\n"))
        ops = tables.pop("ops", None)
        for row in (row for line in lines if line[1] == "rows" for row in line[2]):
            row[1] = row[1] >= 0 and ops[row[1]]
        found.append((tables, lines))
    return found


def test_each_function_in_a_page_is_drawn_as_it_is_alone(folder, tmp_path):
    page = graphlens.show(folder).save(tmp_path / "page.html").read_text(encoding="utf-8")
    data = json.loads(re.search(r'id="graphlens-data">(.*?)</script>', page, re.DOTALL)[1])
    digests = {e["name"]: data["digests"][e["key"]] for e in data["catalog"]["entries"]}
    assert digests["copy"] == digests["plain"]
    different = ["plain", "constant", "op", "shape", "one", "other"]
    assert len({digests[name] for name in different}) == len(different)
    for name in [*different, "copy"]:
        alone = pack(resolved_graph_of(graphlens.load(folder, signature=name)).entry.graph)
        saved = map(base64.b64decode, data["graphs"][digests[name]].values())
        assert content(saved) == content([alone.part(), alone.part("costs")])


SCRIPT = """
import sys, graphlens
explorer = graphlens.show(sys.argv[1])
explorer.save(sys.argv[2])
assert "serving_default" in repr(explorer)
assert not {"IPython", "ipywidgets", "anywidget", "tensorflow"} & sys.modules.keys()

import ipywidgets
assert isinstance(explorer, graphlens.Explorer) and explorer.selected is None
assert ipywidgets.VBox([explorer]).children[0].model_id == explorer.model_id
chosen = []
explorer.observe(lambda change: chosen.append(change["new"].path), "selected")
explorer.selected = "add"
assert chosen == ["add"] and '"path": "add"' in explorer.save(sys.argv[2]).read_text("utf-8")
explorer.close()
"""


@pytest.mark.subprocess
def test_a_script_saves_a_page_without_the_widgets_and_can_still_use_them(folder, tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, folder, tmp_path / "page.html"], check=True)


def test_all_ops_calls_only_shared_weights_shared():
    once, twice = keras.layers.Dense(3, name="once"), keras.layers.Dense(3, name="twice")
    (main,) = pictures.levels(lambda x: twice(twice(once(x))), tf.ones((1, 3)))
    notes = [(i.title, e) for i in draw(main, "full").items for e in i.notes if "share" in e]
    assert [each for each in notes if each[0] == "twice"] == [
        ("twice", "shared weights: use 1 of 2"),
        ("twice", "shared weights: use 2 of 2"),
    ]
    assert {title for title, _ in notes} == {"twice"}
