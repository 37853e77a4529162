"""Applies each patch to its program with git, and runs the program again.

programs/*.txt hold small programs, each under a line with its name and what must come of it:
`safe` (a safe patch, with which the finding goes and `out` stays), `unsafe <words>` (the same, but
marked unsafe for that reason), `fixes <expression>` (the expression is true after the patch),
`says <words>` (advice with no code) or `no_findings`. A program that reads `LONG` is also compared
with that set, on inputs that the recorded run did not meet.
"""

import re
from pathlib import Path

import pytest

from tests.patching import Run, assert_same, program

PROGRAMS = {
    name: (claim, text)
    for file in sorted((Path(__file__).parent / "programs").glob("*.txt"))
    for name, claim, text in re.findall(
        r"(?ms)^#### (\w+): (.*?)\n(.*?)(?=^#### |\Z)", file.read_text()
    )
}
# tests/autofix/test_source_styles.py makes the same checks of these, written in harder styles.
PATCHED = [name for name, (claim, _) in PROGRAMS.items() if claim.startswith(("safe", "fixes"))]
WITHOUT_A_PATCH = ["jacobian_in_eager_loop", "state_fails_at_run_time", "state_in_fixed_variable"]
WITHOUT_A_PATCH += ["dataset_map_in_loop", "keras_model_per_request", "saved_model_loaded_per_job"]
CASES = [
    each.name
    for each in sorted((Path(__file__).parents[1] / "cases").glob("*.py"))
    if re.search(r"expect-finding|failed=|traces=([5-9]|\d\d)", each.read_text())
    and each.stem not in WITHOUT_A_PATCH
]


def check(claim, before):
    verdict, _, rest = claim.partition(" ")
    if verdict == "no_findings":
        assert (before.error, before.findings) == (None, [])
    elif verdict == "says":
        finding = before.finding()
        assert rest in finding.fix and finding.patch is None and "->" not in finding.fix
    else:
        after = before.patched()
        assert (after.error, after.findings) == (None, []), before.finding().patch
        if verdict == "fixes":
            assert eval(rest, after.names)
        else:
            (record,) = before.records
            assert record.patch.is_safe == (verdict == "safe") and rest in record.patch.why
            assert_same(before, after)
        if verdict == "safe" and "LONG" in before.names:
            assert_same(before.long(), after.long())
        check_forecast(before, after)


def check_forecast(before, after):
    if found := re.search(r"Expected: (\d+) traces -> (\d+)", before.finding().fix):
        old, new = map(int, found.groups())
        assert after.traces <= before.traces - old + new


# One cheap program of each kind runs in the quick tests.
QUICK = ["a_mean_by_hand", "through_a_helper_and_min", "a_config_with_numbers", "under_a_tape"]
QUICK += ["defined_in_a_loop", "a_rank_that_python_reads", "a_dtype_that_only_this_run_shows"]
QUICK += ["a_loss_after_the_tape", "recursion"]
SLOW = [pytest.param(e, marks=pytest.mark.slow) for e in PROGRAMS if e not in QUICK + PATCHED]


@pytest.mark.parametrize("name", QUICK + SLOW)
def test_a_program(name, tmp_path):
    claim, text = PROGRAMS[name]
    check(claim, Run(tmp_path, {"main.py": program(text)}))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_case(case, tmp_path):
    text = program(f"cases/{case}").replace("range(300)", "range(9)")
    before = Run(tmp_path, {"main.py": text})
    after = before.patched()
    assert (after.error, after.findings) == (None, [])
    check_forecast(before, after)
    if before.kinds in (["retracing"], ["unrolled_loop"]):
        assert after.printed == before.printed


MODEL = """\
import tensorflow as tf

class Cell:
    def __init__(self, n):
        self.w = tf.Variable(float(n))

@tf.function
def step(cell, x):
    return cell.w * x

@tf.function
def scale(x, factor):
    return x * factor

def once():
    return step(Cell(9), tf.ones(2))
"""


@pytest.mark.parametrize(
    "main",
    [
        "from model import Cell, once, step as advance\nimport numpy\ncells = list(map(Cell, "
        "range(6)))\nout = [advance(c, numpy.ones(2, 'f')) for c in cells]\nout.append(once())\n",
        "import numpy\nimport model\nout = [model.scale(numpy.ones(2), i) for i in range(6)]\n",
    ],
    ids=["object", "value"],
)
def test_two_files(main, tmp_path):
    check("safe", Run(tmp_path, {"main.py": main, "model.py": MODEL}))


def test_options_stay_and_a_compiled_function_is_warned_of(tmp_path):
    text = """
        @tf.function(jit_compile=True)
        def total(x):
            return tf.reduce_sum(x)
        out = [total(tf.ones(n)) for n in range(1, 6)]
    """
    finding = Run(tmp_path, {"main.py": program(text)}).finding("retracing")
    assert "+@tf.function(jit_compile=True, input_signature=[" in finding.patch
    assert "not the compiles" in finding.fix


def test_the_argument_that_has_the_batch(tmp_path):
    text = """
        state = tf.Variable(tf.zeros((8, 3)))
        @tf.function
        def run(kernel, frames):
            for t in tf.range(2):
                state.assign(state @ kernel + frames)
        run(tf.eye(3), tf.ones((4, 3)))
    """
    fix = Run(tmp_path, {"main.py": program(text)}).finding("batch_sized_variable").fix
    assert "tf.shape(frames)[0]" in fix and "kernel" not in fix
