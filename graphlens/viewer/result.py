"""Displays a result, such as a profile, as an explorer with the result's own text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class ShownAsExplorer:
    """Gives a result its display in a notebook. `_show` makes the explorer for it."""

    _show: Callable[[Any], Any]

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        from graphlens.viewer import outline

        data, metadata = self._show(self)._repr_mimebundle_(**kwargs)
        text = repr(self)
        return {**data, "text/plain": text, "text/html": outline.as_html(text)}, metadata

    def _ipython_display_(self) -> None:
        self._show(self)._ipython_display_(repr(self))  # noqa: SLF001
