"""Runs the lesson on training bugs in JupyterLab, with the changes that its text asks for."""

import re

import nbformat
from playwright.sync_api import expect

from tests import course
from tests.browser.test_course import assert_reads

CHANGES = {"line(x) - ": "line(x)[:, 0] - ", ', activation="softmax"': ""}


def test_why_doesnt_it_learn(notebook_of):
    cells = course.with_answers(8)
    for number, (old, new) in enumerate(CHANGES.items()):
        (source,) = [
            each.source for each in cells if each.cell_type == "code" and old in each.source
        ]
        changed = source.replace(old, new).replace("fit_", f"changed{number}_")
        cells.append(nbformat.v4.new_code_cell(changed))
    notebook = notebook_of(*cells)
    printed = notebook.run_all()
    assert "graphlens:" not in printed["stderr"]
    ends = re.findall(r"(\w+): the loss went from \S+ to (\S+)", printed["stdout"])
    loss = {name: float(each) for name, each in ends}
    assert loss["fit_line"] > 3 and loss["changed0_line"] == 0
    assert loss["fit_corners"] >= 0.74 and loss["changed1_corners"] < 0.1
    assert loss["fit_both"] < loss["fit_levels"] / 3

    for name, title, *selected in (
        ("fit_line", "Broadcast in the loss", "Sub", "[32, 1]", "[32, 32]"),
        ("fit_corners", "Activation applied twice", "Softmax"),
        ("fit_levels", "No gradient", "Round"),
    ):
        picture = notebook.picture(f"def {name}")
        assert_reads(picture.sites, title, "Unsafe patch")
        assert_reads(picture.press_button("Show in the picture").inspector, *selected)
    words = notebook.picture("def fit_corners").words()
    assert " ".join(words).count("SparseSoftmaxCrossEntropyWithLogits") == 1
    for name in ("changed0_line", "changed1_corners"):
        expect(notebook.picture(f"def {name}").sites.get_by_role("note")).to_have_count(0)
