"""Defines `Explorer`, the widget, and answers the requests that its page sends."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from graphlens.atomic_write import write_atomically
from graphlens.errors import InputError, explained, optional, warn
from graphlens.ir.graph import Op, op_of
from graphlens.ir.probe import Probe, Timing
from graphlens.ir.walk import op_at_path
from graphlens.progress import progress
from graphlens.viewer import assets, cell_hooks, export, metrics, outline, preload, probe_answers
from graphlens.viewer.catalog import Catalog
from graphlens.viewer.payload import pack
from graphlens.viewer.static_output import front_ends, svg_export
from graphlens.viewer.static_output.output import StaticOutput

# Graphs are sent ahead, so that a click need not wait for a busy kernel. The rest go on request.
_MOST_GRAPHS_AHEAD = 32
_MOST_OPS_AHEAD = 6_000
_SECONDS_BETWEEN_UPDATES = 1.0
# While a cell trains, updates use no more than this share of its time.
_SHARE_OF_TIME = 0.1
_WIDGET = "application/vnd.jupyter.widget-view+json"


class Explorer(anywidget.AnyWidget):
    """Shows a graph with its call sites. `graphlens.show` makes one.

    Attributes:
        selected: The clicked `Op`, or None. Set it to open the way to an op.
    """

    selected = traitlets.Any(None, allow_none=True)

    _esm = assets.text("widget.js")
    _viewer_id = traitlets.Unicode(assets.viewer_id()).tag(sync=True)
    # If the viewer was not preloaded, one explorer carries it until the page has it.
    _viewer = traitlets.Bytes().tag(sync=True)
    _catalog: Any = traitlets.Dict().tag(sync=True)
    _graphs = traitlets.Dict().tag(sync=True)
    # The graph in view and the selected op's path, in one trait so that they change as one.
    _shown = traitlets.Dict().tag(sync=True)

    # The key of the graph that has real example inputs, if any has.
    _probed = traitlets.Unicode().tag(sync=True)

    # True if the page should draw the SVG that is saved in the notebook.
    _wants_snapshot = traitlets.Bool().tag(sync=True)

    _carrier: Explorer | None = None

    def __init__(
        self,
        catalog: Catalog,
        probe: Probe | None = None,
        time_stages: Callable[[], Timing] | None = None,
    ) -> None:
        """`probe` runs the first graph. If that is a dataset's, `time_stages` reads the dataset."""
        self._time_stages = time_stages
        self._content = catalog
        self._static_output = StaticOutput(catalog)
        self._caught = catalog.caught
        probe = self._probe = self._caught.probe if self._caught else probe
        self._timer: threading.Timer | None = None
        self._updating = threading.RLock()
        self._was_displayed = False
        self._update_seconds = 0.0
        self._has_parts_to_come = False
        if first := catalog.first():
            with progress(f"drawing {first.name}"):
                pack(first.graph)
        self._is_unattended = front_ends.runs_unattended()
        self._may_use_threads = front_ends.takes_output_from_threads()
        is_alone = Explorer._carrier is None or front_ends.has_a_frame_for_each_output()
        is_carrier = is_alone and not self._is_unattended and not preload.was_preloaded()
        super().__init__(
            _viewer=assets.packed_viewer() if is_carrier else b"",
            _catalog=catalog.describe(),
            _probed=first.graph.key if first and probe else "",
            _graphs=self._graphs_ahead(first.graph.key if first else "", is_first=True),
            _shown=catalog.start(),
        )
        if first and time_stages:
            view = {"cached": {first.graph.key: {"canTime": True}}}
            self._shown = {**self._shown, "view": view}
        if is_carrier:
            Explorer._carrier = self
        self.selected = self._op_at(self._shown["path"])
        self.on_msg(self._answer)
        self._listen()
        cell_hooks.follow(self, Explorer._update, Explorer._release_model)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the current picture (`.svg`), or a page with the whole viewer (`.html`).

        The page works offline and without a kernel.
        """
        suffix = Path(path).suffix.lower()
        if suffix == ".svg":
            target, shown = svg_export.svg_path(path), self._shown
            with progress("drawing the picture"):
                svg = self._static_output.framed_snapshot(shown) or svg_export.draw(
                    self._content, shown
                )
            return write_atomically(target, svg)
        if suffix not in (".html", ".htm"):
            raise InputError(
                f"'{Path(path).name}' is not named as a page or a picture. Use a name that ends "
                "in .html or .svg. For PNG, use the button on the explorer's toolbar."
            )
        self._content.refresh()
        with progress("writing the page"):
            return export.save(self._content, path, self._shown)

    def close(self) -> None:
        """Close the widget, and stop updating its output."""
        cell_hooks.drop(self)
        self._static_output.close()
        if Explorer._carrier is self:
            Explorer._carrier = None
        super().close()

    def get_state(self, *args: Any, **kwargs: Any) -> Any:
        """Return the widget's state, without the graphs if no user is present.

        nbconvert stores each widget's state in the notebook, where nothing would read the graphs.
        """
        state = super().get_state(*args, **kwargs)
        unread = ("_catalog", "_graphs", "_shown") if self._is_unattended else ()
        return {name: {} if name in unread else value for name, value in state.items()}

    def __repr__(self) -> str:
        return outline.as_text(self._content)

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        return {**self._widget_bundle(), **self._static_output.bundle(self._shown)}, {}

    def _ipython_display_(self, words: str | None = None, **_: Any) -> None:
        self._static_output.display(self._widget_bundle(), self._shown, words)
        self._wants_snapshot = self._static_output.is_drawn_by_page

    def _widget_bundle(self) -> dict[str, Any]:
        """Mark the explorer as displayed, and return the widget's part of the output."""
        self._was_displayed = True
        self._update(is_first=True)
        if self._has_parts_to_come:
            self._update_soon()
        if self._is_unattended or self.comm is None:
            return {}
        return {_WIDGET: {"version_major": 2, "version_minor": 1, "model_id": self.model_id}}

    # Selection

    @traitlets.validate("selected")
    def _validate_selected(self, proposal: Any) -> Op | None:
        wanted = proposal["value"]
        if wanted is None:
            return None
        if not isinstance(wanted, Op | str):
            raise traitlets.TraitError(
                f"`selected` takes an Op, its path or None, not a {type(wanted).__name__}. "
                "Pick one from graph.find(...)."
            )
        path = wanted if isinstance(wanted, str) else wanted.path
        op = self._op_at(path)
        if op is None:
            raise traitlets.TraitError(
                f"The graph in view has no op at '{path}'. Pick one from "
                "graphlens.trace(...).find(...) on the same model and inputs."
            )
        return op

    @traitlets.observe("selected")
    def _send_selection(self, change: Any) -> None:
        self._shown = {**self._shown, "path": change["new"].path if change["new"] else ""}

    @traitlets.observe("_shown")
    def _receive_selection(self, change: Any) -> None:
        self._content.open(change["new"].get("key", ""))
        self.selected = self._op_at(change["new"].get("path", ""))

    def _op_at(self, path: str) -> Op | None:
        graph = self._content.open(self._shown.get("key", "")) if path else None
        instance = op_at_path(graph.program(), path) if graph else None
        return op_of(instance) if instance else None

    # Keeping the page up to date

    def _listen(self) -> None:
        if self._content.recording:
            self._content.recording.listen(self, Explorer._update_soon)

    def _update_soon(self) -> None:
        """Schedule an update. This may run inside the user's trace, so it only sets a timer."""
        if self._timer is None and self.comm is not None and self._may_use_threads:
            wait = max(_SECONDS_BETWEEN_UPDATES, self._update_seconds / _SHARE_OF_TIME)
            timer = self._timer = threading.Timer(wait, self._update, [True])
            timer.daemon = True
            # No thread can start while Python shuts down.
            with contextlib.suppress(RuntimeError):
                timer.start()

    def _release_model(self) -> None:
        self._probe, self._probed, self._time_stages = None, "", None
        self._content.release_model()

    def _update(self, is_in_background: bool = False, is_first: bool = False) -> None:
        if timer := self._timer:
            self._timer = None
            timer.cancel()
        if self.comm is None:
            return
        started = time.perf_counter()
        try:
            with self._updating:
                self._content.refresh()
                self._listen()
                catalog = self._content.describe()
                first = catalog["first"]
                is_outdated = self._content.is_outdated(self._shown["key"])
                key = "" if is_outdated else self._shown["key"]
                key = key or (first["key"] if first else "")
                graphs = self._graphs_ahead(key, is_first)
                # The graphs go first, so that a row can be opened as soon as it is there.
                self._graphs = graphs
                self._catalog = catalog
                if (caught := self._content.caught) and not self._caught:
                    self._caught, self._probe = caught, caught.probe
                    self._shown = self._content.start()
                    self._probed = self._shown["key"] if caught.probe else ""
                elif is_outdated or not self._shown["key"]:
                    self._shown = self._content.start()
                if not is_in_background:
                    self._static_output.update(self._shown)
        except Exception as error:
            # The running cell may have changed what was being read. Another update follows it.
            if not is_in_background:
                warn(f"An explorer could not be updated ({type(error).__name__}: {error}).")
        self._update_seconds = time.perf_counter() - started

    def _graphs_ahead(self, shown: str, is_first: bool) -> dict[str, Any]:
        """Pack the graphs to send before they are requested.

        The first message has only each graph's first part, so that the first picture comes sooner.
        """
        digests, graphs = {}, {}
        ops = 0
        for graph in self._content.by_priority()[:_MOST_GRAPHS_AHEAD]:
            if graph.key != shown:
                if graph.size is None or ops + graph.size > _MOST_OPS_AHEAD:
                    continue
                ops += graph.size
            try:
                packed = pack(graph)
                parts = {"start": packed.part()} if is_first else packed.parts_ahead()
            except Exception:
                continue  # The page shows the error if this graph is ever asked for.
            digests[graph.key] = packed.digest
            graphs[packed.digest] = parts
            self._has_parts_to_come |= not packed.is_whole
        return {"digests": digests, "data": graphs}

    def _answer(self, _widget: Any, request: Any, _buffers: Any) -> None:
        if not isinstance(request, dict) or "request" not in request:
            return
        if request["request"] == "forget viewer":
            self._viewer = b""
            return
        if request["request"] == "snapshot":
            self._static_output.set_snapshot(request["svg"], request["shown"])
            with optional("The picture that is saved in the notebook"):
                self._static_output.update(self._shown)
            return
        reply = {"reply": request["request"], "key": request.get("key", "")}
        try:
            self.send(reply, [self._data_for(request["request"], reply["key"])])
        except Exception as error:
            self.send({**reply, "error": explained(error)})

    def _data_for(self, kind: Any, key: str) -> bytes:
        if kind == "viewer":
            return assets.packed_viewer()
        if kind == "values" and self._probe:
            answer = probe_answers.answer(self._probe, json.loads(key))
            return gzip.compress(json.dumps(answer, allow_nan=False).encode(), 1)
        if kind == "values":
            first = self._content.first()
            if not (first and self._time_stages):
                raise InputError("What this explorer showed is gone. Run its cell again.")
            is_stop = json.loads(key)["ask"] == "stop"
            table = None if is_stop else metrics.sampled_table(first, self._time_stages())
            return gzip.compress(json.dumps({"amounts": table}).encode(), 1)
        graph = self._content.open(key)
        if graph is None:
            raise InputError("This trace's graph was dropped to save memory.")
        return pack(graph).part(kind)


def was_displayed(explorer: Explorer) -> bool:
    """True if the explorer has appeared in an output."""
    return explorer._was_displayed  # noqa: SLF001
