"""Records what happens besides traces: runs of graphs, XLA compiles and new functions."""
