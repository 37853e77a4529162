"""`graphlens fix`, in real processes."""

import subprocess
import sys

from tests.fresh_python import run_graphlens

SCALE = """\
import tensorflow as tf

@tf.function
def scale(x, factor):
    return x * factor
"""
MAIN = """\
# -*- coding: latin-1 -*-
import sys
import tensorflow as tf
from model import scale

@tf.function
def größe(x):
    return tf.reduce_sum(x) / x.shape[0]

for n in range(1, int(sys.argv[1])):
    scale(tf.random.normal([2]), n)
    größe(tf.range(float(n)))
"""


def test_it_prints_one_diff_for_all_files_and_writes_only_when_asked(tmp_path):
    content = MAIN.replace("\n", "\r\n").encode("latin-1")
    (tmp_path / "main.py").write_bytes(content)
    (tmp_path / "main.py").chmod(0o750)
    (tmp_path / "model.py").write_text(SCALE)
    command = [sys.executable, "-m", "graphlens", "fix", "main.py", "--", "7"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b"several times, side effects included" in done.stderr
    assert done.stdout.count(b"(results agree)") == 2 and b"traces: 12 -> 2" in done.stdout
    assert (tmp_path / "main.py").read_bytes() == content
    apply = ["git", "apply", "--whitespace=nowarn", "-"]
    subprocess.run(apply, input=done.stdout, cwd=tmp_path, check=True)
    by_git = (tmp_path / "main.py").read_bytes()

    (tmp_path / "main.py").write_bytes(content)
    (tmp_path / "main.py").chmod(0o750)
    command = [sys.executable, "-m", "graphlens", "fix", "-m", "main", "--write", "--", "7"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    assert (tmp_path / "main.py").read_bytes() == by_git != content
    assert (tmp_path / "main.py").stat().st_mode & 0o777 == 0o750
    assert run_graphlens("run", "--strict", "-m", "main", "--", "7", cwd=tmp_path).returncode == 0


def test_patches_that_change_results_or_the_ending_are_dropped_with_the_reason(tmp_path):
    script = """\
import tensorflow as tf

@tf.function
def small(n):
    return tf.constant(1.0) * ((n + 2**24) % 2)

@tf.function
def total(x):
    return tf.reduce_sum(x)

for n in range(1, 7):
    small(n)
    total(tf.ones(n))
assert total.experimental_get_tracing_count() == 6, "counted"
"""
    (tmp_path / "s.py").write_text(script)
    done = run_graphlens("fix", "s.py", "--write", cwd=tmp_path)
    assert done.returncode == 1 and (tmp_path / "s.py").read_text() == script
    assert "s.py:12: results differ: `small` gave other values" in done.stdout
    assert "s.py:13: with it the script raises AssertionError: counted" in done.stdout


def test_runs_that_differ_by_themselves_and_a_file_that_changes_meanwhile(tmp_path):
    script = (
        SCALE
        + """\
import os
for n in range(6):
    scale(tf.constant(float(int.from_bytes(os.urandom(3), "big"))), n)
with open(__file__, "a") as own:
    own.write("# edited\\n")
"""
    )
    (tmp_path / "s.py").write_text(script)
    done = run_graphlens("fix", "s.py", "--write", cwd=tmp_path)
    assert "results could not be compared" in done.stdout
    assert done.returncode == 2 and "has changed since it ran" in done.stderr
    assert (tmp_path / "s.py").read_text().replace("# edited\n", "") == script


def test_scripts_with_nothing_to_mend(tmp_path):
    (tmp_path / "fine.py").write_text("print('hello')")
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "abrupt.py").write_text("import os; os._exit(3)")
    assert run_graphlens("fix", "fine.py", cwd=tmp_path).stdout == "graphlens: no findings\n"
    for arguments, words in [
        (["broken.py"], "cannot run"),
        (["abrupt.py"], "ended abruptly"),
        (["missing.py"], "Cannot read"),
        (["-m", "missing.part"], "no module"),
    ]:
        done = run_graphlens("fix", *arguments, cwd=tmp_path)
        assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr
