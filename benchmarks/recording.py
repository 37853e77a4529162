"""What recording costs the user's program, in time and in memory."""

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
from graphlens.tf import hook
from tests import stories

_CALLS = 100
_NEIGHBOURS = 10


def _tiny(x):
    return x * 2 + 1


def measure(run):
    cached, x = tf.function(_tiny), tf.ones(3)
    lstm = stories.text_lstm()

    def calls():
        return [lambda: cached(x)] * _CALLS

    def retraces():
        function = tf.function(_tiny)
        shapes = [tf.ones(length) for length in range(20)]
        return [lambda x=x: function.get_concrete_function(x) for x in shapes]

    def trace_of(build):
        return lambda: [build().get_concrete_function]

    rows = []
    for what, prepare, pairs, most in (
        ("A cached call", calls, 40, 1.02),
        ("A trace of `x * 2 + 1`", retraces, 7, 1.1),
        ("A trace of `text_lstm`", trace_of(lambda: workloads.forward_pass(lstm)), 7, 1.1),
        ("A trace of `unrolled_rnn(100)`", trace_of(lambda: stories.unrolled_rnn(100)), 4, 1.1),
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
                started = time.perf_counter()
                for step in steps:
                    step()
                times[is_on].append((time.perf_counter() - started) / len(steps))
    on, off = times[True][1:], times[False][1:]
    ratios = [one / other for one, other in zip(on, off, strict=True)]
    return statistics.median(on), statistics.median(off), statistics.median(ratios)


def _many_traces():
    function = tf.function(_tiny)
    kept = {}
    with _our_shares() as shares, graphlens.watch() as recording:
        empty = _bytes_kept(recording)
        for number in range(1, 10_001):
            function.get_concrete_function(tf.TensorSpec([number]))
            if number in (1_000, 10_000):
                kept[number] = _bytes_kept(recording) - empty
            if number > 2_000 + _NEIGHBOURS:
                _skip_tensorflows_search(function)
    assert recording.sites[0].traces == len(shares) == 10_000
    late, early = (
        statistics.median(shares[number - 1 - _NEIGHBOURS : number + _NEIGHBOURS])
        for number in (2_000, 20)
    )
    memory = "Memory that recording keeps, at 10,000 traces against 1,000"
    return [
        ratio_row("Our share of the 2,000th trace, against the 20th", late, early, 2),
        ratio_row(memory, kept[10_000], kept[1_000], 2, size),
    ]


def _skip_tensorflows_search(function):
    """It tries each earlier trace in turn, which would take ten minutes. The traces stay alive."""
    for earlier in function._function_cache._dispatch_dict.values():
        earlier.clear()


@contextlib.contextmanager
def _our_shares():
    shares, record = [], hook._record

    def timed(*arguments):
        started = time.perf_counter()
        record(*arguments)
        shares.append(time.perf_counter() - started)

    hook._record = timed
    try:
        yield shares
    finally:
        hook._record = record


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
