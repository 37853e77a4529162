"""Runs code in a new interpreter, for what depends on the order of imports."""

import os
import subprocess
import sys
import textwrap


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
