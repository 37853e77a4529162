"""Meaning, worked out from the plain model. Nothing here imports TensorFlow."""
