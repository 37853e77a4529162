import runpy

import pytest
import tensorflow as tf


@pytest.fixture
def gpu(monkeypatch):
    """Make Keras see a GPU for the length of one test."""
    for name in ("list_logical_devices", "list_physical_devices"):
        monkeypatch.setattr(tf.config, name, getattr(tf.config, name))
    runpy.run_module("tests.pretend_gpu")
