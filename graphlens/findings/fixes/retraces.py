"""Writes the fix for a function's retraces, from its recorded calls.

Each piece of advice also applies itself to those calls. If every piece can, the traces that the
changed calls would need are counted, and that is the proof.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence

from graphlens.findings.fixes import forecast
from graphlens.findings.fixes.new_functions import advice_for_new_functions
from graphlens.findings.fixes.python_values import advice_for_value
from graphlens.findings.fixes.shapes import advice_for_shapes
from graphlens.program.constants import TensorType
from graphlens.program.offers import StoredGraph
from graphlens.traces.arguments import Argument, Arguments, Key, KeyPath, argument_at
from graphlens.traces.records import UNAVOIDABLE, Reads, TraceRecord
from graphlens.wording import code, counted, named

_MOST_PATHS = 4
_NOTHING_TO_FIX = "These are first traces, which no change avoids."


def fix_for(
    function: str,
    traces: Sequence[TraceRecord],
    elsewhere: Sequence[Arguments],
    is_complete: bool,
    graphs: Mapping[str, StoredGraph],
) -> str:
    """`elsewhere` are the function's calls from other lines, which the fix must not break."""
    return _Fix(function, traces, graphs).write(elsewhere, is_complete)


def _tensor(dtype: str, shape: forecast.Shape) -> Argument:
    return Argument("tensor", tensor=TensorType(dtype, shape))


