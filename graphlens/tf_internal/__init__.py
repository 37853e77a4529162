"""Holds all use of TensorFlow's and Keras's private API.

Private modules are imported inside the functions, so that a moved name breaks only one feature.
"""

MOVED = (ImportError, AttributeError, TypeError, KeyError)
