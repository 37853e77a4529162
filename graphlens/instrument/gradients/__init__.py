"""Finds what a graph differentiates, and collects the gradient at any op in each step.

- `training` finds the losses of a training step, and `loss_flow` finds where they end up.
- `forward_ops` finds the forward op that a gradient op belongs to.
- `target` chooses what to differentiate, and `tapping` is `graphlens.tap_gradients`.
"""
