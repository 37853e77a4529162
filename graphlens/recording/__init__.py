"""Hears each trace. `switch` and `on_import` wait for the user to import TensorFlow."""
