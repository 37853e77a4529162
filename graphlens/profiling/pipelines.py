"""Measures how long a program waits for its datasets, and which stage takes the time.

TensorFlow times every stage for its autotuning, so reading those counters adds nothing to a stage.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import time
import weakref
from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from graphlens.analysis.run_times import PipelineTimes, StageTimes
from graphlens.capture import user_lines
from graphlens.errors import InputError, optional
from graphlens.ir.graph_entry import GraphEntry
from graphlens.location import Source
from graphlens.profiling import events, stages
from graphlens.profiling.sampled_model import model_of
from graphlens.resolve.datasets import dataset_entry, stages_of
from graphlens.source import user_code
from graphlens.tf_internal import datasets as private
from graphlens.tf_internal import hooks
from graphlens.tf_internal.stacks import current_stack

_SECONDS_BETWEEN_LOOKS = 0.02
_SHARE_OF_TIME = 0.01
# TensorFlow does not keep a longer gap between two elements.
_LONGEST_GAP = 10.0
# A pipeline that is read for less time than this is not described.
_LEAST_SECONDS = 0.05
_MOST_SAMPLES = 4
_SECONDS_PROFILED = 1.0
_NANOSECONDS, _MICROSECONDS = 1e9, 1e6


@dataclass(eq=False, slots=True)
class Pipeline:
    """Adds up the iterators of the datasets that the same lines made."""

    reader: Source | None
    entry: GraphEntry | None = None
    stages: list[StageTimes] = field(default_factory=list)
    # By a stage's path and the name of a counter.
    counts: dict[tuple[str, str], float] = field(default_factory=collections.Counter)  # type: ignore[arg-type]
    elements: int = 0
    works_ahead: bool = False
    iterators: int = 0
    next_look: float = 0.0
    # The time in reads from Python, in graphs that read, and between those. The CPU time is that
    # of the first two.
    in_reads: float = 0.0
    in_graphs: float = 0.0
    between: float = 0.0
    cpu: float = 0.0
    # Of the time in graphs: the part that was looked at, and the waits in that part.
    looked_at: float = 0.0
    waits: float = 0.0
    # Without TensorFlow's counters, a few reads under the profiler stand for all.
    has_counters: bool = True
    reads: int = 0
    tries: int = 0
    samples: int = 0

    @property
    def waiting_share(self) -> float:
        """Return the part of a warm call of a graph in which it waits for this pipeline."""
        return self.waits / self.looked_at if self.looked_at else 0.0

    def times(self) -> PipelineTimes | None:
        """Return the totals, or None if it was hardly read."""
        if self.entry is None:
            return None
        busy = self.in_reads + self.in_graphs
        waiting = self.in_reads + self.in_graphs * self.waiting_share
        scale = 1 if self.has_counters else self.reads / max(self.samples, 1)
        counted = [self._counted(each, scale) for each in self.stages]
        own = self.entry, counted, self.reader, round(self.elements * scale)
        working = self.between + busy - waiting
        return PipelineTimes(*own, waiting, working, self.cpu / busy, self.works_ahead)

    def _counted(self, stage: StageTimes, scale: float) -> StageTimes:
        def count(name: str) -> float:
            return self.counts[stage.path, name] * (1 if name in ("threads", "passes") else scale)

        # An inner dataset's counters go when it ends, so those that were seen stand for all.
        inner = count("inner") * max(count("elements") / max(count("inner elements"), 1), 1)
        seconds = (count("own") + inner) / _NANOSECONDS
        if count("threads") == 1:
            # TensorFlow counts a function twice where it runs on the stage's only thread.
            seconds = min(seconds, self.in_reads + self.in_graphs + self.between)
        return stage._replace(
            seconds=seconds,
            threads=count("threads"),
            **{name: int(count(name)) for name in ("elements", "bytes", "passes")},  # type: ignore[arg-type]
        )


@dataclass(slots=True)
class Reading:
    """Follows one iterator."""

    pipeline: Pipeline
    iterator: weakref.ref[Any]
    # Each counter at the last look, by the id of its node and its name.
    seen: dict[tuple[int, str], int] = field(default_factory=dict)
    last_end: float = 0.0
    # The warm calls of graphs since the last look: when they began, how many, and their time.
    since: float = 0.0
    calls: int = 0
    in_calls: float = 0.0


class Pipelines:
    """Follows the iterators that a program reads."""

    def __init__(self) -> None:
        self._pipelines: dict[Hashable, Pipeline] = {}
        # By the id of the iterator's tensor.
        self._readings: dict[int, Reading] = {}
        # The line that made each stage, and whether Keras made it from the data of a `fit`.
        self._origins: MutableMapping[Any, tuple[Source | None, bool]] = weakref.WeakKeyDictionary()
        self._passes: MutableMapping[Any, int] = weakref.WeakKeyDictionary()
        # When the latest first call or sample of a graph ended. Those are not a usual step.
        self.unusual_until = 0.0

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Note the new stages and iterators during the block."""

        def follow(iterator: Any, _graphs: Any) -> None:
            self.reading(iterator)

        undo = hooks.together(private.on_new_stage(self._note_stage), hooks.on_iterator(follow))
        try:
            yield
        finally:
            undo()

    def times(self) -> list[PipelineTimes]:
        """Return the pipelines that were read for some time, the longest wait first."""
        found = filter(None, (each.times() for each in list(self._pipelines.values())))
        return sorted(found, key=lambda each: -each.waiting)

    def _note_stage(self, stage: Any) -> None:
        with optional("The line that made a dataset"):
            if tf.executing_eagerly():
                is_made_by_keras = False
                for frame in current_stack():
                    if user_code.is_users(frame.file):
                        break
                    is_made_by_keras |= frame.function in ("fit", "evaluate", "predict")
                self._origins[stage] = user_lines.current_line(), is_made_by_keras

    def _origin(self, stage: Any) -> tuple[Source | None, bool]:
        """Return where a stage was made. Before the block, only its function's trace tells."""
        if stage not in self._origins:
            inputs = (each for f in private.functions_of(stage) for each in f.graph.inputs[:1])
            self._origins[stage] = next((user_lines.line_of(e.op) for e in inputs), None), False
        return self._origins[stage]

    def reading(self, iterator: Any) -> Reading | None:
        """Return what follows this iterator, or None if its dataset is not known."""
        dataset, tensor = private.parts_of_iterator(iterator)
        key, readings = id(tensor), self._readings
        if key not in readings and dataset is not None and tf.executing_eagerly():
            with optional("The time of a dataset"):
                lines = tuple((path, self._origin(e)) for path, e in stages_of(dataset).items())
                reader = user_lines.current_line()
                pipeline = self._pipelines.setdefault((lines, reader), Pipeline(reader))
                pipeline.iterators += 1
                if pipeline.iterators == 2:
                    # A cached second pass can end before the next look is due.
                    pipeline.next_look = 0.0
                reference = weakref.ref(iterator, lambda _: readings.pop(key, None))
                readings[key] = Reading(pipeline, reference)
        return readings.get(key)

    def read_by(self, tensors: Iterable[Any]) -> Reading | None:
        """Return what follows the iterator among the inputs of a graph, if there is one."""
        return next(filter(None, map(self._readings.get, map(id, tensors))), None)

    def add(self, reading: Reading, started: float, cpu: float, is_warm_graph: bool | None) -> None:
        """Count a read that has just ended. `is_warm_graph` is None for a read from Python."""
        pipeline, ended = reading.pipeline, time.perf_counter()
        pipeline.reads += 1
        if is_warm_graph is None:
            pipeline.in_reads += ended - started
        elif is_warm_graph:
            pipeline.in_graphs += ended - started
            reading.since = reading.since if reading.calls else started
            reading.calls, reading.in_calls = reading.calls + 1, reading.in_calls + ended - started
        else:
            reading.calls, reading.in_calls = 0, 0.0
            return self._look(reading, ended)
        pipeline.cpu += time.process_time() - cpu
        if reading.last_end > self.unusual_until:
            pipeline.between += started - reading.last_end
        reading.last_end = ended
        if ended >= pipeline.next_look and reading.calls != 1:
            self._look(reading, ended)

    def _look(self, reading: Reading, now: float) -> None:
        pipeline, iterator = reading.pipeline, reading.iterator()
        with optional("The time of a dataset's stages"):
            dataset = private.parts_of_iterator(iterator)[0]
            if model := private.model_of(iterator) if pipeline.has_counters else None:
                self._count(reading, model, dataset, now)
            pipeline.has_counters = model is not None
            wait = min((time.perf_counter() - now) / _SHARE_OF_TIME, 10 * _SECONDS_BETWEEN_LOOKS)
            pipeline.next_look = now + max(wait, _SECONDS_BETWEEN_LOOKS)
            if not pipeline.entry and pipeline.in_reads + pipeline.in_graphs > _LEAST_SECONDS:
                self.describe(pipeline, dataset)
        reading.calls, reading.in_calls = 0, 0.0

    def sample_of_a_read(self, reading: Reading) -> contextlib.ExitStack | None:
        """Start the profiler if a read from Python needs it, and return what ends it."""
        pipeline, profiler = reading.pipeline, contextlib.ExitStack()
        is_due = pipeline.in_reads > max(_LEAST_SECONDS * 2**pipeline.tries, pipeline.between / 4)
        if pipeline.has_counters or pipeline.tries >= _MOST_SAMPLES or not is_due:
            return None
        pipeline.tries += 1
        with optional("A sample of a dataset"), contextlib.suppress(events.ProfilerBusy):
            on_space = functools.partial(self.add_sample, reading)
            profiler.enter_context(events.profiling(collections.Counter(), on_space))
        return profiler

    def add_sample(self, reading: Reading, space: Any, in_graph: float = 0.0) -> None:
        """Count the profiler's events of one read. `in_graph` is the time of its graph."""
        pipeline = reading.pipeline
        if not pipeline.has_counters and (found := model_of(space)):
            self._count(reading, found[0], private.parts_of_iterator(reading.iterator())[0], 0)
            reading.seen, pipeline.samples = {}, pipeline.samples + 1
            pipeline.looked_at += in_graph
            pipeline.waits += min(found[1], in_graph)

    def _count(self, reading: Reading, model: Any, dataset: Any, now: float) -> None:
        """Add what the counters have gained since the last look."""
        pipeline, before, counts = reading.pipeline, reading.seen, reading.pipeline.counts
        seen = reading.seen = {}

        def gain(node: Any, counter: str) -> int:
            seen[node.id, counter] = getattr(node, counter)
            return seen[node.id, counter] - before.get((node.id, counter), 0)

        def whole_time(node: Any) -> int:
            inner = sum(whole_time(model.nodes[each]) for each in node.inputs)
            return gain(node, "processing_time") + inner

        if model.output not in model.nodes:
            return
        elements = gain(model.nodes[model.output], "num_elements")
        pipeline.elements += elements
        pipeline.works_ahead |= any(map(_threads, model.nodes.values()))
        paths = {id(stage): path for path, stage in stages_of(dataset).items()}
        for node, stage, inner in stages.matched(model, dataset):
            path = paths[id(stage)]
            if (node.id, "processing_time") not in before:
                self._passes[stage] = self._passes.get(stage, 0) * pipeline.has_counters + 1
                counts[path, "passes"] = max(counts[path, "passes"], self._passes[stage])
            # A map that is fused with a batch counts batches.
            is_fused = node.name == "MapAndBatch" and node.inputs
            counted = model.nodes[node.inputs[0]] if is_fused else node
            counts[path, "own"] += gain(node, "processing_time")
            counts[path, "elements"] += gain(counted, "num_elements")
            counts[path, "bytes"] += gain(node, "bytes_produced")
            counts[path, "threads"] = _threads(node)
            counts[path, "inner"] += sum(map(whole_time, inner))
            counts[path, "inner elements"] += sum(gain(each, "num_elements") for each in inner)
        # Python cannot see a wait inside a graph. But TensorFlow keeps the time from each element
        # to the request for the next, which is the graph's own work and the time between calls.
        gaps = model.gap_times[1 - elements :] if elements > 1 else ()
        if reading.calls and gaps and now - reading.since < _LONGEST_GAP:
            outside = now - reading.since - reading.in_calls
            work = sum(gaps) / len(gaps) / _MICROSECONDS - outside / (elements - 1)
            pipeline.looked_at += reading.in_calls
            pipeline.waits += max(reading.in_calls - max(work, 0) * elements, 0)

    def describe(self, pipeline: Pipeline, dataset: Any) -> None:
        """Copy the dataset's graph and describe its stages, so that the dataset can be freed."""
        upstream: dict[int, frozenset[str]] = {}
        paths = {id(stage): path for path, stage in stages_of(dataset).items()}
        described = []
        for path, stage in stages_of(dataset).items():
            inputs = map(id, private.inputs_of(stage))
            upstream[id(stage)] = frozenset(p for e in inputs for p in (paths[e], *upstream[e]))
            (source, is_made_by_keras), length = self._origin(stage), int(stage.cardinality())
            own = path, stages.kind_of(stage), source, upstream[id(stage)], stages.work_of(stage)
            threads = private.settings_of(stage, ("num_parallel_calls", "num_parallel_reads"))
            asks = bool(threads.keys() - {"seed"})
            described.append(
                StageTimes(*own, asks, is_made_by_keras, length if length > 0 else None)
            )
        pipeline.stages, pipeline.entry = described, dataset_entry(dataset)


