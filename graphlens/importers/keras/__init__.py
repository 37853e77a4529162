"""Reads Keras files. A model is traced if that runs no code from the file, or else shows layers."""
