"""Finds which of the user's code ran during a trace, what it read, and its side effects."""
