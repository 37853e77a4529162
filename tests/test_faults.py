"""Each script in tests/faults marks the line that its finding names. Its fixed copy has none."""

import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphlens
from tests import real_models
from tests.forked_python import run_graphlens_forked, run_python_forked
from tests.patching import Run

FOLDER = Path(__file__).parent / "faults"
# XLA's compiles are counted only where recording began before the first, and NaNs only if asked.
ELSEWHERE = ("xla_recompiles_per_shape", "nan_gradient_of_sqrt")
FAULTS = [e for e in sorted(FOLDER.glob("*.py")) if not e.stem.startswith(("ok_", *ELSEWHERE))]
SOUND = [*sorted(FOLDER.glob("ok_*.py")), *sorted(FOLDER.glob("fixed/*.py"))]
WITHOUT_A_PATCH = (
    "autograph_has_no_source",
    "py_function_loses_shape",
    "saved_model_no_match",
    "vectorized_map_falls_back",
    "xla_unsupported_op",
)


def skip_if_it_aborts(script):
    if script.stem == "tflite_lstm_tensor_list" and tf.__version__.startswith("2.16."):
        pytest.skip("This converter aborts the process on a model of Keras 3.")


def marked(script):
    lines = enumerate(script.read_text().splitlines(), 1)
    return next(
        (n, found[1]) for n, line in lines if (found := re.search(r"expect-finding: (\w+)", line))
    )


@pytest.mark.parametrize("script", FAULTS, ids=lambda script: script.stem)
@pytest.mark.slow
def test_a_fault_is_named_at_its_line_and_its_patch_fixes_it(script, tmp_path):
    skip_if_it_aborts(script)
    before, (line, kind) = Run(tmp_path, {"main.py": script.read_text()}), marked(script)
    finding = before.finding()
    assert finding.kind == kind and line in [each.line for each in (finding, *finding.related)]
    assert (finding.patch is None) == (script.stem in WITHOUT_A_PATCH)
    if finding.patch:
        after = before.patched()
        assert (after.error, after.findings) == (None, [])


@pytest.mark.parametrize("script", SOUND, ids=lambda script: f"{script.parent.name}-{script.stem}")
@pytest.mark.slow
def test_a_fixed_copy_or_a_look_alike_raises_no_finding(script, tmp_path):
    skip_if_it_aborts(script)
    run = Run(tmp_path, {"main.py": script.read_text()})
    assert (run.error, run.findings) == (None, [])


@pytest.mark.subprocess
def test_compiles_are_counted_by_site_and_leave_nothing_behind(tmp_path):
    more = """
import os, subprocess, sys, keras
encode(tf.ones((40, 8)))
@tf.function(jit_compile=True)
def best(x, k):
    return tf.math.top_k(x, k)[0]
for k in (1, 2, 3, 4, 5, 1):
    best(tf.ones(9), tf.constant(k))
model = keras.Sequential([keras.Input((None, 1)), keras.layers.Dense(1)])
model.compile("sgd", "mse", jit_compile=True, steps_per_execution=2)
model.fit(tf.data.Dataset.range(1, 7).map(lambda n: (tf.ones([1, n, 1]),) * 2), epochs=2, verbose=0)
assert os.environ["XLA_FLAGS"] == "--xla_cpu_enable_fast_math=false"
"""
    script = FOLDER / "xla_recompiles_per_shape.py"
    (tmp_path / "s.py").write_text(script.read_text() + more)
    (tmp_path / "tmp").mkdir()
    environment = {"TMPDIR": str(tmp_path / "tmp"), "XLA_FLAGS": "--xla_cpu_enable_fast_math=false"}
    done = run_graphlens_forked("run", "s.py", "--report", "r.json", cwd=tmp_path, **environment)
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "r.json").read_text())
    assert sorted(each["compiles"] for each in report["sites"] if each["compiles"]) == [1, 5, 6, 30]
    by_line = sorted(report["findings"], key=lambda each: each["line"])
    assert [each["kind"] for each in by_line] == ["recompiling"] * 3
    assert by_line[0]["line"] == marked(script)[0] and "8, 16, 32" in by_line[0]["fix"]
    assert "`k` took other values" in by_line[1]["message"] and "padded_batch" in by_line[2]["fix"]
    assert not list((tmp_path / "tmp").glob("graphlens*"))


@pytest.mark.subprocess
def test_compiles_are_unknown_once_xla_has_compiled():
    printed = run_python_forked("""
        import tensorflow as tf, graphlens
        double = tf.function(lambda x: 2 * x, jit_compile=True)
        double(tf.ones(1))
        with graphlens.watch() as recording:
            double(tf.ones(2))
            tf.function(lambda x: x)(tf.ones(2))
        assert sorted(map(str, (site.compiles for site in recording.sites))) == ["0", "None"]
        print(graphlens.show(recording))
    """)
    assert "XLA first compiled before recording began" in printed


def test_a_failed_trace_is_drawn_as_far_as_it_got():
    @tf.function
    def step(x):
        return tf.sin(x).numpy()

    with graphlens.watch() as recording, pytest.raises(AttributeError):
        step(tf.ones(2))
    explorer = graphlens.show(recording)
    assert explorer.selected.type == "Tracing stopped" and "Sin" in repr(explorer)


def test_the_explorer_opens_on_the_op_that_cuts_the_gradient():
    weight = tf.Variable(1.5)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.round(2 * weight) ** 2
        return tape.gradient(loss, [weight])

    with graphlens.watch() as recording:
        step()
    assert graphlens.show(recording).selected.type == "Round"


@pytest.mark.slow
def test_real_models_have_no_finding(tmp_path):
    with graphlens.watch() as recording:
        for make in real_models.ALL[2:]:
            function, *inputs = make()
            compiled = (
                function if hasattr(function, "get_concrete_function") else tf.function(function)
            )
            for _ in range(2):
                compiled(*inputs)
        model, tokens = real_models.functional_transformer()
        model.compile("sgd", "mse")
        targets = np.ones((2, 12, 100))
        model.fit(tokens, targets, batch_size=1, verbose=0)
        model.evaluate(tokens, targets, batch_size=1, verbose=0)
        model.predict(tokens, batch_size=1, verbose=0)
        model.export(tmp_path / "exported", verbose=False)
    assert recording.findings == []


@pytest.mark.slow
def test_recording_changes_no_bit():
    def train():
        keras.utils.set_random_seed(0)
        layers = [keras.Input((3, 2)), keras.layers.LSTM(2), keras.layers.Dropout(0.3)]
        model = keras.Sequential(layers)
        model.compile("adam", "mse")
        model.fit(np.random.rand(6, 3, 2), np.ones((6, 2)), batch_size=4, epochs=2, verbose=0)
        return [each.tobytes() for each in model.get_weights()]

    plain = train()
    with graphlens.watch():
        assert train() == plain
