"""What is heard beside the traces: runs, compiles, refusals, cut gradients and the like."""
