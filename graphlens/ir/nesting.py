"""Refuses a program whose bodies nest too deeply, or whose calls multiply without bound."""

from __future__ import annotations

from graphlens.errors import InputError
from graphlens.ir.model import Program
from graphlens.ir.model_file import MOST_NESTING, MOST_OPS_THROUGH_CALLS


def check_depth(depth: int) -> None:
    """Raise an error if bodies are nested more deeply than the limit."""
    if depth > MOST_NESTING:
        raise InputError(
            f"This graph nests loops, branches and calls more than {MOST_NESTING} deep, which is "
            "graphlens's limit. Show one of its inner functions."
        )


def checked(program: Program) -> Program:
    """Return the program, or raise an error if it is too deep or too large with calls expanded."""
    # For each function: how deep its bodies go, and its ops with every call written out.
    known: dict[int, tuple[int, int]] = {}

    def measure(number: int, depth: int) -> tuple[int, int]:
        if number not in known:
            check_depth(depth)
            known[number] = 0, 0  # Ends the search in a recursive function.
            nodes = program.functions[number].nodes
            inner = [measure(body.function, depth + 1) for n in nodes for body in n.bodies]
            deepest = max((each + 1 for each, _ in inner), default=0)
            known[number] = deepest, len(nodes) + sum(ops for _, ops in inner)
        return known[number]

    deepest, ops = measure(0, 0)
    check_depth(deepest)
    if ops > MOST_OPS_THROUGH_CALLS:
        raise InputError(
            f"With each call written out this graph has {ops:,} ops, and graphlens shows up to "
            f"{MOST_OPS_THROUGH_CALLS:,}. Show one of its inner functions."
        )
    return program
