"""Copies a live graph, and keeps what is known of each function."""
