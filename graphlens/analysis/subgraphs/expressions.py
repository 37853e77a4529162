"""Writes Python expressions, with the brackets that they need and no more."""

from __future__ import annotations

from typing import NamedTuple

_LOOSEST_FIRST = ("or", "and", "not", "< <= > >= == !=", "+ -", "* / // %", "**")
_BINDING = {each: rank for rank, row in enumerate(_LOOSEST_FIRST) for each in row.split()}
TIGHT = len(_LOOSEST_FIRST)


class Expression(NamedTuple):
    """The text of a Python expression."""

    text: str = ""
    # How tightly its outermost operator binds.
    binding: int = TIGHT

    def bound(self, least: int = TIGHT) -> str:
        """Return the text, in brackets if it binds less tightly than `least`."""
        return self.text if self.binding >= least else f"({self.text})"


def infix(operator: str, left: Expression, right: Expression) -> Expression:
    """Return the expression `left operator right`."""
    own = _BINDING[operator]
    is_associative = operator in ("and", "or")
    return Expression(f"{left.bound(own)} {operator} {right.bound(own + 1 - is_associative)}", own)


def negated(operand: Expression) -> Expression:
    """Return the expression `not operand`."""
    return Expression(f"not {operand.bound()}", _BINDING["not"])
