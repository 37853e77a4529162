"""Lets a script save a page without importing IPython and the widgets, which takes 0.25 s."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from graphlens.ir.probe import Probe
from graphlens.progress import progress
from graphlens.source.cells import running_shell
from graphlens.viewer import export, outline
from graphlens.viewer.catalog import Catalog
from graphlens.viewer.payload import pack

if TYPE_CHECKING:
    from graphlens.viewer.explorer import Explorer


def explorer_of(catalog: Catalog, probe: Probe | None = None) -> Explorer:
    """Return an explorer. In a script that uses no widgets, its widget is made when needed."""
    if probe or running_shell() or "ipywidgets" in sys.modules:
        return _explorer_class()(catalog, probe)
    if first := catalog.first():
        with progress(f"drawing {first.name}"):
            pack(first.graph)
    return cast("Explorer", _DeferredExplorer(catalog))


def _explorer_class() -> type[Explorer]:
    from graphlens.viewer.explorer import Explorer

    return Explorer


class _DeferredExplorer:
    """Saves pages and prints itself. For anything else it makes the widget, and passes that on."""

    def __init__(self, catalog: Catalog) -> None:
        vars(self)["_content"] = catalog

    @functools.cached_property
    def _widget(self) -> Explorer:
        return _explorer_class()(self._content)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Return `Explorer`, so that `isinstance` accepts this as one."""
        return _explorer_class()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_widget":
            raise AttributeError(name)
        return getattr(self._widget, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._widget, name, value)

    def __repr__(self) -> str:
        return outline.as_text(self._content)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Do what `Explorer.save` does."""
        if "_widget" in vars(self) or Path(path).suffix.lower() != ".html":
            return self._widget.save(path)
        self._content.refresh()
        with progress("writing the page"):
            return export.save(self._content, path, self._content.start())

    def close(self) -> None:
        """Close the widget, if it was made."""
        if "_widget" in vars(self):
            self._widget.close()
