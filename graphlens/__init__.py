"""See what `tf.function` built, and where it traced. In a notebook: `%load_ext graphlens`."""

import typing as _typing

from graphlens.analysis.graph import Graph, Op
from graphlens.analysis.recording import Recording
from graphlens.api import show, trace, watch

if _typing.TYPE_CHECKING:
    from graphlens.view.explorer import Explorer

__version__ = "0.1.0"
__all__ = ["Explorer", "Graph", "Op", "Recording", "show", "trace", "watch"]


def __getattr__(name: str) -> _typing.Any:
    # The widget libraries take long to import, and a script that only counts traces needs none.
    if name == "Explorer":
        from graphlens.view.explorer import Explorer

        return Explorer
    raise AttributeError(f"module 'graphlens' has no attribute {name!r}")


def load_ipython_extension(shell: _typing.Any) -> None:
    from graphlens import magics

    magics.load(shell)


def unload_ipython_extension(shell: _typing.Any) -> None:
    from graphlens import magics

    magics.unload(shell)
