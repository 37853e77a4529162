"""Reviews one call of a function, and of all the user's code that it runs, for use in a graph."""

from __future__ import annotations

import ast
import inspect
from types import CodeType, FrameType
from typing import Any

from graphlens.rules.eager_loop import values
from graphlens.rules.eager_loop.evidence import Review
from graphlens.rules.eager_loop.interpreting import Interpreter, NotInAGraph
from graphlens.source import syntax, user_code

_MOST_MET = 200


class Reviewer:
    """Fills in a `Review`, from the frames of functions that are about to run."""

    def __init__(self) -> None:
        self.review = Review()
        # The functions that were followed by name, and those that a library was seen to call.
        self._reached: set[ast.AST] = set()
        self._met: set[tuple[int, int]] = set()

    def begin(self, frame: FrameType) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Review the function that would be compiled. Return the arguments of its call."""
        code, given = frame.f_code, _arguments(frame)
        for name, value in given.items():
            self.review.shapes[name], self.review.arguments[name] = values.trace_key(value)
        tree = syntax.parse(code.co_filename)
        node = tree.definition_of(code)
        if node is None:
            self.review.obstacle = "has no source"
            return (), {}
        names = code.co_varnames[: code.co_argcount]
        if node in tree.methods and not _can_hold_traces(given[names[0]]):
            self.review.obstacle = "belongs to an object without a hash, which `tf.function` needs"
        self._run(frame, node, is_root=True)
        self._reached.add(node)
        rest = inspect.getargvalues(frame)
        args = [given[each] for each in names[node in tree.methods :]]
        return (*args, *given.get(rest.varargs or "", ())), given | given.get(
            rest.keywords or "", {}
        )

    def meet(self, frame: FrameType) -> None:
        """Review a function of the user's that the call has reached, unless that is done."""
        code = frame.f_code
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        key = id(code), 0 if values.is_tensor(values.live(values.as_traced(first))) else id(first)
        is_function = code.co_name == "<lambda>" or not code.co_name.startswith("<")
        is_generated = user_code.is_from_a_string(code.co_filename)
        if key in self._met or self.review.obstacle or is_generated or not is_function:
            return
        if len(self._met) < _MOST_MET:
            self._met.add(key)
            node = syntax.parse(code.co_filename).definition_of(code)
            if node is None:
                self.review.risks.append(f"The source of `{code.co_name}` cannot be read.")
            elif node not in self._reached:
                self._run(frame, node, is_root=False)

    def _run(self, frame: FrameType, node: syntax.Definition, is_root: bool) -> None:
        given = _arguments(frame)
        own = {k: values.live(values.as_traced(v, k * is_root)) for k, v in given.items()}
        outside = {k: v for k, v in frame.f_locals.items() if k not in given}
        file = frame.f_code.co_filename
        interpreter = Interpreter(self.review, self._reached, file, frame.f_globals, outside)
        try:
            results = interpreter.run(node, own)
        except NotInAGraph as refusal:
            self.review.obstacle = self.review.obstacle or str(refusal)
            return
        if is_root and any(
            each is values.Made.PYTHON or type(each) is values.Array for each in results
        ):
            self.review.risks.append(
                f"`{syntax.name_of(node)}` returns a Python or NumPy value, which becomes a tensor."
            )


def _arguments(frame: FrameType) -> dict[str, Any]:
    code: CodeType = frame.f_code
    spread = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + spread]
    return {name: frame.f_locals[name] for name in names if name in frame.f_locals}


def _can_hold_traces(instance: Any) -> bool:
    return type(instance).__hash__ is not None and bool(type(instance).__weakrefoffset__)
