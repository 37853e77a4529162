"""Asks TensorFlow whether an op has a gradient."""

from __future__ import annotations

import tensorflow as tf

# These have a gradient function, which gives None.
_GIVES_NONE = ("Round", "Floor", "Ceil", "Rint", "FloorDiv", "TruncateDiv")


def passes_gradients(op: tf.Operation) -> bool:
    """True if a gradient can flow back through the op."""
    from tensorflow.python.framework import ops

    try:
        return op.type not in _GIVES_NONE and ops.get_gradient_function(op) is not None
    except LookupError:
        return False
