"""Applies the code that a fix prints to the script, and runs the script again."""

import contextlib
import io
import itertools
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import graphlens
from graphlens.recording import journal_of

CASES = Path(__file__).parents[1] / "cases"
# AutoGraph takes equal code in two files for the same, so each run starts at another line.
_blank_lines = itertools.count(1)


class Run(NamedTuple):
    source: str
    names: dict
    printed: str
    sites: list
    findings: list
    records: list

    def fix(self, kind):
        (finding,) = [each for each in self.findings if each.kind == kind]
        return finding.fix

    def code(self, kind="retracing"):
        return [line[4:] for line in self.fix(kind).splitlines() if line.startswith("    ")]

    @property
    def traces(self):
        return sum(site.traces for site in self.records if not site.where.is_helper)

    @property
    def promised(self):
        found = re.search(r"^(\d+) traces -> (\d+)$", self.fix("retracing"), re.MULTILINE)
        return found and int(found.group(2))


@pytest.fixture
def run(tmp_path):
    def run(source):
        source = (CASES / source).read_text() if source.endswith(".py") else textwrap.dedent(source)
        number = next(_blank_lines)
        script = tmp_path / f"script{number}.py"
        script.write_text(
            "\n" * number + "import tensorflow as tf; tf.random.set_seed(0)\n" + source
        )
        names = {}
        with graphlens.watch() as recording, contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(script.read_text(), script, "exec"), names)
        return Run(
            source,
            names,
            printed.getvalue(),
            recording.sites,
            recording.findings,
            journal_of(recording).sites,
        )

    return run


def edited(source, *replacements):
    """Each replacement takes the indentation of the line that it is put into."""
    for old, *new in replacements:
        assert old in source
        line = source[: source.index(old)].rpartition("\n")[2]
        indent = " " * (len(line) - len(line.lstrip()))
        source = source.replace(old, f"\n{indent}".join(new), 1)
    return source


def assert_mended(before, after, result, promised=1):
    assert before.promised == promised
    assert after.traces == (promised or 1) and after.findings == []
    np.testing.assert_allclose(eval(result, after.names), eval(result, before.names), rtol=1e-5)


@pytest.mark.parametrize(
    ("case", "result"),
    [("variable_length_batches.py", "vectors"), ("two_call_sites_one_function.py", "validate(8)")],
)
def test_an_input_signature(run, case, result):
    before = run(case)
    assert_mended(before, run(edited(before.source, ("@tf.function", *before.code()))), result)


def test_an_input_signature_for_nests_and_ranks(run):
    before = run("""
        @tf.function
        def total(batch, labels):
            return tf.reduce_sum(batch["x"]) + tf.cast(tf.reduce_sum(labels[1]), tf.float32)
        for n in range(1, 7):
            out = total({"x": tf.ones([2] * n)}, [tf.ones(1), tf.ones((n, 4), tf.int32)])
    """)
    assert "labels[1]: shape (5, 4) -> (6, 4)" in before.sites[0].history[-1].differences
    assert_mended(before, run(edited(before.source, ("@tf.function", *before.code()))), "out")


def test_reduce_retracing_where_a_signature_cannot_take_the_arguments(run):
    before = run("""
        @tf.function
        def total(x, double):
            return tf.reduce_sum(x) * (2 if double else 1)
        for rows, columns in [(1, 1), (2, 1), (3, 1), (4, 1), (5, 2), (6, 3)]:
            out = total(tf.ones((rows, columns)), True)
    """)
    assert before.code() == ["@tf.function(reduce_retracing=True)"]
    assert_mended(before, run(edited(before.source, ("@tf.function", *before.code()))), "out", 3)


def test_a_value_and_a_shape_that_both_change_get_a_fix_each(run):
    before = run("""
        @tf.function
        def step(x, scale):
            return x * scale
        for n in range(1, 7):
            scale = n / 2
            out = step(tf.ones(n), scale)
    """)
    constant, decorator = before.code()
    after = edited(before.source, ("@tf.function", decorator), ("out =", constant, "out ="))
    assert_mended(before, run(after), "out")


def test_a_layer_made_in_every_call_is_not_told_to_move_its_whole_line(run):
    before = run("""
        import keras
        @tf.function
        def step(x):
            return keras.layers.Dense(2)(x)
        try: step(tf.ones((1, 2)))
        except ValueError: pass
    """)
    assert "in __init__" in before.fix("failed_trace") and before.code("failed_trace") == []


