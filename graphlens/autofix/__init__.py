"""Builds patches for findings in the user's own code, and checks them."""
