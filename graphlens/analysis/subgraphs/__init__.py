"""Flattens a program into subgraphs, and names each tensor and each loop variable."""
