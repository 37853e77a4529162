"""The public function that compares the values of two ways of running a model."""

from __future__ import annotations

import contextlib
import os
import random
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from graphlens import importers
from graphlens.api.showing import show, trace
from graphlens.errors import InputError, explained
from graphlens.ir.graph import Graph, resolved_graph_of
from graphlens.progress import progress
from graphlens.viewer.values.difference import Difference

if TYPE_CHECKING:
    from graphlens.divergence.side import Reference, Side

# Keras marks parts of its errors for a terminal.
_BOLD = r"\x1b\[\d+m"


def compare_values(a: Any, b: Any, /, *args: Any, **kwargs: Any) -> Difference:
    """Run `a` and `b` on the inputs, and find the op at which their values part.

    The result is false if the outputs agree to rounding. Variables and random state stay as they
    are.

    Args:
        a: The reference: anything that `trace` takes and that can run, or a `Graph`.
        b: The same; or "eager" or "xla" for `a` run that way; or a TFLite model as bytes, a path
            or an `Interpreter`.
        *args: Real inputs, as in a call.
        **kwargs: The inputs that are passed by keyword.
    """
    __tracebackhide__ = True
    if (isinstance(a, str) and a in ("eager", "xla")) or isinstance(a, bytes):
        raise InputError(
            'The reference comes first, and "eager", "xla" or a TFLite model second, as in '
            'graphlens.compare_values(model, "xla", x).'
        )
    from graphlens.divergence.layer_search import functions_kept

    with functions_kept(), progress("comparing values"), _python_seeds_restored():
        from graphlens.divergence.comparing import compare

        reference = _reference("a", a, args, kwargs)
        return Difference(compare(reference, _side(b, reference)), show)


def _reference(name: str, target: Any, args: Any, kwargs: Any) -> Reference:
    __tracebackhide__ = True
    from graphlens.divergence.side import Reference
    from graphlens.resolve import tracing

    is_traced = isinstance(target, Graph) or tracing.is_concrete(target)
    try:
        with progress(f"tracing {name}"):
            graph = trace(target) if is_traced else trace(target, *args, **kwargs)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"`{name}` cannot be traced on these inputs. Check their number, shapes and dtypes. "
            f"{re.sub(_BOLD, '', explained(error))}"
        ) from error
    return Reference(resolved_graph_of(graph), args, kwargs)


def _side(b: Any, reference: Reference) -> Side:
    __tracebackhide__ = True
    from graphlens.divergence import sides

    is_path = isinstance(b, str | os.PathLike)
    if is_path and b in ("eager", "xla"):
        return sides.EagerSide() if b == "eager" else sides.XlaSide(reference)
    if isinstance(b, str) and b.isalnum() and not os.path.exists(b):
        raise InputError(
            f'\'{b}\' is neither a file nor a way to run a model. Pass "eager", "xla", a second '
            "model, or a TFLite model."
        )
    if not is_path or importers.detect_format(os.fsdecode(b)).kind == "tflite":
        from graphlens.divergence.lite import lite_side

        if lite := lite_side(b):
            return lite
    return sides.GraphSide(_reference("b", b, reference.args, reference.kwargs))


@contextlib.contextmanager
def _python_seeds_restored() -> Iterator[None]:
    """Put back the generators of Python and NumPy, which the model's own code may draw from."""
    import numpy as np

    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
