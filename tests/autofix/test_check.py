"""Checks patches that are written by hand, right and wrong, on the calls of small programs."""

import contextlib
import itertools
import sys
import textwrap
import types
from dataclasses import replace

import pytest

from graphlens.api import showing
from graphlens.autofix.check import replay, snapshots
from graphlens.autofix.check.verdicts import Candidate, Status
from graphlens.cli.fix_session import FixSession
from graphlens.source import documents
from graphlens.source.patch import Edit, Patch
from tests.forked_python import run_forked

IMPORTS = "import keras\nimport numpy as np\nimport tensorflow as tf\n"
AS_TENSOR = "<tf.constant(>n<, tf.float32)>"
_numbers = itertools.count()


class Script:
    """Runs a program once. In a patch, `<text>` is inserted and `<old|new>` is replaced."""

    def __init__(self, folder, text):
        self.folder, path = folder, folder / "main.py"
        path.write_text(IMPORTS + textwrap.dedent(text))
        self.module = types.ModuleType(f"script{next(_numbers)}")
        self.module.__file__, self.module.folder = str(path), folder
        self.session = FixSession()
        sys.modules[self.module.__name__] = self.module
        with showing.recording_into(self.session, False), self.session.keeping_calls():
            exec(compile(path.read_text(), path, "exec"), vars(self.module))
        self.document = documents.read(str(path))

    def candidate(self, *changes, is_safe=True, finding=0):
        edits = []
        for change in changes:
            parts = change.replace(">", "<").split("<")
            parts[1::2] = (each.rpartition("|")[::2] for each in parts[1::2])
            at = self.document.text.index("".join(e if type(e) is str else e[0] for e in parts))
            for part in parts:
                if type(part) is tuple:
                    edits.append(Edit(self.document, at, at + len(part[0]), part[1]))
                at += len(part if type(part) is str else part[0])
        found = sorted(self.session.findings, key=lambda each: each.source.line)[finding]
        patch = Patch.of(edits, is_safe, "Why.")
        return Candidate(replace(found, patch=patch), patch)

    def review(self, *candidates, takes_unsafe=False):
        temporary = self.folder / "temporary"
        temporary.mkdir(exist_ok=True)
        return self.session.review(candidates, takes_unsafe, str(temporary))

    def verdict(self, *changes, **options):
        return self.review(self.candidate(*changes, **options)).verdicts[0]


def passed(calls, traces):
    return Status.PASSED, f"checked on {calls} calls: results agree, {traces}"


@pytest.mark.slow
def test_a_training_step_is_checked_with_the_same_random_numbers_and_changes_nothing(tmp_path):
    script = Script(
        tmp_path,
        """
        layers = keras.layers.Dense(4), keras.layers.Dropout(0.5)
        model = keras.Sequential([keras.Input((2,)), *layers])
        optimizer, traced = keras.optimizers.SGD(0.01, momentum=0.5), []
        optimizer.build(model.trainable_weights)
        @tf.function(autograph=False)
        def step(x, n):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(x + tf.random.normal([3, 2]), training=True) ** 2)
            gradients = [n * each for each in tape.gradient(loss, model.trainable_weights)]
            optimizer.apply(gradients, model.trainable_weights)
        batches = (tf.ones((3, 2)) for _ in range(5))
        for n in range(1, 6):
            step(next(batches), n)
        """,
    )
    variables = [*script.module.model.variables, *script.module.optimizer.variables]
    before = [each.numpy().tolist() for each in variables]
    right = f"step(next(batches), {AS_TENSOR})\n"
    assert script.verdict(right) == passed(5, "5 traces -> 1")
    status, words = script.verdict(right, "[<1.1 * >n * each")
    assert status is Status.DROPPED and words.startswith("results differ: the variable `")
    assert [each.numpy().tolist() for each in variables] == before


SCALED = """
import threading
@tf.function
def scale(x, n):
    return x * n
def work():
    for n in range(2**24, 2**24 + 6):
        scale(tf.ones(2, tf.float64), n)
def never(n):
    return scale(tf.zeros(2, tf.float64), n)
thread = threading.Thread(target=work)
thread.start()
thread.join()
"""


@pytest.fixture(scope="module")
def scaled(tmp_path_factory):
    return Script(tmp_path_factory.mktemp("scaled"), SCALED)


IN_WORK = "ones(2, tf.float64), <tf.constant(>n<, tf.float64)>)"


