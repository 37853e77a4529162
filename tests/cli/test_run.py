import json
import signal
import socket
import subprocess
import sys
import textwrap

import pytest

from tests.forked_python import run_graphlens_forked, start_graphlens_forked
from tests.fresh_python import run_graphlens

pytestmark = pytest.mark.subprocess

TRACES = """
import tensorflow as tf
@tf.function
def double(x):
    return 2 * x
for size in range(3):
    double(tf.ones(size))
"""


def write(folder, text, name="script.py"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(textwrap.dedent(text))
    return name


def traces_in(path):
    return sum(site["traces"] for site in json.loads(path.read_text())["sites"])


@pytest.mark.parametrize(
    "ending", ["", "sys.exit(7)", "sys.exit('gave up')", "sys.exit()", "1 / 0", "def broken(:"]
)
def test_a_script_runs_as_under_python(tmp_path, ending):
    write(tmp_path, "VALUE = 3", "my code/beside.py")
    script = write(
        tmp_path,
        f"""
        import os, pickle, sys, threading, time, beside
        class Own: pass
        print(__name__, __file__, sys.argv, beside.VALUE, pickle.dumps(Own))
        print({{"tensorflow", "keras", "numpy"}} & set(sys.modules))
        threading.Thread(target=lambda: (time.sleep(0.2), print("late"))).start()
        os.chdir("/")
        {ending}
        """,
        "my code/script.py",
    )
    arguments = ["--report", "x", "--", "a b"]
    plain = subprocess.run(
        [sys.executable, script, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    ours = run_graphlens("run", script, "--report", "r.json", "--", *arguments, cwd=tmp_path)
    assert (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr)
    assert ours.stdout.startswith(plain.stdout)
    assert traces_in(tmp_path / "r.json") == 0


def test_ctrl_c_still_writes_the_report_and_the_page(tmp_path):
    script = write(tmp_path, TRACES + "import time\nprint('waiting', flush=True)\ntime.sleep(600)")
    process = start_graphlens_forked(
        "run", script, "--report", "r.json", "--html", "r.html", cwd=tmp_path
    )
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 130 and "KeyboardInterrupt" in errors
    assert "3 traces" in output and "of the run" in output
    assert traces_in(tmp_path / "r.json") == 3 and (tmp_path / "r.html").exists()


@pytest.mark.parametrize(
    ("budget", "ending", "status"), [(3, "", 0), (2, "", 1), (2, "exit(9)", 9)]
)
def test_a_trace_budget(tmp_path, budget, ending, status):
    done = run_graphlens_forked(
        "run", write(tmp_path, TRACES + ending), "--max-traces", budget, cwd=tmp_path
    )
    assert done.returncode == status
    is_explained = "x: shape (1,) -> (2,)" in done.stderr and "input_signature" in done.stderr
    assert is_explained == (budget == 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("run missing.py", "Cannot read 'missing.py'"),
        ("run script.py --epochs 3", "after --"),
        ("run script.py --max-traces -1", "whole number"),
        ("run script.py --report nowhere/r.json", "no folder"),
        ("run script.py --report script.py", "overwrite the script"),
        ("run script.py --html r.png", "ends in .html"),
        ("show script.py", "is not a graph"),
        ("show missing.json", "Cannot read"),
    ],
)
def test_bad_input_is_one_message_and_runs_nothing(tmp_path, arguments, message):
    write(tmp_path, "print('ran')")
    done = run_graphlens(*arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_two_workers_write_their_own_reports_and_show_merges_them(tmp_path):
    script = write(
        tmp_path,
        """
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        with strategy.scope():
            weight = tf.Variable(1.0)

        @tf.function
        def step(x):
            return strategy.reduce("SUM", strategy.run(lambda: tf.reduce_sum(x) * weight), None)

        for size in range(1, 6):
            total = step(tf.ones(size))
        print("total", total.numpy())
        """,
    )
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    workers = [
        start_graphlens_forked(
            *("run", script, "--report", "{task}.json"),
            cwd=tmp_path,
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
            no_proxy="127.0.0.1",
        )
        for index in range(2)
    ]
    try:
        for worker in workers:
            output, errors = worker.communicate(timeout=300)
            assert "total 10.0" in output, errors
    finally:
        for worker in workers:
            worker.kill()
    merged = run_graphlens(
        "show", "worker-0.json", "worker-1.json", "--html", "all.html", cwd=tmp_path
    )
    assert "10 traces" in merged.stdout and "worker-0: 5, worker-1: 5" in merged.stdout
    assert merged.stdout.count("Fix:") == 1 and (tmp_path / "all.html").exists()


RETRACES = "import tensorflow as tf\nf = tf.function(lambda n: n)\nfor n in range(5): f(n)\n"


def test_a_terminated_run_keeps_its_report_and_dies_by_the_signal(tmp_path):
    (tmp_path / "s.py").write_text(
        RETRACES + "import time\nprint('waiting', flush=True)\ntime.sleep(600)"
    )
    process = start_graphlens_forked("run", "s.py", "--report", "r.json", cwd=tmp_path)
    assert process.stdout.readline() == "waiting\n"
    process.terminate()
    process.communicate(timeout=600)
    assert process.returncode == -signal.SIGTERM
    assert json.loads((tmp_path / "r.json").read_text())["sites"][0]["traces"] == 5


def test_strict_fails_on_a_finding_and_the_scripts_own_files_are_left_alone(tmp_path):
    ending = """
import sys, threading
sys.stdout = open("log.txt", "w")
print("mine")
threading.Thread(target=threading.main_thread().join).start()
"""
    (tmp_path / "s.py").write_text(RETRACES + ending)
    done = run_graphlens_forked("run", "s.py", "--strict", cwd=tmp_path)
    assert done.returncode == 1 and "1 finding" in done.stdout
    assert (tmp_path / "log.txt").read_text() == "mine\n"


@pytest.mark.parametrize("name", ["model.keras", "config.json", "/proc/r.json"])
def test_a_report_path_is_checked_before_the_job(name, tmp_path):
    (tmp_path / "s.py").write_text("print('ran')")
    (tmp_path / "model.keras").write_bytes(b"PK")
    (tmp_path / "config.json").write_text('{"rate": 1}')
    done = run_graphlens("run", "s.py", "--report", name, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert name in done.stderr and ".tmp" not in done.stderr


def test_the_flags_that_measure(tmp_path):
    script = """
import tensorflow as tf
w = tf.Variable([0.0, 1.0])
@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sqrt(w))
    w.assign_sub(tape.gradient(loss, w))
for _ in range(9):
    step()
"""
    (tmp_path / "s.py").write_text(script)
    done = run_graphlens_forked(
        "run", "s.py", "--catch-nan", "--profile", "--html", "r.html", cwd=tmp_path
    )
    assert done.returncode == 0 and "non_finite at s.py:7" in done.stdout, done.stderr
    assert "costliest lines" in done.stdout
