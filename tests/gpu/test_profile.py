import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

import graphlens
from graphlens.api.running import sampling
from graphlens.errors import InputError
from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.ir.graph import resolved_graph_of
from graphlens.ir.walk import walk_ops
from graphlens.profiling import attribution, counting, events
from graphlens.profiling.events import Kernel
from graphlens.profiling.replacements import replacements
from tests import stories

MICROSECOND = 10**6


def test_an_op_that_ran_on_a_device_has_the_time_of_its_kernels_there():
    space = xplane_pb2.XSpace()
    host, device = (space.planes.add(name=name) for name in ("/host:CPU", "/device:GPU:0"))
    thread = host.lines.add()
    for key, name in enumerate(["dense/MatMul:MatMul", "Shape:Shape", "cuLaunchKernel"], 1):
        host.event_metadata[key].name = name
        thread.events.add(metadata_id=key, offset_ps=key * MICROSECOND, duration_ps=MICROSECOND)
    for key, name in enumerate(["volta_sgemm_128x64", "relu_kernel", "tanh", "MemcpyH2D"], 1):
        device.event_metadata[key].name = name
    device.stat_metadata[1].name, device.stat_metadata[2].name = "tf_op", "dense/MatMul:MatMul"
    device.event_metadata[3].stats.add(metadata_id=1, str_value="Tanh:Tanh")
    for line in (device.lines.add(id=7), device.lines.add(id=8), device.lines.add(id=0xDEADBEEF)):
        product, relu, *_ = (
            line.events.add(metadata_id=key, duration_ps=duration * MICROSECOND)
            for key, duration in enumerate([50, 10, 4, 3], 1)
        )
        product.stats.add(metadata_id=1, ref_value=2)
        relu.stats.add(metadata_id=1, str_value="dense/Relu:Relu")

    assert events.kernel_times(space) == pytest.approx(
        {
            Kernel("dense/MatMul", "MatMul"): 100e-6,
            Kernel("dense/Relu", "Relu"): 20e-6,
            Kernel("Tanh", "Tanh"): 8e-6,
            Kernel("", "MemcpyH2D"): 6e-6,
            Kernel("Shape", "Shape"): 1e-6,
        }
    )


@pytest.mark.usefixtures("gpu")
def test_each_timed_call_waits_for_the_device(monkeypatch):
    order, wait = [], tf.test.experimental.sync_devices
    monkeypatch.setattr(tf.test.experimental, "sync_devices", lambda: (wait(), order.append("w")))

    @tf.function
    def step(x):
        return tf.numpy_function(lambda x: order.append("c") or x, [x], x.dtype, stateful=False)

    with sampling(lambda times: None):
        step(tf.ones(2))
    assert "".join(order) == "wcw"
    graphlens.profile(step, tf.ones(2))
    assert "cwcwcw" in "".join(order[3:])


