"""Records each trace of a `tf.function`. Its hooks wait until the user imports TensorFlow."""
