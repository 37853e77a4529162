"""Runs the programs in learning_programs/, which have the form that test_fixes.py describes.

A comment gives the kind of finding that its line must get, and the type of the op to mark.
"""

import re
from pathlib import Path

import pytest

from graphlens.ir.walk import op_at_path
from tests.patching import Run, program
from tests.rules.test_fixes import check

PROGRAMS = {
    name: (claim, text)
    for file in sorted((Path(__file__).parent / "learning_programs").glob("*.txt"))
    for name, claim, text in re.findall(
        r"(?ms)^#### (\w+): (.*?)\n(.*?)(?=^#### |\Z)", file.read_text()
    )
}
QUICK = ["an_assign_in_a_step", "a_decay_with_a_floor", "frozen_after_many_steps"]


@pytest.mark.parametrize(
    "name", [e if e in QUICK else pytest.param(e, marks=pytest.mark.slow) for e in PROGRAMS]
)
def test_a_program(name, tmp_path):
    claim, text = PROGRAMS[name]
    if "tf_keras" in text:
        pytest.importorskip("tf_keras")
    text = program(text)
    run = Run(tmp_path, {"main.py": text})
    assert run.error is None
    marked = [
        (found[1], number, found[2])
        for number, line in enumerate(text.splitlines(), 1)
        if (found := re.search(r"  # (\w+) ?(\w*)$", line))
    ]
    assert [(e.kind, e.source.line, op_type(run, e)) for e in run.records] == marked
    assert not any(each.patch_is_safe for each in run.findings)
    check(claim, run)


def op_type(run, record):
    if record.op is None:
        return ""
    return op_at_path(run.graphs[record.op[0]].program(), record.op[1]).node.type