class _Fix:
    def __init__(
        self, function: str, traces: Sequence[TraceRecord], graphs: Mapping[str, StoredGraph]
    ) -> None:
        self._function = function
        self._graphs = graphs
        self._all = traces
        self._traces = [t for t in traces if t.cause not in UNAVOIDABLE]
        self._calls: list[Arguments] = [facts.arguments for facts in self._traces]
        self._advice: list[str] = []
        # Only then does the number of traces follow from the recorded types.
        self._is_decided = len(self._traces) == len(traces) and not any(t.failure for t in traces)

    def write(self, elsewhere: Sequence[Arguments], is_complete: bool) -> str:
        if not self._traces:
            return _NOTHING_TO_FIX
        if any(trace.cause == "new_function" for trace in self._traces):
            text, passed = advice_for_new_functions(self._function, self._traces)
            self._advice.append(text)
            self._pass_in(passed)
        elif len({facts.function_id for facts in self._traces}) > 1:
            self._is_decided = False
        last = self._traces[-1]
        if last.origin not in ("function", "method"):
            # The arguments are a library's, so only what is passed to that library can change.
            causes = named(each.cause for facts in self._traces for each in facts.differences)
            if causes:
                self._advice.append(
                    f"Give {last.through or self._function} inputs of one form in every call: "
                    f"they have differed in {causes}. Cast and pad them before the call."
                )
            return "\n".join(self._advice) or _NOTHING_TO_FIX
        for cause, advise in (
            ("structure", self._structure),
            ("object", self._object),
            ("dtype", self._dtype),
            ("python_value", self._value),
        ):
            paths = self._paths(cause)
            self._is_decided &= len(paths) <= _MOST_PATHS
            for path in paths[:_MOST_PATHS]:
                advise(path)
        needed = self._shapes(elsewhere)
        if not self._advice:
            return _NOTHING_TO_FIX
        if self._is_decided and is_complete and needed < len(self._all):
            self._advice.append(f"{counted(len(self._all), 'trace')} -> {needed}")
        return "\n".join(self._advice)

    def _paths(self, cause: str) -> list[KeyPath]:
        found = (d.path for facts in self._traces for d in facts.differences if d.cause == cause)
        return [path for path, _ in collections.Counter(found).most_common()]

    def _seen(self, path: KeyPath) -> list[Argument]:
        return [each for call in self._calls if (each := argument_at(call, path))]

    def _apply(self, path: KeyPath, change: Callable[[Argument], Argument]) -> None:
        self._calls = [forecast.replaced(call, path, change) for call in self._calls]

    def _unproven(self, text: str) -> None:
        self._advice.append(text)
        self._is_decided = False

    def _pass_in(self, passed: Sequence[Sequence[tuple[str, Argument]]] | None) -> None:
        if passed is None:
            self._is_decided = False
        else:
            self._calls = [
                (*((Key("parameter", k), v) for k, v in extra), *call)
                for extra, call in zip(passed, self._calls, strict=True)
            ]

    def _structure(self, path: KeyPath) -> None:
        seen = self._seen(path)
        elements = {part for each in seen for _, part in each.parts}
        kinds = {each.kind for each in seen}
        element = next(iter(elements), None)
        is_list = len(seen) == len(self._calls) and kinds <= {"list", "tuple"}
        if (
            is_list
            and len(elements) == 1
            and element
            and element.is_plain_tensor
            and element.tensor
        ):
            dtype, shape = element.tensor
            self._advice.append(
                f"Pass `{path}` as one tensor, since a list of each "
                "length is another type. Inside, "
                f"work along axis 0: tf.reduce_sum({path}, axis=0) for a sum, tf.shape({path})[0] "
                "for the length. Before the call:" + code(f"{path} = tf.stack({path})")
            )
            self._apply(
                path,
                lambda each: _tensor(dtype, None if shape is None else (len(each.parts), *shape)),
            )
        elif is_list and elements and all(each.is_number for each in elements):
            self._unproven(
                f"Pass `{path}` as a tensor, since a list of each length is another type, and use "
                "tf.function(reduce_retracing=True). Before the call:"
                + code(f"{path} = tf.constant({path})")
            )
        elif kinds == {"dict"}:
            keys = named(step.name for each in seen for step, _ in each.parts)
            self._unproven(
                f"Give `{path}` the same keys in every call ({keys}), with zeros for one that is "
                "absent, or pass only the entries that the function reads."
            )
        else:
            self._unproven(
                f"Give `{path}` the same form in every call. It has been {named(map(str, seen))}."
            )

    def _object(self, path: KeyPath) -> None:
        *_, first = Argument("object"), *(e for e in self._seen(path) if e.kind == "object")
        label = first.label
        uses = [facts.objects.get(path, Reads()) for facts in self._traces]
        names = [name for name, _ in uses[-1].values]
        if first.routine == "method":
            self._unproven(
                f"Python makes a new method object at each `obj.{label}`. Take it once, keep it in "
                f"a variable, and pass that variable as `{path}` in every call."
            )
        elif first.routine == "function":
            changing = (
                f" Give it what it takes from around it ({named(names)}) as tensor arguments, "
                f"handed on by `{self._function}`."
            )
            self._unproven(
                f"Define the function that you pass as `{path}` once, outside the loop."
                + (changing if names else "")
            )
        elif names and all(use.is_complete for use in uses) and len(path) == 1:
            parameters = [name.removeprefix(f"{path}.").replace(".", "_") for name in names]
            head, call = (
                ", ".join(
                    p
                    for name, _ in self._traces[-1].arguments
                    for p in (new if name == path[0] else [name.name])
                )
                for new in (parameters, names)
            )
            self._advice.append(
                f"Pass the tensors it reads ({named(names)}) in place of the object:"
                + code(f"def {self._function}({head}):", f"{self._function}({call})")
            )
            self._calls = [
                tuple(each for each in call if each[0] != path[0]) for call in self._calls
            ]
            self._pass_in([use.values for use in uses])
        else:
            needs = named(names) if names else f"what it needs from `{path}`"
            self._unproven(
                f"Each {label} object needs a trace of its own. Make one and reuse it, or pass "
                f"`{self._function}` tensors in its place: {needs}."
            )

    def _dtype(self, path: KeyPath) -> None:
        dtypes = [each.tensor.dtype for each in self._seen(path) if each.tensor]
        if "string" in dtypes or not all(each.is_plain_tensor for each in self._seen(path)):
            return self._unproven(f"Give `{path}` one dtype. It has been {named(dtypes)}.")
        # A float can stand for an integer, and a complex number for a float, but not the reverse.
        by_breadth = sorted(
            dtypes, key=lambda d: ("complex" in d, "float" in d, d == "float32", len(d), d)
        )
        wanted = by_breadth[-1] if "int" not in by_breadth[-1] else "int64"
        self._advice.append(
            f"Give `{path}` one dtype; it has been {named(dtypes)}. Before the call:"
            + code(f"{path} = tf.cast({path}, tf.{wanted})")
        )
        self._apply(path, lambda each: _tensor(wanted, each.tensor and each.tensor.shape))
        return None

    def _value(self, path: KeyPath) -> None:
        advice = advice_for_value(path, self._seen(path), self._traces, self._graphs)
        self._advice.append(advice.text)
        self._is_decided &= advice.is_sure
        if advice.dtype:
            self._apply(path, lambda _: _tensor(advice.dtype, ()))

    def _shapes(self, elsewhere: Sequence[Arguments]) -> int:
        """Adds the advice on shapes, where they differ. Returns the traces needed after it."""
        # A site with one trace can still have differed from a call that was never recorded.
        earlier = [
            forecast.replaced(call, each.path, lambda _, each=each: each.before)  # type: ignore[misc]
            for call, facts in zip(self._calls, self._traces, strict=True)
            for each in facts.differences
            if each.cause == "shape" and len(facts.differences) == 1
        ]
        text, needed = advice_for_shapes(
            self._calls, [*elsewhere, *earlier], self._traces, self._graphs
        )
        if text:
            self._advice.append(text)
        self._is_decided &= needed is not None
        return needed or 0
