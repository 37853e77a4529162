"""Finds what a model is made of: its layers, blocks and stages. `arranging` is the way in."""
