"""Draws the charts of one op's values or gradients."""
