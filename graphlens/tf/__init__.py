"""All that needs a live TensorFlow."""
