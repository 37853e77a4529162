"""Defines the plain data about each trace and call site, and the report file."""
