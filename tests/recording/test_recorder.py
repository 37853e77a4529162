import collections
import concurrent.futures
import gc
import inspect
import traceback
import weakref

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import tracing_compilation

import graphlens
from graphlens.capture.registry import function_registry
from graphlens.recording import store as limits
from graphlens.recording.store import store_of
from graphlens.traces import site_stats
from tests import stories
from tests.forked_python import run_python_forked
from tests.fresh_python import run_python


def counts(recording):
    return {site.function: site.traces for site in recording.sites}


@pytest.fixture
def double():
    @tf.function
    def double(x, label=None):
        return 2 * x

    return double


def test_a_site_has_its_line_its_text_and_each_traces_signature(double):
    with graphlens.watch() as recording:
        for size in (2, 3, 2):
            double(tf.ones(size), label="a")
        line = inspect.currentframe().f_lineno - 1
    (site,) = recording.sites
    assert (site.function, site.file, site.line) == ("double", __file__, line)
    assert site.text == 'double(tf.ones(size), label="a")'
    assert [trace.signature for trace in site.history] == [
        "(x: float32[2], label='a')",
        "(x: float32[3], label='a')",
    ]
    assert site.seconds == pytest.approx(sum(trace.seconds for trace in site.history))


Pair = collections.namedtuple("Pair", "left right")


class Opaque(tf.experimental.ExtensionType):
    __name__ = "tests.Opaque"
    values: tf.Tensor


@pytest.mark.parametrize(
    ("argument", "text"),
    [
        (lambda: iter(tf.data.Dataset.range(3)), "Iterator(int64[])"),
        (lambda: tf.data.Dataset.range(3).batch(2), "Dataset(int64[?])"),
        (lambda: tf.experimental.Optional.from_value(1), "Optional(int32[])"),
        (lambda: tf.ragged.constant([[1], [2, 3]]), "RaggedTensor int32[2, ?]"),
        (lambda: tf.sparse.from_dense([[1, 0]]), "SparseTensor int32[1, 2]"),
        (lambda: tf.Variable([1.0]), "Variable float32[1]"),
        (lambda: tf.TensorArray(tf.float32, 2), "TensorArray"),
        (lambda: Pair(np.ones(2), None), "Pair(left: float64[2], right: None)"),
        (lambda: Opaque(tf.ones(1)), ""),
        (lambda: list(range(99)), "10, 11, …]"),
        (lambda: len, "<function len>"),
    ],
)
def test_any_kind_of_argument_has_a_signature_and_a_graph(argument, text):
    with graphlens.watch() as recording:
        tf.function(lambda value: tf.constant(1))(argument())
    (site,) = recording.sites
    assert site.history[0].signature.startswith("(value") and text in site.history[0].signature
    assert "output" in repr(graphlens.show(recording))


def test_a_nested_trace_counts_at_the_line_inside_the_outer_function(double):
    @tf.function
    def outer(x):
        if x[0] > 0:
            x = double(x)
        return x

    with graphlens.watch() as recording:
        outer(tf.ones(2))
    assert {s.function: s.text for s in recording.sites}["double"] == "x = double(x)"


def test_a_file_that_was_edited_and_run_again_gives_its_new_text(double, tmp_path):
    script = tmp_path / "script.py"
    for text in ("double(1)", "double(22)"):
        script.write_text(text)
        with graphlens.watch() as recording:
            exec(compile(text, script, "exec"), {"double": double})
        assert recording.sites[0].text == text


def test_watches_nest_and_leave_tensorflow_as_it_was(double):
    original = tracing_compilation._create_concrete_function
    with graphlens.watch() as outer:
        with graphlens.watch() as inner:
            double(1)
        double(2)
    double(3)
    assert (sum(counts(inner).values()), sum(s.traces for s in outer.sites)) == (1, 2)
    assert tracing_compilation._create_concrete_function is original


def test_a_thread_with_no_user_frame_counts_at_the_functions_own_line(double):
    with graphlens.watch() as recording, concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(double, range(12)))
    (site,) = recording.sites
    assert (site.traces, site.file) == (12, __file__)


