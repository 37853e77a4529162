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


def run(shell, cell):
    result = shell.run_cell(cell, store_history=True)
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
