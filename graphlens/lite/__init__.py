"""Passes dicts through TFLite by their keys."""
