"""Draws one op's values: a heat map of step by unit, the range at each step, and one step alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

from graphlens.formatting import counted
from graphlens.viewer import protocol
from graphlens.viewer.values.readings import digits_for, listing, reading, statistics

# More than this cannot be told apart in the side bar, so neighbours are averaged.
_MOST_STEPS = 400
_MOST_UNITS = 256

# Each colour is readable on a light and on a dark background. The page colours the text.
_LINE = "#3d8bfd"
_BAND = "rgba(61, 139, 253, 0.25)"
_GRID = "rgba(128, 138, 152, 0.25)"
_NON_FINITE = "#ff1fd0"
_NON_FINITE_TINT = "rgba(255, 31, 208, 0.25)"
_MARGIN = {"l": 42, "r": 46, "t": 18, "b": 32}
_AXIS = {"fixedrange": True, "gridcolor": _GRID, "zeroline": False, "exponentformat": "e"}
_AXIS |= {"automargin": True}


class _ValueSequence(NamedTuple):
    """Holds the values as a sequence: the runs of an op in a loop, else slices of its one value."""

    frames: Sequence[Any]
    step: str
    unit: str
    # The heat map shows one index of the first axis, usually one example of a batch.
    slices: int
    chosen: int
    is_sliced: bool

    def units(self, frame: Any) -> Any:
        """Return the values that one frame has in the heat map."""
        if not self.is_sliced:
            return frame.ravel()
        return frame[self.chosen : self.chosen + 1].ravel()


def describe(rows: Sequence[Any], noun: str, index: int, target: str = "") -> protocol.Charts:
    """Return the charts of an op's values, given one array for each run of the op.

    `noun` is the word for one row, and is empty outside loops. An `index` below 0 asks for the
    example in which a NaN or an Inf first appears. With a `target`, the rows are its gradients, and
    their sizes are drawn on a log scale.
    """
    if not len(rows):
        return {"summary": "It never ran on these inputs."}
    shapes = {row.shape for row in rows}
    shape = "of varying shape" if len(shapes) > 1 else "×".join(map(str, rows[0].shape))
    runs = "Ran once" if len(rows) == 1 else f"Ran {counted(len(rows), 'time')}"
    summary = f"{runs}, {'' if len(shapes) > 1 or not shape else 'shape '}{shape or 'a scalar'}."
    if target:
        summary = f"The gradient of {target}. {summary}"
        if not any(row.any() for row in rows):
            return {"summary": f"{summary} It is zero everywhere: none reaches this value."}
    if not any(row.size for row in rows):
        return {"summary": f"{summary} It holds no numbers."}
    if rows[0].dtype == object or (len(rows) == 1 and rows[0].size == 1):
        return {"summary": summary, "steps": [listing(noun, s, rows) for s in _bins(len(rows))]}
    if rows[0].dtype.kind == "c":
        summary += " The charts show magnitudes."
    frames = _frames(rows, noun, index)
    with np.errstate(all="ignore"):
        described = _charts(frames, summary, bool(target))
    if index < 0 and frames.frames is not rows:
        described["start"] = _first_non_finite(frames.frames)[0]
    return described


def _frames(rows: Sequence[Any], noun: str, index: int) -> _ValueSequence:
    step, unit = noun or "run", "unit"
    if len(rows) == 1 and (not noun or rows[0].ndim < 2):
        # Batch, time and features is the commonest order of three axes.
        axis = 1 if rows[0].ndim > 2 else 0
        step = f"axis {axis}" if rows[0].ndim > 1 else "index"
        unit = f"axis {axis + 1}" if rows[0].ndim <= 3 else "other axes"
        rows = np.moveaxis(rows[0], axis, 0)
    is_sliced = all(row.ndim > 1 for row in rows)
    slices = max(len(row) for row in rows) if is_sliced else 1
    if index < 0 and is_sliced:
        index = _first_non_finite(rows)[1]
    return _ValueSequence(rows, step, unit, slices, min(max(index, 0), slices - 1), is_sliced)


def _first_non_finite(rows: Sequence[Any]) -> tuple[int, int]:
    """Return the first row with a NaN or an Inf, and its index on that row's first axis."""
    non_finite = (np.nonzero(~np.isfinite(np.atleast_1d(_numbers(row))))[0] for row in rows)
    return next(((row, int(at[0])) for row, at in enumerate(non_finite) if at.size), (0, 0))


def _bins(count: int, most: int = _MOST_STEPS) -> list[range]:
    size = max(math.ceil(count / most), 1)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def _numbers(array: Any) -> Any:
    return np.asarray(np.abs(array) if array.dtype.kind == "c" else array, dtype=np.float64)


