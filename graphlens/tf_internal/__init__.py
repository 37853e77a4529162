"""The only room that touches TensorFlow's and Keras's private API.

Private modules are imported inside the functions, so that one moved name costs one feature.
"""

MOVED = (ImportError, AttributeError, TypeError, KeyError)
