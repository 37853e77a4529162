"""Reads what a call returned and did to the variables, and compares that between two runs."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from graphlens.autofix.check.copies import ObjectCopies

_DATASET_ELEMENTS = 3
# Of a larger tensor, evenly spaced elements are compared.
_MOST_ELEMENTS, _MOST_VARIABLE_ELEMENTS = 1 << 20, 1 << 16
# Relative to the largest value of a tensor, by the bytes of its dtype.
_TOLERANCE = {2: 1e-2, 4: 1e-4, 8: 1e-9}
# Relative to the change of a variable.
_UPDATE_TOLERANCE = 1e-2


class ResultValue(NamedTuple):
    """Holds one tensor that a call returned, or one variable after the call."""

    label: str
    shape: tuple[int, ...]
    # Flat.
    array: Any
    # For a variable, its value before the first call.
    start: Any = None

    @property
    def is_evidence(self) -> bool:
        """True if equal values would show something. All NaNs, or an unchanged variable, do not."""
        if self.start is not None and np.array_equal(self.array, self.start):
            return False
        return bool(np.isfinite(self.array).any() if _is_float(self.array) else self.array.size)


Results = Mapping[Hashable, ResultValue]


def read(result: Any, copies: ObjectCopies) -> Results:
    """Return the values in a call's result, and those of the copied variables."""
    found: dict[Hashable, ResultValue] = {
        each.label: each for each in _leaves(result, "the result")
    }
    for key, (real, copy) in copies.variables.items():
        if id(copy) in copies.step_counters:
            continue
        name = f"the variable `{real.name.removesuffix(':0')}`"
        now_and_before = (_sample(each, _MOST_VARIABLE_ELEMENTS) for each in (copy, real))
        found[key] = ResultValue(name, tuple(tf.shape(copy).numpy().tolist()), *now_and_before)
    return found


def _leaves(value: Any, label: str) -> Iterator[ResultValue]:
    if isinstance(value, tf.data.Dataset):
        value = list(itertools.islice(value, _DATASET_ELEMENTS))
    elif isinstance(value, tf.experimental.Optional):
        value = value.get_value() if value.has_value() else None
    elif isinstance(value, tf.TensorArray):
        value = value.stack()
    elif isinstance(value, tf.__internal__.CompositeTensor) and not isinstance(value, tf.Variable):
        value = tf.nest.flatten(value, expand_composites=True)
    if isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(each, f"{label}[{key!r}]")
    elif isinstance(value, np.ndarray | np.generic | int | float):
        yield ResultValue(label, np.shape(value), np.ravel(value).copy())
    elif tf.is_tensor(value) and value.dtype not in (tf.resource, tf.variant):
        yield ResultValue(label, tuple(value.shape), _sample(value, _MOST_ELEMENTS))


def _sample(tensor: Any, most: int) -> Any:
    flat = tf.reshape(tensor, [-1])
    return flat[:: len(flat) // most + 1].numpy()


def _is_float(array: Any) -> bool:
    return array.dtype.kind in "fc" or array.dtype.name == "bfloat16"


def _largest(array: Any) -> float:
    sizes = np.abs(array.astype(np.complex128))
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def _change(value: ResultValue) -> float:
    is_comparable = value.start is not None and value.start.shape == value.array.shape
    return _largest(value.array - value.start) if is_comparable and _is_float(value.array) else 0


def difference(old: Results, new: Results) -> str:
    """Describe the first difference beyond rounding, or return an empty string."""
    with np.errstate(all="ignore"):
        # Some weights, such as a bias before batch normalization, get only rounding noise as their
        # gradient. So in a model, a difference must also be large beside the typical update.
        changes = list(filter(None, map(_change, old.values())))
        noise = 0.05 * float(np.median(changes)) if len(changes) > 4 else 0.0
        for key in {**old, **new}:
            if key in old and key in new:
                if words := _differs(old[key], new[key], noise):
                    return f"{old[key].label} {words}"
            elif (value := old.get(key) or new[key]).start is None:
                return f"{value.label} is {'missing' if key in old else 'new'}"
    return ""


def _differs(value: ResultValue, patched: ResultValue, noise: float) -> str:
    old, new = value.array, patched.array
    if (old.dtype, value.shape) != (new.dtype, patched.shape):
        return f"is {new.dtype} {patched.shape}, not {old.dtype} {value.shape}"
    if _is_float(old):
        tolerance = _TOLERANCE[old.real.dtype.itemsize] * _largest(old)
        if value.start is not None:
            # An update is often far smaller than its variable, so it is the update that must agree.
            tolerance = max(tolerance / 100 + _UPDATE_TOLERANCE * _change(value), noise)
        one, other = (each.astype(np.complex128) for each in (new, old))
        is_wrong = ~np.isclose(one, other, rtol=0, atol=tolerance, equal_nan=True)
    else:
        is_wrong = np.array(old != new)
    if not is_wrong.any():
        return ""
    first = int(np.argmax(is_wrong))
    return f"has {str(new.flat[first]):.40} in place of {str(old.flat[first]):.40}"