def test_a_failed_trace_raises_the_same_error_as_without_recording():
    def failure():
        with pytest.raises(ValueError) as caught:
            tf.function(lambda x: tf.matmul(x, tf.ones((5, 5))))(tf.ones((2, 2)))
        return caught.value

    plain = failure()
    with graphlens.watch() as recording:
        watched = failure()
    assert (type(watched), str(watched)) == (type(plain), str(plain))
    assert watched.__context__ is None or type(watched.__context__) is type(plain.__context__)
    assert (
        traceback.extract_tb(watched.__traceback__)[-1].name
        == traceback.extract_tb(plain.__traceback__)[-1].name
    )
    assert recording.sites[0].history[0].error.startswith("ValueError: Dimensions must be equal")


@pytest.mark.slow
def test_recording_keeps_no_owner_argument_or_variable_alive():
    class Owner(tf.Module):
        def __init__(self):
            self.weight = tf.Variable(1.0)

        @tf.function
        def run(self, x, other):
            for _ in tf.range(2):
                x *= self.weight
            return x

    with graphlens.watch() as recording:
        owner, other, model = Owner(), Owner(), stories.text_lstm()
        owner.run(tf.ones(2), other)
        model.predict(np.ones((2, 3), "int32"), verbose=0)
        explorer = graphlens.show(owner)
        held = [owner, other, owner.weight, owner.run, model, model.weights[0]]
        references = [weakref.ref(each) for each in held]
        del owner, other, model, held
        for _ in range(3):
            gc.collect()
        assert [reference() for reference in references] == [None] * 6
    assert "While" in repr(explorer)
    assert graphlens.trace(recording).find(in_loop=True)


@pytest.mark.slow
def test_graphs_that_were_recorded_and_freed_do_not_break_later_traces(request):
    # Each collection then looks only at new objects, and not at all of TensorFlow's modules.
    gc.freeze()
    request.addfinalizer(gc.unfreeze)
    with graphlens.watch() as recording:
        for _ in range(15):
            assert stories.nested_control_flow()(3) == 2
            gc.collect()
    assert counts(recording) == {"sum_even_triangles": 15}


def test_a_graph_is_shown_as_traced_even_after_a_tape_has_rewritten_it():
    model, tokens = stories.text_lstm(), tf.ones((2, 3), tf.int32)
    forward = tf.function(lambda x: model(x))
    with graphlens.watch():
        forward(tokens)
    with tf.GradientTape() as tape:
        output = forward(tokens)
    tape.gradient(output, model.trainable_variables)
    live = forward.get_concrete_function(tokens).graph.get_operations()
    assert any(op.type == "EmptyTensorList" for op in live)
    assert graphlens.trace(forward).find(type="EmptyTensorList", dead=True) == []


def test_our_own_traces_count_nowhere(double):
    with graphlens.watch() as recording:
        graphlens.trace(lambda x: double(x), tf.ones(2))
    assert recording.sites == []


def test_an_arguments_repr_is_never_run_and_large_constants_are_not_kept():
    class Hostile:
        def __repr__(self):
            raise AssertionError

    secret = np.arange(1000, dtype="float32") + 0.125
    with graphlens.watch() as recording:
        tf.function(lambda _, text, nest: tf.constant(secret))(Hostile(), "x" * 9999, {"a": [1]})
    signature = recording.sites[0].history[0].signature
    assert "<Hostile object>" in signature and "{'a': [1]}" in signature and len(signature) < 120
    constant = graphlens.trace(recording)._program.main.nodes[0]
    assert str(constant.constant) == "float32[1000]"


def test_counts_stay_exact_while_details_and_graphs_are_capped(double, monkeypatch):
    monkeypatch.setattr(site_stats, "KEPT_AT_EACH_END", 3)
    monkeypatch.setattr(limits, "MOST_GRAPHS", 4)
    with graphlens.watch() as recording:
        for number in range(20):
            double(number)
    (site,) = recording.sites
    assert site.traces == 20
    assert [trace.number for trace in site.history] == [1, 2, 3, 18, 19, 20]
    kept = [
        trace.number
        for trace in store_of(recording).sites[0].history
        if trace.graph_key in store_of(recording).graphs()
    ]
    assert kept == [1, 18, 19, 20]


