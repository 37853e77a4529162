"""What a program costs and when its ops run, as plain data. None of it needs TensorFlow."""
