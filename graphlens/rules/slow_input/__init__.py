"""Finds input pipelines that the program waits for, and the fix that suits the slowest stage."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from graphlens.analysis.run_times import PipelineTimes, RunTimes, StageTimes
from graphlens.formatting import duration
from graphlens.rules.rule import Findings, Rule, RuleContext
from graphlens.rules.slow_input import patches
from graphlens.source.patch import NoPatch, Patch
from graphlens.traces.records import Fix

_LEAST_SECONDS = 0.25
# Of the run without its start, tracing and compiling, which a longer run would not repeat.
_LEAST_SHARE_OF_RUN = 0.1
_LEAST_SHARE_OF_LOOP = 0.25
# The part of the wait that the stage's own time must explain. It leaves out the time in which
# threads hand elements over, which is most of the wait where the elements are small.
_LEAST_EXPLAINED = 0.15
# Under these times for one element, most of it is the fixed cost of a call.
_QUICK_GRAPH, _QUICK_PYTHON = 0.0003, 0.0015
_LEAST_BATCH = 8
# So few quick calls cannot add up to a wait. A sample at the end of the data shows them all the
# same, since the calls that find no element count too.
_FEW_CALLS = 100
_MOST_BYTES_CACHED = 1 << 30
_BATCHES = ("batch", "padded_batch")

_EXAMPLE = """import time
def read(index):
    time.sleep(0.01)
    return index
data = tf.data.Dataset.range(64)
data = data.map(lambda i: tf.numpy_function(read, [i], tf.int64){})  # finding
for batch in data.batch(8):
    pass