def _charts(frames: _ValueSequence, summary: str, is_log: bool) -> protocol.Charts:
    steps = _bins(len(frames.frames))
    width = max(len(frames.units(frame)) for frame in frames.frames)
    units = _bins(width, _MOST_UNITS)
    columns, non_finite, ranges, texts = [], [], [], []

    def drawn(array: Any) -> Any:
        return np.abs(_numbers(array)) if is_log else _numbers(array)

    for step in steps:
        part = [frames.frames[each] for each in step]
        column, is_non_finite = _column([drawn(frames.units(frame)) for frame in part], units)
        numbers = np.concatenate([drawn(frame).ravel() for frame in part])
        finite = numbers[np.isfinite(numbers)]
        spread = (finite.min(), finite.mean(), finite.max()) if finite.size else (np.nan,) * 3
        columns.append(column)
        non_finite.append(is_non_finite)
        ranges.append((*spread, finite.size < numbers.size))
        is_whole = part[0].dtype.kind in "iub"
        text = statistics(numbers, spread, is_whole)
        if is_log and 1 < finite.size == numbers.size:
            text = f"mean {spread[1]:.2g}, largest {spread[2]:.2g}"
        texts.append(reading(frames.step, step, text))
    x = [step.start for step in steps]
    y = [unit.start for unit in units]
    is_scalar = all(frame.size <= 1 for frame in frames.frames)
    figure = go.Figure(layout=_layout(frames, x, is_scalar, is_log))
    spreads, z = np.array(ranges, dtype=float).T, np.array(columns).T
    if is_log:
        # The smallest size is near zero by chance, so the band runs up from the mean.
        spreads[0] = spreads[1]
        spreads[:3, spreads[1] == 0], z[z == 0] = np.nan, np.nan
        ticks = _log_ticks(np.log10(spreads[:3]))
        figure.update_yaxes(type="log", tickvals=list(ticks), ticktext=list(ticks.values()))
    _add_ranges(figure, x, spreads, is_scalar)
    described: protocol.Charts = {"steps": texts, "slices": frames.slices, "slice": frames.chosen}
    if not is_scalar:
        _add_heat_map(figure, frames, x, y, z, np.array(non_finite).T, is_log)
        if not is_log:
            described["profile"] = _profile(frames, y).to_dict()
    sizes = [(len(steps[0]), "steps"), (len(units[0]), "units")]
    merged = " and ".join(f"{size} {noun}" for size, noun in sizes if size > 1)
    remark = f" Each point is the mean of {merged}." if merged else ""
    if is_log and any(each[2] == 0 for each in ranges):
        remark += " In a gap it is exactly zero."
    if any(each[3] for each in ranges):
        remark += " Pink marks NaN and Inf."
    return {**described, "figure": figure.to_dict(), "summary": summary + remark}


def _column(vectors: Sequence[Any], units: Sequence[range]) -> tuple[Any, Any]:
    """Return the mean of each group of units, and whether the group has a NaN or an Inf."""
    size = len(units[0])
    sums, counts, non_finite = np.zeros((3, len(units)))
    for vector in vectors:
        groups, is_finite = np.arange(len(vector)) // size, np.isfinite(vector)
        sums += np.bincount(groups[is_finite], vector[is_finite], len(units))
        counts += np.bincount(groups[is_finite], minlength=len(units))
        non_finite += np.bincount(groups[~is_finite], minlength=len(units))
    return sums / counts, non_finite > 0


def _for_json(array: Any) -> Any:
    """Return nested lists with None for NaN, and just enough digits to tell values apart."""
    finite = array[np.isfinite(array)]
    digits = digits_for(finite.min(), finite.max(), 5) if finite.size else 0

    def rounded(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(rounded, part))
        return float(f"{part:.{digits}g}") if math.isfinite(part) else None

    return rounded(array.tolist())


def _title(text: str, y: float) -> dict[str, Any]:
    place = {"xref": "paper", "yref": "paper", "x": 0, "y": y, "xanchor": "left"}
    return {"text": text, "showarrow": False, "yanchor": "bottom", "borderpad": 0, **place}


def _base(height: int) -> dict[str, Any]:
    return {
        "template": {},
        "height": height,
        "margin": _MARGIN,
        "showlegend": False,
        "dragmode": False,
        "font": {"size": 11},
        "paper_bgcolor": "rgba(0, 0, 0, 0)",
        "plot_bgcolor": "rgba(0, 0, 0, 0)",
    }


def _counting_axis(title: str, values: Sequence[int]) -> dict[str, Any]:
    """Return an axis that has ticks at whole numbers only."""
    half = (values[1] - values[0]) / 2 if len(values) > 1 else 0.5
    return _AXIS | {
        "title": {"text": title, "standoff": 2, "font": {"size": 11}},
        "range": [-half, values[-1] + half],
        "showgrid": False,
        "dtick": 1 if values[-1] < 6 else None,
    }


def _layout(
    frames: _ValueSequence, x: Sequence[int], is_scalar: bool, is_log: bool
) -> dict[str, Any]:
    whole = ", all examples" if frames.slices > 1 else ""
    title = "Value" if is_scalar else f"Range and mean{whole}"
    top = 1.0 if is_scalar else 0.45 if is_log else 0.27
    return _base(160 if is_scalar else 270) | {
        "xaxis": _counting_axis(frames.step, x),
        "yaxis": _AXIS | {"domain": [0, top], "nticks": 5 if is_scalar else 3},
        "annotations": [_title("Mean to largest, log scale" if is_log else title, top)],
    }