@pytest.mark.slow
@pytest.mark.usefixtures("gpu")
def test_a_loop_form_is_timed_with_cudnn_and_its_loops_get_that_time():
    layers = [keras.layers.LSTM(2, return_sequences=True), keras.layers.GRU(2)]
    model = keras.Sequential([keras.Input((3, 2)), *layers, keras.layers.Dense(2)])
    model.compile("sgd", "mse")
    batch = tf.ones((2, 3, 2)), tf.ones((2, 2))
    graph = graphlens.trace(model.train_step, batch)
    resolved = resolved_graph_of(graph)
    # There is no cuDNN kernel here, so the profile is made up from the real graph's op names.
    with pytest.raises(tf.errors.OpError, match="Cudnn"):
        graphlens.profile(graph, batch)
    real = graphlens.trace(resolved.runtime.with_cudnn).find()
    kernels = {Kernel(op.name, op.type): 1000.0 if "Cudnn" in op.type else 1.0 for op in real}
    live = [instance for instance in walk_ops(resolved.program) if not instance.is_dead]
    parts = replacements(SourceLibrary(resolved, "profiled"), live)

    timing = attribution.timing(
        live, counting.stored_work(resolved.program), kernels, 1, 0.0, parts
    )

    loops = [instance.path for instance in live if instance.node.kind == "loop"]
    assert [timing.by_op[path].seconds // 1000 for path in loops] == [1] * 4
    gates = [timing.by_op[op.path] for op in graph.find("Sigmoid", in_loop=True)]
    assert {(each.fate, each.fused_into) for each in gates} == {("fused", p) for p in loops[:2]}
    assert {timing.by_op[op.path].seconds for op in graph.find("MatMul", in_loop=False)} == {1.0}
    assert timing.unplaced < 0.01 and "cuDNN" in timing.notes[0]


@pytest.mark.slow
def test_a_function_that_tensorflow_swaps_has_its_time_on_its_call():
    """This is how tf_keras gets cuDNN, with the two devices the other way round."""

    def implementation(function, device):
        attributes = {"api_implements": "swapped_in_test", "api_preferred_device": device}
        return tf.function(function, experimental_attributes=attributes)

    traced = implementation(lambda x: tf.sigmoid(tf.transpose(x)), "GPU")
    runs = implementation(lambda x: tf.linalg.svd(tf.transpose(x))[1], "CPU")

    def model(x):
        runs.get_concrete_function(x).add_to_graph()
        return tf.cos(traced(x))

    x = tf.eye(60)
    graph = graphlens.trace(model, x)
    (call,), (gate,), (cosine,) = map(graph.find, ("PartitionedCall", "Sigmoid", "Cos"))

    profile = graphlens.profile(graph, x)

    assert next(iter(profile.by_op)) == call.path
    assert profile.by_op[gate.path][4:] == ("fused", call.path)
    assert profile.by_op[cosine.path].fate == "ran"


@pytest.mark.slow
def test_tf_keras_keeps_its_gates_where_its_loop_runs():
    graph = graphlens.trace(stories.tf_keras_lstm())

    ops = graphlens.profile(graph, np.ones((2, 3), "int32")).by_op

    assert {ops[op.path].fate for op in graph.find("Sigmoid", in_loop=True)} == {"ran"}


@pytest.mark.slow
@pytest.mark.usefixtures("gpu")
def test_a_model_is_timed_under_xla_where_keras_would_use_it():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    x = tf.ones((2, 2))

    assert "as predict runs it" in repr(graphlens.profile(model, x))
    model.compile("sgd", "mse")
    assert "XLA" in repr(graphlens.profile(model.train_step, (x, x)))
    model.compile("sgd", "mse", jit_compile=False)
    assert "XLA" not in repr(graphlens.profile(model, x))


@pytest.mark.slow
def test_a_training_step_that_writes_summaries_keeps_the_swap(tmp_path):
    def implementation(function, device):
        attributes = {"api_implements": "swapped_in_training", "api_preferred_device": device}
        return tf.function(function, experimental_attributes=attributes)

    traced = implementation(lambda x: tf.sigmoid(tf.transpose(x)), "GPU")
    runs = implementation(lambda x: tf.tanh(tf.transpose(x)), "CPU")
    weight, writer = tf.Variable(tf.eye(60)), tf.summary.create_file_writer(str(tmp_path))

    def step(x):
        other = runs.get_concrete_function(x)
        other.add_to_graph()
        other.add_gradient_functions_to_graph()
        loss = tf.reduce_sum(traced(x @ weight))
        with writer.as_default():
            tf.summary.write("loss", loss, step=0)
        return tf.gradients(loss, weight)

    x = tf.eye(60)
    graph = graphlens.trace(step, x)

    profile = graphlens.profile(graph, x)

    assert "left out" in repr(profile)
    swapped = [*graph.find("Sigmoid"), *graph.find("SigmoidGrad")]
    assert [profile.by_op[op.path].fate for op in swapped] == ["fused", "fused"]


@pytest.mark.slow
def test_a_tf_keras_step_that_writes_summaries_runs_its_loops(tmp_path):
    model, writer = stories.tf_keras_lstm(), tf.summary.create_file_writer(str(tmp_path))

    def step(tokens):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(tokens))
        with writer.as_default():
            tf.summary.write("loss", loss, step=0)
        return tape.gradient(loss, model.trainable_weights[-3:])

    tokens = tf.ones((2, 3), "int32")
    graph = graphlens.trace(step, tokens)

    ops = graphlens.profile(graph, tokens).by_op

    # TensorFlow gives a loop a new number where its function returns values for a gradient.
    assert {ops[op.path].fate for op in graph.find("Sigmoid", in_loop=True)} == {"ran"}


@pytest.mark.slow
def test_keras_s_train_function_is_refused_with_an_iterator():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.make_train_function()
    batches = iter(tf.data.Dataset.range(3))

    with pytest.raises(InputError, match="Take one batch"):
        graphlens.profile(model.train_function, batches)

    assert next(batches) == 0