@pytest.mark.slow
def test_calls_on_a_thread_pass_a_right_patch_and_drop_wrong_ones(scaled):
    assert scaled.verdict(IN_WORK) == passed(6, "6 traces -> 1")
    rounded = "ones(2, tf.float64), <tf.cast(tf.constant(float(>n<)), tf.float64)>)"
    assert scaled.verdict(rounded).words.endswith("16777216.0 in place of 16777217.0")
    assert scaled.verdict(rounded, is_safe=False) == (
        Status.PASSED,
        "checked on 6 calls: results change, 6 traces -> 1",
    )
    assert "raises TypeError" in scaled.verdict("ones(2, tf.float64), <tf.constant(>n<)>)").words
    assert scaled.verdict("return x * n< + 0>") == (
        Status.DROPPED,
        "the patched calls still need 6 traces",
    )


def test_a_patch_with_a_line_that_never_ran_is_not_checked_and_needs_unsafe(scaled):
    candidate = scaled.candidate(IN_WORK, "zeros(2, tf.float64), <tf.constant(>n<)>)")
    review = scaled.review(candidate)
    assert review.verdicts == [(Status.UNCHECKED, "no kept call runs line 13 of main.py")]
    assert review.combined is None
    assert scaled.review(candidate, takes_unsafe=True).combined.diff == candidate.patch.diff


def check_an_endless_patch(folder):
    replay._MOST_SECONDS = 2
    endless = "return <tf.while_loop(lambda _: True, lambda v: [v + 1], [>x * n<])[0]>"
    status, words = Script(folder, SCALED).verdict(IN_WORK, endless)
    assert status is Status.UNCHECKED and "did not end" in words


