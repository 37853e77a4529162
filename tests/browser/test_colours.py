"""The "Colour by" control, in saved pages."""

import subprocess
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf
from playwright.sync_api import expect

import graphlens
from tests import stories
from tests.forked_python import forked_commands

SCRIPT = """import tensorflow as tf

@tf.function
def heavy(x):
    return tf.tanh(x @ x)

@tf.function
def light(x):
    return x + 1

for _ in range(12):
    light(tf.ones(2)), light(tf.ones(3)), heavy(tf.ones([600, 600]))
"""


def colour(picture, by):
    picture.root.get_by_label("Colour by").select_option(by)
    expect(picture.root.get_by_label("Legend")).to_be_visible()
    return picture.ready()


def rows(picture):
    return [each.split("\t") for each in picture.root.locator("tbody tr").all_inner_texts()]


def names(picture):
    return [row[0].split()[0] for row in rows(picture)]


def test_a_file_has_numbers_shares_and_a_table_that_sorts(exported, tmp_path):
    stack = [keras.layers.LSTM(4, name="reader"), keras.layers.Dense(10, name="head")]
    keras.Sequential([keras.Input((7, 3)), *stack]).save(tmp_path / "model.keras")
    picture = colour(exported(graphlens.show(tmp_path / "model.keras")), "parameters")
    assert picture.find(r"reader · 128 \(72%\)") and picture.find(r"head · 50 \(28%\)")
    expect(picture.root.get_by_label("Legend")).to_contain_text("Parameters: 178")
    assert names(picture) == ["reader", "head"]
    picture.root.get_by_role("button", name="Parameters").click()
    assert names(picture) == ["head", "reader"]
    expect(picture.root.locator("option[value=time]")).to_be_disabled()

    assert colour(picture, "flops").find("head · 90 FLOPs")
    picture.root.get_by_role("button", name="Ops", exact=True).click()
    picture.root.get_by_role("button", name="FLOPs").click()
    # Seven steps of 4 by 16 multiply-adds.
    assert rows(picture)[0][1].strip() == "896 FLOPs"
    picture.root.locator("tbody button").first.click()
    expect(picture.inspector).to_contain_text("FLOPs: 896 FLOPs")


def test_an_unknown_is_not_zero_and_a_profile_measures_it(exported):
    model = stories.text_lstm()
    picture = colour(exported(graphlens.show(model)), "flops")
    assert picture.find("While.* · unknown")

    picture = exported(graphlens.show(graphlens.profile(model, np.ones((2, 30), "int32"))))
    expect(picture.root.get_by_label("Colour by")).to_have_value("time")
    assert picture.find(r"While.* · [\d.]+ .s \([\d.]+%\)") and names(picture)[0].startswith("lstm")
    assert colour(picture, "flops").find(r"While.* · 12 MFLOPs")


def test_a_body_that_comes_later_and_hidden_steps_are_in_the_sums(exported):
    def unrolled(x):
        for _ in range(4500):
            x = tf.tanh(x)
        return x

    def either(x):
        return tf.cond(tf.constant(True) & tf.constant(True), lambda: unrolled(x), lambda: x)

    picture = colour(exported(graphlens.show(either, tf.TensorSpec([2]))), "flops")
    assert picture.find(r"If.* · 9.0 kFLOPs \(100%\)")


def test_the_page_of_a_profiled_run_leads_to_the_slowest_function(exported, tmp_path):
    script, saved = tmp_path / "train.py", tmp_path / "run.html"
    script.write_text(SCRIPT)
    command = [forked_commands() / "graphlens", "run", "--profile", "--html", saved, script]
    subprocess.run(command, check=True, capture_output=True)
    picture = exported(SimpleNamespace(save=lambda _: saved))
    picture.root.get_by_role("button", name="Graphs and call sites").click()
    assert picture.ready().find(r"MatMul · [\d.]+ .s \(\d") and names(picture)[0] == "MatMul"
