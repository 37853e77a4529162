import subprocess
import sys
import textwrap

import pytest

from tests.forked_python import forked_commands

pytestmark = pytest.mark.subprocess


def run_pytest(folder, text, python=None):
    (folder / "test_it.py").write_text(textwrap.dedent(text))
    command = [
        python or forked_commands() / "python",
        "-m",
        "pytest",
        "--strict-markers",
        "-q",
        "-rA",
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_a_broken_budget_fails_with_the_cause_and_the_fix(tmp_path):
    printed = run_pytest(
        tmp_path,
        """
        import pytest, tensorflow as tf

        def call(*sizes):
            made = []

            @tf.function
            def double(x):
                made.append(made[0] if made else tf.Variable(2.0))
                return made[0] * x

            for size in sizes:
                double(tf.ones(size))

        @pytest.mark.max_traces(1)
        def test_within():
            call(1, 1)

        @pytest.mark.max_traces(1)
        def test_over():
            call(1, 2)

        @pytest.mark.max_traces(0)
        def test_own_failure():
            call(1)
            assert False, "my own"

        @pytest.mark.max_traces("one")
        def test_misused():
            pass
        """,
    )
    assert "PASSED test_it.py::test_within" in printed and "3 failed, 1 passed" in printed
    for words in ("x: shape (1,) -> (2,)", "reduce_retracing=True", "my own", "one whole number"):
        assert words in printed


def test_a_budget_counts_the_test_itself_and_only_where_it_can(tmp_path):
    printed = run_pytest(
        tmp_path,
        """
        import pytest, tensorflow as tf

        class Case(tf.test.TestCase):
            def setUp(self):
                super().setUp()
                warm = tf.function(lambda x: x)
                for size in range(3):
                    warm(tf.ones(size))

            @pytest.mark.max_traces(1)
            def test_within(self):
                tf.function(lambda: 1)()

            @pytest.mark.max_traces(0)
            def test_over(self):
                tf.function(lambda: 1)()

        @pytest.mark.max_traces(1)
        def test_eager():
            tf.config.run_functions_eagerly(True)
            tf.function(lambda: 1)()
            tf.config.run_functions_eagerly(False)

        @pytest.mark.max_traces(1)
        def test_short_batch():
            total = tf.Variable(0)
            step = tf.function(lambda x: total.assign_add(tf.reduce_sum(x)))
            for batch in tf.data.Dataset.range(5, output_type=tf.int32).batch(2):
                step(batch)
        """,
    )
    assert "PASSED test_it.py::Case::test_within" in printed and "3 failed, 1 passed" in printed
    assert "run_functions_eagerly(True) was on" in printed and "drop_remainder=True" in printed


def test_suites_without_the_mark_do_not_import_tensorflow(tmp_path):
    test = """
        import sys

        def test_imports():
            loaded = {name for name in sys.modules if name.startswith(("graphlens", "tensorflow"))}
            assert loaded == {"graphlens", "graphlens.pytest_plugin"}
    """
    assert "1 passed" in run_pytest(tmp_path, test, sys.executable)
