"""Defines the graphs and values that the page gets. `make format` writes schema.ts from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NewType, TypedDict

from graphlens.diagram.items import EdgeKind, Mode

VERSION = 6

# A graph

Part = Literal["start", "bodies", "full", "costs"]
# The `LOOK_FIELDS` of an `Item`, without the blank ones; and a Plotly figure.
Look = NewType("Look", dict[str, Any])
Figure = NewType("Figure", dict[str, Any])


class SourceLine(TypedDict):
    """Holds one line of code, and its file and line number."""

    place: str
    text: str


class OpKind(TypedDict, total=False):
    """Holds the fields that similar ops share. Blank fields are left out."""

    type: str
    attributes: list[tuple[str, str]]
    # The user's own line, and the library's line under it.
    source: int
    librarySource: int
    subgraph: int
    dead: bool
    hint: str
    change: str


class ValueType(TypedDict):
    """Describes a tensor's type."""

    text: str
    dtype: str
    isArray: bool


class Tables(TypedDict):
    """Holds the shared entries that one part's rows and diagrams refer to by index."""

    ops: list[OpKind]
    types: list[ValueType]
    looks: list[Look]
    styles: list[tuple[EdgeKind, str, int]]
    sources: list[SourceLine]


class LoopInput(TypedDict):
    """Describes one loop variable."""

    name: str
    # A weight's whole path.
    path: str
    role: str
    type: str
    start: str
    internal: bool


class SubgraphSummary(TypedDict):
    """Holds what the page must know about a subgraph before it has its ops."""

    loopInputs: list[LoopInput]
    caption: str
    loops: int


class LayerFacts(TypedDict):
    """Describes one Keras layer."""

    name: str
    className: str
    config: list[tuple[str, str]]
    # The path and the type of each weight of its own, and the numbers of the layers in it.
    weights: list[tuple[str, str]]
    sublayers: list[int]
    parameters: int
    # Why the graph holds no ops of this layer. Empty if it holds some.
    absence: str


class Start(Tables):
    """Holds the first line of a graph's first part."""

    version: int
    # The two titles, and what differs.
    compared: tuple[str, str, str] | None
    roots: dict[Mode, int]
    subgraphs: list[SubgraphSummary]
    layers: list[LayerFacts]
    isWhole: bool


# Id, op kind, TensorFlow's name if that is another, inputs, controls, and each output's label and
# type.
PackedRow = tuple[str, int, str, Sequence[tuple[int, int]], Sequence[int], list[str | int]]
# A subgraph's rows, or one of its diagrams: four entries for each item, and five for each edge.
Line = tuple[int, Literal["rows"], list[PackedRow]] | tuple[int, Mode, list[str | int], list[int]]

# Metrics

Combine = Literal["sum", "max"]


class MetricInfo(TypedDict):
    """Describes a metric to the page. `metrics.Metric` explains the fields."""

    name: str
    title: str
    totalTitle: str
    unit: str
    combine: Combine
    needsRun: bool
    dependsOnWeights: bool
    isGiven: bool


class MetricColumn(TypedDict, total=False):
    """Holds one metric's values. `metrics.OpValues` explains the fields."""

    # Only if they are not the table's paths.
    paths: list[str]
    # One for each path. None is unknown, and -1 is NaN or Inf.
    amounts: list[float | None]
    note: str
    rest: float
    fates: dict[str, str]
    # For a maximum: the colour scale starts at or below the first, and ends at the second.
    span: tuple[float, float]


class Dated(TypedDict, total=False):
    """Records which weights a result was computed with."""

    # A checksum of the weights that a result was computed with, and whether they changed since.
    state: str
    isStale: bool


class MetricTable(Dated):
    """Holds the values of the metrics that were computed together."""

    paths: list[str]
    # By the metric's name.
    columns: dict[str, MetricColumn]


# A profiled run


class RunPart(TypedDict):
    """Describes one part of the bar."""

    name: str
    title: str
    meaning: str
    seconds: float


