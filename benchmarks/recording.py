"""What recording costs the user's program: memory, and CPU time on the thread that calls."""

import contextlib
import gc
import statistics
import sys
import time
import types

import tensorflow as tf

import graphlens
from benchmarks import workloads
from benchmarks.run import progress
from benchmarks.tables import RATIO_HEADS, ratio_row, size, table
from graphlens.recording import trace_hook
from graphlens.recording.recorder import recorder
from graphlens.recording.store import TraceStore
from tests import stories

_CALLS = 100
_RATE = 0.5
# So many traces from the 2,000th on take turns with the 20th of as many new functions.
_NEIGHBOURS = 21


def _tiny(x):
    return x * 2 + 1


def measure(run):
    cached, x = tf.function(_tiny), tf.ones(3)
    compiled, reading = tf.function(_tiny, jit_compile=True), tf.function(lambda x: x * _RATE)
    # Only a graph that was traced and compiled under a recording has its runs looked at.
    with graphlens.watch():
        for function in (cached, compiled, reading):
            function(x)
    lstm = stories.text_lstm()

    def calls():
        return [lambda: cached(x)] * _CALLS

    def compiled_calls():
        return [lambda: compiled(x)] * _CALLS

    def calls_that_read_a_number():
        return [lambda: reading(x)] * _CALLS

    def retraces():
        function = tf.function(_tiny)
        shapes = [tf.ones(length) for length in range(20)]
        return [lambda x=x: function.get_concrete_function(x) for x in shapes]

    def trace_of(build):
        return lambda: [build().get_concrete_function]

    rows = []
    for what, prepare, pairs, most in (
        ("A cached call", calls, 100, 1.02),
        ("A cached call that holds a Python number", calls_that_read_a_number, 100, 1.02),
        ("A cached call under XLA", compiled_calls, 100, 1.05),
        ("A trace of `x * 2 + 1`", retraces, 10, None),
        ("A trace of `text_lstm`", trace_of(lambda: workloads.forward_pass(lstm)), 50, 1.15),
        ("A trace of `unrolled_rnn(100)`", trace_of(lambda: stories.unrolled_rnn(100)), 15, 1.15),
    ):
        on, off, ratio = _on_and_off(prepare, pairs * run.rounds)
        rows.append(ratio_row(f"{what}, recording on against off", on, off, most, ratio=ratio))
    progress("Tracing one function 10,000 times")
    return [table(RATIO_HEADS, rows + _many_traces())]


def _on_and_off(prepare, pairs):
    """The median of neighbours' ratios, which a machine that changes speed does not disturb."""
    times = {True: [], False: []}
    for number in range(pairs + 1):
        for is_on in (True, False) if number % 2 else (False, True):
            steps = prepare()
            with graphlens.watch() if is_on else contextlib.nullcontext():
                # Setting the hooks costs the next calls about 0.3 ms in all, once.
                for step in steps if len(steps) == _CALLS else ():
                    step()
                started = time.thread_time()
                for step in steps:
                    step()
                times[is_on].append((time.thread_time() - started) / len(steps))
    on, off = times[True][1:], times[False][1:]
    ratios = [one / other for one, other in zip(on, off, strict=True)]
    return statistics.median(on), statistics.median(off), statistics.median(ratios)


def _many_traces():
    old = _Retracer()
    empty = _bytes_kept(old.recording)
    old.trace_up_to(1_000)
    few = _bytes_kept(old.recording) - empty
    old.trace_up_to(1_999)
    late, early = [], []
    for _ in range(_NEIGHBOURS):
        young = _Retracer()
        young.trace_up_to(19)
        early.append(young.our_share_of_the_next())
        late.append(old.our_share_of_the_next())
    del young
    old.trace_up_to(10_000)
    many = _bytes_kept(old.recording) - empty
    shares = statistics.median(late), statistics.median(early)
    memory = "Memory that recording keeps, at 10,000 traces against 1,000"
    return [
        ratio_row("Our share of the 2,000th trace, against the 20th", *shares, 2),
        ratio_row(memory, many, few, 2, size),
    ]


class _Retracer:
    """One function, traced for ever new shapes, in a recording of its own."""

    def __init__(self):
        self.recording = TraceStore()
        self._function = tf.function(_tiny)
        self._traces = 0

    def trace_up_to(self, count):
        """TensorFlow would try each earlier trace in turn, for ten minutes. They all stay alive."""
        tables = self._function._function_cache._dispatch_dict.values()
        with self._recorded():
            while self._traces < count:
                self._trace()
                for each in tables:
                    each.clear()
        for each in tables:
            for concrete in self._function._function_cache.values():
                each.add_target(concrete.function_type)
        assert [site.traces for site in self.recording.sites] == [count]

    def our_share_of_the_next(self):
        with self._recorded() as shares:
            self._trace()
        (share,) = shares
        return share

    def _trace(self):
        self._traces += 1
        self._function.get_concrete_function(tf.TensorSpec([self._traces]))

    @contextlib.contextmanager
    def _recorded(self):
        """Always timed: the timer is the innermost user frame, and so is the one call site."""
        recorder.start(self.recording)
        try:
            with _our_shares() as shares:
                yield shares
        finally:
            recorder.stop(self.recording)


@contextlib.contextmanager
def _our_shares():
    shares, record = [], trace_hook._record

    def timed(*arguments):
        started = time.thread_time()
        record(*arguments)
        shares.append(time.thread_time() - started)

    trace_hook._record = timed
    try:
        yield shares
    finally:
        trace_hook._record = record


def _bytes_kept(recording):
    """All data in reach of the recording and of graphlens's own tables, each object once."""
    gc.collect()
    modules = [each for name, each in sys.modules.items() if name.startswith("graphlens.")]
    values = [value for module in modules for value in vars(module).values()]
    pending = [recording, *(each for each in values if not callable(each))]
    seen, total = {id(vars(module)) for module in modules} | {id(__builtins__)}, 0
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, types.ModuleType | type):
            continue
        seen.add(id(value))
        total += sys.getsizeof(value)
        is_function = isinstance(value, types.FunctionType)
        pending += (value.__closure__ or ()) if is_function else gc.get_referents(value)
    return total
