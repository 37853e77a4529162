"""The whole run in JupyterLab: the lesson on slow programs, and a dataset coloured by time."""

import re

from playwright.sync_api import expect

from tests import course

DATASET = """import tensorflow as tf
%graphlens tf.data.Dataset.range(50).map(lambda i: tf.sort(tf.range(i * 99))[:0]).take(40)"""


def whole_run(picture):
    run = picture.root.get_by_role("region", name="Whole run")
    expect(run.locator(".barlayer .point").first).to_be_attached()
    return run


def test_why_is_it_slow(notebook_of):
    notebook = notebook_of(*course.with_answers(7), DATASET)
    printed = notebook.run_all()
    assert "graphlens:" not in printed["stderr"]
    slow, quick = re.findall(r"ends at (\S+),", printed["stdout"])
    assert slow == quick

    for cell, kind in (("policy.predict", "predict_in_loop"), (r"def learn(", "eager_loop")):
        run = whole_run(notebook.picture(cell))
        lines = run.get_by_role("group", name="Your costliest lines")
        lines.locator(".graphlens-run-row").first.click()
        expect(run.locator(f"[data-kind={kind}]")).to_be_focused()

    picture = notebook.picture("def learn_quickly")
    run = whole_run(picture)
    expect(run.get_by_role("note")).to_have_count(0)
    run.get_by_role("group", name="Functions").get_by_role("button", name="learn_quickly").click()
    expect(run).to_be_hidden()
    assert picture.ready().find(r".* · [\d.]+ .s \([\d.]+%\)")
    picture.root.get_by_role("button", name="Whole run").click()
    expect(run).to_be_visible()

    picture = notebook.picture("def read_game")
    run = whole_run(picture)
    expect(run).to_contain_text("num_parallel_calls=16")
    run.get_by_role("button", name="dataset waited").click()
    assert picture.ready().find(r"MapDataset.* · [\d.]+ ms \((9\d|100)")

    picture = notebook.picture("tf.sort")
    picture.root.get_by_label("Colour by").select_option("time")
    expect(picture.root.get_by_role("button", name="Run again")).to_be_visible()
    assert picture.ready().find(r"MapDataset.* · [\d.]+ .s \(")
