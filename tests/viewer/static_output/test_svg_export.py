"""Tests the SVG that is drawn without a browser."""

import re
import sys
from xml.etree import ElementTree

import pytest
import tensorflow as tf

import graphlens
from graphlens.cli import main
from tests import stories

pytestmark = pytest.mark.subprocess


def words_of(path):
    texts = ElementTree.parse(path).iterfind(".//{*}text")
    return [" ".join("".join(text.itertext()).split()) for text in texts]


def test_an_svg_is_drawn_with_no_node_and_leaves_no_engine_in_this_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "json.py").write_text("raise SystemExit(1)")
    model = stories.text_lstm()
    explorer = graphlens.show(model)
    assert "f = Sigmoid" not in words_of(explorer.save("closed.svg"))

    explorer.selected = graphlens.trace(model).find(type="Sigmoid", in_loop=True)[0]

    assert {"i = Sigmoid", "f = Sigmoid", "o = Sigmoid"} <= set(words_of(explorer.save("Ö.SVG")))
    assert "py_mini_racer" not in sys.modules


def test_an_svg_has_what_is_open_the_camera_and_the_theme(tmp_path):
    explorer = graphlens.show(stories.nested_control_flow())

    def saved(**camera):
        key = explorer._shown["key"]
        place = {"key": key, "mode": "folded", "root": "", "open": ["while"], "steps": {}}
        place |= {"selected": "", "camera": camera}
        explorer._shown = {"key": key, "path": "", "view": {"theme": "dark", "place": place}}
        return explorer.save(tmp_path / "x.svg")

    whole = saved(x=-50, y=-50, width=4000, height=4000, scale=0.2)
    assert any(each.startswith("If i % 2") for each in words_of(whole))
    assert ElementTree.parse(whole).find("{*}rect").get("fill") == "#14171c"
    part = ElementTree.parse(saved(x=10, y=20, width=100, height=50, scale=2)).getroot()
    assert (part.get("viewBox"), part.get("width")) == ("10 20 100 50", "200")


def test_an_svg_has_the_colouring_and_its_legend(tmp_path):
    model = stories.text_lstm()
    explorer = graphlens.show(model)
    plain = words_of(explorer.save(tmp_path / "plain.svg"))
    explorer._shown = {**explorer._shown, "view": {"colouring": "parameters"}}
    coloured = words_of(explorer.save(tmp_path / "parameters.svg"))
    assert f"Parameters: {model.count_params():,}" in set(coloured) - set(plain)

    profile = graphlens.profile(model, tf.ones((2, 5), tf.int32))
    timed = words_of(graphlens.show(profile).save(tmp_path / "time.svg"))
    assert any(re.fullmatch(r"↻ While .* · [\d.,]+ [µm]?s \([\d.]+%\)", each) for each in timed)


def test_any_name_stays_text(tmp_path):
    name = "<b>a&amp;\x1b\x00]]>$1名"

    def lookup(x):
        return {name: x + tf.strings.length(tf.constant(name))}

    lookup.__name__ = name
    words = words_of(graphlens.show(lookup, tf.constant(1)).save(tmp_path / "x.svg"))
    assert any("<b>a&amp;��]]>$1名" in each for each in words), words


def test_the_command_draws_a_file_and_refuses_a_report(tmp_path, capsys):
    model, report, out = tmp_path / "m.keras", tmp_path / "r.json", tmp_path / "m.svg"
    stories.text_lstm().save(model)
    with graphlens.watch() as recording:
        stories.nested_control_flow()(2)
    recording.save(report)

    assert main(["show", str(report), "--svg", str(out)]) == 2
    assert main(["show", str(model), "--svg", str(model)]) == 2
    said = capsys.readouterr().err
    assert "holds no graphs" in said and "ends in .svg" in said and not out.exists()
    assert main(["show", str(model), "--svg", str(out)]) == 0
    assert any("While" in each for each in words_of(out))


def test_an_explorer_with_no_graph_says_so(tmp_path):
    with graphlens.watch() as recording, pytest.raises(ValueError, match="no graph to draw"):
        graphlens.show(recording).save(tmp_path / "x.svg")
