"""Times functions with TensorFlow's own profiler, and gives each of its events to an op."""
