"""See what `tf.function` built, and why it traced. In a notebook: `%load_ext graphlens`."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from graphlens.api.comparing import compare_values
    from graphlens.api.running import (
        edit,
        find_nan,
        lite_runner,
        spec_like,
        tap,
        tap_gradients,
    )
    from graphlens.api.showing import diff, load, profile, show, trace, watch
    from graphlens.ir.graph import Graph, Op
    from graphlens.recording.store import Recording
    from graphlens.viewer.explorer import Explorer
    from graphlens.viewer.profile import Profile

__version__ = "0.1.0"
__all__ = [
    "Explorer",
    "Graph",
    "Op",
    "Profile",
    "Recording",
    "compare_values",
    "diff",
    "edit",
    "find_nan",
    "lite_runner",
    "load",
    "profile",
    "show",
    "spec_like",
    "tap",
    "tap_gradients",
    "trace",
    "watch",
]

_MODULES = {
    "Explorer": "viewer.explorer",
    "Graph": "ir.graph",
    "Op": "ir.graph",
    "Profile": "viewer.profile",
    "Recording": "recording.store",
    "compare_values": "api.comparing",
    **dict.fromkeys(("edit", "lite_runner", "spec_like"), "api.running"),
    **dict.fromkeys(("find_nan", "tap", "tap_gradients"), "api.running"),
}


def __getattr__(name: str) -> _typing.Any:
    # pytest imports this package for its plugin in every run, so nothing loads before it is used.
    if name not in __all__:
        raise AttributeError(f"module 'graphlens' has no attribute {name!r}")
    return getattr(_importlib.import_module(f"graphlens.{_MODULES.get(name, 'api.showing')}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: _typing.Any) -> None:
    """Register the magics and start recording. IPython calls this for `%load_ext graphlens`."""
    from graphlens import magics

    magics.load(shell)


def unload_ipython_extension(shell: _typing.Any) -> None:
    """Stop recording. IPython calls this for `%unload_ext graphlens`."""
    from graphlens import magics

    magics.unload(shell)
