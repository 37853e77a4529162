"""Reads and analyses the user's Python source, in files and in notebook cells."""