"""


class _Suggestion(NamedTuple):
    advice: str
    patch: Callable[[], Patch] | None = None


class SlowInput(Rule):
    """Reports a wait only where a change to the pipeline would shorten it."""

    kind = "slow_input"
    title = "Slow input"
    patch_goal = "faster"
    example_command = "run --profile"
    valid = (_EXAMPLE.format(", num_parallel_calls=8").replace("  # finding", ""),)
    invalid = (_EXAMPLE.format(""),)

    def check_profile(self, times: RunTimes, context: RuleContext) -> Findings:
        parts = times.parts
        steady = parts["waiting"] + parts["graphs"] + parts["eager"] + parts["python"]
        for pipeline in times.pipelines:
            in_loop = _LEAST_SHARE_OF_LOOP * (pipeline.waiting + pipeline.working)
            if pipeline.waiting < max(_LEAST_SECONDS, _LEAST_SHARE_OF_RUN * steady, in_loop):
                continue
            stage = max(pipeline.stages, key=_delay)
            is_cause = _is_cause(stage, pipeline)
            suggestions = list(_suggestions(pipeline, stage)) if is_cause else []
            own = [each for each in pipeline.stages if each.source and not each.is_made_by_keras]
            if _would_overlap(pipeline) and own:
                suggestions.append(_prefetch(pipeline, own[-1]))
            named = stage if is_cause or not own else own[-1]
            if not (suggestions and (source := named.source or pipeline.reader)):
                continue
            message = (
                f"The program waited {duration(pipeline.waiting)} for this dataset, "
                f"{min(pipeline.waiting / times.seconds, 1):.0%} of the run. "
            ) + (_cause(stage) if is_cause else "It starts on an element only when asked for it.")
            op = pipeline.entry.graph.key, named.path
            yield self.finding(source, None, message, _fix(suggestions), [pipeline.reader], op)


def _delay(stage: StageTimes) -> float:
    return stage.seconds / max(stage.threads, 1)


def _is_cause(stage: StageTimes, pipeline: PipelineTimes) -> bool:
    """True if the stage explains the wait. Before a `prefetch`, a longer step would hide it."""
    is_ahead = any(e.kind == "prefetch" and stage.path in e.upstream for e in pipeline.stages)
    is_hidden = is_ahead and _delay(stage) < pipeline.working / 2
    # On a busy machine, much of the wait is for a core, and no stage counts that.
    waiting = pipeline.waiting * min(max(pipeline.busy_cores, 0.3), 1)
    return not is_hidden and _delay(stage) >= _LEAST_EXPLAINED * waiting


def _cause(stage: StageTimes) -> str:
    name = "The generator" if stage.kind == "from_generator" else f"Its `{stage.kind}` stage"
    each = duration(stage.seconds / max(stage.elements, 1))
    how = "" if stage.asks_for_threads or stage.threads > 1 else ", one after another"
    return f"{name} took {each} for each element{how}."


def _fix(suggestions: list[_Suggestion]) -> Fix:
    """Return all the advice, with the patch of the first suggestion."""
    advice, make = [each.advice for each in suggestions], suggestions[0].patch
    try:
        return Fix(advice, make() if make else None)
    except NoPatch as refusal:
        return Fix([*advice, f"There is no patch. {refusal.reason}"])


def _suggestions(pipeline: PipelineTimes, stage: StageTimes) -> Iterator[_Suggestion]:
    """Yield what would make this stage take less time, the best first."""
    after = [each for each in pipeline.stages if stage.path in each.upstream]
    is_generator, work = stage.kind == "from_generator", stage.work
    if stage.is_made_by_keras:
        if is_generator and stage.seconds > _QUICK_PYTHON * 2 * stage.elements:
            yield _Suggestion(
                "Keras takes one batch at a time from it. Load batches side by side: use a "
                "`keras.utils.PyDataset` with `workers=8`, or a `tf.data` map with parallel calls."
            )
        return
    if any(each.kind == "cache" and each.passes > 1 for each in after):
        return  # Only the first pass waits.
    batch = next((each for each in after if each.kind in _BATCHES), None)
    is_quick = stage.seconds < stage.elements * (
        _QUICK_PYTHON if work.calls_python else _QUICK_GRAPH
    )
    if is_quick and batch and stage.elements >= max(_LEAST_BATCH * pipeline.elements, _FEW_CALLS):
        if is_generator:
            yield _Suggestion(
                "Each element costs a call into Python. Let the generator yield whole batches, and "
                "remove `batch`. If the data is in arrays, use `from_tensor_slices` instead."
            )
        elif stage.kind == "map" and (work.is_arithmetic or work.calls_python):
            can_swap = work.is_elementwise and after[0] is batch and batch.kind == "batch"
            yield _Suggestion(
                "Most of that is the fixed cost of a call. Put `batch` before `map`, so that the "
                "function runs once for each batch."
                + " It must then work on a whole batch."
                * (not work.is_elementwise),
                (lambda: patches.batch_first(stage, pipeline.stages)) if can_swap else None,
            )
    # Python runs one thread at a time, so threads help only where it waits.
    computes_in_python = work.calls_python and pipeline.busy_cores > 0.7
    cache = _cache(stage, pipeline.stages, after)
    if cache and computes_in_python:
        yield cache
    if not (is_quick or stage.asks_for_threads or stage.threads > 1):
        yield from _side_by_side(stage, pipeline.stages, computes_in_python)
    if cache and not computes_in_python:
        yield cache


def _side_by_side(
    stage: StageTimes, stages: Sequence[StageTimes], computes_in_python: bool
) -> Iterator[_Suggestion]:
    work = stage.work
    limit = computes_in_python * (
        " The function computes in Python, which runs one thread at a time. So this helps only "
        "with large NumPy calls; otherwise write it with TensorFlow's ops."
    )
    if stage.kind == "from_generator":
        yield _Suggestion(
            "A generator runs on one thread. Let it yield only names or indexes, and do the work "
            f"in a `map` with `num_parallel_calls=tf.data.AUTOTUNE`.{limit}"
        )
    elif stage.kind == "flat_map":
        yield _Suggestion(
            "Use `interleave` with `num_parallel_calls=tf.data.AUTOTUNE`, to read several inner "
            f"datasets at once. It mixes their elements.{limit}"
        )
    # TensorFlow already gives threads to a map that has no state.
    elif stage.kind == "interleave" or (
        stage.kind == "map" and (work.calls_python or work.state != "none")
    ):
        # Autotuning goes no higher than the number of cores, which is too few for waits.
        is_waiting = stage.kind == "map" and work.calls_python and not computes_in_python
        calls = 16 if is_waiting else None
        has_state = any(each.work.state == "some" for each in stage.up_to(stages))
        yield _Suggestion(
            f"Pass `num_parallel_calls={calls or 'tf.data.AUTOTUNE'}`, so that several elements "
            f"are made at once. Their order stays the same.{limit}"
            + " TensorFlow runs one call for each core. For more, also set "
            "`threading.private_threadpool_size` in the dataset's `tf.data.Options`."
            * is_waiting
            + " Random draws and other state may then meet them in another order." * has_state,
            None
            if has_state or computes_in_python
            else lambda: patches.in_parallel(stage, stages, calls),
        )


def _cache(
    stage: StageTimes, stages: Sequence[StageTimes], after: list[StageTimes]
) -> _Suggestion | None:
    """Return the suggestion for a stage that makes the same elements in each pass."""
    passes = (
        min(stage.passes, round(stage.elements / stage.length)) if stage.length else stage.passes
    )
    if (
        passes < (3 if stage.asks_for_threads else 2)
        or any(each.work.state == "some" for each in stage.up_to(stages))
        or any(each.kind == "take" for each in after)
    ):
        return None
    is_shuffled = any(each.work.state == "order" for each in stage.up_to(stages))
    is_large = stage.bytes / passes > _MOST_BYTES_CACHED
    advice = "The stage runs again in each pass over the data. "
    if any(each.work.calls_python for each in stage.up_to(stages)):
        advice += "If it gives the same each time, add"
    else:
        advice += "Add"
    advice += " `.cache(path)`" if is_large else " `.cache()`"
    advice += " after it" + ", and move `shuffle` after the cache" * is_shuffled + "."
    has_patch = stage.length and not is_shuffled and not is_large
    has_patch = has_patch and all(each.work.state == "none" for each in stage.up_to(stages))
    return _Suggestion(advice, (lambda: patches.cached(stage, stages)) if has_patch else None)


def _would_overlap(pipeline: PipelineTimes) -> bool:
    """True if the pipeline is idle while the program works, for a good part of the time."""
    if pipeline.works_ahead or not pipeline.elements:  # With no counts, that is not known.
        return False
    whole = pipeline.waiting + pipeline.working
    return min(pipeline.waiting, pipeline.working) > _LEAST_SHARE_OF_LOOP * whole


def _prefetch(pipeline: PipelineTimes, last: StageTimes) -> _Suggestion:
    has_state = any(each.work.state == "some" for each in pipeline.stages)
    return _Suggestion(
        "End the pipeline with `.prefetch(2)`, so that the next element is made during the step.",
        None if has_state else lambda: patches.prefetched(last, pipeline.stages),
    )
