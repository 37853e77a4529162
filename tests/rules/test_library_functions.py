"""Checks the advice for a library that makes its tf.function again, as GPflow and DeepXDE do."""

import sys

import pytest

from tests.patching import Run

LIBRARY = """\
import tensorflow as tf

class Solver:
    step = None

    def minimize(self, x):
        self.step = self.step or tf.function(lambda x: x / 2)
        return self.step(x)

    def compile(self):
        self.step = tf.function(lambda x: x / 2)

def descend(x):
    return tf.function(lambda x: x / 2)(x)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "solving.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield lambda text: Run(tmp_path, {"main.py": f"import solving\n{text}"})
    del sys.modules["solving"]


@pytest.mark.parametrize(
    ("before", "inside", "words", "line"),
    [
        ("pass", "solver = solving.Solver()", "Make `solver` once", 4),
        ("solver = solving.Solver()", "solver.compile()", "`solver.compile` at main.py:4", 4),
    ],
)
def test_the_line_to_move_is_named_and_moving_it_helps(run, before, inside, words, line):
    finding = run(f"{before}\nfor _ in range(5):\n    {inside}\n    solver.minimize(1.0)").finding()
    assert words in finding.fix and line in [each.line for each in finding.related]
    assert run(f"{before}\n{inside}\nfor _ in range(5):\n    solver.minimize(1.0)").findings == []


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("solving.Solver().minimize(1.0)", "Make `solving.Solver()` once"),
        ("solving.descend(1.0)", "`solving.descend` at main.py:3 makes a new tf.function"),
    ],
)
def test_a_line_that_makes_and_calls_the_function_is_not_to_be_moved(run, call, words):
    fix = run(f"for _ in range(5):\n    {call}").finding().fix
    assert words in fix and "Move" not in fix
