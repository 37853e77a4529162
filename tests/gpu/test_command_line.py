import signal

import keras
import pytest

from tests.forked_python import start_graphlens_forked
from tests.fresh_python import run_python

pytestmark = pytest.mark.subprocess

COMPILES_AND_WAITS = """
import time
import tensorflow as tf
tf.function(lambda x: x + 1, jit_compile=True)(tf.ones(2))
print("waiting", flush=True)
time.sleep(600)
"""


def test_the_gpus_are_hidden_before_a_keras_file_imports_tensorflow(tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save(tmp_path / "model.keras")
    code = """
        import os, sys
        from graphlens import cli

        def on_event(event, details):
            if event == "import" and details[0] == "tensorflow.python":
                print("visible:", os.environ["CUDA_VISIBLE_DEVICES"])

        sys.addaudithook(on_event)
        cli.main(["show", sys.argv[1]])
    """
    printed = run_python(code, tmp_path / "model.keras", CUDA_VISIBLE_DEVICES="0")
    assert printed.startswith("visible: -1\n") and "forward pass" in printed


@pytest.mark.parametrize("command", ["run", "fix"])
def test_sigterm_leaves_no_dump_folder(command, tmp_path):
    (tmp_path / "job.py").write_text(COMPILES_AND_WAITS)
    process = start_graphlens_forked(command, "job.py", cwd=tmp_path, TMPDIR=str(tmp_path))
    # `fix` keeps stdout for its diff.
    assert "waiting\n" in (process.stdout if command == "run" else process.stderr)
    assert list(tmp_path.glob("graphlens-xla-*"))

    process.terminate()
    process.communicate(timeout=600)

    assert process.returncode == -signal.SIGTERM
    assert not list(tmp_path.glob("graphlens-xla-*"))
