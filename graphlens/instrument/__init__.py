"""Copies a traced graph in order to read its values, differentiate it or edit it.

- `replay/` builds the copy, and runs it without changing the user's state.
- `gradients/` finds what a graph differentiates, and collects gradients from such a copy.
"""
