"""A notebook's counts and findings agree with TensorFlow as its cells are edited."""

import sys
import time

import pytest
import tensorflow  # noqa: F401

import graphlens
from tests.forked_python import run_python_forked
from tests.test_magics import cards, run, shell  # noqa: F401

STEP = "@tf.function\ndef step(x, rate):\n    return x * rate"
FLOATS = "for i in range({}):\n    y = step(tf.ones(2), i / 10)"
TENSORS = "for i in range(8):\n    y = step(tf.ones(2), tf.constant(i / 10))"
LENGTHS = "for n in range(1, 9):\n    y = step(tf.ones({}), 1.0)"
SIGNATURE = STEP.replace(
    "function", "function(input_signature=[tf.TensorSpec([None]), tf.TensorSpec([])])"
)
BROKEN = "@tf.function\ndef add(x):\n    return x + None"
FIXED = BROKEN.replace("None", "1")


class Notebook:
    def __init__(self, shell):  # noqa: F811
        self.shell = shell
        self.whole = run(shell, "%graphlens")

    def run(self, **cells):
        """Run each cell under its id, and return the last one's value."""
        return [run(self.shell, text, name) for name, text in cells.items()][-1]

    def fail(self, **cells):
        with pytest.raises(Exception):  # noqa: B017
            self.run(**cells)

    def traces(self):
        return self.shell.user_ns["step"].experimental_get_tracing_count()


@pytest.fixture
def notebook(shell):  # noqa: F811
    return Notebook(shell)


def rows(explorer):
    return [
        (site["earlier"], site["traces"], [card["kind"] for card in site["findings"]])
        for site in explorer._catalog["sites"]
        if not site["helper"]
    ]


@pytest.mark.slow
def test_a_finding_stays_through_edits_that_fix_nothing(notebook):
    notebook.run(a=STEP, b=FLOATS.format(8))
    edits = [
        "print('start')\n" + FLOATS.format(8),
        FLOATS.format(8).replace("y = ", "z = 1 + "),
        FLOATS.format(9),
        "%%capture\n" + FLOATS.format(10),
        "y = step(tf.ones(2), 7.5)",
        FLOATS.format(12),
    ]
    for cell in edits:
        notebook.run(b=cell)
        assert rows(notebook.whole) == [(None, notebook.traces(), ["retracing"])], cell
    notebook.fail(b="1 / 0\n" + FLOATS.format(12))
    assert rows(notebook.whole) == [(None, notebook.traces(), ["retracing"])]


def test_a_kept_finding_moves_with_its_line_and_patches_the_cell_as_it_is(notebook):
    notebook.run(a=STEP, b=FLOATS.format(8))
    notebook.run(b="print('start')\n" + FLOATS.format(8))
    (card,) = cards(notebook.whole)
    assert card["place"] == "Cell [6] line 3"
    assert card["changes"][0]["copy"].startswith("print('start')")


@pytest.mark.parametrize(
    "typo",
    [
        FLOATS.format(8).replace("10)", "10"),
        FLOATS.format(8).replace("step(", "stpe("),
        "for i in range(8) y = step(tf.ones(2), i / 10)",
    ],
)
@pytest.mark.slow
def test_a_typo_in_the_call_loses_no_finding(notebook, typo):
    notebook.run(a=STEP, b=FLOATS.format(8))
    for count in (8, 9):
        notebook.fail(b=typo)
        assert rows(notebook.whole) == [(None, notebook.traces(), ["retracing"])]
        notebook.run(b=FLOATS.format(count))
        assert rows(notebook.whole) == [(None, notebook.traces(), ["retracing"])]
    notebook.fail(b=typo)
    notebook.run(b="y = 1")
    assert rows(notebook.whole) == []


def test_the_counts_of_a_helper_add_up_after_its_cell_is_edited(notebook):
    train = "def train(count):\n    {}\n    for i in range(count):\n        step(tf.ones(2), i)"
    notebook.run(a=STEP)
    for count in (8, 9, 11):
        notebook.run(b=train.format("pass\n    " * count), c=f"train({count})")
        assert rows(notebook.whole) == [(None, notebook.traces(), ["retracing"])]
    notebook.run(b=train.format("pass"))
    notebook.run(b=train.format("pass").replace(", i)", ", tf.constant(i + 0.5))"), c="train(11)")
    assert rows(notebook.whole) == [(11, 1, [])]


def test_a_helpers_row_follows_the_cell_that_calls_it(notebook):
    train = "def train():\n    for i in range(8):\n        step(tf.ones(2), i)"
    notebook.run(a=STEP, b=train, c="train()")
    for edited in ("# A comment\n" + train, train.replace("step", "y = step")):
        notebook.run(b=edited, c="train()")
        assert rows(notebook.whole) == [(None, notebook.traces(), ["retracing"])]
    notebook.run(b="\n" + edited, c="y = 1")
    assert rows(notebook.whole) == []


