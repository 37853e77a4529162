"""Runs a function in a new process that has TensorFlow imported already.

Importing TensorFlow takes most of a short script's time. Each process here is forked from one
server that has imported it and has run nothing, so it starts as clean as a new interpreter.
For what depends on the order of imports, use `fresh_python`.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tensorflow", "keras", "graphlens.cli", "pytest"])


def run_forked(function, *args, cwd, **environment):
    """Call the function, and return its result as the exit status, with what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = _CONTEXT.Process(target=_main, args=(function, args, cwd, environment, outputs))
        process.start()
        process.join(600)
        process.kill()
        return subprocess.CompletedProcess(args, process.exitcode, *map(Path.read_text, outputs))


def run_graphlens_forked(*args, cwd):
    from graphlens.cli import main

    return run_forked(main, list(map(str, args)), cwd=cwd)


def _main(function, args, cwd, environment, outputs):
    os.chdir(cwd)
    os.environ.update(environment)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    try:
        sys.exit(function(*args))
    finally:
        # multiprocessing ends a process without them, and they remove temporary files.
        atexit._run_exitfuncs()
