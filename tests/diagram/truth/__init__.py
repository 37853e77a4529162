"""Compares the picture with the model, over a wide range of models and datasets."""

import pytest

pytest.register_assert_rewrite("tests.diagram.truth.checks")
