"""Starts processes and kernels that have TensorFlow imported already.

Each is forked from a server that has run nothing, so it is as clean as a new interpreter. For
what depends on the order of imports, or on a variable that is read then, use `fresh_python`.
"""

import atexit
import functools
import json
import os
import pickle
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from tests.fresh_python import start_graphlens

_SERVER = Path(__file__).with_name("fork_server.py")


@functools.cache
def forked_commands():
    """Return a folder with `python`, `graphlens` and a kernel's spec."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        command = [sys.executable, _SERVER, "server", str(listener.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    atexit.register(server.communicate)
    client = [sys.executable, "-SI", _SERVER, "client", folder / "socket"]
    script = Path(sys.executable).with_name("graphlens")
    for name, command in (("python", client), ("graphlens", [*client, script])):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        (folder / name).chmod(0o755)
    launch = [str(folder / "python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel = {"argv": launch, "display_name": "Python 3", "language": "python"}
    (folder / "kernels/forked").mkdir(parents=True)
    (folder / "kernels/forked/kernel.json").write_text(json.dumps(kernel))
    return folder


def forked_kernel():
    """Make the kernel known to Jupyter in this process and its children, and return its name."""
    os.environ["JUPYTER_PATH"] = str(forked_commands())
    return "forked"


def _run(name, *args, cwd=None, **environment):
    command = [forked_commands() / name, *map(str, args)]
    options = {"cwd": cwd, "env": {**os.environ, **environment}, "timeout": 600}
    return subprocess.run(command, capture_output=True, text=True, **options)


run_command_forked = functools.partial(_run, "python")
run_graphlens_forked = functools.partial(_run, "graphlens")


def run_python_forked(code, *args, **environment):
    finished = run_command_forked("-c", textwrap.dedent(code), *args, **environment)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def start_graphlens_forked(*args, **options):
    return start_graphlens(*args, folder=forked_commands(), **options)


def run_forked(function, *args, cwd, **environment):
    """Call the function, and return its result as the exit status, with what it printed."""
    code = f"""
import pickle, sys
sys.path.append({str(_SERVER.parents[1])!r})
function, args = pickle.loads({pickle.dumps((function, args))!r})
sys.exit(function(*args))
"""
    return run_command_forked("-c", code, cwd=cwd, **environment)
