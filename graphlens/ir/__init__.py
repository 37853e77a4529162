"""Defines a graph as plain data, and the ways to walk it. Nothing here imports TensorFlow."""
