"""Finds the op at which two ways of running a model begin to give other values.

The reference runs op by op. Each op runs a second time on the other side's inputs, so its own
error is told apart from the error that it was given.
"""
