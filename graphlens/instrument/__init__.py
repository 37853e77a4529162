"""Copies a graph in order to tap, differentiate or edit it."""
