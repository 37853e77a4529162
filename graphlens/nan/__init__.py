"""Finds the NaN or Inf that matters, and follows it back to the op that made it.

- `numeric_checks` runs a graph, and flags each value that holds a NaN or an Inf.
- `propagation` follows those values from op to op. Graphs and eager code share its rules.
- `verdict` picks the one that reaches a loss, a weight or an output.
- `search` applies those two to a run of a graph.
- `guard/` watches training, and starts a search at the first bad step.

The messages are in `graphlens.rules.non_finite`.
"""