def test_a_signature_is_not_advised_if_it_would_break_another_caller(run):
    before = run("""
        @tf.function
        def total(x):
            return tf.reduce_sum(x)
        total(tf.ones(1, tf.int32))
        for n in range(1, 8):
            total(tf.ones(n))
    """)
    assert "input_signature=" not in before.fix("retracing")
    assert run(edited(before.source, ("@tf.function", *before.code()[-1:]))).findings == []


@pytest.mark.parametrize(
    ("body", "argument", "words"),
    [
        ("sum(tf.unstack(x))", "tf.ones(n)", "builds other ops for each shape"),
        ("tf.constant(math.sqrt(x))", "n", "goes through Python in `math.sqrt(x)`"),
        ("tf.constant(1)", "f'name {n}'", "The graph is the same whatever `x` is"),
        ("getattr(tf, x)(1.0)", "'sin cos tan exp tanh sqrt'.split()[n - 1]", "its own graph"),
        ("tf.constant(1)", "{str(n): tf.ones(1)}", "the same keys"),
        ("x.method()", "type('Thing', (), {'method': lambda _: 1})()", "Make one and reuse it"),
    ],
)
def test_no_number_and_no_code_where_they_might_not_hold(run, body, argument, words):
    before = run(f"""
        import math
        @tf.function
        def step(x):
            return {body}
        for n in range(1, 7):
            step({argument})
    """)
    assert words in before.fix("retracing")
    assert before.promised is None and before.code() == []


@pytest.mark.parametrize(
    ("case", "call", "result"),
    [
        ("dtype_changes.py", "scaled = ", "scaled"),
        ("python_batch_index.py", "train_step(batch, index)  #", "centre.numpy()"),
    ],
)
def test_a_line_before_the_call(run, case, call, result):
    before = run(case)
    assert_mended(before, run(edited(before.source, (call, *before.code(), call))), result)


def test_a_stacked_list(run):
    before = run("list_length_changes.py")
    stack, decorator = before.code()
    after = edited(
        before.source,
        ("@tf.function", decorator),
        ("tf.add_n(votes) / len(votes)", "tf.reduce_mean(votes, axis=0)"),
        ("consensus(votes)  #", f"consensus({stack.partition(' = ')[2]})  #"),
    )
    assert_mended(before, run(after), "agreed")


def test_tensors_in_place_of_an_object(run):
    before = run(
        (CASES / "step_outside_its_class.py").read_text().replace("range(300)", "range(9)")
    )
    head, call = before.code()
    after = edited(
        before.source,
        ("def step(cell, x, state):", head),
        ("cell.kernel + state @ cell.recurrent", "kernel + state @ recurrent"),
        (
            "state = step(self, sequence[:, t], state)",
            "cell, x = self, sequence[:, t]",
            f"state = {call}",
        ),
    )
    assert_mended(before, run(after), "cells[-1](batch)")


def test_a_function_outside_the_class(run):
    before = run("method_per_instance.py")
    decorator, head, call = before.code()
    body = "    return -tf.reduce_sum((gain * signal - 1.0) ** 2)"
    after = edited(
        before.source,
        ("    @tf.function\n", ""),
        ("return -tf.reduce_sum((self.gain * signal - 1.0) ** 2)", f"return {call}"),
        ("class Candidate", decorator, head, body, "class Candidate"),
    )
    assert_mended(before, run(after), "score")


def test_a_hoisted_closure(run):
    before = run("closure_wrapped_per_solve.py")
    decorator, head, call = before.code()
    inner = before.source[
        before.source.index("    @tf.function") : before.source.index("    guess = tf")
    ]
    hoisted = f"{decorator}\n{head}\n" + inner.split("\n", 2)[2]
    after = before.source.replace(inner, "").replace("def solve", hoisted + "def solve")
    assert_mended(before, run(after.replace("slope(guess)  #", f"{call}  #")), "solve(tf.ones(3))")


def test_one_function_in_place_of_lambdas(run):
    before = run("lambda_per_call.py")
    assert "(decay) as tensor arguments" in before.fix("retracing")
    after = edited(
        before.source,
        ("(curve, grid):", "(curve, grid, decay):"),
        ("curve(grid)", "curve(grid, decay)"),
        ("for decay", "falling = lambda x, decay: tf.exp(-decay * x)", "for decay"),
        ("lambda x: tf.exp(-decay * x), grid", "falling, grid, decay"),
    )
    assert_mended(before, run(after), "area", None)


