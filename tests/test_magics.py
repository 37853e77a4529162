import gc
import weakref

import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from tensorflow.python.eager.polymorphic_function import tracing_compilation
from traitlets.config import Config

import graphlens

SET_UP = "import tensorflow as tf\n@tf.function\ndef double(x):\n    return 2 * x"


@pytest.fixture
def shell():
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"hist_file": ":memory:"}}))
    run(shell, "%load_ext graphlens")
    run(shell, SET_UP)
    yield shell
    run(shell, "%unload_ext graphlens")
    InteractiveShell.clear_instance()


def run(shell, cell, cell_id=None):
    result = shell.run_cell(cell, store_history=True, cell_id=cell_id)
    result.raise_error()
    return result.result


def places(explorer):
    return sorted((site["place"], site["text"]) for site in explorer._catalog["sites"])


@pytest.mark.parametrize(
    ("cell", "line", "text"),
    [
        ("double(1)", 1, "double(1)"),
        ("\n\nx = 1\ndouble(x)", 4, "double(x)"),
        ("%%time\nx = 1\ndouble(x)", 3, "double(x)"),
        ("%%time\n\ndouble(1)\nx = 1", 3, "double(1)"),
        ("x = 1\n%time double(x)", 2, "%time double(x)"),
        ("%%graphlens\nx = 1\ndouble(x)", 3, "double(x)"),
        (
            "%graphlens double.get_concrete_function(1)",
            1,
            "%graphlens double.get_concrete_function(1)",
        ),
        ("%%graphlens\n%%time\nx = 1\ndouble(x)", 4, "double(x)"),
        ("y = double(\n    tf.ones(1),  # one\n)", 1, "y = double(tf.ones(1),)"),
        ("%%capture\nx = 1\ndouble(x)", 3, "double(x)"),
    ],
)
def test_a_site_is_the_cell_and_line_that_the_user_sees(shell, cell, line, text):
    run(shell, cell)
    assert places(run(shell, "%graphlens")) == [(f"Cell [3] line {line}", text)]


def test_cells_with_the_same_text_are_different_sites(shell):
    for _ in range(2):
        run(shell, "double(tf.ones(len(In)))")
    assert [place for place, _ in places(run(shell, "%graphlens"))] == [
        "Cell [3] line 1",
        "Cell [4] line 1",
    ]


def test_the_line_magic_takes_an_expression_and_example_inputs(shell):
    explorer = run(shell, "%graphlens {'f': double}['f'], x=tf.ones(4)  # a comment")
    assert isinstance(explorer, graphlens.Explorer)
    assert "double(x: float32[4])" in repr(explorer)
    assert "Cell [2] line 4" in str(
        graphlens.trace(shell.user_ns["double"], 1.0 * shell.ev("tf.ones(1)"))
        .find(type="Mul")[0]
        .source
    )


def test_the_cell_magic_shows_only_what_the_cell_traced(shell):
    run(shell, "double(1)")
    explorer = run(shell, "%%graphlens\nkept = double(2)")
    assert places(explorer) == [("Cell [4] line 2", "kept = double(2)")]
    assert shell.user_ns["kept"] == 4


def test_a_failing_cell_keeps_its_error_and_shows_the_failed_trace(shell):
    with capture_output() as captured, pytest.raises(TypeError):
        run(shell, "%%graphlens\ndouble(None)")
    assert "1 trace, 1 failed" in captured.outputs[-1].data["text/plain"]


def test_the_magic_shows_its_explorer_on_any_line(shell):
    with capture_output() as captured:
        run(shell, "%graphlens double, 1.0\nx = 1")
    assert len(captured.outputs) == 1


def test_an_open_explorer_gains_later_traces(shell):
    explorer = run(shell, "%graphlens")
    run(shell, "double(tf.ones(1))")
    assert places(explorer) == [("Cell [4] line 1", "double(tf.ones(1))")]
    assert explorer._shown["key"] in explorer._graphs["digests"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%graphlens 42", "cannot be traced"),
        ("%graphlens double(", "takes a Python expression"),
        ("%%graphlens double\n1", "takes nothing on its own line"),
    ],
)
def test_bad_input_is_one_message(shell, cell, message):
    with pytest.raises(UsageError, match=message):
        run(shell, cell)


def test_unloading_leaves_tensorflow_and_the_shell_as_they_were(shell):
    run(shell, "%reload_ext graphlens")
    original = tracing_compilation._create_concrete_function.__wrapped__
    run(shell, "%unload_ext graphlens")
    assert tracing_compilation._create_concrete_function is original
    assert not hasattr(original, "__wrapped__")
    assert shell.find_line_magic("graphlens") is None


def cards(explorer):
    return [card for site in explorer._catalog["sites"] for card in site["findings"]]


RETRACES = """\
@tf.function
def scale(x, factor):
    return x * factor
%precision 3
for i in range(6):
    scale(tf.ones(2), i)"""


@pytest.mark.parametrize("head", ["", "\n%%graphlens\n"])
def test_a_patched_cell_runs_as_pasted_and_replaces_its_old_row(shell, head):
    run(shell, head + RETRACES, "a")
    explorer = run(shell, "%graphlens")
    ((change,),) = [card["changes"] for card in cards(explorer)]
    assert change["copy"] == head + RETRACES.replace("i)", "tf.constant(i, tf.float32))")
    own = run(shell, change["copy"], "a")
    for each in filter(None, (explorer, own)):
        (site,) = each._catalog["sites"]
        assert (site["earlier"], site["traces"], site["findings"]) == (6, 1, [])
    assert "6 -> 1 trace" in repr(run(shell, "%graphlens"))