def _add_ranges(figure: Any, x: Sequence[int], ranges: Any, is_scalar: bool) -> None:
    low, mean, high = _for_json(ranges[:3])
    if not is_scalar or x[1:2] not in ([1], []):
        # A filled band would be drawn across the steps that have no finite value.
        for is_gap, group in itertools.groupby(range(len(x)), lambda i: low[i] is None):
            if not is_gap:
                part = list(group)
                figure.add_scatter(
                    name="range",
                    x=[x[i] for i in (*part, *part[::-1])],
                    y=[low[i] for i in part] + [high[i] for i in part[::-1]],
                    mode="lines",
                    line={"width": 1, "color": _BAND},
                    fill="toself",
                    fillcolor=_BAND,
                    hoverinfo="skip",
                )
    figure.add_scatter(
        name="mean",
        x=x,
        y=mean,
        mode="lines+markers" if len(x) <= 40 else "lines",
        line={"width": 1.5, "color": _LINE},
        marker={"size": 4},
        hovertemplate="%{x}: %{y}<extra></extra>",
    )
    half = (x[1] - x[0]) / 2 if len(x) > 1 else 0.5
    for is_non_finite, group in itertools.groupby(range(len(x)), lambda i: ranges[3][i]):
        if is_non_finite:
            part = list(group)
            span = {"x0": x[part[0]] - half, "x1": x[part[-1]] + half, "y0": 0, "y1": 1}
            # The outline shows even a step that is narrower than a pixel.
            paint = {"fillcolor": _NON_FINITE_TINT, "line": {"width": 2, "color": _NON_FINITE}}
            figure.add_shape(type="rect", yref="y domain", **span, **paint)


def _add_heat_map(
    figure: Any,
    frames: _ValueSequence,
    x: Sequence[int],
    y: Sequence[int],
    z: Any,
    non_finite: Any,
    is_log: bool,
) -> None:
    z, bottom = (np.log10(z), 0.55) if is_log else (z, 0.37)
    finite = z[np.isfinite(z)]
    has_both_signs = not is_log and bool(finite.size and finite.min() < 0 < finite.max())
    ticks = _log_ticks(z) if is_log else {}
    where = f"{frames.step}: %{{x}}<br>{frames.unit}: %{{y}}<br>"
    common = {"x": x, "y": y, "yaxis": "y2", "hoverongaps": False}
    figure.add_heatmap(
        name="values",
        z=_for_json(z),
        colorscale="RdBu_r" if has_both_signs else "Viridis",
        zmid=0 if has_both_signs else None,
        showscale=bool(finite.size),
        colorbar={"thickness": 7, "len": 1 - bottom, "y": 1, "yanchor": "top", "outlinewidth": 0}
        | {"xpad": 1, "ypad": 0, "nticks": 5, "exponentformat": "e", "tickfont": {"size": 10}}
        | (
            {"tickvals": list(map(math.log10, ticks)), "ticktext": [*ticks.values()]}
            if ticks
            else {}
        ),
        hovertemplate=where + ("10^%{z:.2f}" if is_log else "%{z}") + "<extra></extra>",
        **common,
    )
    if non_finite.any():
        figure.add_heatmap(
            name="non-finite",
            z=_for_json(np.where(non_finite, 1.0, np.nan)),
            colorscale=[_NON_FINITE] * 2,
            showscale=False,
            hovertemplate=where + "NaN or Inf<extra></extra>",
            **common,
        )
    example = f", example {frames.chosen}" if frames.slices > 1 else ""
    figure.update_layout(yaxis2=_counting_axis(frames.unit, y) | {"domain": [bottom, 1]})
    figure.add_annotation(_title(f"{'Size for each unit' if is_log else 'Each value'}{example}", 1))


def _log_ticks(exponents: Any) -> dict[float, str]:
    """Return up to three labelled sizes, far enough apart on a log scale not to overlap."""
    finite = exponents[np.isfinite(exponents)]
    if not finite.size:
        return {}
    low, high = float(finite.min()), float(finite.max())
    if high - low >= 3:
        step = math.ceil((math.floor(high) - math.ceil(low) + 1) / 3)
        return {
            10.0**e: f"{10.0**e:.0e}" for e in range(math.floor(high), math.ceil(low) - 1, -step)
        }
    digits = 1 if high - low > 1 else 2 if high - low > 0.1 else 3
    sizes = 10 ** (low + (high - low) * np.array([0.1, 0.5, 0.9]))
    return {float(text): text for text in (f"{size:.{digits}g}" for size in sizes)}


def _profile(frames: _ValueSequence, y: Sequence[int]) -> Any:
    """Return an empty chart, which the page fills with the heat map's column at the slider."""
    figure = go.Figure(
        layout=_base(112)
        | {
            "annotations": [_title("At one step", 1)],
            "xaxis": _counting_axis(frames.unit, y),
            "yaxis": _AXIS | {"nticks": 4},
        }
    )
    return figure.add_scatter(
        name="step",
        x=y,
        mode="markers",
        marker={"size": 3 if len(y) > 40 else 5, "color": _LINE},
        hovertemplate=f"{frames.unit} %{{x}}: %{{y}}<extra></extra>",
    )
