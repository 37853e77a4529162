"""Checks patches for `graphlens fix`, by running calls of the script again on copies.

`kept_calls` saves a few calls while the script runs, as `snapshots`. Afterwards `judging` has
`replay` run them on the old and on the `patched` source, inside the `sandbox`, and compares the
`results`.
"""
