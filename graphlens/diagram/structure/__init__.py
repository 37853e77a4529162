"""Finds a model's layers, blocks and stages. Start reading at `arranging`."""
