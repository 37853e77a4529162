"""Runs a small program as `graphlens fix` does, in this process, and then with its patches."""

import contextlib
import io
import itertools
import sys
import textwrap
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

from graphlens.api import showing
from graphlens.autofix.check import judging
from graphlens.autofix.check.verdicts import Candidate
from graphlens.cli.fix_session import FixSession

_IMPORTS = "import numpy as np\nimport tensorflow as tf\n"
_numbers = itertools.count()


def _execute(path):
    module = types.ModuleType(path.stem)
    module.__file__, sys.modules[path.stem] = str(path), module
    with contextlib.redirect_stdout(io.StringIO()):
        exec(compile(path.read_text(), path, "exec"), vars(module))
    return vars(module)


class Fixing:
    """The program leaves its result in `out`, and marks the lines of findings with `# finding`."""

    def __init__(self, folder, text, profile=False, library="keras"):
        self.folder, self.session = folder, FixSession()
        seed = "keras.utils.set_random_seed(0)\n"
        self.text = f"{_IMPORTS}import {library} as keras\n{seed}{textwrap.dedent(text)}"
        with (
            showing.recording_into(self.session, False, profile),
            self.session.keeping_calls(profile),
        ):
            self.names = self._run(self.text)
        self.findings = sorted(self.session.findings, key=lambda each: each.source.line)
        self.candidates = [Candidate(each, each.patch) for each in self.findings if each.patch]

    def _run(self, text):
        path = self.folder / f"slow{next(_numbers)}.py"
        path.write_text(text)
        try:
            return _execute(path)
        finally:
            tf.config.run_functions_eagerly(False)
            keras.utils.set_random_seed(0)

    @property
    def advice(self):
        return " ".join(str(part) for each in self.findings for part in each.fix)

    def assert_found(self, kind):
        lines = enumerate(self.text.splitlines(), 1)
        marked = [(kind, number) for number, line in lines if line.endswith("# finding")]
        assert [(each.kind, each.source.line) for each in self.findings] == marked

    def review(self):
        (self.folder / "temporary").mkdir(exist_ok=True)
        with pytest.MonkeyPatch.context() as patch:
            # No verdict may depend on how busy the machine is.
            patch.setattr(judging, "_CLEAR_GAIN", 0)
            return self.session.review(self.candidates, False, str(self.folder / "temporary"))

    def assert_same_result(self, patch):
        """Run the whole patched program, and return its text."""
        text = patch.changes[0][1].text
        results = (tf.nest.flatten(each["out"]) for each in (self.names, self._run(text)))
        for before, after in zip(*results, strict=True):
            assert type(after) is type(before)
            assert np.asarray(after).dtype == np.asarray(before).dtype
            np.testing.assert_allclose(after, before, rtol=1e-3, atol=1e-5)
        return text
