"""CPU time for ten times the work: more source, findings, call sites, ops and calls."""

import contextlib
import gc
import io
import itertools
import runpy
import statistics
import sys
import tempfile
import textwrap
import time
import types

import keras
import numpy as np
import tensorflow as tf

import graphlens
from benchmarks.run import progress
from benchmarks.tables import RATIO_HEADS, ratio_row, table
from graphlens.api.showing import recording_into
from graphlens.autofix.check.verdicts import Candidate
from graphlens.cli.fix_session import FixSession
from graphlens.rules.registry import all_rules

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
_LEARNING = [
    "loss_broadcast",
    "inference_mode",
    "double_activation",
    "constant_output",
    "unused_loss",
]
_DEEP_STEP = """
model = keras.Sequential([keras.Input((4,))])
for _ in range({0} // 2):
    model.add(keras.layers.Dense(4, "softmax", kernel_regularizer="l2"))
    model.add(keras.layers.Dropout(0.1))

@tf.function
def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x))
    return tape.gradient(loss, model.trainable_weights)

step(tf.ones((2, 4)), tf.constant([0, 1]))
"""
_EAGER_LOOP = """
def step(x):
{0}    return x

x = tf.ones(2)
for _ in range({1}):
    x = step(x)
"""
_SLOW_INPUT = """
import time
def read(index):
    time.sleep(0.01)
    return index

data = tf.data.Dataset.range(64).map(lambda i: tf.numpy_function(read, [i], tf.int64))
{0}for batch in data.batch(8):
    pass
"""
_numbers = itertools.count()


def _script(folder, text):
    """A new file with new text each time, so that no cache holds it."""
    path = folder / f"job_{next(_numbers)}.py"
    path.write_text(f"# {path.stem}\n{_IMPORTS}{text}")
    return path


def _recorded(folder, text):
    with graphlens.watch() as recording:
        names = runpy.run_path(str(_script(folder, text)))
    return recording, names


def _findings(folder, text, expected):
    recording, names = _recorded(folder, text)

    # The script's names keep its functions alive.
    def work(_names=names):
        kinds = sorted(each.kind for each in recording.findings)
        assert kinds == sorted(expected), kinds

    return work


def _profile_findings(folder, text, expected):
    """These are worked out as the block ends."""
    block = contextlib.ExitStack()
    recording = block.enter_context(graphlens.watch(profile=True))
    names = runpy.run_path(str(_script(folder, text)))

    def work(_names=names):
        block.close()
        assert [each.kind for each in recording.findings] == [expected], recording.findings

    return work


def _examples(folder, kinds, count):
    """Each rule's own example, many times over, each time in a function of its own."""
    examples = [rule.invalid[0] for rule in all_rules() if rule.kind in kinds]
    bodies = [textwrap.indent(textwrap.dedent(each), "    ") for each in examples]
    text = "".join(
        f"def case_{number}():\n{body}\n    return locals()\nkept_{number} = case_{number}()\n"
        for number, body in enumerate(bodies * (count // len(kinds)))
    )
    return _findings(folder, text, kinds * (count // len(kinds)))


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


def many_steps(folder, count):
    return _examples(folder, _LEARNING, count)


def deep_step(folder, layers):
    kinds = ["inference_mode", "double_activation", "unused_loss"]
    return _findings(folder, _DEEP_STEP.format(layers), kinds)


def many_predicts(folder, count):
    return _examples(folder, ["predict_in_loop"], count)


def long_eager_step(folder, count):
    helpers = _repeated("def part_{0}(x):\n    return tf.tanh(x + {0})\n", count)
    loop = _EAGER_LOOP.format(_repeated("    x = part_{0}(x)\n", count), 10_000 // count)
    return _profile_findings(folder, helpers + loop, "eager_loop")


def long_pipeline(folder, count):
    stages = _repeated("data = data.map(lambda i: i + {0})\n", count - 1)
    return _profile_findings(folder, _SLOW_INPUT.format(stages), "slow_input")


def _stack(layers):
    return keras.Sequential([keras.Input((8,)), *(keras.layers.Dense(8) for _ in range(layers))])


def deep_comparison(_folder, layers):
    one, other = _stack(layers), _stack(layers)
    other.set_weights(one.get_weights())
    other.layers[-1].bias.assign_add(np.ones(8))
    return lambda: graphlens.compare_values(one, other, np.ones((2, 8), "float32")).finding.kind


def long_comparison(_folder, steps):
    def run(frames):
        state = tf.zeros(8)
        for frame in frames:
            state = tf.tanh(state + frame)
        return state

    return lambda: graphlens.compare_values(run, "eager", tf.ones((steps, 8))).summary


CASES = (
    ("Show and save a page with one finding", "source lines", 1_500, long_file),
    ("Findings", "functions that retrace", 6, many_findings),
    ("Save a report and a page", "functions that retrace", 6, many_findings_saved),
    ("`fix`'s check", "patches", 2, many_patches),
    ("Findings", "call sites of one function", 40, many_sites),
    ("`diff`", "parallel branches", 200, wide_diff),
    ("Findings", "steps that do not learn", 5, many_steps),
    ("Findings", "layers in such a step", 6, deep_step),
    ("`predict_in_loop`", "loops", 1, many_predicts),
    ("`eager_loop`", "functions in the step", 10, long_eager_step),
    ("`slow_input`", "stages", 3, long_pipeline),
    ("`compare_values` of two models", "layers", 10, deep_comparison),
    ("`compare_values` with eager code", "steps of a loop", 100, long_comparison),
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