def test_a_fix_after_a_typo_shows_the_lower_count(notebook):
    notebook.run(a=STEP, b=FLOATS.format(8))
    notebook.fail(b=TENSORS[:-1])
    notebook.run(b=TENSORS)
    assert rows(notebook.whole) == [(8, 1, [])]


def test_a_few_traces_in_each_run_add_up(notebook):
    notebook.run(a=STEP)
    for rate in range(5):
        notebook.run(b=f"step(tf.ones(2), {rate})")
    assert rows(notebook.whole) == [(None, notebook.traces(), ["retracing"])]


@pytest.mark.slow
def test_counts_stay_exact_beyond_the_kept_traces(notebook, monkeypatch):
    monkeypatch.setattr("graphlens.traces.site_stats.KEPT_AT_EACH_END", 5)
    for count in (14, 30):
        notebook.run(**({"a": STEP} if count == 14 else {}), b=FLOATS.format(count))
    (site,) = notebook.whole._catalog["sites"]
    assert site["traces"] == notebook.traces() == 30
    assert [count for count, _ in site["reasons"]] == [29]


@pytest.mark.parametrize("is_new_cell", [False, True])
@pytest.mark.parametrize(
    ("slow", "fix"),
    [
        (FLOATS.format(8), {"b": TENSORS}),
        (FLOATS.format(8), {"b": STEP + "\n" + TENSORS}),
        (LENGTHS.format("n"), {"b": LENGTHS.format(20)}),
        (LENGTHS.format("n"), {"a": SIGNATURE, "b": LENGTHS.format("n")}),
    ],
)
@pytest.mark.slow
def test_a_fix_shows_the_lower_count_in_all_explorers(notebook, slow, fix, is_new_cell):
    notebook.run(a=STEP)
    own = notebook.run(b="%%graphlens\n" + slow)
    assert rows(own) == rows(notebook.whole) == [(None, 8, ["retracing"])]
    fix = {name * (1 + is_new_cell): text for name, text in fix.items()}
    last = list(fix)[-1]
    after = notebook.run(**fix | {last: "%%graphlens\n" + fix[last]})
    for explorer in (notebook.whole, after, *[own] * is_new_cell):
        assert rows(explorer) == [(8, 1, [])]


def test_the_output_under_a_replaced_definition_says_that_it_is_out_of_date(notebook):
    own = notebook.run(a="%%graphlens\n" + STEP + "\n" + FLOATS.format(8))
    notebook.run(b=STEP + "\n" + TENSORS)
    assert rows(notebook.whole) == [(8, 1, [])]
    assert rows(own) == [(None, 8, ["retracing"])]
    assert "defined again. At Cell [5] line 5: 8 -> 1 trace." in repr(own)
    assert rows(notebook.run(a="%%graphlens\n" + STEP + "\n" + TENSORS)) == [(8, 1, [])]


def test_a_finding_comes_back_when_the_fix_is_undone(notebook):
    notebook.run(a=STEP, b=FLOATS.format(8))
    notebook.run(b=TENSORS)
    notebook.run(b=FLOATS.format(8))
    assert rows(notebook.whole) == [(None, 8, ["retracing"])]


@pytest.mark.parametrize(
    "other",
    [
        "loss = step(tf.zeros(2), tf.constant(0.5))",
        FLOATS.format(9),
        STEP + "\nstep(tf.ones(2), 0.5)",
        "slow = step\n" + STEP + "\n" + TENSORS,
    ],
)
@pytest.mark.slow
def test_a_new_cell_that_is_no_fix_leaves_the_finding(notebook, other):
    notebook.run(a=STEP, b=FLOATS.format(8), c=other)
    assert rows(notebook.whole) == [(None, 8, ["retracing"]), (None, 1, [])]


def test_a_fix_is_seen_through_a_helper_in_another_cell(notebook):
    train = "def train():\n    for n in range(1, 9):\n        step(tf.ones(n), 1.0)"
    notebook.run(a=STEP, b=train, c="train()")
    notebook.run(c="train()\nprint('done')")
    assert rows(notebook.whole) == [(None, 8, ["retracing"])]
    notebook.run(d=SIGNATURE, e="train()")
    assert rows(notebook.whole) == [(8, 1, [])]


@pytest.mark.slow
def test_a_nested_function_is_not_taken_for_fixed(notebook):
    outer = "@tf.function\ndef outer(x, rate):\n    return [step(x, rate) for _ in range(3)]"
    notebook.run(a=STEP, b=outer, c=FLOATS.format(8).replace("step", "outer"))
    notebook.run(c=FLOATS.format(9).replace("step", "outer"))
    assert [row[:2] for row in rows(notebook.whole)] == [(None, notebook.traces())] * 2