@pytest.mark.subprocess
def test_a_patch_that_never_ends_is_given_up_and_the_process_still_exits(tmp_path):
    """TensorFlow cannot cancel this loop, so it keeps a core busy until its process ends."""
    done = run_forked(check_an_endless_patch, tmp_path, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_global_that_each_trace_reads_again_is_kept_for_each_call(tmp_path):
    script = Script(
        tmp_path,
        """
        class Settings:
            gain = 1.0
            @tf.function
            def apply(self, n):
                return self.offset + gain * n
        settings = Settings()
        settings.offset = 0.0
        for n in range(6):
            gain = float(n)
            settings.apply(n)
        """,
    )
    assert script.verdict(f"settings.apply({AS_TENSOR})").status is Status.DROPPED


@pytest.mark.slow
def test_the_first_call_is_checked_before_its_layers_are_built(tmp_path):
    script = Script(
        tmp_path,
        """
        dense = keras.layers.Dense(2)
        def classify(x):
            return dense(tf.reshape(x, (x.shape[0], -1)))
        fast = tf.function(classify)
        for n in range(1, 7):
            fast(tf.ones((n, 2, 2)))
        """,
    )
    signature = "tf.function(classify<, input_signature=[tf.TensorSpec([None, 2, 2])]>)"
    assert script.verdict(signature, "(<x.shape|tf.shape(x)>[0]").status is Status.DROPPED
    assert script.verdict(signature, "(<x.shape[0], -1|-1, 4>)") == passed(6, "5 traces -> 1")


@pytest.mark.slow
def test_nothing_is_written_started_or_opened_and_such_calls_are_not_checked(tmp_path):
    script = Script(
        tmp_path,
        """
        import socket, subprocess, sys
        log = open(folder / "log", "w")
        actions = [
            lambda: (folder / "state").write_text("state"),
            lambda: print("line", file=log, flush=True),
            lambda: subprocess.run([sys.executable, "-S", "-c", ""]),
            lambda: socket.socket().close(),
            lambda: tf.io.gfile.makedirs(str(folder / "made")),
            lambda: tf.io.write_file(str(folder / "eager"), "text"),
        ]
        def make(action):
            def act():
                try:
                    action()
                except OSError:
                    pass
            return tf.function(lambda n: [tf.py_function(act, [], []), n + 1.0][1])
        a, b, c, d, e, f = map(make, actions)
        g = tf.function(lambda n: [tf.io.write_file(str(folder / "graph"), "text"), n + 1.0][1])
        for n in range(5):
            a(n)
            b(n)
            c(n)
            d(n)
            e(n)
            f(n)
            g(n)
        """,
    )
    for each in ("state", "eager", "graph"):
        (tmp_path / each).unlink()
    (tmp_path / "made").rmdir()
    reasons = "writes a file, TextIOWrapper, process, socket, gfile, WriteFile, WriteFile"
    with contextlib.closing(script.module.log):
        for index, (name, reason) in enumerate(zip("abcdefg", reasons.split(", "), strict=True)):
            status, words = script.verdict(f"  {name}({AS_TENSOR})", finding=index)
            assert status is Status.UNCHECKED and reason in words
    assert {each.name for each in tmp_path.iterdir()} == {"main.py", "log", "temporary"}
    assert (tmp_path / "log").read_text() == "line\n" * 5


def test_calls_without_a_result_or_beyond_the_bound_on_memory_are_not_checked(
    tmp_path, monkeypatch
):
    monkeypatch.setitem(snapshots.MOST_BYTES, "data", 1 << 20)
    script = Script(
        tmp_path,
        """
        silent = tf.function(lambda n: tf.constant(np.nan) * n)
        large = tf.function(lambda x, n: tf.reduce_sum(x) * n)
        for n in range(5):
            silent(n)
            large(tf.ones(1 << 19), n)
        """,
    )
    assert script.verdict(f"silent({AS_TENSOR})").words.startswith("the calls give no finite")
    status, words = script.verdict(f"19), {AS_TENSOR})", finding=1)
    assert status is Status.UNCHECKED and "too large to keep" in words


@pytest.mark.slow
def test_a_failure_in_a_later_step_of_fit_passes_only_if_that_step_now_runs(tmp_path):
    script = Script(
        tmp_path,
        """
        class Noise(keras.layers.Layer):
            def call(self, x):
                return x + tf.random.normal((x.shape[0], 1))
        model = keras.Sequential([Noise(), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        try:
            model.fit(np.ones((3, 1)), np.ones(3), batch_size=2, verbose=0)
        except (TypeError, ValueError):
            pass
        """,
    )
    status, words = script.verdict("(<x.shape|tf.shape(x)>[0]")
    assert status is Status.PASSED and "the call that failed now runs" in words
    assert "still raises" in script.verdict("x.shape[0], <1|2 - 1>)").words


def test_patches_are_combined_unless_they_conflict(tmp_path):
    script = Script(
        tmp_path,
        """
        @tf.function
        def one(n):
            return n + 1.0
        @tf.function
        def other(n):
            return n + 2.0
        for n in range(5):
            one(n)
            other(n)
        """,
    )
    imports = "<import math\n>import keras"
    first = script.candidate(imports, f"  one({AS_TENSOR})")
    second = script.candidate(imports, f"  other({AS_TENSOR})", finding=1)
    rival = script.candidate("  one(<tf.cast(>n<, tf.float32)>)")
    review = script.review(first, second, rival)
    assert review.chosen == [0, 1] and review.verdicts[2].status is Status.POSTPONED
    text = review.combined.changes[0][1].text
    assert text.count("import math") == 1 and text.count("(tf.constant(n, tf.float32))") == 2


@pytest.mark.slow
def test_a_loaded_model_trains_on_copies_and_a_new_attribute_reaches_its_object(tmp_path):
    script = Script(
        tmp_path,
        """
        counter = tf.Module()
        counter.total = tf.Variable(0.0)
        counter.add = tf.function(lambda n: counter.total.assign_add(n), [tf.TensorSpec([])])
        tf.saved_model.save(counter, str(folder / "saved"))
        class Trainer:
            def __init__(self):
                self.loaded, self.rate = tf.saved_model.load(str(folder / "saved")), 2.0
            @tf.function
            def step(self, n):
                return self.loaded.add(self.rate * n)
        trainer = Trainer()
        for n in range(5):
            trainer.step(n)
        """,
    )
    changes = "2.0\n<        self.gain = tf.constant(self.rate)\n>", "(self.<rate|gain> * n"
    assert script.verdict(*changes, f"trainer.step({AS_TENSOR})") == passed(5, "5 traces -> 1")
    assert script.module.trainer.loaded.total.numpy() == 20


def test_a_call_inside_a_lambda_is_checked(tmp_path):
    script = Script(
        tmp_path,
        """
        double = tf.function(lambda n: n * 2.0)
        for n in range(5):
            job = lambda: double(n)
            job()
        """,
    )
    assert script.verdict(f": double({AS_TENSOR})") == passed(5, "5 traces -> 1")


@pytest.mark.slow
def test_a_decorator_that_a_patch_adds_to_a_method_is_applied(tmp_path):
    script = Script(
        tmp_path,
        """
        class Model(keras.Model):
            def call(self, x):
                return x
            def train_step(self, data):
                loss = tf.reduce_sum(data[0])
                if loss > 1:
                    loss *= 2
                return {"loss": loss}
        model = Model()
        model.compile("sgd")
        try:
            model.fit(np.ones((2, 1)), np.ones(2), verbose=0)
        except TypeError:
            pass
        """,
    )
    verdict = script.verdict("<@tf.function\n    >def train_step")
    assert verdict == (Status.PASSED, "checked on 1 call: the call that failed now runs")
