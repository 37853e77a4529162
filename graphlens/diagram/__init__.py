"""Turns each subgraph into boxes and edges. Start reading at `drawing`."""