def test_a_cell_that_traces_nothing_when_it_runs_again_keeps_its_row(shell):
    for _ in range(3):
        run(shell, "for i in range(6):\n    double(i)", "a")
    assert [card["kind"] for card in cards(run(shell, "%graphlens"))] == ["retracing"]


def test_a_fixed_failure_leaves_no_card(shell):
    with pytest.raises(TypeError):
        run(shell, "@tf.function\ndef add(x):\n    return x + None\nadd(1)", "a")
    assert "1 failed" in repr(run(shell, "%graphlens add"))
    run(shell, "@tf.function\ndef add(x):\n    return x + 1\nadd(1)", "a")
    assert cards(run(shell, "%graphlens")) == []


def test_a_patch_is_for_the_cell_as_it_is_now_when_autograph_reuses_its_work(shell):
    cell = (
        "@tf.function\ndef run(x):\n    for _ in range(30):\n        x = tf.sin(x)\n    return x\n"
    )
    run(shell, cell + "kept = run\nrun(tf.ones(1))", "a")
    run(shell, cell + "run(tf.ones(2))", "a")
    (card,) = cards(run(shell, "%graphlens"))
    assert card["place"] == "Cell [4] line 3" and "tf.ones(2)" in card["changes"][0]["copy"]


@pytest.mark.slow
def test_a_stale_value_stays_until_the_function_is_defined_again(shell):
    definition = "@tf.function\ndef step(x):\n    return x * rate"
    cells = ["rate = 0.5", definition, "step(tf.ones(1))", "rate = 0.25"]
    for name, cell in zip("abcd", cells, strict=True):
        run(shell, cell, name)
    (card,) = cards(run(shell, "%graphlens"))
    assert [each["copy"] for each in card["changes"]] == [
        "rate = tf.Variable(0.5, dtype=tf.float32, trainable=False)",
        "rate.assign(0.25)",
    ]
    for name, change in zip("ad", card["changes"], strict=True):
        run(shell, change["copy"], name)
    run(shell, "step(tf.ones(1))  # again", "c")
    (card,) = cards(run(shell, "%graphlens"))
    assert "define `step` again" in card["fix"][0].text
    run(shell, definition, "b")
    assert float(run(shell, "step(tf.ones(()))", "c")) == 0.25
    assert cards(run(shell, "%graphlens")) == []


def test_a_function_of_an_earlier_cell_magic_is_blamed_in_its_own_cell(shell):
    run(shell, "%%graphlens\n@tf.function\ndef first(x):\n    return x + None")
    run(shell, "%%graphlens\n@tf.function\ndef second(x):\n    return x")
    with pytest.raises((TypeError, ValueError)):
        run(shell, "first(tf.ones(1))")
    assert [card["place"] for card in cards(run(shell, "%graphlens"))] == ["Cell [3] line 4"]


def test_the_cell_magics_explorer_follows_its_own_functions(shell):
    explorer = run(shell, "%%graphlens\ndouble(1);")
    run(shell, "double(2)\ntf.function(lambda: 1)()")
    assert [text for _, text in places(explorer)] == ["double(1);", "double(2)"]


def test_an_interrupted_cell_shows_its_traces(shell):
    with capture_output() as captured, pytest.raises(KeyboardInterrupt):
        run(shell, "%%graphlens\ndouble(1)\nraise KeyboardInterrupt")
    assert "double   Cell [3] line 2" in captured.outputs[-1].data["text/plain"]


def test_the_cell_magic_takes_await(shell):
    with capture_output() as captured:
        run(shell, "%%graphlens\nimport asyncio\nawait asyncio.sleep(0)\nkept = double(1)")
    assert "double   Cell [3] line 4" in captured.outputs[-1].data["text/plain"]
    assert shell.user_ns["kept"] == 2


def test_help(shell):
    with capture_output() as captured:
        assert run(shell, "%graphlens --help") is None
    assert "%graphlens step, x" in captured.stdout


@pytest.mark.parametrize("cell_id", ["a", None])
@pytest.mark.slow
def test_a_rerun_cells_explorer_releases_its_model(shell, cell_id):
    cell = "import keras\nmodel = keras.layers.Dense(1)\n%graphlens model, tf.ones((1, 2))"
    models, hooks = [], set()
    for _ in range(4):
        run(shell, cell, cell_id)
        models.append(weakref.ref(shell.user_ns["model"]))
        hooks.add(len(shell.events.callbacks["post_run_cell"]))
    gc.collect()
    assert [each() is not None for each in models] == [False, False, False, True]
    assert len(hooks) == 1


@pytest.mark.slow
def test_the_cell_magic_catches_a_nan_and_opens_on_its_op(shell):
    cell = """%%graphlens --catch-nan
w = tf.Variable([0.0, 1.0])
@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sqrt(w))
    w.assign_sub(tape.gradient(loss, w))
step();"""
    explorer = run(shell, cell)
    assert [(card["kind"], card["place"]) for card in cards(explorer)] == [
        ("non_finite", "Cell [3] line 6")
    ]
    assert "Sqrt" in explorer.selected.path
