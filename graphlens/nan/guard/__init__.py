"""Watches training for its first NaN or Inf, and explains it by a replay of that step."""