def test_a_living_function_keeps_copies_of_its_first_and_latest_graphs_only(double, monkeypatch):
    monkeypatch.setattr(site_stats, "KEPT_AT_EACH_END", 3)
    with graphlens.watch():
        traces = [double.get_concrete_function(number) for number in range(24)]
    forgotten = [
        number for number, each in enumerate(traces) if not function_registry.stored(each.graph)
    ]
    assert forgotten == [3, 4, 5, 6, 7]
    assert graphlens.trace(traces[5]).find("Const")


def test_the_nearest_trace_is_found_behind_a_later_one_that_differs_as_little(double):
    with graphlens.watch() as recording:
        for size, label in [(2, "a"), (3, "b"), (2, "b")]:
            double(tf.ones(size), label)
    assert recording.sites[0].history[-1].differences == ("label: 'a' -> 'b'",)


@pytest.mark.slow
def test_findings_last_until_the_next_trace_but_stale_values_are_checked_each_time():
    rate = 2.0
    scale = tf.function(lambda x: rate * x)
    with graphlens.watch() as recording:
        for sizes in (range(5), [5]):
            for size in sizes:
                scale(tf.ones(size))
            (retracing,) = recording.findings
            assert f"{size + 1} times" in retracing.message
            assert recording.findings[0] is retracing
    rate = 3.0
    assert [each.kind for each in recording.findings] == ["retracing", "stale_value"]
    rate = 2.0
    assert recording.findings == [retracing]


def test_state_sized_for_one_batch_is_found_when_the_op_that_fails_is_in_a_helper():
    memory, kernel = tf.Variable(tf.zeros([8, 4])), tf.ones([7, 4])

    def step(frame, state):
        return tf.tanh(tf.concat([frame, state], 1) @ kernel)

    @tf.function
    def run(frames):
        for t in tf.range(5):
            memory.assign(step(frames[:, t], memory))

    line = inspect.currentframe().f_lineno - 2
    with graphlens.watch() as recording, pytest.raises(ValueError):
        run(tf.ones([6, 5, 3]))
    (finding,) = [each for each in recording.findings if each.kind == "batch_sized_variable"]
    assert finding.line == line and "exactly 8 rows" in finding.message


@pytest.mark.subprocess
def test_nothing_imports_tensorflow_before_the_user_does():
    run_python("""
        import sys
        from IPython.core.interactiveshell import InteractiveShell
        import graphlens

        finders = list(sys.meta_path)
        with graphlens.watch() as recording:
            pass
        assert sys.meta_path == finders
        shell = InteractiveShell.instance()
        shell.run_line_magic("load_ext", "graphlens")
        assert "No traces yet" in repr(shell.run_line_magic("graphlens", ""))
        assert not {"tensorflow", "keras"} & set(sys.modules)

        with graphlens.watch() as recording:
            import keras
            import tensorflow as tf
            tf.function(lambda: 1)()
        assert recording.sites[0].traces == 1
        assert type(tf.__spec__.loader).__name__ == "SourceFileLoader"
    """)


@pytest.mark.parametrize(
    "change",
    [
        "module._create_concrete_function = lambda a, b, c, d: build(a, b, c, d)",
        "old = tf_stack.extract_stack; tf_stack.extract_stack = lambda stacklevel: old(stacklevel);"
        "tf_stack._source_mapper_stacks[tf_stack._get_thread_key()] *= 2",
    ],
    ids=["found at the start", "found at a trace"],
)
@pytest.mark.subprocess
def test_a_moved_private_api_turns_recording_off_with_one_warning(change):
    run_python_forked(f"""
        import warnings
        import tensorflow as tf
        from tensorflow.python.eager.polymorphic_function import tracing_compilation as module
        from tensorflow.python.util import tf_stack
        import graphlens

        build = module._create_concrete_function
        {change}
        double = tf.function(lambda x: 2 * x)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for size in (1, 2):
                with graphlens.watch() as recording:
                    assert double(tf.ones(size))[0] == 2
                    shown = repr(graphlens.show(double))
        assert [str(w.message)[:27] for w in caught if "graphlens" in str(w.message)] == [
            "graphlens: Recording is off"
        ]
        assert recording.sites == [] and "Mul" in shown and "Recording is off" in shown
    """)
