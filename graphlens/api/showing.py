"""The public functions that trace, show, profile, record, load and compare graphs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from graphlens.analysis.run_times import RunTimes
from graphlens.api import opening, running
from graphlens.errors import InputError
from graphlens.ir.graph import Graph, resolved_graph_of
from graphlens.ir.graph_entry import GraphEntry
from graphlens.ir.model_file import ResolvedGraph
from graphlens.progress import progress
from graphlens.recording.recorder import recorder
from graphlens.recording.store import Recording, TraceStore, store_of
from graphlens.viewer import metrics, preload
from graphlens.viewer.catalog import Catalog
from graphlens.viewer.deferred import explorer_of
from graphlens.viewer.diff import Diff, catalog_of
from graphlens.viewer.profile import Profile, parts_of
from graphlens.viewer.values.difference import Difference, view_of

if TYPE_CHECKING:
    from graphlens.viewer.explorer import Explorer


def show(obj: Any, /, *args: Any, **kwargs: Any) -> Explorer:
    """Return an explorer for `obj`'s graph, which also lists the call sites traced so far.

    Args:
        obj: A Keras model or layer, `tf.Module`, `tf.function`, plain function,
            `ConcreteFunction`, `tf.Graph`, `GraphDef`, `Graph`, `Recording`, the result of `diff`,
            or the path of a model file or a report.
        *args: Example inputs or `TensorSpec`s, where `obj` has neither traces nor a signature.
        **kwargs: Example inputs by keyword. With a path, also `load`'s `tags` and `signature`.
    """
    __tracebackhide__ = True
    preload.preload_viewer()
    if isinstance(obj, str | os.PathLike):
        # Without this block, the progress line would go blank between reading and drawing.
        with progress(f"opening {obj}"):
            loaded = _load_path(obj, args, kwargs)
            if not (isinstance(loaded, Graph) and (args or kwargs)):
                return show(loaded, *args, **kwargs)
            resolved = resolved_graph_of(loaded)
            probe = running.probe_of(resolved, args, kwargs)
            return explorer_of(Catalog.of(resolved, _outermost_recording), probe)
    if isinstance(obj, Graph):
        _refuse_examples(obj, args, kwargs)
        return explorer_of(Catalog.of(resolved_graph_of(obj), _outermost_recording))
    if isinstance(obj, Profile):
        _refuse_examples(obj, args, kwargs)
        resolved, probe, timing = parts_of(obj)
        catalog = Catalog.of(resolved, _outermost_recording)
        explorer = explorer_of(catalog, probe)
        shown = (
            metrics.timed(catalog.start(), resolved.program, timing)
            if resolved.runtime
            else metrics.sampled(catalog.start(), [(resolved.entry, timing)])
        )
        explorer.set_trait("_shown", shown)
        return explorer
    if isinstance(obj, Diff):
        _refuse_examples(obj, args, kwargs)
        return explorer_of(catalog_of(obj))
    if isinstance(obj, Difference):
        _refuse_examples(obj, args, kwargs)
        resolved, shown = view_of(obj)
        explorer = explorer_of(Catalog(resolved.entry, list, lambda: None))
        explorer.set_trait("_shown", shown)
        return explorer
    if isinstance(obj, Recording):
        _refuse_examples(obj, args, kwargs)
        with progress("reading the traces"):
            store = store_of(obj)
            return explorer_of(Catalog(None, lambda: _loop_forms(store), lambda: store))
    from graphlens.capture.registry import function_registry
    from graphlens.profiling import pipelines
    from graphlens.resolve import resolving

    if (
        not (args or kwargs)
        and _outermost_recording()
        and (failed := function_registry.only_failed(obj))
    ):
        return explorer_of(Catalog(None, list, _outermost_recording, function_id=failed))
    resolved = resolving.resolve(obj, args, kwargs)
    with progress(f"drawing {resolved.entry.name}"):
        catalog = Catalog(resolved.entry, resolving.other_entries(obj), _outermost_recording)
        if pipelines.is_dataset(obj):
            from graphlens.viewer.explorer import Explorer

            return Explorer(catalog, None, lambda: pipelines.measure(obj).timing)
        return explorer_of(catalog, running.probe_of(resolved, args, kwargs))


def trace(obj: Any, /, *args: Any, **kwargs: Any) -> Graph:
    """Return the graph that `show` would open, to query with `find` or `to_networkx`.

    Where no trace exists yet this runs `obj`'s Python, as any trace does.
    """
    __tracebackhide__ = True
    if isinstance(obj, str | os.PathLike):
        if isinstance(loaded := _load_path(obj, args, kwargs), Graph):
            return loaded
        raise InputError(f"'{obj}' is a report, which holds no graph. Use graphlens.show or load.")
    if isinstance(obj, Graph):
        _refuse_examples(obj, args, kwargs)
        return obj
    if isinstance(obj, Recording):
        _refuse_examples(obj, args, kwargs)
        entry = Catalog(None, list, lambda: store_of(obj)).first()
        if entry is None:
            raise InputError(
                "This Recording holds no graph. Call a tf.function in a graphlens.watch() block."
            )
        return Graph(ResolvedGraph(entry))
    from graphlens.resolve import resolving

    return Graph(resolving.resolve(obj, args, kwargs))


def profile(obj: Any, /, *args: Any, **kwargs: Any) -> Profile:
    """Time warm calls, and return each op's time, runs, FLOPs and bytes.

    The calls run on copies of your variables, so weights and optimizer state stay as they are.

    Args:
        obj: Anything that `trace` takes and that can run, or a `Graph` of it. A dataset is read
            for a second, and each stage gets its time.
        *args: Real inputs, as in a call.
        **kwargs: The inputs that are passed by keyword.
    """
    __tracebackhide__ = True
    from graphlens.profiling import pipelines, timing
    from graphlens.resolve import tracing

    if pipelines.is_dataset(obj) and not (args or kwargs):
        with progress("timing the dataset"):
            pipeline = pipelines.measure(obj)
        return Profile(pipeline.timing, ResolvedGraph(pipeline.entry), None, show)
    is_traced = isinstance(obj, Graph) or tracing.is_concrete(obj)
    graph = trace(obj) if is_traced else trace(obj, *args, **kwargs)
    resolved = resolved_graph_of(graph)
    with progress(f"timing {resolved.entry.name}"):
        measured = timing.measure(resolved, args, kwargs)
    probe = running.probe_of(resolved, args, kwargs)
    return Profile(measured, resolved, probe, show)


@contextlib.contextmanager
def watch(catch_nan: bool = False, profile: bool = False) -> Iterator[Recording]:
    """Record every trace, on any thread, until the block ends. Blocks may nest.

    Args:
        catch_nan: Also keeps the first training step that makes a NaN or an Inf.
        profile: Also measures where the block's time goes. The result is ready when it ends.
    """
    with recording_into(TraceStore(), catch_nan, profile) as store:
        yield Recording(store)


@contextlib.contextmanager
def recording_into(
    store: TraceStore, catch_nan: bool, profile: bool = False
) -> Iterator[TraceStore]:
    """Record every trace in the block into `store`, and optionally catch NaNs and time calls.

    The NaN guard may change the inputs of a call, so it goes on first and the other hooks wrap it.
    """

    def note_times(times: RunTimes) -> None:
        # Every share is of the same whole, which leaves out setting the hooks.
        store.seconds = times.seconds
        store.note_times(times)

    with contextlib.ExitStack() as stack:
        if catch_nan:
            stack.enter_context(running.catching_nan(store.catch))
        if profile:
            stack.enter_context(running.sampling(note_times))
        recorder.start(store)
        stack.callback(recorder.stop, store)
        yield store


def load(
    path: str | os.PathLike[str], tags: opening.Tags = None, signature: str | None = None
) -> Graph | Recording:
    """Return the `Graph` in a model file, or the `Recording` in a report. No code in it is run.

    Args:
        path: A SavedModel, GraphDef, `.meta`, `.tflite`, `.keras` or `.h5` file, a Keras config,
            or a report.
        tags: Which meta graph of a SavedModel: a tag or several. By default "serve", or the first.
        signature: The name of a signature, or of a saved function. By default "serving_default".
    """
    __tracebackhide__ = True
    return opening.load(path, tags, signature)


def diff(a: Any, b: Any) -> Diff:
    """Compare two models' signatures, ops, layers and weights. The result displays itself.

    Each of `a` and `b` is a `Graph`, or anything that `trace` takes without example inputs.
    """
    __tracebackhide__ = True
    before, after = resolved_graph_of(trace(a)), resolved_graph_of(trace(b))
    are_paths = all(isinstance(each, str | os.PathLike) for each in (a, b))
    with progress("comparing the models"):
        return Diff(before, after, _outermost_recording, are_paths)


def _load_path(path: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Graph | Recording:
    """Load a file, and remove `tags` and `signature` from `kwargs`."""
    tags, signature = kwargs.pop("tags", None), kwargs.pop("signature", None)
    return opening.load(path, tags, signature, examples=(args, kwargs))


def _loop_forms(store: TraceStore) -> list[GraphEntry]:
    # A report, or a recording with no traces yet, must not import TensorFlow.
    if not store.graphs():
        return []
    from graphlens.resolve import resolving

    return resolving.recorded_loop_forms(store)


def _outermost_recording() -> TraceStore | None:
    return next(iter(recorder.active), None)


def _refuse_examples(obj: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if args or kwargs:
        raise InputError(
            f"A {type(obj).__name__} is already traced, so it takes no example inputs. "
            "Leave them out, or pass the function or model itself."
        )
