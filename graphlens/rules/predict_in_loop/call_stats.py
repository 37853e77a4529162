"""Defines what is known about the calls of one Keras method at one line."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphlens.location import Source

ENOUGH_CALLS = 20
# The set-up of all small calls must take this share of the time in which the line was in use.
_SHARE_THAT_MATTERS = 0.15


@dataclass(eq=False)
class CallStats:
    """Sums up the calls at one line. A small call has a batch or two of few rows."""

    verb: str
    started: float
    # The set-up time of all lines, at this line's first call and after its latest.
    all_set_up_at_start: float
    all_set_up_at_end: float = 0.0
    ended: float = 0.0
    small_calls: int = 0
    large_calls: int = 0
    seconds: float = 0.0
    # The small calls whose model had run before, and their time outside any batch.
    warm_calls: int = 0
    warm_seconds: float = 0.0
    set_up: float = 0.0
    most_batches: int = 0
    # The least and the most rows of a call. None stands for data that is no array.
    rows: set[int | None] = field(default_factory=set)
    # `ast.dump` of each call on the line, by its instruction. Empty if it was not found.
    expressions: dict[int, str] = field(default_factory=dict)
    # The user's line that called the function around this one.
    caller: Source | None = None
    # Whether the model has layers that could mix the rows of a batch, or that draw random numbers.
    has_own_code: bool = False
    is_random: bool = False
    # Why the model cannot take its data as one batch, if it cannot.
    obstacle: str = ""

    def note_rows(self, rows: int | None) -> None:
        """Count a call with so many rows."""
        sizes = [each for each in (*self.rows, rows) if each is not None]
        self.rows = {*sorted(sizes)[:: max(len(sizes) - 1, 1)], *({rows, *self.rows} & {None})}

    @property
    def is_slow(self) -> bool:
        """True if there were many small calls, and their set-up cost a real part of the time."""
        all_set_up = self.all_set_up_at_end - self.all_set_up_at_start
        return (
            self.small_calls >= max(ENOUGH_CALLS, self.large_calls)
            and self.warm_calls > self.small_calls / 2
            and self.set_up > self.warm_seconds / 2
            and all_set_up > _SHARE_THAT_MATTERS * (self.ended - self.started)
        )
