"""Keras files: traced to their ops where that needs none of their code, else drawn as layers."""
