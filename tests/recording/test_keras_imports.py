"""Keras is watched whenever it is imported: before TensorFlow, or after it."""

import pytest

from tests.fresh_python import run_python


@pytest.mark.subprocess
def test_keras_is_watched_if_it_imports_tensorflow_and_tf_keras_if_it_comes_later():
    run_python("""
        import sys
        import graphlens
        from graphlens.source import layer_lines

        assert "tensorflow" not in sys.modules
        with graphlens.watch() as recording:
            import keras
            assert layer_lines.of(keras.layers.Dense(1))
            import tf_keras
            layer = tf_keras.layers.Dense(1)
            assert layer_lines.of(layer)
            model, x = tf_keras.Sequential([layer]), [[1.0]]
            model.compile("sgd", "mse")
            model.train_on_batch(*[keras.ops.array(x)] * 2)
            layer.trainable = False
            model.train_on_batch(*[keras.ops.array(x)] * 2)
        assert [each.kind for each in recording.findings] == ["stale_value"]
        assert "__setattr__" not in vars(keras.regularizers.Regularizer)
    """)
