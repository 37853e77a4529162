"""CPU time for ten times the work: more source, findings, call sites, ops and calls."""

import contextlib
import gc
import io
import itertools
import runpy
import statistics
import sys
import tempfile
import time
import types

import tensorflow as tf

import graphlens
from benchmarks.run import progress
from benchmarks.tables import RATIO_HEADS, ratio_row, table
from graphlens.api.showing import recording_into
from graphlens.autofix.check.verdicts import Candidate
from graphlens.cli.fix_session import FixSession

_TIMES, _MOST = 10, 12
_IMPORTS = "import keras\nimport numpy as np\nimport tensorflow as tf\n"
_RETRACES = """
@tf.function
def scale_{0}(x, factor):
    return x * factor + {0}

for step in range(5):
    scale_{0}(tf.ones(3), float(step))
"""
_HELPER = """
def helper_{0}(rows):
    total = sum(row * {0} for row in rows)
    return total

"""
_numbers = itertools.count()


def _script(folder, text):
    """A new file with new text each time, so that no cache holds it."""
    path = folder / f"job_{next(_numbers)}.py"
    path.write_text(f"# {path.stem}\n{_IMPORTS}{text}")
    return path


def _recorded(folder, text, **options):
    with graphlens.watch(**options) as recording:
        names = runpy.run_path(str(_script(folder, text)))
    return recording, names


def _findings(folder, text, expected, **options):
    recording, names = _recorded(folder, text, **options)

    # The script's names keep its functions alive.
    def work(_names=names):
        kinds = sorted(each.kind for each in recording.findings)
        assert kinds == sorted(expected), kinds

    return work


def _repeated(template, count):
    return "".join(map(template.format, range(count)))


def long_file(folder, lines):
    half = lines // 2 // _HELPER.count("\n")
    helpers = [_HELPER.format(number) for number in range(2 * half)]
    text = "".join([*helpers[:half], _RETRACES.format(0), *helpers[half:]])
    recording, _ = _recorded(folder, text)

    def work():
        explorer = graphlens.show(recording)
        explorer._repr_mimebundle_()
        explorer.save(folder / "page.html")
        explorer.close()
        assert recording.findings[0].patch

    return work


def many_findings(folder, count):
    return _findings(folder, _repeated(_RETRACES, count), ["retracing"] * count)


def many_findings_saved(folder, count):
    recording, _ = _recorded(folder, _repeated(_RETRACES, count))

    def work():
        explorer = graphlens.show(graphlens.load(recording.save(folder / "report.json")))
        explorer.close()
        explorer = graphlens.show(recording)
        explorer.save(folder / "page.html")
        explorer.close()

    return work


def many_patches(folder, count):
    session, path = FixSession(), _script(folder, _repeated(_RETRACES, count))
    script = sys.modules[path.stem] = types.ModuleType(path.stem)
    script.__file__ = str(path)
    with recording_into(session, catch_nan=False), session.keeping_calls():
        exec(compile(path.read_text(), path, "exec"), vars(script))
    candidates = [Candidate(each, each.patch) for each in session.findings]

    def work():
        review = session.review(candidates, False, tempfile.mkdtemp(dir=folder))
        assert len(review.chosen) == count, review.verdicts
        del sys.modules[path.stem]

    return work


def many_sites(folder, count):
    function = "@tf.function\ndef scale(x, factor):\n    return x * factor\n\nx = tf.ones(3)\n"
    return _findings(folder, function + _repeated("scale(x, {0}.5)\n", count), ["retracing"])


def wide_diff(_folder, branches):
    def graph(activation):
        def function(x):
            last = activation(x * -1.0)
            return tf.add_n([*(tf.tanh(x * float(each)) for each in range(branches - 1)), last])

        return graphlens.trace(function, tf.TensorSpec([4]))

    one, other = graph(tf.tanh), graph(tf.sigmoid)
    return lambda: repr(graphlens.diff(one, other))


CASES = (
    ("Show and save a page with one finding", "source lines", 1_500, long_file),
    ("Findings", "functions that retrace", 6, many_findings),
    ("Save a report and a page", "functions that retrace", 6, many_findings_saved),
    ("`fix`'s check", "patches", 3, many_patches),
    ("Findings", "call sites of one function", 40, many_sites),
    ("`diff`", "parallel branches", 200, wide_diff),
)


def measure(run):
    rows = []
    for what, unit, size, prepare in CASES:
        what = f"{what}: {_TIMES * size:,} {unit} against {size:,}"
        _cpu_seconds(prepare(run.folder, size))
        pairs = [
            [_cpu_seconds(prepare(run.folder, each)) for each in (_TIMES * size, size)]
            for _ in range(run.rounds)
        ]
        ratio = statistics.median(large / small for large, small in pairs)
        medians = map(statistics.median, zip(*pairs, strict=True))
        rows.append(ratio_row(what, *medians, _MOST, ratio=ratio))
        progress(f"{what}: {ratio:.1f} ×")
    return [table(RATIO_HEADS, rows)]


def _cpu_seconds(work):
    gc.collect()
    with contextlib.redirect_stdout(io.StringIO()):
        started = time.process_time()
        work()
        return time.process_time() - started
