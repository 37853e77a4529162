"""Finds the graphs of any object that `show` takes."""
