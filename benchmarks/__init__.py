"""Measures graphlens against its targets, and beside its peers. See docs/performance.md."""
