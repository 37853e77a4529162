"""From TensorFlow's NodeDefs, live or in a file, to a `Program`."""
