"""Finds the NaN or Inf that matters, and follows it back to the op that made it."""
