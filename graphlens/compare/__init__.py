"""Finds what differs between two graphs."""