@pytest.mark.parametrize(
    ("case", "words", "moved", "loop"),
    [
        ("dataset_map_in_loop.py", "Build the dataset once", "    dataset = .*\n", "for epoch"),
        ("keras_model_per_request.py", "model once", "    model = restore_model.*\n", "def handle"),
        ("saved_model_loaded_per_job.py", "load once", "        loaded = .*\n", "    for job"),
    ],
)
def test_hoisting_out_of_the_loop(run, case, words, moved, loop):
    before = run(case)
    assert words in before.fix("retracing")
    lines = "".join(line[4:] for line in re.findall(moved, before.source))
    after = run(re.sub(moved, "", before.source).replace(loop, lines + loop))
    assert after.findings == [] and after.traces == before.traces - 5
    assert after.printed == before.printed


def test_a_jacobian_in_a_function(run):
    before = run("jacobian_in_eager_loop.py")
    block = before.source[before.source.index("    with tf.") : before.source.index("    point -=")]
    function = f"{before.code()[0]}\ndef both(point):\n{block}    return value, matrix\n"
    after = before.source.replace(block, "    value, matrix = both(point)\n")
    after = run(after.replace("for _ in", function + "for _ in"))
    assert (after.traces, after.findings, after.printed) == (1, [], before.printed)


@pytest.mark.parametrize(
    ("case", "last", "result"),
    [
        ("unrolled_python_loop.py", "    return heat", "ring"),
        ("state_through_unstack.py", "    return tf.stack", "run(tf.ones([8, 120, 3]))"),
    ],
)
def test_a_graph_loop_in_place_of_a_python_one(run, case, last, result):
    before = run(case)
    loop = before.source[before.source.index("    for ") : before.source.index(last)]
    after = before.source.replace(
        loop, textwrap.indent("\n".join(before.code("unrolled_loop")), "    ") + "\n"
    )
    after = run(after.replace("return tf.stack(outputs, axis=1)", "return outputs"))
    assert after.findings == []
    np.testing.assert_allclose(eval(result, after.names), eval(result, before.names), atol=1e-5)


@pytest.mark.parametrize("case", ["state_in_fixed_variable.py", "state_fails_at_run_time.py"])
def test_state_as_a_loop_variable(run, case):
    before = run(case)
    after = edited(
        before.source,
        ("for t in", *before.code("batch_sized_variable"), "for t in"),
        ("self.history]", "history]"),
        ("self.history.assign(y)", "history = y"),
    )
    after = run(after)
    assert (after.findings, after.printed) == ([], "")
    before.names["model"].history.assign(np.zeros((8, 3), "float32"))
    first_batch = "model.run(tf.ones([8, 5, 3]))"
    np.testing.assert_allclose(eval(first_batch, after.names), eval(first_batch, before.names))


def test_a_variable_in_place_of_a_stale_value(run):
    before = run("stale_python_attribute.py")
    make, change = before.code("stale_value")
    assign = change.replace("self", "till").replace("0.5", "discount")
    after = run(
        edited(before.source, ("self.discount = 0.0", make), ("till.discount = discount", assign))
    )
    assert (after.findings, after.traces, after.names["bill"]) == ([], 1, 50)


def test_the_fixes_for_failed_traces(run):
    def mended(before, *replacements):
        after = run(edited(before.source, *replacements))
        assert after.findings == [] and not any(site.failed for site in after.sites)

    leak = run("list_append_in_graph_loop.py")
    olds = ("history = []", "history.append(amount)", "tf.stack(history)")
    mended(leak, *zip(olds, leak.code("failed_trace"), strict=True))

    grows = run("loop_state_grows.py")
    mended(grows, ("[height[None]])", f"[height[None]], {grows.code('failed_trace')[0]})"))

    late = run("second_optimizer_error.py")
    mended(late, ("try:", "optimizer = fine_tune", *late.code("failed_trace"), "try:"))

    every = run("variable_made_every_call.py")
    (line,) = every.code("failed_trace")
    mended(every, (line, "pass"), ("@tf.function", line, "@tf.function"))

    branch = run("""
        @tf.function
        def step(x):
            if x > 0:
                y = x
            return y
        try: step(tf.constant(1.0))
        except ValueError: pass
    """)
    mended(branch, ("if x", *branch.code("failed_trace"), "if x"))

    autograph_grows = run("""
        @tf.function
        def step(x):
            for _ in tf.range(3):
                x = tf.concat([x, x], 0)
            return x
        try: step(tf.ones((1, 2)))
        except ValueError: pass
    """)
    mended(autograph_grows, ("x = tf", *autograph_grows.code("failed_trace"), "x = tf"))