@pytest.mark.parametrize("ids", [("a", "b"), ("c", "d")])
def test_a_fixed_failure_leaves_no_card_and_no_picture(notebook, ids):
    own = notebook.run(a="%%graphlens\n" + BROKEN)
    notebook.fail(b="add(tf.ones(1))")
    for explorer in (own, notebook.whole):
        assert rows(explorer) == [(None, 1, ["failed_trace"])]
        assert explorer.selected.type == "Tracing stopped"
    notebook.run(**dict(zip(ids, (FIXED, "add(tf.ones(1))"), strict=True)))
    for explorer in (notebook.whole, *[own] * (ids[0] != "a")):
        assert [row[1:] for row in rows(explorer)] == [(1, [])]
        page = explorer._repr_mimebundle_()[0]["text/plain"]
        assert page.startswith("add(x: float32[1])") and "Tracing stopped" not in page


def test_the_cell_magic_follows_a_later_failure_and_its_fix(notebook):
    own = notebook.run(a="%%graphlens\n" + STEP + "\nstep(tf.ones(2), 1.0);")
    notebook.fail(b="step(tf.ones(2), None)")
    assert [card["kind"] for card in cards(own)] == ["failed_trace"]
    notebook.run(c="step(tf.ones(3), 1.0)")
    assert [card["kind"] for card in cards(own)] == ["failed_trace"]
    notebook.run(b="step(tf.ones(2), 1.0)")
    assert cards(own) == cards(notebook.whole) == []


@pytest.mark.slow
def test_the_cell_magic_follows_a_function_that_it_only_wrapped(notebook):
    notebook.run(a="def plain(x, rate):\n    return x * rate")
    own = notebook.run(b="%%graphlens\nstep = tf.function(plain)")
    notebook.run(c=FLOATS.format(8), d="double(1)")
    assert rows(own) == [(None, notebook.traces(), ["retracing"])]


def test_reloading_the_extension_keeps_the_counts_and_unloading_says_so(notebook):
    notebook.run(a=STEP, b=FLOATS.format(8), c="%reload_ext graphlens")
    notebook.run(b=FLOATS.format(9))
    assert rows(notebook.whole) == [(None, 9, ["retracing"])]
    assert notebook.whole._catalog["message"] == ""
    notebook.run(c="%unload_ext graphlens", d="%load_ext graphlens")
    assert "out of date" in notebook.whole._catalog["message"]


def test_in_colab_only_the_cells_own_thread_updates_an_explorer(shell):  # noqa: F811
    shell.parent_header = {"metadata": {"colab": {}}}
    explorer = shell.user_ns["explorer"] = graphlens.show(graphlens.Recording(store(shell)))
    del shell.parent_header
    assert run(shell, "double(1)\nexplorer._timer") is None
    assert rows(explorer) == [(None, 1, [])]


def store(shell):  # noqa: F811
    return shell.magics_manager.registry["GraphlensMagics"].store


def test_an_interrupt_in_a_finalizer_is_not_lost():
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    hook = sys.unraisablehook
    with graphlens.watch(), pytest.raises(KeyboardInterrupt):
        Interrupted()
        for _ in range(6_000):
            time.sleep(0.01)
    assert sys.unraisablehook is hook


@pytest.mark.subprocess
def test_compiles_stay_and_add_up_in_all_explorers():
    """In a new process, because XLA's compiles are counted only from its first one."""
    script = """
        from tests.test_notebook_counts import Notebook, rows, run
        from IPython import InteractiveShell
        from traitlets.config import Config

        shell = InteractiveShell.instance(config=Config(HistoryManager={"hist_file": ":memory:"}))
        run(shell, "%load_ext graphlens\\nimport tensorflow as tf")
        notebook = Notebook(shell)
        own = notebook.run(
            a="%%graphlens\\nspec = [tf.TensorSpec([None])]\\n"
            "step = tf.function(lambda x: 2 * x, input_signature=spec, jit_compile=True)\\n"
            "step(tf.ones(20));"
        )
        for count, size in ((7, "n"), (7, "n"), (8, "n"), (8, "20")):
            notebook.run(b=f"for n in range(1, {count} + 1):\\n    y = step(tf.ones({size}))")
            assert rows(own) == rows(notebook.whole)
            compiles = sum(site.compiles for site in own._content.sites)
            print("seen", compiles, [kind for row in rows(own) for kind in row[2]])
    """
    lines = [each for each in run_python_forked(script).splitlines() if each.startswith("seen")]
    assert lines == [*(f"seen {n} ['recompiling']" for n in (8, 8, 9)), "seen 1 []"]
