"""A program written against the first release. It uses each public name, and must keep working."""

import dataclasses
import inspect
import json

import networkx as nx
import numpy as np
import pytest
import tensorflow as tf
from IPython.core.interactiveshell import InteractiveShell

import graphlens
from tests.fresh_python import run_graphlens

PARAMETERS = {
    "show": ["obj", "args", "kwargs"],
    "trace": ["obj", "args", "kwargs"],
    "diff": ["a", "b"],
    "load": ["path", "tags", "signature"],
    "tap": ["graph", "ops", "args", "kwargs"],
    "edit": ["graph", "after", "replace"],
    "spec_like": ["value"],
    "lite_runner": ["interpreter", "key"],
    "watch": [],
}


class Doubler(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([2])])
    def __call__(self, x):
        for _ in tf.range(3):
            x = x * 2.0
        return x


def fields(value, names):
    return [getattr(value, name) for name in names.split()]


def test_names_and_parameters():
    assert {*PARAMETERS, "Explorer", "Graph", "Op", "Recording"} <= set(dir(graphlens))
    for name, released in PARAMETERS.items():
        now = list(inspect.signature(getattr(graphlens, name)).parameters)
        assert now[: len(released)] == released


def test_graphs(tmp_path):
    model, x = Doubler(), tf.ones(2)
    graph = graphlens.trace(model)
    (op,) = graph.find(type="Mul", name="mul", in_loop=True, dead=False)
    assert isinstance(graph, graphlens.Graph) and isinstance(op, graphlens.Op)
    assert fields(op, "path name type") == ["while > body > mul", "mul", "Mul"]
    assert fields(op.source, "file text cell") == [__file__, "x = x * 2.0", None] and op.source.line
    network = graph.to_networkx()
    assert isinstance(network, nx.MultiDiGraph)
    assert network.nodes[op.path] == {"name": "mul", "type": "Mul", "in_loop": True, "dead": False}

    assert graphlens.tap(graph, [op], x)[op.path][:, 0].tolist() == [2, 4, 8]
    edited = graphlens.edit(graph, after={op: tf.negative}, replace=None)
    assert edited(x)[0] == -8
    found = graphlens.diff(graph, edited)
    assert found and [each.type for each in found.added] == ["Neg"]
    assert fields(found, "removed changed summary") == [[], [], "1 op added, 0 removed, 0 changed."]

    explorer = graphlens.show(model, x)
    explorer.selected = op.path
    assert isinstance(explorer, graphlens.Explorer) and explorer.selected == op
    assert explorer.save(tmp_path / "page.html").exists()
    assert all(isinstance(graphlens.show(each), graphlens.Explorer) for each in (graph, found))


@pytest.mark.subprocess
def test_files(tmp_path):
    model = tf.Module()
    specs = graphlens.spec_like({"a": np.ones(2, "float32")})
    model.run = tf.function(lambda parts: {"y": parts["a"] + 1}, input_signature=[specs])
    tf.saved_model.save(model, tmp_path, signatures=model.run)
    assert graphlens.load(tmp_path, tags="serve", signature="serving_default").find("AddV2")
    lite = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    runner = graphlens.lite_runner(lite, key="serving_default")
    assert runner(parts={"a": np.ones(2, "float32")})["y"].tolist() == [2, 2]
    flags = "--tags", "serve", "--signature", "serving_default", "--html", "page.html"
    assert "AddV2" in run_graphlens("show", ".", *flags, cwd=tmp_path).stdout
    assert json.loads(run_graphlens("info", ".", "--json", cwd=tmp_path).stdout)["total_ops"]


def test_recordings(tmp_path):
    double = tf.function(lambda x: 2 * x)
    with graphlens.watch() as recording:
        for size in range(5):
            double(tf.ones(size))
    loaded = graphlens.load(recording.save(tmp_path / "report.json"))
    for each in (recording, loaded):
        (site,), (finding,) = each.sites, each.findings
        assert isinstance(each, graphlens.Recording)
        assert fields(site, "function file cell through") == ["<lambda>", __file__, None, ""]
        assert fields(site, "traces failed workers causes") == [5, 0, {}, {"first": 1, "shape": 4}]
        assert site.text == "double(tf.ones(size))" and site.seconds > site.history[1].seconds
        assert fields(site.history[1], "number signature cause differences error") == [
            *(2, "(x: float32[1])", "shape", ("x: shape (0,) -> (1,)",), None)
        ]
        assert fields(finding, "kind file cell repeats") == ["retracing", __file__, None, None]
        assert finding.line == site.line and "5 times" in finding.message
        assert "input_signature" in finding.fix == dataclasses.asdict(finding)["fix"]
    assert graphlens.trace(recording).find("Mul")


@pytest.mark.max_traces(1)
def test_magics_and_the_mark():
    shell = InteractiveShell.instance(user_ns={"model": Doubler(), "x": tf.ones(2)})
    cells = ["%%graphlens\nmodel(x)", "%graphlens", "%graphlens model", "%graphlens model, x"]
    try:
        shell.run_cell("%load_ext graphlens").raise_error()
        assert all(isinstance(shell.run_cell(cell).result, graphlens.Explorer) for cell in cells)
        shell.run_cell("%unload_ext graphlens").raise_error()
    finally:
        InteractiveShell.clear_instance()


@pytest.mark.subprocess
def test_the_run_command(tmp_path):
    (tmp_path / "job.py").write_text("import sys; print(sys.argv[1:])")
    flags = "--report", "r.json", "--html", "r.html", "--max-traces", "0"
    done = run_graphlens("run", "job.py", *flags, "--", "-x", cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("['-x']")
    assert run_graphlens("show", "r.json", cwd=tmp_path).returncode == 0
