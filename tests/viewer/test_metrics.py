"""A new metric is one class, and reaches the page's code as data."""

import math

import pytest
import tensorflow as tf

import graphlens
from graphlens.formatting import duration
from graphlens.ir.graph import resolved_graph_of
from graphlens.viewer import metrics
from graphlens.viewer.metrics import Metric, OpValues
from tests.viewer.test_probing import ask


@pytest.fixture
def define():
    """Define metrics for one test. A subclass without a name is not a metric."""
    made = []

    def define(name, compute, **fields):
        fields |= {"name": name, "title": name.title(), "compute": lambda _, graph: compute(graph)}
        made.append(type(name, (Metric,), fields))

    yield define
    for each in made:
        del each.name


def chain(x):
    return tf.tanh(tf.tanh(x) @ x)


def table_of_shapes():
    return metrics.of_shapes(resolved_graph_of(graphlens.trace(chain, tf.ones([2, 2]))).program)


@pytest.mark.subprocess
def test_a_new_metric_colours_the_svg(define, tmp_path):
    define("tanhs", lambda graph: OpValues({e.path: e.node.type == "Tanh" for e in graph.ops}))
    explorer = graphlens.show(chain, tf.ones([2, 2]))
    explorer._shown = {**explorer._shown, "view": {"colouring": "tanhs"}}
    svg = explorer.save(tmp_path / "picture.svg").read_text()
    assert "Tanhs: 2" in svg and svg.count("(50%)") == 2


def test_a_metric_that_needs_a_run_is_listed_and_computed_only_on_request(define):
    def largest(graph):
        _, series = graph.probe.series("matmul", 0, False, graph.is_over)
        return OpValues({"matmul": series.rows[0].max(), "Tanh": 0.0, "Tanh_1": math.nan})

    define("largest", largest, needs_run=True, combine="max", unit="")
    explorer = graphlens.show(chain, tf.ones([2, 2]))
    assert explorer._catalog["metrics"][-1]["title"] == "Largest"
    assert "largest" not in table_of_shapes()["columns"]
    column = ask(explorer, "amounts", colouring="largest")["amounts"]["columns"]["largest"]
    assert column["paths"] == ["matmul", "Tanh", "Tanh_1"]
    assert column["amounts"] == [pytest.approx(2 * math.tanh(1), rel=1e-3), 0, -1]


@pytest.mark.slow
def test_a_run_for_time_also_measures_flops_and_memory():
    answer = ask(graphlens.show(chain, tf.ones([2, 2])), "amounts", colouring="time")
    assert set(answer["amounts"]["columns"]) == {"time", "flops", "memory"}


def test_a_negative_value_is_an_error_that_names_the_metric(define):
    define("signed", lambda _: OpValues({"Tanh": -1}))
    with pytest.raises(ValueError, match="'signed' returned -1"):
        table_of_shapes()


def test_a_duration_has_the_largest_unit_that_fits():
    seconds = [0, 4.2e-6, 0.0009996, 0.042, 0.9996, 1.5, 4200]
    expected = ["0 ms", "4.2 µs", "1.0 ms", "42 ms", "1.0 s", "1.5 s", "4200 s"]
    assert [duration(each) for each in seconds] == expected
