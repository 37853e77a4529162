"""Draws an explorer's picture as SVG, with the viewer's own code but no browser."""

from __future__ import annotations

import gzip
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphlens.atomic_write import output_path
from graphlens.errors import InputError
from graphlens.viewer import assets, metrics, protocol
from graphlens.viewer.catalog import Catalog
from graphlens.viewer.payload import pack

# V8 takes about 100 MB and never gives it back, so it gets a process of its own.
_PROGRAM = """
import json, sys
from py_mini_racer import MiniRacer
code, job = json.load(sys.stdin)
with MiniRacer() as engine:
    engine.eval(code)
    svg = engine.eval(f"svgExport.draw({json.dumps(job)})").get()
    sys.stdout.buffer.write(svg.encode())
"""
_TIMEOUT_SECONDS = 30


def svg_path(path: str | os.PathLike[str]) -> Path:
    """Return `path`, after checking that it ends in .svg and can be written."""
    if Path(path).suffix.lower() != ".svg":
        raise InputError(
            f"The picture is saved as SVG, and '{Path(path).name}' is not named as one. "
            "Use a name that ends in .svg."
        )
    return output_path(path)


def place_of(shown: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Return the open boxes and the camera of the graph in view, if the page has sent them."""
    place = shown.get("view", {}).get("place")
    return place if place and place["key"] == shown["key"] else None


def draw(catalog: Catalog, shown: Mapping[str, Any], is_for_notebook: bool = False) -> str:
    """Return the SVG of the view `shown`. For a notebook, a large picture is cut to one screen."""
    graph = catalog.open(shown["key"])
    if graph is None:
        raise InputError(
            "There is no graph to draw: nothing was traced, or this is a report, which holds no "
            "graphs. Show a model or a function, or save the call sites as an .html page."
        )
    packed, place = pack(graph), place_of(shown)
    names: list[protocol.Part] = ["start"]
    is_coloured = shown.get("view", {}).get("colouring", "kind") != "kind"
    if is_coloured:
        names.append("costs")
    if not packed.is_whole and (place or shown["path"] or is_coloured):
        names.append("bodies")
        if shown["path"] or (place and place["mode"] == "full"):
            names.append("full")
    job = {
        "shown": shown,
        "metrics": metrics.describe(),
        "isForNotebook": is_for_notebook,
        "parts": {name: gzip.decompress(packed.part(name)).decode() for name in names},
    }
    try:
        return _run({**job, "usesDot": True})
    except subprocess.TimeoutExpired:
        # As in the viewer, boxes go into plain rows where dot takes too long.
        return _run({**job, "usesDot": False})


def _run(job: dict[str, Any]) -> str:
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM],
        input=json.dumps([assets.text("svg-export.js"), job]).encode(),
        capture_output=True,
        # A user's own json.py or random.py must not be imported.
        cwd=assets.STATIC,
        timeout=_TIMEOUT_SECONDS if job["usesDot"] else None,
        check=False,
    )
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip()[-400:]
        raise OSError(
            f"The picture could not be drawn by mini-racer (exit code {done.returncode}). Check "
            f"that it is installed, or save an .html page. {message}"
        )
    return done.stdout.decode()
