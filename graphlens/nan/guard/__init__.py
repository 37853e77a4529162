"""Watches training for its first NaN or Inf, and finds the op that made it.

- `graph_guard` checks each call of a traced step, and replays the first bad one.
- `step` knows a step's weights and loss. `loss_check` computes a loss that the step hides.
- `eager_guard` checks eager steps, and `eager_ops` records their ops for the search.
- `training_position` finds the user's line, and the epoch, batch and example.
"""
