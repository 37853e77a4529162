"""Pastes patches into the cells of a notebook, one cell at a time, as a user does."""

import pytest

from tests.test_magics import cards, run, shell  # noqa: F401

BOXES = """\
class Box:
    def __init__(self, n):
        self.w = tf.constant(float(n))
boxes = [Box(n) for n in range(6)]"""
MUL = "@tf.function\ndef mul(p, x):\n    return p.w * x"
CALLS = "out = [mul(p, tf.ones(())) for p in boxes]"
MORE = "last = mul(boxes[0], tf.ones(()))"


@pytest.fixture
def notebook(shell):  # noqa: F811
    return shell


def copies(notebook):
    return [[e["copy"] for e in card["changes"]] for card in cards(run(notebook, "%graphlens"))]


def test_a_new_name_is_free_in_every_cell(notebook):
    run(notebook, f"p = mul_p = 'mine'\n{BOXES}", "a")
    run(notebook, f"{MUL}\nfor n in range(6):\n    mul(Box(n), tf.ones(()))", "b")
    ((copy,),) = copies(notebook)
    run(notebook, copy, "b")
    assert run(notebook, "p, mul_p") == ("mine", "mine") and copies(notebook) == []


def test_a_moved_variable_leaves_that_of_another_cell_alone(notebook):
    run(notebook, "w = 'mine'", "a")
    cell = (
        "@tf.function\ndef add(x):\n    w = tf.Variable(1.0)\n    return w.assign_add(x)\nadd(2.0)"
    )
    with pytest.raises(ValueError):
        run(notebook, cell, "b")
    ((copy,),) = copies(notebook)
    assert run(notebook, copy, "b") == 3 and run(notebook, "w") == "mine"


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("first", [0, 2])
def test_a_cell_that_is_pasted_is_not_patched_again(notebook, first, has_ids):
    ids = list("bcd") if has_ids else [None] * 3
    for cell, name in zip([BOXES, MUL, CALLS, MORE], ["a", *ids], strict=True):
        run(notebook, cell, name)
    (patch,) = copies(notebook)
    assert patch[1] == CALLS.replace("mul(p,", "mul(p.w,")
    # The calls raise if they are pasted before the function.
    notebook.run_cell(patch[first], store_history=True, cell_id=ids[first])
    offered = [copy for card in copies(notebook) for copy in card]
    assert {*offered, patch[first]} == set(patch)
    for cell, name in zip(patch, ids, strict=True):
        run(notebook, cell, name)
    assert run(notebook, "float(out[5])") == 5 and not any(copies(notebook))


def test_one_copy_of_a_cell_fixes_both_of_its_random_calls(notebook):
    cell = """\
import numpy as np
@tf.function
def noisy(x):
    shift = np.random.uniform()
    return x + shift, x + np.random.normal()
out = np.array([noisy(tf.zeros(())) for _ in range(2)])"""
    run(notebook, cell, "a")
    (one,), (other,) = copies(notebook)
    run(notebook, one, "a")
    assert one == other and run(notebook, "all(out[0] != out[1])") and copies(notebook) == []