def _threads(node: Any) -> float:
    """Return how many threads a node has of its own."""
    values = {each.name: max(each.value, 1) for each in node.parameters}
    return values.get("parallelism", float("buffer_size" in values))


def is_dataset(value: object) -> bool:
    """True for a `tf.data.Dataset`."""
    return isinstance(value, tf.data.Dataset)


def measure(dataset: tf.data.Dataset) -> PipelineTimes:
    """Read a dataset for a second. Refuse one whose later elements or files that could change."""
    __tracebackhide__ = True
    for stage in stages_of(dataset).values():
        state = stages.work_of(stage).state
        settings = private.settings_of(stage, ("filename", "reshuffle_each_iteration"))
        moves_on = "seed" in settings and settings.get("reshuffle_each_iteration") is not False
        if settings.get("filename") or (moves_on if state == "order" else state != "none"):
            raise InputError(
                f"The dataset's `{stages.kind_of(stage)}` stage may keep state, so reading it here "
                "could change what your program gets. To time its stages, read it yourself: "
                "`for _ in dataset.take(50): pass`, under %%graphlens --profile or in "
                "`with graphlens.watch(profile=True) as run`, and then graphlens.show(run)."
            )
    pipelines, iterator = Pipelines(), iter(dataset)
    if (reading := pipelines.reading(iterator)) is None:
        raise InputError("A dataset cannot be profiled while a function is traced.")
    pipelines.describe(reading.pipeline, dataset)
    has_more = True
    while has_more and reading.pipeline.in_reads + reading.pipeline.between < _SECONDS_PROFILED:
        with pipelines.sample_of_a_read(reading) or contextlib.nullcontext():
            started, cpu = time.perf_counter(), time.process_time()
            has_more = next(iterator, pipelines) is not pipelines
            pipelines.add(reading, started, cpu, None)
    return pipelines.times()[0]
