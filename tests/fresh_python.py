"""Runs code in a new interpreter, for what depends on the order of imports."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


def run_python(code, *args, **environment):
    finished = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, args)],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
        timeout=600,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def start_graphlens(*args, cwd, folder=Path(sys.executable).parent, **environment):
    return subprocess.Popen(
        [folder / "graphlens", *map(str, args)],
        cwd=cwd,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_graphlens(*args, cwd, **environment):
    process = start_graphlens(*args, cwd=cwd, **environment)
    output, errors = process.communicate(timeout=600)
    return subprocess.CompletedProcess(args, process.returncode, output, errors)
