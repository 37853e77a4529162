"""Tests the widget's Python side, without a browser."""

import pytest
import tensorflow as tf
import traitlets
from ipywidgets import DOMWidget

import graphlens
from tests import stories


@pytest.fixture
def nested():
    return stories.nested_control_flow()


def test_selected_is_an_observable_op(nested):
    explorer, seen = graphlens.show(nested), []
    assert isinstance(explorer, DOMWidget) and explorer.selected is None
    explorer.observe(lambda change: seen.append(change["new"]), "selected")
    first, second = graphlens.trace(nested).find(type="AddV2", in_loop=True)[:2]
    explorer.selected = first
    explorer.selected = second.path
    explorer.selected = None
    assert seen == [first, second, None]


@pytest.mark.parametrize(("wrong", "message"), [("nowhere", "no op at"), ([], "takes an Op")])
def test_a_wrong_selection_is_refused_and_the_old_one_stays(nested, wrong, message):
    explorer = graphlens.show(nested)
    explorer.selected = "while"
    with pytest.raises(traitlets.TraitError, match=message):
        explorer.selected = wrong
    assert explorer.selected.type == "StatelessWhile"


def test_without_widgets_the_output_is_an_outline_with_the_counts(nested):
    with graphlens.watch():
        nested(3)  # <b>
        data, _ = graphlens.show(nested)._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in data
    for words in ("While i < n", "If i % 2 == 0", "1 trace", "nested(3)  # <b>"):
        assert words in data["text/plain"]
    assert "# &lt;b&gt;" in data["text/html"]


def test_the_panel_says_why_it_is_empty(nested):
    assert "%load_ext graphlens" in repr(graphlens.show(nested))
    with graphlens.watch():
        assert "No traces yet. Calling a tf.function" in repr(graphlens.show(nested))


def test_only_one_explorer_carries_the_viewer(nested):
    explorers = [graphlens.show(nested) for _ in range(3)]
    assert [len(each._viewer) for each in explorers[1:]] == [0, 0]
    assert len(explorers[0]._esm) < 5_000
    graphlens.Explorer._carrier.close()
    assert graphlens.show(nested)._viewer


@pytest.mark.parametrize(
    ("name", "message"),
    [("graph.png", "ends in .html"), ("missing/graph.html", "no folder"), ("d.html", "a folder")],
)
def test_save_refuses_a_bad_path_and_writes_nothing(nested, tmp_path, name, message):
    (tmp_path / "d.html").mkdir()
    with pytest.raises(ValueError, match=message):
        graphlens.show(nested).save(tmp_path / name)
    assert [each.name for each in tmp_path.iterdir()] == ["d.html"]


def test_a_saved_page_holds_no_weights(tmp_path):
    def size(count):
        table = tf.random.normal([count]).numpy()
        return (
            graphlens.show(lambda: tf.constant(table) + 1).save(tmp_path / "x.html").stat().st_size
        )

    assert size(1_000_000) < size(10) + 1_000
