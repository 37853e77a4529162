"""Gradients: what a graph differentiates, and the gradient at any op in each step."""
