"""Runs programs under a recording in this process, applies their patches, and runs them again."""

import contextlib
import io
import itertools
import os
import random
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import tensorflow as tf

import graphlens
from graphlens.recording.store import store_of

TESTS = Path(__file__).parent
_numbers = itertools.count()


class Run:
    """`files` has each file's text by name; `main.py` is the one that runs."""

    def __init__(self, root, files):
        self.root, self.folder = root, root / f"run{next(_numbers)}"
        self.folder.mkdir()
        for name, text in files.items():
            (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        script = self.folder / "main.py"
        module = types.ModuleType("program")
        self.names, self.error = vars(module), None
        self.names["__file__"] = str(script)
        random.seed(0)
        np.random.seed(0)
        tf.random.set_seed(0)
        sys.path.insert(0, str(self.folder))
        sys.modules["program"] = module
        try:
            with graphlens.watch() as recording, contextlib.redirect_stdout(io.StringIO()) as out:
                try:
                    exec(compile(script.read_bytes(), script, "exec"), self.names)
                except Exception as error:
                    self.error = error
            store = store_of(recording)
            store.has_ended = True
            self.graphs = store.graphs()
            with _in(self.folder):
                self.findings, self.records = recording.findings, store.findings
        finally:
            sys.path.remove(str(self.folder))
            for name in ("program", *(Path(each).stem for each in files)):
                sys.modules.pop(name, None)
        self.sites, self.printed = recording.sites, out.getvalue()
        self.traces = sum(site.traces for site in store.sites if not site.where.is_helper)

    @property
    def kinds(self):
        return [each.kind for each in self.findings]

    def finding(self, kind=None):
        (found,) = [each for each in self.findings if kind in (None, each.kind)]
        return found

    def text(self, name="main.py"):
        return (self.folder / name).read_bytes()

    def long(self):
        run = Run(self.root, {"main.py": self.text().replace(b"LONG = False", b"LONG = True")})
        assert run.error is None, (run.error, self.text().decode())
        return run

    def patched(self, kind=None):
        """Apply the patch with git, to check that the diff is valid."""
        finding = self.finding(kind)
        assert finding.patch, finding.fix
        copy = self.root / f"copy{next(_numbers)}"
        copy.mkdir()
        names = [each.name for each in self.folder.glob("*.py")]
        for name in names:
            (copy / name).write_bytes(self.text(name))
        command = ["git", "apply", "--whitespace=nowarn", "-"]
        done = subprocess.run(command, input=finding.patch.encode(), cwd=copy, capture_output=True)
        assert done.returncode == 0, (done.stderr, finding.patch)
        self.after = Run(self.root, {name: (copy / name).read_bytes() for name in names})
        return self.after


@contextlib.contextmanager
def _in(folder):
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def program(text):
    """A sample by its path under tests/, or source that may use `tf`, `np` and `keras`."""
    if text.endswith(".py"):
        return (TESTS / text).read_text()
    imports = {
        "keras.": "import keras",
        "np.": "import numpy as np",
        "tf.": "import tensorflow as tf",
        "LONG": "LONG = False",
    }
    return "\n".join([*(v for k, v in imports.items() if k in text), textwrap.dedent(text)])


def assert_same(before, after, result="out"):
    ones, others = (tf.nest.flatten(eval(result, each.names)) for each in (before, after))
    for one, other in zip(ones, others, strict=True):
        np.testing.assert_allclose(other, one, rtol=1e-4, atol=1e-6)
