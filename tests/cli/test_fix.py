"""`graphlens fix`, in real processes."""

import os
import signal
import subprocess

import pytest

from graphlens.atomic_write import write_atomically
from tests.forked_python import forked_commands, run_graphlens_forked, start_graphlens_forked
from tests.fresh_python import run_graphlens

SCALE = """\
import tensorflow as tf

@tf.function
def scale(x, factor):
    return x * factor
"""
MAIN = """\
# -*- coding: latin-1 -*-
import atexit, os, subprocess, sys
import tensorflow as tf
import model

@tf.function
def größe(x):
    return tf.reduce_sum(x)

rate = 1.0
stale = tf.function(lambda x: x * rate)
log = open("log", "a")
for n in range(1, int(sys.argv[1])):
    model.scale(tf.random.normal([2]), n)
    größe(tf.range(float(n)))
    stale(tf.ones(2))
    rate = rate / 2
log.write("ran once")
print("from", "Python")
os.write(1, b"from" + b" C")
subprocess.run([sys.executable, "-S", "-c", "print('from a child')"])
atexit.register(print, "at exit")
os.chdir("/")
"""
ENDLESS = f"""{SCALE}
import sys, time
for n in range(6):
    scale(tf.ones(2), n)
print("waiting")
time.sleep(600)
"""


def fix(*arguments, cwd):
    command = [forked_commands() / "python", "-m", "graphlens", "fix", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True)


@pytest.mark.subprocess
def test_it_runs_once_prints_a_diff_of_the_safe_patches_and_writes_when_asked(tmp_path):
    main, content = tmp_path / "main.py", MAIN.replace("\n", "\r\n").encode("latin-1")
    main.write_bytes(content)
    (tmp_path / "model.py").write_text(SCALE)
    done = fix("main.py", "--", "7", cwd=tmp_path)
    assert done.returncode == 1 and main.read_bytes() == content
    assert (tmp_path / "log").read_text() == "ran once"
    for words in (b"from Python", b"from C", b"from a child", b"at exit"):
        assert words in done.stderr and words not in done.stdout
    assert done.stdout.count(b"checked on 6 calls: results agree, 6 traces -> ") == 2
    assert b"unsafe   stale_value" in done.stdout and b"| +rate = tf.Variable" in done.stdout
    apply = ["git", "apply", "--whitespace=nowarn", "-"]
    subprocess.run(apply, input=done.stdout, cwd=tmp_path, check=True)
    by_git = main.read_bytes()
    assert by_git != content and b"tf.Variable" not in by_git

    main.write_bytes(content)
    (tmp_path / "model.py").write_text(SCALE)
    assert fix("-m", "main", "--write", "--unsafe", "--", "7", cwd=tmp_path).returncode == 0
    written = main.read_bytes()
    assert b"tf.Variable" in written and written.count(b"\n") == written.count(b"\r\n")
    assert set(by_git.splitlines()) - set(content.splitlines()) < set(written.splitlines())
    assert (
        run_graphlens_forked("run", "--strict", "-m", "main", "--", "7", cwd=tmp_path).returncode
        == 0
    )


def signalled(number, *arguments, cwd, start=""):
    (cwd / "s.py").write_text(start + ENDLESS)
    (cwd / "temporary").mkdir()
    process = start_graphlens_forked(
        "fix", "s.py", *arguments, cwd=cwd, TMPDIR=str(cwd / "temporary")
    )
    assert any(line == "waiting\n" for line in process.stderr)
    if "--write" in arguments:
        (cwd / "s.py").write_text(f"{ENDLESS}# edited\n")
    process.send_signal(number)
    output, errors = process.communicate(timeout=600)
    return process.returncode, output, errors


@pytest.mark.subprocess
def test_ctrl_c_goes_on_to_the_check_and_a_file_that_changed_is_not_written(tmp_path):
    status, output, errors = signalled(signal.SIGINT, "--write", cwd=tmp_path)
    assert "checked on 6 calls: results agree" in output
    assert status == 2 and "has changed since it ran" in errors
    assert (tmp_path / "s.py").read_text() == f"{ENDLESS}# edited\n"


@pytest.mark.subprocess
def test_sigterm_leaves_no_process_and_no_files(tmp_path):
    # The child holds stderr open, so the output ends only when the child does.
    start = "import subprocess\nsubprocess.Popen(['sleep', '700'])\n"
    assert signalled(signal.SIGTERM, cwd=tmp_path, start=start)[:2] == (-signal.SIGTERM, "")
    assert list((tmp_path / "temporary").iterdir()) == []


@pytest.mark.subprocess
def test_scripts_with_nothing_to_fix(tmp_path):
    (tmp_path / "fine.py").write_text("print('hello')")
    (tmp_path / "broken.py").write_text("def (")
    assert run_graphlens("fix", "fine.py", cwd=tmp_path).stdout == "graphlens: no findings\n"
    for arguments, words in [
        (["broken.py"], "cannot run"),
        (["missing.py"], "Cannot read"),
        (["-m", "missing.part"], "no module"),
    ]:
        done = run_graphlens("fix", *arguments, cwd=tmp_path)
        assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("has_hard_link", [False, True])
def test_a_written_file_keeps_its_mode_owner_and_links(tmp_path, has_hard_link):
    file, link, hard_link = (tmp_path / name for name in ("file", "link", "hard_link"))
    file.write_text("old")
    file.chmod(0o750)
    link.symlink_to(file)
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
    if has_hard_link:
        hard_link.hardlink_to(file)
    before = file.stat()
    write_atomically(link, "new")
    after = file.stat()
    assert link.is_symlink() and {each.read_text() for each in tmp_path.iterdir()} == {"new"}
    for name in ("st_mode", "st_uid", "st_gid", "st_nlink"):
        assert getattr(after, name) == getattr(before, name)


def test_a_read_only_file_is_not_replaced(tmp_path):
    file = tmp_path / "file"
    file.write_text("old")
    file.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        write_atomically(file, "new")
    assert file.read_text() == "old"
