"""What an explorer may ask of a graph that has real example inputs."""

from typing import Protocol


class Probe(Protocol):
    """Runs one graph on its example inputs."""
