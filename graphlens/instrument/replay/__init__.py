"""Builds a traced graph again, op by op, so that ops inside its bodies can be watched or changed.

TensorFlow ignores a change to a body that it has already traced, so a copy is the only way in.
"""