class RunLine(SourceLine):
    """Describes one of the user's costliest lines."""

    seconds: float
    # The seconds of each part, by its name, and the largest in words.
    parts: list[tuple[str, float]]
    cause: str
    # The kind and the place of its finding, and the key of its graph or "".
    finding: tuple[str, str] | None
    key: str


class RunGraph(TypedDict):
    """Describes a function or a dataset that took time. The key is "" if its graph is not kept."""

    name: str
    note: str
    seconds: float
    key: str


class RunProfile(TypedDict):
    """Describes where a run's time went."""

    seconds: float
    parts: list[RunPart]
    lines: list[RunLine]
    graphs: list[RunGraph]


# Answers, each from one run of the graph


class ChartStep(TypedDict):
    """Describes one position of a chart's slider."""

    # A long loop's steps come in groups.
    start: int
    label: str
    text: str


class Charts(TypedDict, total=False):
    """Holds the charts of one op's values or gradients."""

    summary: str
    steps: list[ChartStep]
    figure: Figure
    profile: Figure
    # The length of the first axis, and the index on it that the heat map shows.
    slices: int
    slice: int
    # Where the slider should start, if not where it was.
    start: int


class FirstNonFinite(TypedDict):
    """Describes where a NaN or an Inf first appears."""

    title: str
    path: str
    name: str
    port: int
    row: int
    when: str
    source: SourceLine | None


class Answer(Charts, Dated, total=False):
    """Holds the result of one run of the graph."""

    # Run counts to show on the boxes, by the path of a loop, a conditional or a branch.
    counts: dict[str, str]
    notes: list[str]
    found: list[FirstNonFinite]
    amounts: MetricTable


# What is in view


class Viewport(TypedDict):
    """Describes the part of the picture that is on screen, and its zoom."""

    x: float
    y: float
    width: float
    height: float
    scale: float


class Place(TypedDict):
    """Describes what is open in the graph with this key. Boxes are given by their ids."""

    key: str
    mode: Mode
    root: str
    open: list[str]
    # The step or copy that is drawn, where that is not the first.
    steps: dict[str, int]
    selected: str
    camera: Viewport


class CachedChart(TypedDict):
    """Holds the open chart, with the question that it answers."""

    ask: Literal["values", "gradient"]
    path: str
    port: int
    slice: int
    step: int
    answer: Answer


class ValuePairs(TypedDict, total=False):
    """Holds a sample of one op's values on both sides. `outcome.Pairs` explains the fields."""

    # None is a NaN or an Inf.
    reference: list[float | None]
    other: list[float | None]
    runs: list[int]
    element: list[int]
    range: tuple[float, float, float]
    mark: int


class Compared(TypedDict):
    """Holds what `compare_values` found."""

    names: tuple[str, str]
    summary: str
    details: list[str]
    advice: str
    # The blamed op, or "".
    path: str
    pairs: dict[str, ValuePairs]


class CachedResults(TypedDict, total=False):
    """Holds the results of one graph's runs, so that they survive a reload and can be saved."""

    amounts: list[MetricTable]
    # True for a dataset that the kernel can read, to time its stages.
    canTime: bool
    counts: dict[str, str]
    # The search for a NaN and the chart, while they are open.
    search: Answer | None
    chart: CachedChart | None
    compared: Compared


class ViewState(TypedDict, total=False):
    """Holds all that the user has changed in the view."""

    place: Place
    # A metric's name. Any other value colours the picture by kind.
    colouring: str
    theme: Literal["light", "dark"]
    # If false, the theme follows the notebook, and `theme` applies only to saved files.
    isThemeChosen: bool
    isSideHidden: bool
    # After a profiled run: whether the graphs are in view, and not the whole run.
    isRunHidden: bool
    # By the graph's key.
    cached: dict[str, CachedResults]


class Chosen(TypedDict):
    """Names a graph, and the op that is selected in it."""

    key: str
    path: str


class Shown(Chosen, total=False):
    """Holds the chosen graph and op, with the state of the view."""

    view: ViewState
