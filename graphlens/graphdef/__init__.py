"""Converts TensorFlow's NodeDefs, live or from a file, to a `Program`."""
